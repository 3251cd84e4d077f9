"""The folder of a training run. Every file is replaced whole, so a run may be killed at any moment."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from fleet_envs._checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from fleet_envs._files import check_format, read_json, write_json
from fleet_envs._requirements import versions
from fleet_envs._setup import Learning, Plan
from net_core import NRConfig, load_config, save_config

FORMAT_VERSION = 1
CONFIG, NETWORK, CURVE, CHECKPOINTS = "config.json", "network.toml", "curve.json", "checkpoints"
ISAAC_CHECKPOINT = "checkpoint.pt"
_ROW_KEYS = {"env_steps", "wall_s"}
# The options that a run keeps, with their types.
OPTIONS: dict[str, Any] = {
    **dict.fromkeys(("task", "level", "backend", "sim"), str),
    **dict.fromkeys(("robots", "episodes", "seed", "steps", "envs", "evals"), int),
    **dict.fromkeys(("impl", "preset", "config"), str | None),
}


class SavedRun(NamedTuple):
    options: dict[str, Any]
    network: NRConfig  # as the level, the preset and the file made it
    plan: Plan
    final_steps: int


def create(
    folder: Path, options: dict[str, Any], network: NRConfig, plan: Plan, start: Checkpoint | None
) -> None:
    """`config.json` comes last: a folder that has it holds all that a resume needs."""
    (folder / CHECKPOINTS).mkdir(parents=True, exist_ok=True)
    kept = {name: options[name] for name in OPTIONS}
    save_config(folder / NETWORK, network)
    if start is not None:
        add_checkpoint(folder, start)
    write_json(folder / "versions.json", versions())
    final_steps = (0 if start is None else start.env_steps) + plan.rounds * plan.round_steps
    content = {"options": kept, "plan": asdict(plan), "final_steps": final_steps}
    write_json(folder / CONFIG, {"format_version": FORMAT_VERSION, **content})


def read_config(folder: Path) -> SavedRun:
    path = folder / CONFIG
    if not path.is_file():
        raise ValueError(f"{path} is missing; expected a folder written by `fleet-envs train`")
    saved = read_json(path)
    check_format(path, saved, FORMAT_VERSION)
    try:
        options = {name: saved["options"][name] for name in OPTIONS}
        plan = Plan(**saved["plan"] | {"learning": Learning(**saved["plan"]["learning"])})
        final_steps = int(saved["final_steps"])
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
    return SavedRun(options, load_config(folder / NETWORK), plan, final_steps)


def add_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    save_checkpoint(checkpoint, folder / CHECKPOINTS / f"{checkpoint.env_steps:010}.npz")


def last_checkpoint(folder: Path) -> Checkpoint | None:
    paths = [path for path in (folder / CHECKPOINTS).glob("*.npz") if path.stem.isdecimal()]
    return load_checkpoint(max(paths, key=lambda path: int(path.stem))) if paths else None


def read_curve(folder: Path) -> list[dict[str, Any]]:
    path = folder / CURVE
    match read_json(path) if path.is_file() else {"curve": []}:
        case {"curve": list(rows)} if all(isinstance(row, dict) and row.keys() >= _ROW_KEYS for row in rows):
            return rows
    raise ValueError(f"{path} does not hold a curve; expected rows with env_steps and wall_s")


class Curve:
    """The figures of each round, in `curve.json` and as a TensorBoard log.

    A resumed run logs the earlier rounds again, since a killed one may not have flushed them.
    """

    def __init__(self, folder: Path) -> None:
        from tensorboardX import SummaryWriter

        self._path, self.rows = folder / CURVE, read_curve(folder)
        self._log = SummaryWriter(str(folder / "tensorboard"), flush_secs=5, purge_step=0)
        for row in self.rows:
            self._write(row)

    def add(self, row: dict[str, Any], scripted_return: float | None) -> None:
        if self.rows and row["env_steps"] <= self.rows[-1]["env_steps"]:
            return  # where a resumed run starts
        self.rows.append(row)
        write_json(self._path, {"scripted_return": scripted_return, "curve": self.rows})
        self._write(row)

    def _write(self, row: dict[str, Any]) -> None:
        for name, value in row.items():
            if name != "env_steps" and not name.endswith("_sem"):
                tag = name if "/" in name else f"{'time' if name == 'wall_s' else 'evaluation'}/{name}"
                self._log.add_scalar(tag, value, row["env_steps"])

    def close(self) -> None:
        self._log.close()
