"""The parts of a control step that are the same in every simulator."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from array_api_compat import array_namespace

from fleet_envs.tasks._arrays import Array
from fleet_envs.tasks._mail import Mail, carried, with_mail
from fleet_envs.tasks._protocol import Command, Scene, Task


class Outcome(NamedTuple):
    state: Any
    mail: Mail
    reward: Array  # [..., R]
    terms: dict[str, Array]  # [...]: each term's mean over robots, under "reward/NAME"
    outputs: Mapping[str, Array]  # the network's, or what stands for them at level "off"
    diverged: Array  # [...] bool: a position is not finite


def draw_count(draws: int | tuple[int, ...]) -> int:
    """How many numbers to draw for a task's `spawn_draws` or `step_draws`."""
    return max(1, math.prod(draws) if isinstance(draws, tuple) else draws)


def shaped(uniform: Array, draws: int | tuple[int, ...]) -> Array:
    """Those numbers [..., count] as the task takes them."""
    shape = draws if isinstance(draws, tuple) else (draws,)
    return uniform[..., : math.prod(shape)].reshape(*uniform.shape[:-1], *shape)


def network_inputs(task: Task, command: Any, end_m: Array) -> dict[str, Array]:
    """The keywords of the network's step, for robots that ended the step at `end_m` [..., R, 2]."""
    xp = array_namespace(end_m)
    inputs = {"poses": xp.concat([end_m, xp.full_like(end_m[..., :1], task.robot_height_m)], axis=-1)}
    inputs |= {name: x for name, x in command._asdict().items() if name not in Command._fields}
    for name, offer in {
        **dict.fromkeys(payloads_of(command), True),
        **getattr(command, "streams", {}),
    }.items():
        if isinstance(offer, int):
            offer = xp.full_like(end_m[..., 0], offer, dtype=xp.bool if isinstance(offer, bool) else xp.int32)
        if offer.dtype == xp.bool:
            inputs[f"{name}/send"] = offer
        else:
            inputs[f"{name}/send_bytes"] = xp.astype(offer, xp.int32)
    return inputs


def payloads_of(command: Any) -> Mapping[str, Array]:
    return getattr(command, "payloads", {})


def finish_step(
    task: Task,
    state: Any,
    mail: Mail,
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
    mail = carried(task, mail, payloads_of(command), outputs)
    state, reward, terms = task.reward(state, start_m, end_m, task.news(with_mail(outputs, mail)), uniform)
    # A diverged step pays nothing: one NaN reward would spoil a whole training batch.
    diverged = ~xp.all(xp.isfinite(end_m), axis=(-2, -1))
    reward, *values = (xp.where(diverged[..., None], 0.0, x) for x in (reward, *terms.values()))
    means = {f"reward/{name}": xp.mean(x, axis=-1) for name, x in zip(terms, values, strict=True)}
    return Outcome(state, mail, reward, means, outputs, diverged)


def whole_scene(task: Task, state: Any, position_m: Array) -> Scene:
    """The task's scene, with empty arrays for what it leaves out."""
    xp, (goal_m, disc_m, radius_m, known) = array_namespace(position_m), task.scene(state)
    goal_m, disc_m = (position_m[..., :0, :] if x is None else x for x in (goal_m, disc_m))
    radius_m = xp.zeros_like(disc_m[..., 0]) if radius_m is None else radius_m
    return Scene(goal_m, disc_m, radius_m, radius_m < 0 if known is None else known)


def _perfect_outputs(task: Task, command: Any) -> dict[str, Array]:
    """For the tasks that skip the network: every message arrives in its own step, and features are zero."""
    xp = array_namespace(command.send)
    zero = xp.zeros_like(command.send, dtype=xp.float32)
    outputs = {"feats": xp.stack([zero] * 4, axis=-1)}
    if not task.downlink:
        return outputs | {"tag_delivered": xp.any(command.tag >= 0, axis=-1)}
    for prefix, offer in (("", command.send), ("dl_", command.dl_send_bytes)):
        outputs[f"{prefix}delivered"] = offer > 0
        outputs[f"{prefix}queue_len"] = xp.zeros_like(offer)
    return outputs
