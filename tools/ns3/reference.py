"""Runs tools/wifi_runs.py in ns-3. All runs rewrite tools/data/wifi_ns3.csv; named runs are only printed."""

import argparse
import csv
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from cell import Cell, Fate, Queue
from wifi_runs import QUEUE_DEPTH, REFERENCE, RUNS, STEP_MS, TIMEOUT_MS, Flow, Run, measure

STEP_NS = STEP_MS * 10**6


def arrivals_ns(flow: Flow, end_ns: int, random: np.random.Generator) -> list[int]:
    if flow.together:
        return list(range(0, end_ns, flow.period_steps * STEP_NS))
    return np.sort(random.integers(end_ns, size=random.poisson(flow.rate_hz * end_ns / 1e9))).tolist()


def loaded_cell(run: Run, seed: int, **settings: object) -> tuple[Cell, list[tuple[int, int]]]:
    """A cell that has been given the run's messages, and the flow and the time of each."""
    queues = [
        Queue(flow.direction == "downlink", flow.priority, QUEUE_DEPTH, False, TIMEOUT_MS * 10**6)
        for flow in run.flows
    ]
    settings |= {name: getattr(run, name) for name in ("standard", "bandwidth_mhz", "spatial_streams")}
    settings |= {"mcs": -1 if run.mcs is None else run.mcs, "rts": int(run.rts)}
    cell = Cell(queues, run.poses.tolist(), seed=seed, step_ns=STEP_NS, **settings)
    random, sent = np.random.default_rng([seed, *run.name.encode()]), []
    for stream, flow in enumerate(run.flows):
        for robot in range(run.robots):
            for at_ns in arrivals_ns(flow, run.steps * STEP_NS, random):
                cell.send(at_ns, len(sent), stream, robot, flow.size_bytes)
                sent.append((stream, at_ns))
    return cell, sent


def simulate(run: Run, seed: int = 1, **settings: object) -> Iterator[dict[str, object]]:
    """A row for each flow."""
    cell, sent = loaded_cell(run, seed, **settings)
    with closing(cell):
        cell.run(round(run.warm_up_s * 1e9))
        ended = cell.run(run.steps * STEP_NS)
    for stream, flow in enumerate(run.flows):
        ours = [(fate, at_ns - sent[key][1]) for key, fate, at_ns in ended if sent[key][0] == stream]
        delays_ms = np.array([age_ns / 1e6 for fate, age_ns in ours if fate == Fate.DELIVERED])
        fates = Counter(fate for fate, _ in ours)
        row = {name: f"{value:.6g}" for name, value in measure(flow, delays_ms, run.seconds).items()}
        drops = {fate.name.lower(): fates[fate] for fate in (Fate.REFUSED, Fate.EXPIRED, Fate.LOST)}
        yield {"run": run.name, "flow": flow.name, **row, **drops}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="RUN", help="such as saturated-up-8x4200")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--frames", type=Path, help="write the last run's transmissions to this CSV file")
    args = parser.parse_args()
    if unknown := set(args.runs) - RUNS.keys():
        parser.error(f"no such run: {', '.join(sorted(unknown))}")
    settings, rows = {"frames": args.frames} if args.frames else {}, []
    for name in args.runs or RUNS:
        for row in simulate(RUNS[name], args.seed, **settings):
            print(*([] if rows else [",".join(row)]), ",".join(map(str, row.values())), sep="\n", flush=True)
            rows.append(row)
    if not args.runs:
        with REFERENCE.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        print(f"wrote {REFERENCE}", file=sys.stderr)


if __name__ == "__main__":
    main()
