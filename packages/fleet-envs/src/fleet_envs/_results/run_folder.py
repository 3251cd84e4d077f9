"""The folder of a training run. Every file is replaced whole, so a run may be killed at any moment."""

import hashlib
import json
import shlex
import shutil
import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from fleet_envs._learn.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from fleet_envs._learn.files import DamagedFile, check_format, read_json, write_json
from fleet_envs._learn.notice import warn
from fleet_envs._learn.plan import Learning, Plan
from fleet_envs._results.claim import contents
from fleet_envs._results.curve import CURVE, read_curve
from fleet_envs._results.revisions import check_revisions
from fleet_envs._results.setup import Setup
from fleet_envs._results.versions import own_version, versions
from fleet_envs.tasks._network import task_level
from fleet_envs.tasks._protocol import Task
from fleet_envs.tasks._registry import names_module
from net_core import NRConfig, load_stored_config, make_engine, save_config

FORMAT_VERSION = 1
CONFIG, NETWORK, VERSIONS, CHECKPOINTS = "config.json", "network.toml", "versions.json", "checkpoints"
ISAAC_CHECKPOINT = "checkpoint.pt"
# The options that a run keeps, with their types.
OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("task", "level", "backend", "sim"), str),
    **dict.fromkeys(("robots", "episodes", "seed", "steps", "envs", "evals"), int),
    **dict.fromkeys(("impl", "preset", "config"), str | None),
}


class SavedRun(NamedTuple):
    options: dict[str, Any]
    plan: Plan
    final_steps: int
    network_sha256: str | None  # None in a run of release 0.2.0
    revision: int  # of the level's model, when the run last trained
    network_revision: int  # the same when `network.toml` was written, which decides what it implies
    version: object  # of fleet-envs, when the run last trained


def create(folder: Path, options: dict[str, Any], setup: Setup, plan: Plan, start: Checkpoint | None) -> None:
    """`config.json` comes last: a folder that has it holds all that a resume needs."""
    (folder / CHECKPOINTS).mkdir(parents=True, exist_ok=True)
    kept = {name: options[name] for name in OPTIONS}
    save_config(folder / NETWORK, setup.network)
    if start is not None:
        add_checkpoint(folder, start)
    write_json(folder / VERSIONS, versions())
    final_steps = (0 if start is None else start.env_steps) + plan.rounds * plan.round_steps
    content = {"options": kept, "plan": asdict(plan), "final_steps": final_steps}
    content["network_sha256"] = _digest(_settings(folder / NETWORK))
    content["network_revision"] = setup.revision
    write_json(folder / CONFIG, {"format_version": FORMAT_VERSION, **content, **_stamp(setup)})


def take_up(folder: Path, run: SavedRun, setup: Setup) -> None:
    """Record that an older run goes on with today's model."""
    if run.revision < setup.revision:
        write_json(folder / CONFIG, read_json(folder / CONFIG) | _stamp(setup))


def _stamp(setup: Setup) -> dict[str, Any]:
    return {"revision": setup.revision, "version": own_version()}


def is_unbegun(folder: Path) -> bool:
    """Whether the folder holds just what a `create` that was cut short leaves."""
    if not (folder / CHECKPOINTS).is_dir():
        return False
    others = {path.name for path in contents(folder) if not path.match("network.*.npy")}
    most_checkpoints = NETWORK in others  # a copy of the one to go on from
    return (
        others <= {CHECKPOINTS, NETWORK, VERSIONS} and len(contents(folder / CHECKPOINTS)) <= most_checkpoints
    )


def discard_unbegun(folder: Path) -> None:
    if is_unbegun(folder):
        for path in (*contents(folder / CHECKPOINTS), *contents(folder)):
            if path.is_file():
                path.unlink()
        shutil.rmtree(folder / CHECKPOINTS)  # last, as it marks the folder


def discard_untrained(folder: Path) -> None:
    """Undo `create` if no policy followed, so that the same command can be given again."""
    if not (folder / "policy.npz").exists():
        for name in (ISAAC_CHECKPOINT, CONFIG):
            (folder / name).unlink(missing_ok=True)
        discard_unbegun(folder)


def resume_command(folder: Path, task: str | None = None) -> str:
    own = [task] if task and names_module(task) else []
    return shlex.join(["fleet-envs", "train", *own, "--resume", str(folder)])


