"""What a task with a downlink learns from the network's step, and the inboxes that this fills."""

from typing import TYPE_CHECKING, NamedTuple

from fleet_envs.tasks._protocol import Array

if TYPE_CHECKING:
    from net_core import Inbox


class Arrivals(NamedTuple):
    """One direction's outputs, each [..., R]."""

    delivered: Array
    last_cap: Array | None  # None without a network, where what arrives is of this step
    queue_len: Array

    def captured(self, step: Array) -> Array:
        """`last_cap`, in the step [..., 1] of this number."""
        return step if self.last_cap is None else self.last_cap

    def into(self, inbox: "Inbox") -> "Inbox":
        return inbox.collect(self.delivered, self.captured(inbox.step))


class News(NamedTuple):
    up: Arrivals
    down: Arrivals


def new_inbox(payload: Array, slots: int) -> "Inbox":
    from net_core import Inbox  # which brings torch, and `import fleet_envs` does without

    return Inbox.holding(payload, slots)
