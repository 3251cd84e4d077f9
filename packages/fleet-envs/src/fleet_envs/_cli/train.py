"""`fleet-envs train`: start a run, finish an interrupted one, or go on from one in a new folder."""

import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tqdm import tqdm

from fleet_envs._cli import options, report
from fleet_envs._cli.simulators import open_simulator
from fleet_envs._cli.simulators.base import Simulator
from fleet_envs._learn.checkpoint import Checkpoint
from fleet_envs._learn.plan import Plan, Round, make_plan
from fleet_envs._learn.policy import save_policy
from fleet_envs._learn.processes import joined
from fleet_envs._results import run_folder
from fleet_envs._results.claim import claimed
from fleet_envs._results.curve import Curve
from fleet_envs._results.episodes import Episodes
from fleet_envs._results.picture import draw_curve, draw_fleet
from fleet_envs._results.run_folder import CONFIG, ISAAC_CHECKPOINT, OPTIONS, resume_command
from fleet_envs._results.setup import Setup
from fleet_envs._results.statistics import summary
from fleet_envs.tasks._registry import make_task, names_module
from net_core import NRConfig

if TYPE_CHECKING:
    from fleet_envs._cli.simulators.isaac import IsaacSimulator

DEFAULTS = {"steps": 200_000, "envs": 64, "evals": 10}
NETWORK_OPTIONS = ("level", "preset", "config")


def main(args: Namespace) -> None:
    options.spell(args)
    if _resumes_in_place(args):
        _finish(args)
    else:
        _begin(args)


def _begin(args: Namespace) -> None:
    start, inherited = (None, None) if args.resume is None else _inherit(args)
    options.fill(args, DEFAULTS)
    setup = options.single_setup(args, inherited)
    plan = make_plan(setup.task, args.steps, args.envs, max(args.evals, 1))
    options.check_new(args)  # in every process, before they wait for each other
    with _joined(args, plan, options.new_folder(args)) as folder, open_simulator(setup, plan) as simulator:
        if isinstance(start, Path):
            start = cast("IsaacSimulator", simulator).convert(start)
        if start is not None:
            simulator.restore(start)
        if folder is None:
            simulator.train()
            return
        try:
            run_folder.create(folder, vars(args), setup, plan, start)
            _train(args, setup, simulator, folder, plan, start)
        except Exception:
            run_folder.discard_untrained(folder)
            raise


