"""Measures WIFI beside ns-3 on some of the validation's runs, in turns on one CPU core."""

import argparse
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from measure import Report, interleave, stepper

# isort: split
import torch
from reference import STEP_NS, loaded_cell
from validate_wifi import model_of
from wifi_runs import RUNS, STEP_MS, Run

NAMES = "light-both-16x200", "heavy-both-16x1400", "heavy-both-16x30000", "saturated-both-16x4200"
ENVS = 64


def measure_run(report: Report, run: Run) -> None:
    """Times are for one simulated second of one cell."""
    run = replace(run, seconds=10)
    cell, _ = loaded_cell(run, seed=1)
    contenders = {
        "WIFI": stepper(model_of(run, ENVS, messages=False), "cpu"),
        "ns-3": lambda steps: cell.run(cell.now_ns + steps * STEP_NS),
    }
    with closing(cell):
        for contender in contenders.values():
            contender(round(run.warm_up_s * 1000 / STEP_MS))
        step_ms = interleave(contenders, window_s=0.4)
    if cell.now_ns > run.steps * STEP_NS:
        raise RuntimeError(f"ns-3 ran out of messages in {run.name}: give the run more seconds")
    ours_ms, theirs_ms = step_ms["WIFI"] / ENVS * 1000 / STEP_MS, step_ms["ns-3"] * 1000 / STEP_MS
    report.add(work=run.name, envs=ENVS, ms=ours_ms, ns3_ms=theirs_ms, speedup=theirs_ms / ours_ms)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("runs/bench.jsonl"), help="JSON lines are appended here"
    )
    out = parser.parse_args().out
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # ns-3's process inherits it
    torch.set_num_threads(1)
    report = Report(out, "cpu")
    for name in NAMES:
        measure_run(report, RUNS[name])


if __name__ == "__main__":
    main()
