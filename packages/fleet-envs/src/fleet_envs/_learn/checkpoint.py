"""A learner's state between two rounds, and its file: an npz archive of plain arrays."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fleet_envs._learn.files import check_format, read_arrays
from net_wire import atomic_write

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Checkpoint:
    task_id: str
    learner: str  # "brax" or "rsl-rl"
    env_steps: int
    arrays: dict[str, np.ndarray]
    source: str = "the checkpoint"  # for messages

    def check_fits(self, task_id: str, learner: str, like: dict[str, np.ndarray]) -> None:
        """Raise ValueError unless this learner, whose own arrays are `like`, can go on from here."""
        if (self.task_id, self.learner) != (task_id, learner):
            raise ValueError(
                f"{self.source} is of {self.learner} on {self.task_id}; this run is of {learner} on {task_id}"
            )
        for name, array in like.items():
            if name not in self.arrays or self.arrays[name].shape != array.shape:
                raise ValueError(f"{self.source} is damaged: expected {name} of shape {array.shape}")


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "task": checkpoint.task_id,
        "learner": checkpoint.learner,
        "env_steps": checkpoint.env_steps,
    }
    content: dict[str, Any] = {"header": json.dumps(header), **checkpoint.arrays}
    with atomic_write(path) as file:
        np.savez(file, **content)


def load_checkpoint(path: Path) -> Checkpoint:
    arrays = read_arrays(path)
    try:
        header = json.loads(str(arrays.pop("header")))
    except (KeyError, ValueError):
        header = None
    check_format(path, header, FORMAT_VERSION)
    match header:
        case {"task": str(task_id), "learner": str(learner), "env_steps": int(env_steps)}:
            return Checkpoint(task_id, learner, env_steps, arrays, str(path))
    raise ValueError(f"{path} does not describe a checkpoint; expected task, learner and env_steps")