def _finish(args: Namespace) -> None:
    run = run_folder.read_config(args.resume)
    args.task = run_folder.task_of(args.resume, run, args.task)
    # A module may have moved. The checkpoint has the task's id, and refuses another.
    in_module = names_module(args.task) and names_module(run.options["task"])
    _take_over(args, run.options | ({"task": args.task} if in_module else {}))
    last_file = args.resume / ("fleet.png" if args.evals else "policy.json")
    if last_file.is_file() and run_folder.has_trained(args.resume, run):
        print(f"{args.resume} has had its {run.final_steps:,} steps; add --steps N to go on in a new folder")
        return
    network = run_folder.read_network(args.resume, run, make_task(args.task, args.robots))
    setup, plan = options.single_setup(args, network), run.plan
    with _joined(args, plan, claimed(args.resume)) as folder:
        if (start := run_folder.resume_point(args.resume, run)) is not None:
            plan = replace(plan, rounds=(run.final_steps - start.env_steps) // plan.round_steps)
        with open_simulator(setup, plan) as simulator:
            if start is not None:
                simulator.restore(start)
            if folder is None:
                simulator.train()
            else:
                run_folder.take_up(folder, run, setup)
                _train(args, setup, simulator, folder, plan, start)


@contextmanager
def _joined(args: Namespace, plan: Plan, claim: AbstractContextManager[Path]) -> Iterator[Path | None]:
    """Wait for the other processes. The first claims the folder, and the others get None."""
    with joined(args.sim, args.coordinator, args.processes, args.process_id) as (rank, processes):
        if plan.envs % processes:
            raise ValueError(f"--envs is {plan.envs}; expected a multiple of the {processes} processes")
        with nullcontext() if rank else claim as folder:
            try:
                yield folder
            except KeyboardInterrupt:
                if folder is None or not (folder / CONFIG).is_file():
                    raise
                raise KeyboardInterrupt(f"to go on: {resume_command(folder, args.task)}") from None


def _resumes_in_place(args: Namespace) -> bool:
    if args.resume is None or not (args.resume / CONFIG).is_file():
        return False
    if args.out is None:
        given = {name for name in OPTIONS if getattr(args, name) is not None}
        return not given or (given == {"task"} and names_module(args.task))  # which cannot be left out
    return args.out.resolve() == args.resume.resolve()


def _take_over(args: Namespace, saved: dict[str, object]) -> None:
    """Use the run's own options, and refuse others."""
    for name, value in saved.items():
        given = getattr(args, name)
        if given not in (None, value):
            raise ValueError(
                f"{args.resume} has {name} {value}, not {given}; leave it out, or give --out a new folder"
            )
        setattr(args, name, value)


def _inherit(args: Namespace) -> tuple[Checkpoint | Path, NRConfig | None]:
    """The checkpoint that a new run goes on from, and its network unless another is asked for.

    What its run simulated becomes the default.
    """
    old = args.resume
    if not (old / CONFIG).is_file() and (old / ISAAC_CHECKPOINT).is_file():
        if args.sim != "isaac":
            raise ValueError(f"{old} is a run of release 0.1 in Isaac Lab; give --sim isaac and its options")
        return old / ISAAC_CHECKPOINT, None
    run = run_folder.read_config(old)
    args.task = run_folder.task_of(old, run, args.task)
    names = ["robots", "envs", "sim"] + ["impl"] * (args.sim in (None, "mjx"))
    if same_network := all(getattr(args, name) is None for name in NETWORK_OPTIONS):
        names += NETWORK_OPTIONS
    options.fill(args, {name: run.options[name] for name in names})
    checkpoint = run_folder.resume_point(old, run)
    if checkpoint is None:
        raise ValueError(f"{old} holds no checkpoint yet; `{resume_command(old, args.task)}` starts it again")
    if not same_network:
        return checkpoint, None
    return checkpoint, run_folder.read_network(old, run, make_task(args.task, args.robots))


def _train(
    args: Namespace, setup: Setup, simulator: Simulator, folder: Path, plan: Plan, start: Checkpoint | None
) -> None:
    """Train on the first process, which keeps the folder."""
    facts = report.announce(args, simulator)
    episodes: Episodes | None = None
    first = 0 if start is None else start.env_steps
    bar = tqdm(
        initial=first,
        total=first + plan.rounds * plan.round_steps,
        desc="compile",
        unit="step",
        unit_scale=True,
    )
    with closing(Curve(folder, first)) as curve, bar:
        started_s = time.monotonic() - (curve.rows[-1]["wall_s"] if curve.rows else 0)
        baseline = simulator.evaluate(None) if args.evals else None
        scripted = None if baseline is None else float(baseline.returns.mean())

        def on_round(done: Round) -> None:
            nonlocal episodes
            run_folder.add_checkpoint(folder, done.checkpoint)
            if done.checkpoint.env_steps >= curve.env_steps:  # or the folder's policy has learnt more
                simulator.export(folder)
                save_policy(done.policy, folder)
            row = {f"loss/{name}": value for name, value in done.losses.items()}
            if args.evals:
                episodes = simulator.evaluate(done.policy)
                figures = {name: x for name, x in summary(episodes).items() if isinstance(x, float)}
                row = {"return_sem": 0.0} | figures | row
                bar.set_postfix_str(f"return {row['return']:.1f}, scripted {scripted:.1f}", refresh=False)
            env_steps, wall_s = done.checkpoint.env_steps, round(time.monotonic() - started_s, 1)
            curve.add({"env_steps": env_steps, "wall_s": wall_s, **row}, scripted)
            bar.set_description("train" if env_steps > first else "first round", refresh=env_steps == first)
            bar.update(env_steps - bar.n)

        simulator.train(on_round)
    if episodes is not None and baseline is not None and scripted is not None:
        print(to_beat := report.score(setup, "scripted policy", baseline))
        result = report.figures(
            setup, "trained policy", episodes, facts | {"scripted_return": scripted}, folder
        )
        draw_curve(curve.rows, scripted, report.describe(args), folder / "curve.png")
        draw_fleet(
            setup, episodes, f"{report.describe(args)}\n{result}; {to_beat}", folder / "fleet.png", baseline
        )
    report.list_files(folder)
