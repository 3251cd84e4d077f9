"""`fleet-envs train`: start a run, finish an interrupted one, or go on from one in a new folder."""

import shlex
import time
from argparse import Namespace
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tqdm import tqdm

from fleet_envs import _run_folder
from fleet_envs._checkpoint import Checkpoint
from fleet_envs._commands import options, results
from fleet_envs._episodes import Episodes
from fleet_envs._picture import draw_curve
from fleet_envs._policy import save_policy
from fleet_envs._processes import joined
from fleet_envs._run_folder import CONFIG, ISAAC_CHECKPOINT, OPTIONS, Curve
from fleet_envs._setup import Setup, make_plan
from fleet_envs._simulators import Round, Simulator, open_simulator
from fleet_envs._statistics import summary
from net_core import NRConfig

if TYPE_CHECKING:
    from fleet_envs.isaac._simulator import IsaacSimulator

DEFAULTS = {"steps": 200_000, "envs": 64, "evals": 10}
NETWORK_OPTIONS = ("level", "preset", "config")


def main(args: Namespace) -> None:
    start: Checkpoint | Path | None
    if in_place := _resumes_in_place(args):
        folder = args.resume
        saved, network, plan, final_steps = _run_folder.read_config(folder)
        _take_over(args, saved)
        setup, start = options.single_setup(args, network), _run_folder.last_checkpoint(folder)
        if (folder / ("summary.json" if args.evals else "policy.json")).is_file() and _ended(
            folder, final_steps
        ):
            print(f"{folder} has had its {final_steps:,} steps; add --steps N to go on in a new folder")
            return
        if start is not None:
            plan = replace(plan, rounds=(final_steps - start.env_steps) // plan.round_steps)
    else:
        start, inherited = (None, None) if args.resume is None else _inherit(args)
        options.fill(args, DEFAULTS)
        setup, folder = options.single_setup(args, inherited), options.new_folder(args)
        plan = make_plan(setup.task, args.steps, args.envs, max(args.evals, 1))

    with joined(setup.sim, args.coordinator, args.processes, args.process_id) as (rank, processes):
        if plan.envs % processes:
            raise ValueError(f"--envs is {plan.envs}; expected a multiple of the {processes} processes")
        with open_simulator(setup, plan) as simulator:
            if isinstance(start, Path):
                start = cast("IsaacSimulator", simulator).convert(start)
            if start is not None:
                simulator.restore(start)
            if rank:
                simulator.train()
                return
            if not in_place:
                _run_folder.create(folder, vars(args), setup.network, plan, start)
            first = 0 if start is None else start.env_steps
            try:
                _train(args, setup, simulator, folder, range(first, first + plan.rounds * plan.round_steps))
            except KeyboardInterrupt:
                raise KeyboardInterrupt(f"to go on: {_resume_command(folder)}") from None


def _resume_command(folder: Path) -> str:
    return f"fleet-envs train --resume {shlex.quote(str(folder))}"


def _ended(folder: Path, final_steps: int) -> bool:
    rows = _run_folder.read_curve(folder)
    return bool(rows) and rows[-1]["env_steps"] >= final_steps


def _resumes_in_place(args: Namespace) -> bool:
    if args.resume is None or not (args.resume / CONFIG).is_file():
        return False
    if args.out is None:
        return all(getattr(args, name) is None for name in OPTIONS)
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
    saved, network, *_ = _run_folder.read_config(old)
    names = ["task", "robots", "envs", "sim"] + ["impl"] * (args.sim in (None, "mjx"))
    if same_network := all(getattr(args, name) is None for name in NETWORK_OPTIONS):
        names += NETWORK_OPTIONS
    options.fill(args, {name: saved[name] for name in names})
    checkpoint = _run_folder.last_checkpoint(old)
    if checkpoint is None:
        raise ValueError(f"{old} holds no checkpoint yet; `{_resume_command(old)}` starts it again")
    return checkpoint, network if same_network else None


def _train(args: Namespace, setup: Setup, simulator: Simulator, folder: Path, steps: range) -> None:
    """Train on the first process, which keeps the folder."""
    facts = results.announce(args, simulator)
    episodes: Episodes | None = None
    bar = tqdm(initial=steps.start, total=steps.stop, desc="compile", unit="step", unit_scale=True)
    with closing(Curve(folder)) as curve, bar:
        started_s = time.monotonic() - (curve.rows[-1]["wall_s"] if curve.rows else 0)
        scripted = float(simulator.evaluate(None).returns.mean()) if args.evals else None

        def on_round(done: Round) -> None:
            nonlocal episodes
            _run_folder.add_checkpoint(folder, done.checkpoint)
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
            bar.set_description("train")
            bar.update(env_steps - bar.n)

        simulator.train(on_round)
    if episodes is not None and scripted is not None:
        draw_curve(curve.rows, scripted, results.describe(args), folder / "curve.png")
        print(f"scripted policy: return {scripted:.1f}")
        results.report(args, setup, "trained policy", episodes, facts | {"scripted_return": scripted}, folder)
    results.list_files(folder)
