"""Predicts what fixed policies achieve on ns-3: with no network, with one robot's log, and with WIFI."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from scipy.stats import spearmanr

from evidence.plan import (
    CASES,
    EPISODES,
    HAZARD,
    PROBES,
    REACHER,
    REACHER_GAINS,
    REMOTE,
    REPEATS,
    RERUNS,
    Case,
)
from evidence.shared import at_rate, kept, live_ns3, make_parser, markdown, play, seed_network, with_interval
from fleet_envs._learn.files import write_json
from fleet_envs._results.statistics import mean_of
from fleet_envs.tasks._network import network_config
from fleet_envs.tasks._registry import make_task
from fleet_envs.tasks._remote_control import COMMAND_BYTES
from fleet_envs.tasks._warned_hazard import WARNING_BYTES
from net_core import NetModule, NRConfig, Trace, WifiConfig
from net_gym import VectorNetworkWrapper

PREDICTIONS = {"off": "No network", "TRACE": "`TRACE`", "WIFI": "`WIFI`"}
REPLY_BYTES = {REMOTE: COMMAND_BYTES, HAZARD: WARNING_BYTES, REACHER: 8}
ARM_M = 0.1, 0.11  # Reacher's two links

Result = dict[str, Any]  # a case's fields, and returns: on "ns-3" [episodes], and elsewhere [seeds, episodes]


def reach(observation: np.ndarray) -> np.ndarray:
    """Reacher's torques [E, 2]: a PD controller, towards the joint angles that put its tip on the target."""
    (upper_m, lower_m), (x, y) = ARM_M, observation[:, 4:6].T
    elbow = np.arccos(np.clip((x**2 + y**2 - upper_m**2 - lower_m**2) / (2 * upper_m * lower_m), -1, 1))
    shoulder = np.arctan2(y, x) - np.arctan2(lower_m * np.sin(elbow), upper_m + lower_m * np.cos(elbow))
    error = np.stack([shoulder, elbow], 1) - np.arctan2(observation[:, 2:4], observation[:, :2])
    error[:, 0] = (error[:, 0] + np.pi) % (2 * np.pi) - np.pi
    torque = REACHER_GAINS[0] * error - REACHER_GAINS[1] * observation[:, 6:8]
    has_arrived = observation[:, :4].any(1, keepdims=True)
    return np.float32(torque.clip(-1, 1) * has_arrived)


def config_of(case: Case, level: str, trace: Trace | None = None) -> NRConfig:
    own = NRConfig() if case.task == REACHER else network_config(make_task(case.task), level, None)
    return replace(own, wifi=WifiConfig(mcs=case.mcs if level == "WIFI" else None), trace=trace)


def returns(
    case: Case,
    level: str,
    episodes: Sequence[int],
    trace: Trace | None = None,
    server: str | None = None,
    repeat: int = 0,
) -> list[float]:
    options = {"level": level, "config": config_of(case, level, trace), "server": server}
    if case.task != REACHER:
        task = make_task(case.task, case.robots)
        policy = at_rate(task.scripted_policy, case.rate_hz * task.control_step_ms / 1000)
        return play(case.task, [policy], episodes, repeat, num_robots=case.robots, **options)[0]["return"]
    options |= {"other_robots": case.robots - 1, "obs_bytes": case.size_bytes, "distance_m": case.distance_m}
    with closing(VectorNetworkWrapper(gymnasium.make_vec(REACHER, len(episodes)), **options)) as envs:
        observation, total = envs.reset(seed=[*episodes])[0], np.zeros(len(episodes))
        seed_network(envs.net, episodes, repeat)
        for _ in range(gymnasium.spec(REACHER).max_episode_steps):
            observation, reward, *_ = envs.step(reach(observation))
            total += reward
    return total.tolist()


