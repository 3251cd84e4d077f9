"""A trained policy, and its two files: `policy.json` and `policy.npz`. Loading runs no code from them."""

import json
import os
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from array_api_compat import array_namespace, device

from fleet_envs._tasks import make_task
from fleet_envs._tasks.protocol import Array

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Policy:
    """One perceptron with tanh after every layer, shared by all robots, so it fits any fleet size."""

    task_id: str
    layers: tuple[tuple[np.ndarray, np.ndarray], ...]  # weight [inputs, outputs] and bias [outputs]

    def __call__(self, observation: Array) -> Array:
        """Actions [..., robot_action_size] for observations [..., robot_observation_size]."""
        inputs = self.layers[0][0].shape[0]
        if tuple(observation.shape[-1:]) != (inputs,):
            raise ValueError(f"observation has shape {tuple(observation.shape)}; expected (..., {inputs})")
        xp = array_namespace(observation)
        x = observation
        for layer in self.layers:
            weight, bias = (xp.asarray(array, dtype=x.dtype, device=device(x)) for array in layer)
            x = xp.tanh(x @ weight + bias)
        return x


def save_policy(policy: Policy, folder: Path) -> None:
    """Write the policy into `folder`. An interruption leaves the previous one readable."""
    header = {"format_version": FORMAT_VERSION, "task": policy.task_id, "layers": len(policy.layers)}
    arrays: dict[str, Array] = {}
    for i, (weight, bias) in enumerate(policy.layers):
        arrays |= {f"weight_{i}": weight, f"bias_{i}": bias}
    np.savez(folder / "partial.npz", **arrays)
    (folder / "partial.json").write_text(json.dumps(header, indent=2) + "\n")
    for suffix in ("npz", "json"):
        (folder / f"partial.{suffix}").replace(folder / f"policy.{suffix}")


def load_policy(folder: str | os.PathLike[str]) -> Policy:
    """Read the policy that `fleet-envs train` left in `folder`. Raises ValueError if there is none."""
    folder = Path(folder)
    for name in ("policy.json", "policy.npz"):
        if not (folder / name).is_file():
            raise ValueError(f"{folder / name} is missing; expected a folder written by `fleet-envs train`")
    task_id, depth = _read_header(folder / "policy.json")
    layers = _read_layers(folder / "policy.npz", depth)

    task = make_task(task_id)
    width = task.robot_observation_size
    for i, (weight, bias) in enumerate(layers):
        outputs = task.robot_action_size if i == depth - 1 else bias.size
        if (weight.shape, bias.shape) != ((width, outputs), (outputs,)):
            raise ValueError(
                f"{folder / 'policy.npz'}: layer {i} has shapes {weight.shape} and {bias.shape}; "
                f"expected {(width, outputs)} and {(outputs,)} for {task_id}"
            )
        if not all(array.dtype.kind == "f" and np.isfinite(array).all() for array in (weight, bias)):
            raise ValueError(f"{folder / 'policy.npz'}: layer {i} holds values that are not finite floats")
        width = outputs
    return Policy(task_id, layers)


def _read_header(path: Path) -> tuple[str, int]:
    try:
        header = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from error
    match header:
        case {"format_version": version} if version != FORMAT_VERSION:
            raise ValueError(f"{path} has format version {version!r}; this release reads {FORMAT_VERSION}")
        case {"format_version": _, "task": str(task_id), "layers": int(depth)} if depth > 0:
            return task_id, depth
    raise ValueError(f"{path} does not describe a policy; expected format_version, task and layers")


def _read_layers(path: Path, depth: int) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is damaged: it is not an npz archive")
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return tuple((arrays[f"weight_{i}"], arrays[f"bias_{i}"]) for i in range(depth))
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
