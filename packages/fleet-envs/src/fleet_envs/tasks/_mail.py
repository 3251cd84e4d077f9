"""The payloads of a task's streams, which a simulator keeps beside the task's state."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from array_api_compat import array_namespace

from fleet_envs.tasks._arrays import Array
from fleet_envs.tasks._news import Arrivals, new_inbox
from fleet_envs.tasks._protocol import Task

if TYPE_CHECKING:
    from net_core import Inbox, NRConfig


class Box(NamedTuple):
    inbox: "Inbox"
    aoi_s: Array  # [..., R]: of the held payload, which outlasts a reset of the network alone
    empty: Array  # [..., R] bool


Mail: TypeAlias = dict[str, Box]  # by stream


def empty_mail(task: Task, config: "NRConfig", position_m: Array) -> Mail:
    """For an episode's first step, in arrays like `position_m` [..., R, 2]."""
    xp, mail = array_namespace(position_m), {}
    for name, blank in task._usage.payloads.items():
        zero = xp.zeros_like(position_m[..., 0])
        payload = xp.stack([xp.astype(zero, getattr(xp, blank.dtype.name))] * blank.size, axis=-1)
        mail[name] = Box(new_inbox(payload, _slots(config, name)), zero, zero == 0)
    return mail


def carried(task: Task, mail: Mail, payloads: Mapping[str, Array], outputs: Mapping[str, Array]) -> Mail:
    """The mail after a step that posted `payloads`."""
    after, step_ms = {}, task.control_step_ms
    for name, box in mail.items():
        inbox = Arrivals.of(outputs, f"{name}/", step_ms).into(box.inbox.post(payloads[name]))
        xp = array_namespace(box.aoi_s)
        aoi_s = xp.where(inbox.fresh, outputs[f"{name}/aoi_s"], box.aoi_s + step_ms / 1000)
        after[name] = Box(inbox, aoi_s, box.empty & ~inbox.fresh)
    return after


def with_mail(outputs: Mapping[str, Array], mail: Mail) -> dict[str, Array]:
    """The network as a task sees it."""
    net = dict(outputs)
    for name, box in mail.items():
        net |= {f"{name}/payload": box.inbox.payload, f"{name}/aoi_s": box.aoi_s, f"{name}/empty": box.empty}
    return net


def _slots(config: "NRConfig", name: str) -> int:
    """The steps that a message can span. It may be captured late in its first."""
    return math.ceil((config.stream(name).timeout_ms or config.timeout_ms) / config.control_step_ms) + 1