def round_trips_ms(case: Case, server: str) -> list[float | None]:
    """The log of one robot alone: its message's delay plus a reply's, or None for a loss.

    A fleet's robot drives along the floor's diagonal.
    """
    config = replace(config_of(case, "WIFI"), control_step_ms=1000 / case.rate_hz, downlink=True)
    if case.task == REACHER:
        start_m = end_m = np.add(config.gnb_centres_m()[0], (case.distance_m, 0, 0))
    else:
        task = make_task(case.task)
        start_m, end_m = ((x * task.arena_m, x * task.arena_m, task.robot_height_m) for x in (0.1, 0.9))
    poses = torch.tensor(np.linspace(start_m, end_m, PROBES), dtype=torch.float32).view(-1, 1, 1, 3)
    sizes = torch.tensor([[[case.size_bytes]], [[REPLY_BYTES[case.task]]]])
    delays_s = torch.full((2, PROBES), torch.nan)
    with closing(NetModule("WIFI", 1, 1, "cpu", config, messages=True, server=server)) as net:
        for probe in range(PROBES + config.queue_depth):
            up, down = sizes * (probe < PROBES)
            out = net.step(poses[min(probe, PROBES - 1)], send_bytes=up, dl_send_bytes=down)
            for side, prefix in enumerate(("", "dl_")):
                arrived = out[f"{prefix}msg_delay_s"] >= 0
                delays_s[side, out[f"{prefix}msg_cap"][arrived]] = out[f"{prefix}msg_delay_s"][arrived]
    return [None if np.isnan(x) else 1000 * x for x in delays_s.sum(0).tolist()]


def measure(case: Case, folder: Path, ns3: Callable[[], str]) -> Result:
    episodes, folder = [*EPISODES[case.task]], folder / case.name

    def on_ns3(repeat: int = 0) -> list[float]:
        return returns(case, "WIFI", episodes, server=ns3(), repeat=repeat)

    result = {"ns-3": kept(folder / "ns-3.json", on_ns3)}
    log_ms = kept(folder / "log.json", lambda: round_trips_ms(case, ns3()))
    trace = Trace(interval_s=1 / case.rate_hz, delay_ms=np.array(log_ms, float) / 2)
    for level in PREDICTIONS:
        repeats = 1 if level == "off" else REPEATS
        predict = partial(returns, case, level, episodes * repeats, trace if level == "TRACE" else None)
        result[level] = np.reshape(kept(folder / f"{level}.json", predict), (repeats, -1)).tolist()
    for repeat in range(1, 1 + RERUNS.get(case, 0)):
        again = partial(on_ns3, repeat)
        result.setdefault("ns-3 again", []).append(kept(folder / f"ns-3-again{repeat}.json", again))
    return case._asdict() | result


def errors(results: Sequence[Result], level: str) -> np.ndarray:
    """Each case's gap to ns-3's mean return, over the range of ns-3's means for its task."""
    tasks = np.array([x["task"] for x in results])
    truth, predicted = (np.array([np.mean(x[name]) for x in results]) for name in ("ns-3", level))
    return np.abs(predicted - truth) / [np.ptp(truth[tasks == task]) for task in tasks]


def misses(results: Sequence[Result], level: str) -> np.ndarray:
    """Whether each prediction falls outside ns-3's 95% interval."""
    intervals = [mean_of(np.array(x["ns-3"])) for x in results]
    return np.array(
        [not i.low <= np.mean(x[level]) <= i.high for x, i in zip(results, intervals, strict=True)]
    )


def spearman(results: Sequence[Result], task: str, level: str) -> float | None:
    """Of that task's mean returns with ns-3's. None if the prediction is the same in every case."""
    truth, predicted = (
        np.round([np.mean(x[name]) for x in results if x["task"] == task], 4) for name in ("ns-3", level)
    )
    return spearmanr(truth, predicted).statistic if np.ptp(predicted) else None


