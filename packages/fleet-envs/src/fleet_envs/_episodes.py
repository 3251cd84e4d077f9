"""Evaluated episodes, in a form that no simulator owns."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Episodes:
    """One episode of T steps in each of E environments. The network's fields are None at level "off"."""

    returns: np.ndarray  # [E]
    position_m: np.ndarray  # [T, R, 2], in the first environment
    task_states: Any  # the task's NamedTuple with a leading [T], in the first environment
    delays_s: np.ndarray | None  # [N], of every delivered message
    aoi_s: np.ndarray | None  # [T, E, R]
    counters: dict[str, int] | None  # messages by fate, over all robots

    def summary(self) -> dict[str, Any]:
        """The headline figures, ready for JSON. One that does not exist is left out."""
        summary: dict[str, Any] = {"episodes": self.returns.size, "return": float(self.returns.mean())}
        if self.returns.size > 1:
            summary["return_sem"] = float(self.returns.std(ddof=1)) / math.sqrt(self.returns.size)
        if self.delays_s is not None and self.delays_s.size:
            summary["delay_median_s"], summary["delay_p95_s"] = np.quantile(
                self.delays_s, [0.5, 0.95]
            ).tolist()
        if self.aoi_s is not None:
            summary["aoi_mean_s"] = float(self.aoi_s.mean())
        if self.counters is not None:
            summary["messages"] = self.counters
        return summary
