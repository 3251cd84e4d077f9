"""Replays the reference data in tools/data: 5G-LENA's runs, real stacks and the legacy levels."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, groupby, repeat, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from net_core import NetModule, NRConfig, presets

DATA = Path(__file__).parent / "data"
REGIMES = ("light", "moderate", "saturated")
REAL_STACKS = {"oai": "DDDSU; stock", "srsran": "all patterns", "factory": "3.7 GHz"}  # words in their rows
DRAIN_STEPS = 22
TICK_OFFSET_MS = 0.05


def read_rows(name: str) -> list[dict[str, str]]:
    with (DATA / name).open(newline="") as file:
        return list(csv.DictReader(file))


def delays_ms(
    net: NetModule, sizes: Iterable[torch.Tensor], snr_db: torch.Tensor, prefix: str = ""
) -> list[np.ndarray]:
    """Offer `sizes` [E, R] step by step, and return each environment's delays."""
    envs, delays_s = [], []
    for size_bytes in sizes:
        step_s = net.step(None, snr_db=snr_db, **{f"{prefix}send_bytes": size_bytes})[
            f"{prefix}msg_delay_s"
        ].numpy()
        arrived = np.nonzero(step_s == step_s)
        envs.append(arrived[0])
        delays_s.append(step_s[arrived])
    env, delay_s = np.concatenate(envs), np.concatenate(delays_s)
    return [1000 * delay_s[env == index].astype(float) for index in range(net.num_envs)]


@dataclass(frozen=True)
class LenaRun:
    """A reference run beside ours. Each pair is (ours, 5G-LENA's)."""

    name: str
    seed: int
    p50_ms: tuple[float, float]
    p95_ms: tuple[float, float]
    drop_rate: tuple[float, float]
    prb_use: tuple[float, float]

    @property
    def regime(self) -> str:
        return REGIMES[int(np.searchsorted([0.01, 0.2], self.drop_rate[1], side="right"))]


def replay_lena(config: NRConfig, placements: Iterable[int] = (1, 2, 3), seed: int = 0) -> list[LenaRun]:
    """Every reference run of these placements, with its own link budgets and arrivals."""
    budgets = read_rows("lena_ues.csv")
    rows = [row for row in read_rows("lena_reference.csv") if int(row["seed"]) in placements]
    arrivals, runs = np.load(DATA / "lena_arrivals.npz"), []
    for robots, group in groupby(
        sorted(rows, key=lambda row: int(row["n_ue"])), lambda row: int(row["n_ue"])
    ):
        batch = list(group)
        snr_db = torch.tensor(
            [[float(ue["snr1_db"]) for ue in budgets if ue["seed"] == row["seed"]][:robots] for row in batch]
        )
        sizes = torch.tensor(np.stack([arrivals[row["run"]] * int(row["frame_bytes"]) for row in batch], 1))
        net = NetModule("L2", len(batch), robots, "cpu", config, seed=seed, messages=True)
        during = delays_ms(net, sizes, snr_db)
        prb_use = net.cell_counters()["resource_use"][:, 0].tolist()
        after = delays_ms(net, torch.zeros_like(sizes[:DRAIN_STEPS]), snr_db)
        for row, *parts, used in zip(batch, during, after, prb_use, strict=True):
            delays = np.concatenate(parts)
            p50_ms, p95_ms = np.percentile(delays, [50, 95]) if len(delays) else (np.inf, np.inf)
            ours = {
                "p50_ms": p50_ms,
                "p95_ms": p95_ms,
                "drop_rate": 1 - len(delays) / int(row["frames"]),
                "prb_use": used,
            }
            pairs = {name: (float(value), float(row[name])) for name, value in ours.items()}
            runs.append(LenaRun(row["run"], int(row["seed"]), **pairs))
    return runs


def relative_errors(runs: Iterable[object], measure: str) -> np.ndarray:
    ours, theirs = np.array([getattr(run, measure) for run in runs]).T
    return ours / theirs - 1


def summarise(runs: list[LenaRun]) -> dict[str, float]:
    """Medians over the runs, in percent or percentage points, and the mean drop difference."""
    drop = np.array([run.drop_rate[0] - run.drop_rate[1] for run in runs])
    errors = {
        "|p50 error|": np.median(abs(relative_errors(runs, "p50_ms"))),
        "|p95 error|": np.median(abs(relative_errors(runs, "p95_ms"))),
        "drop": np.median(drop),
        "mean |drop|": np.mean(abs(drop)),
        "PRB error": np.median(relative_errors(runs, "prb_use")),
    }
    return {name: 100 * float(error) for name, error in errors.items()}


@dataclass(frozen=True)
class DownlinkRun:
    """A downlink reference run beside ours. Each pair is (ours, 5G-LENA's)."""

    name: str
    scheduler: str
    delivered: tuple[int, int]
    p50_ms: tuple[float, float]
    p95_ms: tuple[float, float]
    p99_ms: tuple[float, float]


