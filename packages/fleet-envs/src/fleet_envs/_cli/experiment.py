"""The transfer experiment: its jobs, each of which leaves its result in the folder."""

from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from fleet_envs._cli import train
from fleet_envs._cli.parser import parse
from fleet_envs._cli.simulators import open_simulator
from fleet_envs._learn.files import naming, read_json, write_json
from fleet_envs._learn.policy import Policy, load_policy
from fleet_envs._results import run_folder
from fleet_envs._results.comparison import compare
from fleet_envs._results.setup import Setup
from fleet_envs._results.statistics import summary
from fleet_envs._results.versions import versions
from fleet_envs.tasks._network import fit_config
from fleet_envs.tasks._registry import task_class
from net_core import presets

TRAINED_WITH = ("off", "L0DR", "L2")  # the experiment's choice of levels
SCRIPTED, SCRIPTED_SEND = "scripted", ", scripted sending"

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
        for level in TRAINED_WITH:
            for seed in range(self.seeds):
                run = _run_path(folder, task_id, level, seed)
                if not _has_ended(run):
                    yield partial(self._train, task_id, level, seed, run)

    def evaluations(self, task_id: str, folder: Path) -> Iterator[Job]:
        """Those that have no result yet."""
        for network in _networks(task_id):
            if not _evaluation_path(folder, task_id, network).is_file():
                yield partial(self._evaluate, task_id, network, folder)

    def _train(self, task_id: str, level: str, seed: int, run: Path) -> None:
        given = {"level": level, "seed": seed, "evals": 0, "out": run}
        given |= {name: getattr(self, name) for name in ("sim", "robots", "steps", "envs")}
        arguments = ["train", task_id, *(f"--{name}={value}" for name, value in given.items())]
        if (run / run_folder.CONFIG).is_file():
            arguments.append(f"--resume={run}")
        run.parent.mkdir(parents=True, exist_ok=True)
        args, path = parse(arguments), run.with_suffix(".log")
        try:
            with (
                naming(path),
                path.open("a", encoding="utf-8") as log,
                redirect_stdout(log),
                redirect_stderr(log),
            ):
                train.main(args)
        except (ValueError, OSError) as error:
            raise ValueError(f"the training in {run} failed: {error}") from None

    def _evaluate(self, task_id: str, network: str, folder: Path) -> None:
        """Every policy meets the same episodes, which no training has seen."""
        setup = Setup(task_id=task_id, robots=self.robots, level="L2", sim=self.sim, episodes=self.episodes)
        task = setup.task
        policies: dict[str, list[Policy | None]] = {SCRIPTED: [None]}
        for level in TRAINED_WITH:
            trained = [load_policy(_run_path(folder, task_id, level, x), task) for x in range(self.seeds)]
            policies[level] = [*trained]
            if task.last_action_sends:
                policies[level + SCRIPTED_SEND] = [replace(policy, scripted_send=task) for policy in trained]
        if network == "lena":
            setup = replace(setup, config=fit_config(task, presets.lena(downlink=task.downlink)))
        with open_simulator(setup) as simulator:
            runs = {row: [summary(simulator.evaluate(x)) for x in seeds] for row, seeds in policies.items()}
        result = {**simulator.facts, "versions": versions(), "runs": runs}
        write_json(_evaluation_path(folder, task_id, network), result)


def task_results(task_id: str, folder: Path) -> dict[str, Any]:
    """One task's figures on each network, with intervals over seeds, ready for JSON."""
    headline = task_class(task_id).headline
    networks = {}
    for network in _networks(task_id):
        path = _evaluation_path(folder, task_id, network)
        saved = read_json(path)
        try:
            rows = compare(saved.pop("runs"), headline.higher_is_better)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} does not hold an evaluation; delete it to evaluate again") from error
        networks[network] = saved | {"rows": rows}
    return {"headline": headline._asdict(), "networks": networks}


def _networks(task_id: str) -> tuple[str, ...]:
    """To evaluate on. The preset lena carries no streams."""
    return ("L2",) if task_class(task_id).streams else ("L2", "lena")


def _run_path(folder: Path, task_id: str, level: str, seed: int) -> Path:
    return folder / task_class(task_id).id / f"{level}-seed{seed}"


def _evaluation_path(folder: Path, task_id: str, network: str) -> Path:
    return folder / task_class(task_id).id / f"on-{network}.json"


def _has_ended(run: Path) -> bool:
    return (run / run_folder.CONFIG).is_file() and run_folder.has_trained(run, run_folder.read_config(run))
