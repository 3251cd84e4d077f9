"""All that one flow has shown at one fleet size, in constant memory, and its row of the report."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from net_core._tools.assess.floor import TILES, Floor
from net_core._tools.assess.flows import Flow
from net_core._tools.assess.intervals import FINAL_ALPHA, PRECISION, alpha_of_look, judgement, late_interval
from net_core._tools.assess.tally import BINS, DELAY_EDGES_S, DROPS, RUN_LENGTHS, Counts

QUANTILES = {"p50_ms": 0.5, "p90_ms": 0.9, "p99_ms": 0.99, "p99.9_ms": 0.999, "p99.99_ms": 0.9999}
FEWEST_BEYOND = 10  # messages beyond a quantile, for it to be stated
MAX_UNITS = 2**14  # further environments are added to these in turn, which keeps them independent
FEWEST_UNITS = 32  # before a run may stop early
_CENTRES_MS = np.concatenate([[0], 500.0 * (DELAY_EDGES_S[1:-1] + DELAY_EDGES_S[2:]).astype(float)])


class Evidence:
    """Sums the `Counts` of batches of independent environments."""

    def __init__(self, flow: Flow, robots: int) -> None:
        self.flow, self._robots, self._envs, self._episodes = flow, robots, 0, 0
        self._by_unit, self._by_robot = np.zeros((2, MAX_UNITS)), np.zeros((2, robots))  # messages, and late
        self._delays, self._tiles = np.zeros(BINS, int), np.zeros((2, TILES**2), int)
        self._drops, self._runs = np.zeros(len(DROPS), int), np.zeros(RUN_LENGTHS, int)
        self._longest_run = self._outages = self._down = 0
        self._robot_s, self._worst_late, self._fleets = 0.0, 0.0, 0

    def add(self, counts: Counts) -> None:
        both = torch.stack([counts.messages, counts.late])
        by_env = both.sum(2).numpy(force=True)
        units = (self._envs + np.arange(by_env.shape[1])) % MAX_UNITS
        self._by_unit += [np.bincount(units, amounts, MAX_UNITS) for amounts in by_env]
        self._by_robot += both.sum(1).numpy(force=True)
        self._worst_late += float((counts.late / counts.messages.clamp(min=1)).amax(1).sum())
        self._fleets += int((by_env[0] > 0).sum())
        self._envs += by_env.shape[1]
        self._episodes += counts.episodes
        self._delays += counts.delays
        self._tiles += counts.tiles
        self._drops += counts.drops
        self._runs += counts.runs
        self._longest_run = max(self._longest_run, counts.longest_run)
        self._outages += counts.outages
        self._down += counts.down
        self._robot_s += counts.robot_s

    @property
    def finished(self) -> int:
        """The messages that were delivered or dropped."""
        return int(self._delays.sum() + self._drops.sum())

    @property
    def judged(self) -> int:
        return int(self._by_robot[0].sum())

    @property
    def late(self) -> int:
        return int(self._by_robot[1].sum())

    def interval(self, alpha: float = FINAL_ALPHA) -> tuple[float, float]:
        """Of the late share. Silent robots and environments are no evidence."""
        messages, late = self._by_unit[:, self._by_unit[0] > 0]
        senders = int((self._by_robot[0] > 0).sum())
        robot_episodes = self._episodes * senders * self._fleets // max(self._envs, 1)
        return late_interval(late, messages, min(robot_episodes, self.judged), alpha)

    def is_decided(self, look: int) -> bool:
        """Whether the target is decided so clearly that this early look may say so."""
        if self._envs < FEWEST_UNITS:
            return False
        return judgement(self.interval(alpha_of_look(look)), self.flow.target) != "undecided"

    def is_precise(self) -> bool:
        low, high = self.interval()
        return self.late > 0 and (high - low) / 2 <= PRECISION * self.late / self.judged

    def row(self, robot_names: Sequence[str] | None) -> dict[str, Any]:
        flow, delivered = self.flow, int(self._delays.sum())
        row: dict[str, Any] = {"robots": self._robots, "stream": flow.name, "direction": flow.direction}
        row |= self._punctuality(robot_names)
        row |= {name: self._quantile_ms(share) for name, share in QUANTILES.items()}
        for name, count in zip(("delivered", *DROPS), (delivered, *self._drops.tolist()), strict=True):
            row[name] = count / self.finished if self.finished else None
        size_mbit = flow.size_bytes * 8e-6 if flow.size_bytes and self._robot_s else None
        row["goodput_mbps"] = size_mbit and delivered * size_mbit / self._robot_s
        return row | self._misses_in_a_row() | {"episodes": self._episodes, "robot_s": self._robot_s}

    def _punctuality(self, robot_names: Sequence[str] | None) -> dict[str, Any]:
        flow, has_target = self.flow, self.flow.deadline_ms is not None
        row: dict[str, Any] = {
            "deadline_ms": flow.deadline_ms,
            "on_time_target": flow.target if has_target else None,
            "verdict": "undecided" if has_target else None,
            "messages": self.judged if has_target else self.finished,
        }
        row |= dict.fromkeys(
            ("late", "on_time", "on_time_low", "on_time_high", "worst_robot", "worst_robot_on_time")
        )
        if not self.judged:
            return row | {"precise": False}
        low, high = self.interval()
        worst = int((self._by_robot[1] / np.maximum(self._by_robot[0], 1)).argmax())
        return row | {
            "verdict": judgement((low, high), flow.target),
            "late": self.late,
            "on_time": 1 - self.late / self.judged,
            "on_time_low": 1 - high,
            "on_time_high": 1 - low,
            "worst_robot": None if not self.late else robot_names[worst] if robot_names else worst,
            "worst_robot_on_time": 1 - self._worst_late / self._fleets,
            "precise": self.is_precise(),
        }

    def _quantile_ms(self, share: float) -> float | None:
        """Of all messages. None if it falls among those that never arrived, or too few lie beyond it."""
        index = int(np.searchsorted(self._delays.cumsum(), share * self.finished))
        known = index < BINS and self.finished * (1 - share) >= FEWEST_BEYOND - 1e-6
        return float(f"{_CENTRES_MS[index]:.4g}") if known else None

    def _misses_in_a_row(self) -> dict[str, Any]:
        survives = self.flow.survival_ms is not None and self.judged > 0
        hours = self.judged * self.flow.interval_ms / 3.6e6
        return {
            "longest_miss_run": self._longest_run if self.judged else None,
            "miss_runs": np.trim_zeros(self._runs, "b").tolist(),
            "survival_ms": self.flow.survival_ms,
            "outages": self._outages if survives else None,
            "outages_per_robot_hour": self._outages / hours if survives else None,
            "availability": 1 - self._down / self.judged if survives else None,
        }

    def tail(self) -> dict[str, list[float]]:
        """The share of all messages that had not arrived after each delay, at 32 delays to an octave."""
        used = np.flatnonzero(self._delays)
        if not len(used):
            return {"delay_ms": [], "share_later": []}
        edges = np.arange(used[0] // 4 * 4, used[-1] + 5, 4)
        later = self.finished - np.concatenate([[0], self._delays.cumsum()])[edges]
        return {
            "delay_ms": [float(f"{1000 * x:.4g}") for x in DELAY_EDGES_S[edges]],
            "share_later": [float(f"{x:.4g}") for x in later / self.finished],
        }

    def tiles(self, floor: Floor) -> dict[str, list[list[int]]]:
        """By row and column of the floor."""
        messages, late = self._tiles.reshape(2, TILES, TILES)[:, : floor.rows, : floor.columns].tolist()
        return {"messages": messages, "late": late}
