"""A trained policy, and its two files: `policy.json` and `policy.npz`. Loading runs no code from them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from array_api_compat import array_namespace, device

from fleet_envs._learn.files import check_format, read_arrays, read_json, write_json
from fleet_envs.tasks._arrays import Array
from fleet_envs.tasks._checks import spelt
from fleet_envs.tasks._protocol import Task
from fleet_envs.tasks._registry import TaskName, make_task, names_module, task_ids
from net_wire import atomic_write

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Policy:
    """One perceptron with tanh after every layer, shared by all robots, so it fits any fleet size."""

    task_id: str
    layers: tuple[tuple[np.ndarray, np.ndarray], ...]  # weight [inputs, outputs] and bias [outputs]
    scripted_send: Task | None = None  # whose scripted policy takes the last action; not in the files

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
        if self.scripted_send is not None:
            send = self.scripted_send.scripted_policy(observation)[..., -1:]
            return xp.concat([x[..., :-1], send], axis=-1)
        return x


def folded_policy(
    task_id: str,
    layers: Sequence[tuple[np.ndarray, np.ndarray]],
    mean: np.ndarray,
    variance: np.ndarray,
    scale: np.ndarray,
) -> Policy:
    """A copy of the layers that a learner applies to (observation - mean) / scale, for raw observations.

    An input that never varied in training, such as the queue at level "off", was always normalised to zero.
    Its weights are still the random first ones, so the policy ignores it.
    """
    (weight, bias), *others = layers
    varied = variance > 1e-6 * mean**2 + 1e-12  # more than float32's rounding of a constant
    weight = weight * (varied / scale)[:, None]
    return Policy(task_id, ((weight, bias - mean @ weight), *((w.copy(), b.copy()) for w, b in others)))


def save_policy(policy: Policy, folder: Path) -> None:
    """Write the policy into `folder`. An interruption leaves the previous one readable."""
    header = {"format_version": FORMAT_VERSION, "task": policy.task_id, "layers": len(policy.layers)}
    arrays: dict[str, Array] = {}
    for i, (weight, bias) in enumerate(policy.layers):
        arrays |= {f"weight_{i}": weight, f"bias_{i}": bias}
    with atomic_write(folder / "policy.npz") as file:
        np.savez(file, **arrays)
    write_json(folder / "policy.json", header)


def load_policy(folder: str | os.PathLike[str], task: TaskName | Task | None = None) -> Policy:
    """Read the policy that `fleet-envs train` left in `folder`. Raises ValueError if there is none.

    Args:
        folder: The run's.
        task: The policy's own, as `make_task` takes or gives it. It is needed unless it has an installed id,
            since no module is imported on a file's word.
    """
    folder = Path(folder)
    task_id, depth = _read_header(folder)
    if not isinstance(task, Task):
        task = make_task(installed_task(folder) if task is None else task)
    if task.id.lower() != task_id.lower():
        raise ValueError(f"the policy in {folder} is for {task_id}, not {task.id}")
    layers = _read_layers(folder / "policy.npz", depth)

    width = task.robot_observation_size
    for i, (weight, bias) in enumerate(layers):
        outputs = task.robot_action_size if i == depth - 1 else bias.size
        if (weight.shape, bias.shape) != ((width, outputs), (outputs,)):
            raise ValueError(
                f"{folder / 'policy.npz'}: layer {i} has shapes {weight.shape} and {bias.shape}; "
                f"expected {(width, outputs)} and {(outputs,)} for {task_id} with {task.num_robots} robots"
            )
        if not all(array.dtype.kind == "f" and np.isfinite(array).all() for array in (weight, bias)):
            raise ValueError(f"{folder / 'policy.npz'}: layer {i} holds values that are not finite floats")
        width = outputs
    return Policy(task.id, layers)


def installed_task(folder: Path) -> str:
    """The id of the policy's task, which must be one of ours or of an installed package."""
    known = task_ids()
    task_id = spelt(_read_header(folder)[0], known)
    if task_id not in known or names_module(task_id):
        raise ValueError(
            f"the policy in {folder} is for an unknown task, {task_id!r}; pass that task too, as module:Class"
        )
    return task_id


def _read_header(folder: Path) -> tuple[str, int]:
    for name in ("policy.json", "policy.npz"):
        if not (folder / name).is_file():
            raise ValueError(f"{folder / name} is missing; expected a folder written by `fleet-envs train`")
    header = read_json(path := folder / "policy.json")
    check_format(path, header, FORMAT_VERSION)
    match header:
        case {"task": str(task_id), "layers": int(depth)} if depth > 0:
            return task_id, depth
    raise ValueError(f"{path} does not describe a policy; expected format_version, task and layers")


def _read_layers(path: Path, depth: int) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    arrays = read_arrays(path)
    try:
        return tuple((arrays[f"weight_{i}"], arrays[f"bias_{i}"]) for i in range(depth))
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}") from error
