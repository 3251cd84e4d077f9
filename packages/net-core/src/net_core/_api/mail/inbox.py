"""Inbox: one small payload for each robot, as a value that a pure task keeps in its state."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch

from net_core._api.mail.payloads import Array, widen
from net_core._model.clock import STEP_MASK


class Inbox(NamedTuple):
    """The payloads of the last S steps, and the newest that has arrived, in NumPy, torch or JAX arrays.

    A step is `post`, the network's step, then `collect`. Unlike `Courier`, it gives each step a slot, so it
    needs no `messages=True` and is much quicker. It ignores what is older than S steps, and tells no delays.

    Attributes:
        waiting: [..., R, S, P]. The payload of step t is in slot t mod S, whether it was sent or not.
        payload: [..., R, P].
        age_steps: [..., R] int32, since its capture, or since the episode began.
        fresh: [..., R] bool, whether anything arrived in the last step.
        step: [..., 1] int32, the number of the network's next step. So start an inbox with its episode.
    """

    waiting: Array
    payload: Array
    age_steps: Array
    fresh: Array
    step: Array

    @classmethod
    def holding(cls, payload: Array, slots: int) -> Self:
        """For an episode's first step. The receivers see `payload` until something arrives."""
        xp = _namespace(payload)
        zero = xp.zeros_like(payload[..., 0], dtype=xp.int32)
        return cls(xp.stack([xp.zeros_like(payload)] * slots, -2), payload, zero, zero > 0, zero[..., :1] + 0)

    def post(self, payload: Array) -> Self:
        """Capture this step's payload [..., R, P]. Call it once in every step."""
        xp, slots = _namespace(self.waiting), self.waiting.shape[-2]
        place = {"device": self.waiting.device} if xp is torch else {}
        own = xp.arange(slots, **place) == self.step[..., None] % slots
        return self._replace(waiting=xp.where(own[..., None], payload[..., None, :], self.waiting))

    def collect(self, delivered: Array, last_cap: Array) -> Self:
        """End the step, with these outputs of the network."""
        xp, step = _namespace(self.waiting), (self.step + 1) & STEP_MASK
        age_steps = (step - last_cap) & STEP_MASK
        fresh = delivered & (age_steps <= self.waiting.shape[-2])
        payload = xp.where(widen(fresh, self.payload.ndim), self._slot_of(last_cap), self.payload)
        return type(self)(self.waiting, payload, xp.where(fresh, age_steps, self.age_steps + 1), fresh, step)

    def _slot_of(self, step: Array) -> Array:
        xp, slot = _namespace(self.waiting), step[..., None, None] % self.waiting.shape[-2]
        if xp is torch:
            return torch.take_along_dim(self.waiting, slot.long(), -2)[..., 0, :]
        return xp.take_along_axis(self.waiting, slot, -2)[..., 0, :]


def _namespace(array: Array) -> Any:
    if isinstance(array, torch.Tensor):
        return torch
    return np if isinstance(array, np.ndarray) else array.__array_namespace__()