def task_of(folder: Path, run: SavedRun, given: str | None) -> str:
    """The task to go on with. One in a module must be given again: none is imported on a file's word."""
    stored = run.options["task"]
    if given is None and names_module(stored):
        raise ValueError(
            f"{folder} is a run of the task {stored!r}, and no module is imported on a file's word; pass "
            f"the task, as in `{resume_command(folder, stored)}`"
        )
    return given or stored


def read_config(folder: Path) -> SavedRun:
    path = folder / CONFIG
    if is_unbegun(folder):
        raise ValueError(f"{folder} was interrupted before its run began; give the first command again")
    if not path.is_file():
        raise ValueError(f"{path} is missing; expected a folder written by `fleet-envs train`")
    saved = read_json(path)
    check_format(path, saved, FORMAT_VERSION)
    try:
        options = {name: saved["options"][name] for name in OPTIONS}
        plan = Plan(**saved["plan"] | {"learning": Learning(**saved["plan"]["learning"])})
        final_steps = int(saved["final_steps"])
        revision, network_revision = (int(saved.get(name, 0)) for name in ("revision", "network_revision"))
        if not all(isinstance(n, int) and n > 0 for n in (plan.envs, plan.rounds, plan.round_steps)):
            raise ValueError("the plan's sizes must be positive integers")
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} does not describe a run: {error!r}") from error
    for name, kind in OPTIONS.items():
        if not isinstance(options[name], kind):
            raise ValueError(
                f"{path} has {name} {options[name]!r}; expected {getattr(kind, '__name__', kind)}"
            )
    options["config"] = options["config"] and Path(options["config"])
    return SavedRun(
        options,
        plan,
        final_steps,
        saved.get("network_sha256"),
        revision,
        network_revision,
        saved.get("version"),
    )


def read_network(folder: Path, run: SavedRun, task: Task) -> NRConfig:
    """As the level, the preset and the file made it. A file that was cut short would read as defaults."""
    path, level = folder / NETWORK, task_level(task, run.options["level"])
    network = load_stored_config(path, level, run.network_revision)
    settings = _settings(path)
    if run.network_sha256 is None:
        whole = "dl_latency_ms" in settings.get("stack", ())  # the last setting that every such file has
    else:
        whole = _digest(settings) == run.network_sha256
    if not whole:
        raise ValueError(
            f"{path} is not as the run wrote it; restore it, or go on in a new folder with --level, --preset "
            "or --config"
        )
    today = make_engine(level, 1, 1, "cpu", network, "reference").revision
    check_revisions(folder, {level: run.revision}, {level: today}, run.version)
    return network


def _settings(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def _digest(settings: dict[str, Any]) -> str:
    """Of the values, so that line ends and comments may change."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def has_trained(folder: Path, run: SavedRun) -> bool:
    """Whether every round is done."""
    rows = read_curve(folder)
    return bool(rows) and rows[-1]["env_steps"] >= run.final_steps


def add_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    (folder / CHECKPOINTS).mkdir(exist_ok=True)
    save_checkpoint(checkpoint, folder / CHECKPOINTS / f"{checkpoint.env_steps:010}.npz")


def last_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest that is whole, or None if there is none at all."""
    paths = [path for path in (folder / CHECKPOINTS).glob("*.npz") if path.stem.isdecimal()]
    paths.sort(key=lambda path: int(path.stem))
    while paths:
        try:
            return load_checkpoint(paths.pop())
        except DamagedFile as error:
            if not paths:
                raise
            warn(f"{error}; taking the checkpoint before it")
    return None


def resume_point(folder: Path, run: SavedRun) -> Checkpoint | None:
    """The checkpoint to go on from, or None for a run that has learnt nothing yet."""
    inherited = run.final_steps > run.plan.rounds * run.plan.round_steps
    # Before the checkpoints are listed, since the first of several processes may be writing all of these.
    had_one = inherited or any((folder / name).exists() for name in ("policy.npz", CURVE))
    checkpoint = last_checkpoint(folder)
    if checkpoint is None and had_one:
        raise ValueError(
            f"{folder / CHECKPOINTS} has lost its checkpoints, so the run cannot go on; restore one, or "
            "train anew in another folder"
        )
    return checkpoint
