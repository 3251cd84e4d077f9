"""The part of a control step that follows the motion, which is the same in every simulator."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from array_api_compat import array_namespace

from fleet_envs.tasks._protocol import Array, Task


class Outcome(NamedTuple):
    state: Any
    reward: Array  # [..., R]
    terms: dict[str, Array]  # [...]: each term's mean over robots, under "reward/NAME"
    feats: Array  # [..., R, 4], for `Task.observe`
    diverged: Array  # [...] bool: a position is not finite


def network_inputs(task: Task, command: Any, end_m: Array) -> dict[str, Array]:
    """The keywords of the network's step, for robots that ended the step at `end_m` [..., R, 2]."""
    xp = array_namespace(end_m)
    poses = xp.concat([end_m, xp.full_like(end_m[..., :1], task.robot_height_m)], axis=-1)
    return {"poses": poses} | {name: x for name, x in command._asdict().items() if name != "velocity_mps"}


def finish_step(
    task: Task,
    state: Any,
    command: Any,
    start_m: Array,
    end_m: Array,
    outputs: Mapping[str, Array] | None,
    uniform: Array,
) -> Outcome:
    """Close the step that `task.act` opened. `outputs` are the network's, or None at level "off"."""
    xp = array_namespace(end_m)
    if outputs is None:
        outputs = _perfect_outputs(task, command)
    state, reward, terms = task.reward(state, start_m, end_m, task.news(outputs), uniform)
    # A diverged step pays nothing: one NaN reward would spoil a whole training batch.
    diverged = ~xp.all(xp.isfinite(end_m), axis=(-2, -1))
    reward, *values = (xp.where(diverged[..., None], 0.0, x) for x in (reward, *terms.values()))
    means = {f"reward/{name}": xp.mean(x, axis=-1) for name, x in zip(terms, values, strict=True)}
    return Outcome(state, reward, means, outputs["feats"], diverged)


def _perfect_outputs(task: Task, command: Any) -> dict[str, Array]:
    """Every message arrives in its own step, and the features are zero."""
    xp = array_namespace(command.send)
    zero = xp.zeros_like(command.send, dtype=xp.float32)
    outputs = {"feats": xp.stack([zero] * 4, axis=-1)}
    if not task.downlink:
        return outputs | {"tag_delivered": xp.any(command.tag >= 0, axis=-1)}
    for prefix, offer in (("", command.send), ("dl_", command.dl_send_bytes)):
        outputs[f"{prefix}delivered"] = offer > 0
        outputs[f"{prefix}last_cap"] = None
        outputs[f"{prefix}queue_len"] = xp.zeros_like(offer)
    return outputs
