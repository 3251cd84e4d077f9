"""Compares WIFI with ns-3 on the runs of wifi_runs.py, and its saturation with Bianchi's model."""

import argparse
import csv
from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from wifi_runs import QUANTILES, QUEUE_DEPTH, REFERENCE, RUNS, STEP_MS, TIMEOUT_MS, Flow, Run, measure

from net_core import NetModule, NRConfig, StreamConfig, WifiConfig


class Comparison(NamedTuple):
    """One flow of one run, with what `measure` gives on each side."""

    run: Run
    flow: Flow
    ours: dict[str, float]
    theirs: dict[str, float]

    def error(self, name: str) -> float:
        return self.ours[name] / self.theirs[name] - 1


@cache
def reference() -> dict[tuple[str, str], dict[str, float]]:
    with REFERENCE.open(encoding="utf-8") as file:
        rows = {(row.pop("run"), row.pop("flow")): row for row in csv.DictReader(file)}
    return {key: {name: float(x) for name, x in row.items()} for key, row in rows.items()}


def config_of(run: Run) -> NRConfig:
    streams = []
    for flow in run.flows:
        timing = {} if flow.together else {"rate_hz": flow.rate_hz, "arrivals": "poisson"}
        settings = {name: getattr(flow, name) for name in ("direction", "size_bytes", "priority")}
        streams.append(StreamConfig(flow.name, **settings, **timing))
    radio = {name: getattr(run, name) for name in ("standard", "bandwidth_mhz", "spatial_streams", "mcs")}
    wifi = WifiConfig(**radio, rts_threshold_bytes=0 if run.rts else None)
    return NRConfig(
        control_step_ms=STEP_MS, queue_depth=QUEUE_DEPTH, timeout_ms=TIMEOUT_MS, streams=streams, wifi=wifi
    )


def model_of(run: Run, envs: int, messages: bool) -> Callable[[int], dict[str, torch.Tensor]]:
    """A function that takes the run's step of that number."""
    net = NetModule("WIFI", envs, run.robots, "cpu", config_of(run), messages=messages)
    poses = torch.tensor(run.poses, dtype=torch.float32).repeat(envs, 1, 1)
    told = [flow for flow in run.flows if flow.together]
    return lambda step: net.step(poses, streams={flow.name: step % flow.period_steps == 0 for flow in told})


def compare(run: Run, envs: int = 8) -> list[Comparison]:
    """Each environment runs for as long as ns-3 did, and their messages are pooled."""
    take_step, delays_s = model_of(run, envs, messages=True), {flow: [] for flow in run.flows}
    for step in range(run.steps):
        out = take_step(step)
        for flow, seen in delays_s.items() if step * STEP_MS >= 1000 * run.warm_up_s else ():
            listed = out[f"{flow.name}/msg_delay_s"].numpy()
            seen.append(listed[~np.isnan(listed)])
    return [
        Comparison(
            run,
            flow,
            measure(flow, 1000 * np.concatenate(x), run.seconds * envs),
            reference()[run.name, flow.name],
        )
        for flow, x in delays_s.items()
    ]


def delay_errors(rows: list[Comparison]) -> dict[str, float]:
    """In percent: each quantile's median size of error over the flows."""
    return {name: 100 * np.median([abs(row.error(name)) for row in rows]) for name in QUANTILES}


def throughputs(rows: Iterable[Comparison]) -> dict[str, tuple[float, float]]:
    """Ours and ns-3's in Mbit/s, over all flows of each saturated run."""
    totals: dict[str, np.ndarray] = {}
    for row in rows:
        if any(flow.saturated for flow in row.run.flows):
            totals[row.run.name] = totals.get(row.run.name, 0) + np.array(
                [row.ours["mbps"], row.theirs["mbps"]]
            )
    return {name: tuple(pair) for name, pair in totals.items()}


