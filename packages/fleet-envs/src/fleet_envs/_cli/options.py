"""From the options that commands share to a `Setup`, a policy and a folder."""

import os
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fleet_envs._cli.requirements import SIMULATORS, missing
from fleet_envs._learn.policy import Policy, installed_task, load_policy
from fleet_envs._results.claim import claimed, claimed_default, contents
from fleet_envs._results.run_folder import CONFIG, discard_unbegun, is_unbegun, resume_command
from fleet_envs._results.setup import Setup
from fleet_envs.tasks._checker import check
from fleet_envs.tasks._checks import check_name, spelt
from fleet_envs.tasks._network import fit_config, network_config, uses_downlink
from fleet_envs.tasks._protocol import Task
from fleet_envs.tasks._registry import TASKS, make_task, task_ids
from net_core import BACKENDS, NRConfig, level_summaries, load_config, make_engine, presets

DEFAULTS: dict[str, Any] = {
    "task": "Hazard-v0",
    "sim": "mjx",
    "backend": "auto",
    "robots": 16,
    "episodes": 16,
    "seed": 0,
}


def spell(args: Namespace) -> None:
    """Give names their own letter case, in which they are compared and stored."""
    for option, known in {
        "task": task_ids(),
        "level": tuple(level_summaries()),
        "preset": presets.__all__,
        "backend": BACKENDS,
    }.items():
        match getattr(args, option, None):
            case str(name):
                setattr(args, option, spelt(name, known))
            case list(names):
                setattr(args, option, [spelt(name, known) for name in names])


def fill(args: Namespace, values: Mapping[str, object]) -> None:
    """Set the options that were not given."""
    for name, value in values.items():
        if getattr(args, name) is None:
            setattr(args, name, value)


def complete(args: Namespace) -> Task:
    """Fill in and check every shared option but the network's."""
    if getattr(args, "server", None) is not None:
        fill(args, {"sim": "kinematic"})
        if args.sim != "kinematic":
            raise ValueError(f"--server needs --sim kinematic, not {args.sim}")
    fill(args, DEFAULTS)
    check_name("simulator", args.sim, SIMULATORS)
    check_name("backend", args.backend, BACKENDS)
    if args.sim == "mjx":
        fill(args, {"impl": "jax"})
    elif args.impl is not None:
        raise ValueError("--impl needs --sim mjx")
    task = make_task(args.task, args.robots)
    if task.id not in TASKS:
        check(task, 1, jax=args.sim == "mjx" and not missing("mjx", training=False), strict=False)
    if getattr(args, "send", None) is not None and not task.last_action_sends:
        raise ValueError(f"--send sets the last action, but {task.id} does not declare last_action_sends")
    return task


def make_setup(
    args: Namespace, level: str | None, preset: str | None, config: NRConfig | None = None
) -> Setup:
    """The completed options on one network.

    A level of None is the preset's, or the task's own. `config` stands in for the preset and the file.
    """
    task = make_task(args.task, args.robots)
    level = check_name(
        "level", level or (_preset_level(preset) if preset else task.default_level), level_summaries()
    )
    return Setup(
        task_id=args.task,
        robots=args.robots,
        level=level,
        config=config or _network(task, level, preset, args.config),
        backend=args.backend,
        server=getattr(args, "server", None),
        sim=args.sim,
        impl=args.impl or "jax",
        episodes=args.episodes,
        send=getattr(args, "send", None),
        seed=args.seed,
    )


def single_setup(args: Namespace, config: NRConfig | None = None) -> Setup:
    """For a command with one network. It completes `args`."""
    complete(args)
    setup = check_read(make_setup(args, args.level, args.preset, config))
    args.level = setup.level
    return setup


def _preset_level(preset: str) -> str:
    return "WIFI" if preset.lower().startswith("wifi_") else "L2"


def _network(task: Task, level: str, preset: str | None, path: Path | None) -> NRConfig:
    config = network_config(task, level, None)
    if preset is not None:
        check_name("preset", preset, presets.__all__)
        if level != _preset_level(preset):
            raise ValueError(f"--preset needs level {_preset_level(preset)}, not {level}")
        config = fit_config(task, getattr(presets, preset)(downlink=uses_downlink(task)))
    if path is not None:
        config = network_config(task, level, load_config(path, config))
    return config


def check_read(setup: Setup) -> Setup:
    """Refuse the settings that the level would ignore."""
    make_engine(setup.network_level, 1, 1, "cpu", setup.network, "reference")
    return setup


def saved_policy(args: Namespace) -> Policy | None:
    """The policy of `--policy`, whose task is the default."""
    if args.policy is None:
        return None
    args.task = args.task or installed_task(args.policy)
    return load_policy(args.policy, make_task(args.task, args.robots or DEFAULTS["robots"]))


@contextmanager
def new_folder(args: Namespace) -> Iterator[Path]:
    """The empty folder where the results will go, claimed for the block."""
    check_new(args)  # first, so that a refused folder is not touched
    with claimed_default(args.command) if args.out is None else claimed(args.out) as folder:
        check_new(args)
        discard_unbegun(folder)
        yield folder


def check_new(args: Namespace) -> None:
    folder = args.out
    if folder is None or not folder.exists():
        return
    if not folder.is_dir() or (contents(folder) and not is_unbegun(folder)):
        resume = args.command == "train" and (folder / CONFIG).is_file()
        hint = f", or go on with `{resume_command(folder, args.task)}`" * resume
        raise ValueError(f"{folder} already exists; give --out a new or empty folder{hint}")


def policy_name(args: Namespace) -> str:
    name = "scripted policy" if args.policy is None else "saved policy"
    return name if args.send is None else f"{name} with send fixed at {args.send:g}"


def network_name(level: str, preset: str | None, path: Path | None) -> str:
    return "+".join(
        filter(None, (level, preset, os.fsencode(path.name if path else "").decode(errors="replace")))
    )
