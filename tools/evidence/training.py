"""Trains with no network, with random delay and with WIFI or L2, and evaluates on those, ns-3 and lena."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evidence.plan import BASELINES, COMPARED, NS3_ROWS, TRIAL, Training
from evidence.shared import Act, at_rate, kept, live_ns3, make_parser, markdown, play, with_interval
from fleet_envs._learn.files import write_json
from fleet_envs._learn.fleets import own_device
from fleet_envs._learn.policy import Policy, load_policy
from fleet_envs.tasks._arrays import map_state
from fleet_envs.tasks._network import fit_config
from fleet_envs.tasks._registry import make_task
from net_core import presets

TUNED, BACKLOG = ", tuned rate", ", backlog rule"

Result = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """One task's policies that were trained with `level`, against the baselines."""

    budget: Training
    out: Path
    task_id: str
    level: str

    @property
    def _folder(self) -> Path:
        return self.out / "training" / self.task_id

    def _runs(self, level: str) -> list[Path]:
        return [self._folder / f"{level}-seed{seed}" for seed in range(self.budget.seeds)]

    def train(self, level: str) -> None:
        if not all((run / "policy.json").is_file() for run in self._runs(level)):
            from evidence.learn import train

            train(self.budget, self.task_id, level, self._runs(level))
            print(f"trained {self.task_id} with {level}", file=sys.stderr, flush=True)

    def _policies(self, level: str) -> list[Policy]:
        """With their weights on the device, where each copy would wait for every other process."""
        moved = partial(torch.as_tensor, device=own_device())
        return [replace(x, layers=map_state(moved, x.layers)) for x in map(load_policy, self._runs(level))]

    def _play(self, rows: dict[str, list[Act]], episodes: Sequence[int], **options: Any) -> Result:
        """By row, each seed's mean headline."""
        policies = [policy for seeds in rows.values() for policy in seeds]
        played = play(self.task_id, policies, episodes, level=self.level, device=own_device(), **options)
        headlines = np.reshape([np.mean(x["headline"]) for x in played], (len(rows), -1))
        return dict(zip(rows, headlines.tolist(), strict=True))

    def _tuned_share(self, baseline: str) -> float:
        policies = self._policies(baseline)
        rows = {str(share): [at_rate(x, share) for x in policies] for share in self.budget.shares}
        path = self._folder / f"rates-of-{baseline}-on-{self.level}.json"
        headlines = kept(path, partial(self._play, rows, self.budget.tuning_episodes))
        best = max if make_task(self.task_id).headline.higher_is_better else min
        return float(best(headlines, key=lambda share: np.mean(headlines[share])))

    def _rows(self) -> dict[str, list[Act]]:
        rows, task = {}, make_task(self.task_id)
        for baseline in BASELINES:
            rows[baseline] = policies = self._policies(baseline)
            rows[baseline + BACKLOG] = [replace(x, scripted_send=task) for x in policies]
            share = self._tuned_share(baseline)
            rows[baseline + TUNED] = [at_rate(x, share) for x in policies]
        return rows | {self.level: self._policies(self.level)}

    def on_models(self) -> dict[str, Result]:
        configs = {self.level: None}
        if COMPARED[self.level][1] == "lena":
            configs["lena"] = fit_config(make_task(self.task_id), presets.lena(downlink=True))
        evaluate = partial(self._play, self._rows(), self.budget.episodes)
        return {
            name: kept(self._folder / f"on-{name}.json", partial(evaluate, config=config))
            for name, config in configs.items()
        }

    def _on_ns3(self, ns3: Callable[[], str]) -> Result:
        count, rows = dict(self.budget.ns3_episodes)[self.task_id], self._rows()

        def evaluate(seed: int) -> Result:
            episodes = range(first := self.budget.episodes[0] + seed * count, first + count)
            return self._play({row: [rows[row][seed]] for row in NS3_ROWS}, episodes, server=ns3())

        seeds = [
            kept(self._folder / f"on-ns-3-seed{seed}.json", partial(evaluate, seed))
            for seed in range(self.budget.seeds)
        ]
        return {row: [x[row][0] for x in seeds] for row in NS3_ROWS}

    def result(self, ns3: Callable[[], str]) -> Result:
        networks = {"ns-3": self._on_ns3(ns3)} if COMPARED[self.level][1] == "ns-3" else {}
        step_s = make_task(self.task_id).control_step_ms / 1000
        rates_hz = {x + TUNED: self._tuned_share(x) / step_s for x in BASELINES}
        facts = {"task": self.task_id, "level": self.level, "rates_hz": rates_hz}
        return facts | {"headlines": networks | self.on_models()}


def gains(ours: Sequence[float], theirs: Sequence[float], higher_is_better: bool) -> np.ndarray:
    """For each seed, the percentage of their headline by which ours is better."""
    return 100 * (np.divide(ours, theirs) - 1) * (1 if higher_is_better else -1)


def table(result: Result) -> str:
    level, networks, headline = result["level"], result["headlines"], make_task(result["task"]).headline
    first = next(iter(networks))
    rows = [[f"{result['task']}, trained with", f"Each seed on {first}"]]
    for network in networks:
        rows[0] += [f"On {network} ({headline.unit})", "Gain (%)"]
    for row in networks[level]:
        rate = f" of {result['rates_hz'][row]:g} Hz" if row in result["rates_hz"] else ""
        rows.append([row + rate, " ".join(f"{x:.2f}" for x in networks[first].get(row, ()))])
        for seeds in networks.values():
            rows[-1].append(with_interval(seeds[row], 2) if row in seeds else "")
            has_gain = row in seeds and row != level
            gain = gains(seeds[level], seeds[row], headline.higher_is_better) if has_gain else None
            rows[-1].append("" if gain is None else with_interval(gain, 1))
    return markdown(rows, 2)


def tables(results: Sequence[Result]) -> list[str]:
    return [table(result) for result in results]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument(
        "--levels", nargs="+", choices=COMPARED, default=[*COMPARED], help="the tables (both)"
    )
    parser.add_argument("--tasks", nargs="+", choices=COMPARED["L2"][0], help="(all of those levels')")
    parser.add_argument("--jobs", type=int, default=1, help="processes at a time (1)")
    parser.add_argument("--no-ns3", action="store_true", help="stop before ns-3, as on a GPU's machine")
    parser.add_argument("--trial", action="store_true", help="a few steps, in OUT/trial, to check an install")
    args = parser.parse_args()
    budget, out = (TRIAL, args.out / "trial") if args.trial else (Training(), args.out)
    comparisons = [
        Comparison(budget, out, task_id, level)
        for level in args.levels
        for task_id in COMPARED[level][0]
        if args.tasks is None or task_id in args.tasks
    ]
    trainings = {(x.task_id, level): x for x in comparisons for level in (x.level, *BASELINES)}
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or the first takes most of the GPU
    with ProcessPoolExecutor(args.jobs, multiprocessing.get_context("spawn")) as pool:
        [*pool.map(Comparison.train, trainings.values(), [level for _, level in trainings])]
        [*pool.map(Comparison.on_models, comparisons)]
    if not args.no_ns3:
        with live_ns3(args.server) as ns3:
            results = [x.result(ns3) for x in comparisons]
        write_json(out / "training.json", results)
        print(*tables(results), sep="\n\n")


if __name__ == "__main__":
    main()