def replay_lena_downlink() -> list[DownlinkRun]:
    """Every downlink reference run, with its own arrivals, and a signal at which no block fails.

    The reference's ticks come `TICK_OFFSET_MS` into a slot, and ours at its start. Both are served from the
    same slot on, so we count our delays from that later time too.
    """
    arrivals, runs = np.load(DATA / "lena_downlink_arrivals.npz"), []
    for row in read_rows("lena_downlink.csv"):
        config = presets.lena(
            **{name: int(row[name]) for name in ("n_prb", "numerology", "rbg_prb")},
            **{name: row[name] for name in ("tdd_pattern", "scheduler")},
            max_mcs=int(row["mcs"]),
            control_step_ms=float(row["tick_ms"]),
            queue_depth=64,
            downlink=True,
        )
        sizes = torch.tensor(arrivals[row["run"]] * int(row["message_bytes"]), dtype=torch.int32)[:, None]
        net = NetModule("L2", 1, int(row["ues"]), "cpu", config, messages=True)
        drain = takewhile(lambda _, net=net: net.counters()["dl_queued"].any(), repeat(0 * sizes[0]))
        [delays] = delays_ms(net, chain(sizes, drain), torch.full(sizes[0].shape, 60.0), "dl_")
        quantiles = {
            f"p{n}_ms": (float(np.percentile(delays, n)) - TICK_OFFSET_MS, float(row[f"p{n}_ms"]))
            for n in (50, 95, 99)
        }
        delivered = len(delays), int(row["delivered"])
        runs.append(DownlinkRun(row["run"], row["scheduler"], delivered, **quantiles))
    return runs


def summarise_downlink(runs: list[DownlinkRun]) -> dict[str, float]:
    """Absolute errors in percent: the median run's, and what nine runs in ten keep to in every quantile."""
    errors = {f"p{n}": 100 * abs(relative_errors(runs, f"p{n}_ms")) for n in (50, 95, 99)}
    worst = np.max(list(errors.values()), axis=0)
    return {f"|{name} error|": float(np.median(error)) for name, error in errors.items()} | {
        "nine in ten": float(np.quantile(worst, 0.9, method="inverted_cdf")),
        "worst": float(worst.max()),
    }


class StackRun(NamedTuple):
    """A lone UE's measured delays beside a preset's. The measured median may be a range."""

    preset: str
    direction: str
    size_bytes: int
    rate_hz: float
    ours_ms: float
    measured_ms: tuple[float, float]
    p95_ms: tuple[float, float]

    @property
    def error(self) -> float:
        """Of the median, relative to the measurement or to the middle of its range."""
        return self.ours_ms / (sum(self.measured_ms) / 2) - 1


def replay_real_stack(preset: str, **settings: object) -> list[StackRun]:
    """One robot at rest with a strong signal. Its period is 0.3% long, to sweep the frame's phases."""
    rows = [
        row
        for row in read_rows("real_stack.csv")
        if REAL_STACKS[preset] in row["config"] and row["n_ue"] in ("", "1")
    ]
    steps_hz, envs, runs = max(100, *(float(row["rate_hz"]) for row in rows)), 8, []
    config = getattr(presets, preset)(control_step_ms=1003 / steps_hz, **settings)
    for direction, group in groupby(rows, lambda row: row["direction"]):
        loads = [(int(row["bytes"]), float(row["rate_hz"]), row) for row in group]
        sizes = torch.zeros(1000, len(loads), envs, dtype=torch.int32)
        for index, (size_bytes, rate_hz, _) in enumerate(loads):
            sizes[:: round(steps_hz / rate_hz), index] = size_bytes
        net = NetModule("L2", len(loads) * envs, 1, "cpu", config, messages=True)
        snr_db, prefix = torch.full((net.num_envs, 1), 40.0), "dl_" * (direction == "DL")
        delays = delays_ms(net, sizes.reshape(len(sizes), -1, 1), snr_db, prefix)
        for index, (*load, row) in enumerate(loads):
            p50_ms, p95_ms = np.percentile(np.concatenate(delays[index * envs :][:envs]), [50, 95]).tolist()
            ends = [float(end) for end in row["p50_ms"].split("-")]
            tail_ms = p95_ms, float(row["p95_ms"].removeprefix("~"))
            runs.append(StackRun(preset, direction, *load, p50_ms, (ends[0], ends[-1]), tail_ms))
    return runs


class LegacyRun(NamedTuple):
    """A row of legacy_stats.csv beside ours."""

    row: dict[str, str]
    delivered_share: float
    delay_mean_ms: float


def replay_legacy(level: str, robots: int) -> list[LegacyRun]:
    """The table's method: 260 steps of traffic, of which the messages of steps 40 to 239 count."""
    envs = 512 // robots
    rows = [
        row for row in read_rows("legacy_stats.csv") if (row["level"], int(row["robots"])) == (level, robots)
    ]
    snr_db, size_bytes, send_prob = (
        torch.tensor([float(row[name]) for row in rows]).repeat_interleave(envs)[:, None].expand(-1, robots)
        for name in ("snr_db", "msg_bytes", "send_prob")
    )
    net, generator = (
        NetModule(level, len(snr_db), robots, "cpu", messages=True),
        torch.Generator().manual_seed(0),
    )
    totals = np.zeros((3, len(rows)))
    for step in range(260):
        sends = torch.rand(snr_db.shape, generator=generator) < send_prob
        out = net.step(None, snr_db=snr_db, send_bytes=(sends * size_bytes).int())
        counted = (out["msg_cap"] >= 40) & (out["msg_cap"] < 240) & (out["msg_delay_s"] >= 0)
        parts = sends * (40 <= step < 240), counted, out["msg_delay_s"].where(counted, 0)
        totals += [part.reshape(len(rows), -1).sum(1).numpy() for part in parts]
    offered, delivered, delay_s = totals
    return list(map(LegacyRun, rows, delivered / offered, 1000 * delay_s / np.maximum(delivered, 1)))
