"""What has arrived in the network's step, and the inboxes that this fills."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, Self

from array_api_compat import array_namespace

from fleet_envs.tasks._arrays import Array

if TYPE_CHECKING:
    from net_core import Inbox


class Arrivals(NamedTuple):
    """The outputs of one direction or stream, each [..., R]."""

    delivered: Array
    steps_ago: Array | int  # when the newest arrival was captured: 0 is in this step
    queue_len: Array

    @classmethod
    def of(cls, outputs: Mapping[str, Array], prefix: str, step_ms: float) -> Self:
        """From the outputs whose names start with `prefix`. Without a network, nothing is late."""
        steps_ago = (
            _network_step(outputs, step_ms) - outputs[f"{prefix}last_cap"] if "aoi_s" in outputs else 0
        )
        return cls(outputs[f"{prefix}delivered"], steps_ago, outputs[f"{prefix}queue_len"])

    def into(self, inbox: "Inbox") -> "Inbox":
        return inbox.collect(self.delivered, inbox.step - self.steps_ago)


class News(NamedTuple):
    up: Arrivals
    down: Arrivals


def new_inbox(payload: Array, slots: int) -> "Inbox":
    from net_core import Inbox  # which brings torch, and `import fleet_envs` does without

    return Inbox.holding(payload, slots)


def _network_step(outputs: Mapping[str, Array], step_ms: float) -> Array:
    """The number that the network gave this step, which is not the task's if it was reset or loaded alone.

    The unnamed uplink's age is whole steps since `last_cap`, also while nothing has arrived.
    """
    xp = array_namespace(outputs["aoi_s"])
    return outputs["last_cap"] + xp.astype(outputs["aoi_s"] * (1000 / step_ms) - 0.5, xp.int32)
