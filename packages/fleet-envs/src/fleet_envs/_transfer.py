"""The transfer experiment: its jobs, each of which leaves its result in the folder, and its table."""

from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fleet_envs import _cli, _run_folder
from fleet_envs._files import naming, read_json, write_json
from fleet_envs._network_config import fit_config
from fleet_envs._policy import Policy, load_policy
from fleet_envs._requirements import versions
from fleet_envs._setup import Setup
from fleet_envs._simulators import open_simulator
from fleet_envs._statistics import mean_of, summary
from fleet_envs._tasks import make_task
from net_core import presets

LEVELS = ("off", "L0DR", "L2")  # to train with
NETWORKS = ("L2", "lena")  # to evaluate on
SCRIPTED, SCRIPTED_SEND = "scripted", ", scripted sending"
OURS = "L2"

Job = Callable[[], None]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """Everything that decides the table."""

    sim: str = "mjx"
    robots: int = 16
    steps: int = 768_000
    envs: int = 256
    seeds: int = 3
    episodes: int = 32

    def trainings(self, task_id: str, folder: Path) -> Iterator[Job]:
        """Those that have not ended."""
        for level in LEVELS:
            for seed in range(self.seeds):
                run = _run_path(folder, task_id, level, seed)
                if not _has_ended(run):
                    yield partial(self._train, task_id, level, seed, run)

    def evaluations(self, task_id: str, folder: Path) -> Iterator[Job]:
        """Those that have no result yet."""
        for network in NETWORKS:
            if not _evaluation_path(folder, task_id, network).is_file():
                yield partial(self._evaluate, task_id, network, folder)

    def _train(self, task_id: str, level: str, seed: int, run: Path) -> None:
        given = {"level": level, "seed": seed, "evals": 0, "out": run}
        given |= {name: getattr(self, name) for name in ("sim", "robots", "steps", "envs")}
        arguments = ["train", task_id, *(f"--{name}={value}" for name, value in given.items())]
        if (run / _run_folder.CONFIG).is_file():
            arguments.append(f"--resume={run}")
        run.parent.mkdir(parents=True, exist_ok=True)
        path = run.with_suffix(".log")
        try:
            with (
                naming(path),
                path.open("a", encoding="utf-8") as log,
                redirect_stdout(log),
                redirect_stderr(log),
            ):
                _cli.main(arguments)
        except SystemExit as stop:
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise ValueError(f"the training in {run} failed: {stop.__context__}") from None

    def _evaluate(self, task_id: str, network: str, folder: Path) -> None:
        """Every policy meets the same episodes, which no training has seen."""
        policies: dict[str, list[Policy | None]] = {SCRIPTED: [None]}
        for level in LEVELS:
            trained = [load_policy(_run_path(folder, task_id, level, seed)) for seed in range(self.seeds)]
            policies[level] = [*trained]
            policies[level + SCRIPTED_SEND] = [replace(policy, scripted_send=True) for policy in trained]
        setup = Setup(task_id=task_id, robots=self.robots, level="L2", sim=self.sim, episodes=self.episodes)
        if network == "lena":
            setup = replace(setup, config=fit_config(setup.task, presets.lena()))
        with open_simulator(setup) as simulator:
            runs = {row: [summary(simulator.evaluate(x)) for x in seeds] for row, seeds in policies.items()}
        result = {**simulator.facts, "versions": versions(), "runs": runs}
        write_json(_evaluation_path(folder, task_id, network), result)


def results(task_id: str, folder: Path) -> dict[str, Any]:
    """One task's figures on each network, with intervals over seeds, ready for JSON."""
    headline = make_task(task_id).headline
    networks = {}
    for network in NETWORKS:
        path = _evaluation_path(folder, task_id, network)
        saved = read_json(path)
        try:
            rows = compare(saved.pop("runs"), headline.higher_is_better)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} does not hold an evaluation; delete it to evaluate again") from error
        networks[network] = saved | {"rows": rows}
    return {"headline": headline._asdict(), "networks": networks}


def compare(runs: dict[str, list[dict[str, Any]]], higher_is_better: bool) -> dict[str, Any]:
    """By row: the headline, the return, and the share of the row's headline by which `OURS` is better.

    A gain is the mean of each seed's own. It is None where a headline is not positive.
    """
    ours, rows = np.array([run["headline"] for run in runs[OURS]]), {}
    for name, seeds in runs.items():
        theirs, returns = (np.array([run[key] for run in seeds]) for key in ("headline", "return"))
        gain = None
        if name != OURS and (theirs > 0).all():
            gain = mean_of((ours - theirs if higher_is_better else theirs - ours) / theirs)._asdict()
        figures = {"headline": mean_of(theirs)._asdict(), "return": mean_of(returns)._asdict(), "gain": gain}
        rows[name] = figures | {"seeds": seeds}
    return rows


def table(result: dict[str, Any]) -> list[list[str]]:
    """The cells for one task's `results`."""
    networks = result["networks"]
    cells = [["Trained with"]]
    for network in networks:
        cells[0] += [f"On {network} ({result['headline']['unit']})", f"Gain of {OURS} (%)"]
    for name in networks[NETWORKS[0]]["rows"]:
        rows = [network["rows"][name] for network in networks.values()]
        pairs = [(_cell(row["headline"], 1, 2), _cell(row["gain"], 100, 1)) for row in rows]
        cells.append([name, *(cell for pair in pairs for cell in pair)])
    return cells


def _cell(figure: dict[str, Any] | None, factor: float, decimals: int) -> str:
    if figure is None:
        return "-"
    value = f"{factor * figure['value']:.{decimals}f}"
    if figure["high"] is None:
        return value
    return f"{value} ± {factor * (figure['high'] - figure['value']):.{decimals}f}"


def _run_path(folder: Path, task_id: str, level: str, seed: int) -> Path:
    return folder / task_id / f"{level}-seed{seed}"


def _evaluation_path(folder: Path, task_id: str, network: str) -> Path:
    return folder / task_id / f"on-{network}.json"


def _has_ended(run: Path) -> bool:
    return (run / _run_folder.CONFIG).is_file() and _run_folder.has_trained(run, _run_folder.read_config(run))