def bianchi_mbps(robots: int) -> float:
    """Saturation throughput with one 1,400 B packet an access, at MCS 7 of 802.11ax in 20 MHz.

    G. Bianchi, IEEE JSAC 18(3), 2000, with the window going back to its least after eight attempts.
    """
    slot_us, aifs_us, data_us, sifs_and_ack_us = 9, 43, 193.6, 16 + 28
    slots = (np.minimum(16 * 2 ** np.arange(8), 1024) + 1) / 2  # that each attempt takes, on average
    low, high = 0.0, 1.0
    for _ in range(50):  # bisect for the chance that a station sends in a slot
        sends = (low + high) / 2
        reached = (1 - (1 - sends) ** (robots - 1)) ** np.arange(8)
        low, high = (sends, high) if sends < reached.sum() / (reached @ slots) else (low, sends)
    idle, success = (1 - sends) ** robots, robots * sends * (1 - sends) ** (robots - 1)
    mean_slot_us = idle * slot_us + (1 - idle) * (data_us + aifs_us) + success * sifs_and_ack_us
    return success * 1400 * 8 / mean_slot_us


def unaggregated_mbps(robots: int, envs: int = 8, steps: int = 100) -> float:
    """WIFI under Bianchi's assumptions: full queues, no aggregation or beacons, and equal powers."""
    wifi = WifiConfig(mcs=7, max_ampdu_bytes=0, beacon_interval_ms=None)
    stream = StreamConfig("data", size_bytes=1400, rate_hz=6000, queue_depth=64)
    net = NetModule(
        "WIFI", envs, robots, "cpu", NRConfig(control_step_ms=STEP_MS, streams=(stream,), wifi=wifi)
    )
    snr_db, delivered = torch.full((envs, robots), 40.0), []
    for _ in range(2):  # the first round is the warm-up
        for _ in range(steps):
            net.step(None, snr_db=snr_db)
        delivered.append(net.counters()["data/delivered"].sum().item())
    return (delivered[1] - delivered[0]) * 1400 * 8 / (envs * steps * STEP_MS * 1000)


def print_bianchi() -> None:
    print(f"Saturated, without aggregation, in Mbit/s\n{'robots':>6}{'WIFI':>9}{'Bianchi':>9}{'error':>8}")
    for robots in (1, 4, 16, 32):
        ours, theirs = unaggregated_mbps(robots), bianchi_mbps(robots)
        print(f"{robots:>6}{ours:>9.2f}{theirs:>9.2f}{ours / theirs - 1:>+8.1%}")
    print(flush=True)


def print_flows(rows: list[Comparison]) -> None:
    for row in rows:
        cells = (f"{row.theirs[name]:>10.4g}{row.error(name):>+8.1%}" for name in ("mbps", *QUANTILES))
        print(f"{row.run.name:<26}{row.flow.name:<10}{''.join(cells)}", flush=True)


def print_summary(rows: list[Comparison]) -> None:
    print("WIFI against ns-3: the median size of the error over flows, in percent")
    print(f"{'':<14}{'runs':>5}{'flows':>7}" + "".join(f"{name:>9}" for name in QUANTILES))
    groups = {x.run.group: [row for row in rows if row.run.group == x.run.group] for x in rows}
    for name, group in (groups | {"all": rows}).items():
        errors = "".join(f"{error:>9.1f}" for error in delay_errors(group).values())
        print(f"{name:<14}{len({row.run for row in group}):>5}{len(group):>7}{errors}")
    print(f"\n{'Saturated, in Mbit/s':<26}{'WIFI':>9}{'ns-3':>9}{'error':>8}")
    for name, (ours, theirs) in throughputs(rows).items():
        print(f"{name:<26}{ours:>9.2f}{theirs:>9.2f}{ours / theirs - 1:>+8.1%}")
    print(flush=True)


def report() -> None:
    rows = [row for run in RUNS.values() for row in compare(run)]
    print_summary(rows)
    print_bianchi()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=["*"], metavar="RUN", help="names or patterns: 'hidden-*'")
    patterns, rows = parser.parse_args().runs, []
    runs = [run for name, run in RUNS.items() if any(fnmatch(name, pattern) for pattern in patterns)]
    if not runs:
        parser.error(f"no run is named {' or '.join(patterns)}")
    print(" " * 36 + "".join(f"{'ns-3 ' + name:>12}{'error':>6}" for name in ("mbps", *QUANTILES)))
    for run in runs:
        print_flows(new := compare(run))
        rows += new
    print_summary(rows)


if __name__ == "__main__":
    main()
