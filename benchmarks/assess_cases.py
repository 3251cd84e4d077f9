"""`assess` on the warehouse example from empty caches, and what an accumulator adds to a step."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from measure import Report, interleave, stepper

# isort: split
import torch

from net_core import Accumulator, NetModule, load_config

ROOT = Path(__file__).parents[1]
EXAMPLE, ROBOTS, AREA_M = ROOT / "examples" / "warehouse.toml", 60, (0, 120, 0, 60)
SIZES = {"cuda": (10**8, 4096), "cpu": (10**6, 32)}  # the messages to assess, and the E of the accumulator
EPISODE_S = 10


def whole_command(report: Report, device: str, caches: Path) -> None:
    """Its time includes Python's start, the imports, all compiling and the files."""
    in_an_episode = ROBOTS * EPISODE_S * sum(stream.rate_hz for stream in load_config(EXAMPLE).streams)
    options = ["--robots", ROBOTS, "--area-m", *AREA_M, "--device", device, "--out", caches]
    options += ["--episodes", math.ceil(SIZES[device][0] / in_an_episode), "--episode-s", EPISODE_S]
    variables = {name: str(caches) for name in ("TRITON_CACHE_DIR", "NUMBA_CACHE_DIR")}
    variables["PYTHONPATH"] = os.pathsep.join(sys.path)
    start_s = time.perf_counter()
    command = [sys.executable, "-m", "net_core", "assess", EXAMPLE, *options]
    subprocess.run([*map(str, command)], env=os.environ | variables, check=True)
    seconds, found = time.perf_counter() - start_s, json.loads((caches / "report.json").read_text())
    messages = sum(row["messages"] for row in found["results"])
    report.add(work="assess, cold", robots=ROBOTS, messages=messages, s=seconds, verdict=found["verdict"])


def accumulating(report: Report, device: str) -> None:
    envs = SIZES[device][1]
    net = NetModule("L2", envs, ROBOTS, device, load_config(EXAMPLE), messages=True)
    counter = Accumulator(net, area_m=AREA_M)
    poses = torch.rand(envs, ROBOTS, 3, generator=torch.Generator().manual_seed(0))
    poses = (poses * torch.tensor([AREA_M[1], AREA_M[3], 1])).to(device)
    runs = {
        "alone": stepper(lambda _: net.step(poses), device),
        "counted": stepper(lambda _: counter.add(net.step(poses), poses), device),
    }
    times_ms = interleave(runs, warm_up_s=1)
    added = times_ms["counted"] / times_ms["alone"] - 1
    report.add(work="accumulator", envs=envs, robots=ROBOTS, step_ms=times_ms["alone"], added=added)


def run_assess_cases(report: Report, device: str) -> None:
    with tempfile.TemporaryDirectory() as caches:
        whole_command(report, device, Path(caches))
        with mock.patch.dict(os.environ, TRITON_CACHE_DIR=caches):  # so that the kernel compiles only once
            accumulating(report, device)
