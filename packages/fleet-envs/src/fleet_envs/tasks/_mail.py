"""Payloads over the network's sizes and times: what was sent lately, and the newest that has arrived.

The receiver holds what `net_core.Courier` would give it, and a test compares the two. That one matches each
payload with the network's list of messages, which takes several times as long. A task's payloads are small
and its timeouts short, so it keeps them all and picks one by the age of information.
"""

from typing import NamedTuple, Self

from array_api_compat import array_namespace

from fleet_envs.tasks._protocol import Array


class Link(NamedTuple):
    """One direction of the network after a step, each [..., R]."""

    delivered: Array  # bool
    age_steps: Array  # int32, where delivered: since the newest arrival's capture, 1 if that was this step
    queue_len: Array  # int32


class Links(NamedTuple):
    up: Link
    down: Link


class Mailbox(NamedTuple):
    """One payload of P numbers for each robot. The receiver ignores what is older than H steps."""

    posted: Array  # [..., R, H, P]: the last H steps' payloads, newest first, whether sent or not
    payload: Array  # [..., R, P]: the newest that has arrived
    age_steps: Array  # [..., R] int32: since its capture, or since the episode began
    fresh: Array  # [..., R] bool: something arrived in the last step

    @classmethod
    def holding(cls, payload: Array, depth: int) -> Self:
        """A mailbox whose receiver sees `payload` until something arrives."""
        xp = array_namespace(payload)
        age_steps = xp.zeros_like(payload[..., 0], dtype=xp.int32)
        return cls(xp.stack([xp.zeros_like(payload)] * depth, axis=-2), payload, age_steps, age_steps > 0)

    def post(self, payload: Array) -> Self:
        """Capture this step's payload. Call it once in every step, before `collect`."""
        xp = array_namespace(payload)
        return self._replace(posted=xp.concat([payload[..., None, :], self.posted[..., :-1, :]], axis=-2))

    def collect(self, link: Link) -> Self:
        """End the step."""
        xp = array_namespace(self.posted)
        fresh = link.delivered & (link.age_steps <= self.posted.shape[-2])
        place = xp.where(fresh, link.age_steps - 1, 0)[..., None, None]
        arrived = xp.take_along_axis(self.posted, xp.astype(place, int), axis=-2)[..., 0, :]
        return self._replace(
            payload=xp.where(fresh[..., None], arrived, self.payload),
            age_steps=xp.where(fresh, link.age_steps, self.age_steps + 1),
            fresh=fresh,
        )
