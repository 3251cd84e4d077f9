"""A trained policy, and its two files: `policy.json` and `policy.npz`. Loading runs no code from them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from array_api_compat import array_namespace, device

from fleet_envs._learn.files import check_format, read_arrays, read_json, write_json
from fleet_envs.tasks._protocol import Array
from fleet_envs.tasks._registry import make_task
from net_wire import atomic_write

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Policy:
    """One perceptron with tanh after every layer, shared by all robots, so it fits any fleet size."""

    task_id: str
    layers: tuple[tuple[np.ndarray, np.ndarray], ...]  # weight [inputs, outputs] and bias [outputs]
    scripted_send: bool = False  # the last action is the scripted policy's; the files do not keep this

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
        if self.scripted_send:
            send = make_task(self.task_id).scripted_policy(observation)[..., -1:]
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
    return Policy(task.id, layers)


def _read_header(path: Path) -> tuple[str, int]:
    header = read_json(path)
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