def summary_table(results: Sequence[Result]) -> str:
    error = {level: 100 * errors(results, level) for level in PREDICTIONS}
    baseline = min(("off", "TRACE"), key=lambda level: np.median(error[level]))
    missed, tasks = misses(results, baseline), np.array([x["task"] for x in results])
    rows = [["", *PREDICTIONS.values()]]
    for title, chosen in {
        f"all {len(results)} cases": slice(None),
        f"the {missed.sum()} where {PREDICTIONS[baseline]} is outside ns-3's interval": missed,
        **{task: tasks == task for task in dict.fromkeys(tasks)},
    }.items():
        rows.append([f"Median error (%): {title}", *(f"{np.median(x[chosen]):.1f}" for x in error.values())])
    rows.append(["Largest error (%)", *(f"{x.max():.1f}" for x in error.values())])
    rows.append(["Cases outside ns-3's interval", *(str(misses(results, x).sum()) for x in PREDICTIONS)])
    for task in dict.fromkeys(tasks):
        ranks = (spearman(results, task, level) for level in PREDICTIONS)
        rows.append(
            [f"Spearman correlation: {task}", *("all tied" if x is None else f"{x:.2f}" for x in ranks)]
        )
    return markdown(rows)


def chance_table(results: Sequence[Result]) -> str:
    """What ns-3's own draws do to WIFI's ranking."""
    pooled = [x | {"ns-3": np.mean([x["ns-3"], *x.get("ns-3 again", ())], 0)} for x in results]
    each_as_truth = [
        [x | {"ns-3": x["WIFI"][seed], "WIFI": np.delete(x["WIFI"], seed, 0)} for x in results]
        for seed in range(REPEATS)
    ]
    rows = [
        ["`WIFI`", "Spearman", "Against its own seeds", "With more of ns-3", "Largest error (%)", "With more"]
    ]
    for task in dict.fromkeys(x["task"] for x in results):
        own = [spearman(x, task, "WIFI") for x in each_as_truth]
        chosen = [x["task"] == task for x in results]
        ranks = [f"{spearman(x, task, 'WIFI'):.2f}" for x in (results, pooled)]
        largest = [f"{100 * errors(x, 'WIFI')[chosen].max():.1f}" for x in (results, pooled)]
        if not any("ns-3 again" in x for x in results if x["task"] == task):
            ranks[1] = largest[1] = ""
        rows.append([task, ranks[0], f"{min(own):.2f} to {max(own):.2f}", ranks[1], *largest])
    return markdown(rows)


def case_table(results: Sequence[Result]) -> str:
    rows = [["Task", "Robots × Hz × kB", "MCS", "Mbit/s", "ns-3", *PREDICTIONS.values(), "Its error (%)"]]
    for x, error in zip(results, errors(results, "WIFI"), strict=True):
        load = f"{x['robots']} × {x['rate_hz']:g} × {x['size_bytes'] / 1000:g}"
        load += "" if x["distance_m"] is None else f", at {x['distance_m']:g} m"
        mbps = x["robots"] * x["rate_hz"] * x["size_bytes"] * 8e-6
        case = x["task"], load, "adapts" if x["mcs"] is None else str(x["mcs"]), f"{mbps:.1f}"
        predicted = (f"{np.mean(x[level]):.2f}" for level in PREDICTIONS)
        rows.append([*case, with_interval(x["ns-3"], 2), *predicted, f"{100 * error:.1f}"])
    return markdown(rows, 3)


def tables(results: Sequence[Result]) -> list[str]:
    return [summary_table(results), case_table(results), chance_table(results)]


def main() -> None:
    args = make_parser(__doc__).parse_args()
    warnings.filterwarnings("ignore", "The (up|down)link is overloaded")  # as some cases intend
    with live_ns3(args.server) as ns3:
        results = [measure(case, args.out / "prediction", ns3) for case in CASES]
    write_json(args.out / "prediction.json", results)
    print(*tables(results), sep="\n\n")


if __name__ == "__main__":
    main()
