"""Times contenders in turns, and reports rows with the hardware and versions that gave them.

Importing this puts the checkout's packages on the path, so that benchmarks run as plain scripts.
"""

import json
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MUJOCO_GL", "disable")
sys.path[:0] = map(str, Path(__file__).parents[1].glob("packages/*/src"))

import torch

Run = Callable[[int], object]  # takes that many steps, and returns when they are done
_PACKAGES = {"torch", "triton", "numba", "jax", "mujoco", "brax", "gymnasium", "isaac-net"}


def stepper(step: Callable[[int], object], device: str) -> Run:
    """Calls `step(t)` for t = 0, 1, ..., holding each result through the next step, as training does."""
    now, held = 0, None

    def run(steps: int) -> object:
        nonlocal now, held
        for _ in range(steps):
            held, now = step(now), now + 1
        if device == "cuda":
            torch.cuda.synchronize()
        return held

    return run


def interleave(
    runs: Mapping[str, Run], rounds: int = 5, window_s: float = 0.15, warm_up_s: float = 3.0
) -> dict[str, float]:
    """Each contender's median time per step in ms, over rounds in which all take a turn of about `window_s`.

    The warm-up is 25 steps, enough to fill the queues, or as many as fit in `warm_up_s`.
    """

    def timed(run: Run, steps: int) -> float:
        start = time.perf_counter()
        run(steps)
        return (time.perf_counter() - start) / steps

    counts = {}
    for name, run in runs.items():
        run(1)
        warm_up = max(1, min(25, int(warm_up_s / timed(run, 1))))
        counts[name] = max(1, round(window_s / timed(run, warm_up)))
    turns = [{name: timed(run, counts[name]) for name, run in runs.items()} for _ in range(rounds)]
    return {name: 1000 * statistics.median(turn[name] for turn in turns) for name in runs}


class Report:
    """Prints each row as a table line, and appends it to a JSON lines file."""

    def __init__(self, path: Path, device: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        versions = {d.name: d.version for d in distributions() if d.name.replace("_", "-") in _PACKAGES}
        self._path, self._columns = path, [""]
        self._context = {
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
            "cpu": _cpu_name(),
            "threads": torch.get_num_threads(),
            "versions": {"python": platform.python_version(), **dict(sorted(versions.items()))},
        }
        print(json.dumps(self._context))

    def add(self, **row: Any) -> None:
        if list(row) != self._columns:
            self._columns = list(row)
            print("\n" + "".join(f"{name:>17}" for name in row))
        cells = (f"{x:.4g}" if isinstance(x, float) else str(x) for x in row.values())
        print("".join(f"{cell:>17}" for cell in cells), flush=True)
        with self._path.open("a") as file:
            file.write(json.dumps(row | self._context) + "\n")


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    return names[0].partition(": ")[2] if names else platform.processor()
