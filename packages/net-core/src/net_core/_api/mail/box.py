"""One route's payloads: each waits in a slot, and its receiver takes it from there when it arrives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from net_core._api.mail.arrays import Arrays
from net_core._api.mail.payloads import Array, Leaves, Mail, widen
from net_core._model.clock import STEP_MASK

State: TypeAlias = dict[str, Array]
Forms: TypeAlias = dict[str, tuple[tuple[int, ...], Any]]  # shapes and dtypes, by field

FREE = -2  # a slot's `cap`; `msg_cap` pads with -1


class Post(NamedTuple):
    """A step's payload. Routes that share messages also need its bytes, and peers its capture step."""

    leaves: Leaves
    size_bytes: Array = None
    born: Array = None


class Box(ABC):
    """The fields of a courier's state that start with `prefix`. Their names are part of the file format.

    Args:
        blanks: One robot's example payload.
        mailboxes: The leading axes of what is held: those of the robots, and any of each robot's senders.
        step_s: The control period.
    """

    AT_RESET: ClassVar[dict[str, float]] = {"cap": FREE, "captured": -1, "delay_s": 0.0, "fresh": False}

    def __init__(
        self,
        arrays: Arrays,
        prefix: str,
        blanks: Leaves,
        mailboxes: tuple[int, ...],
        slots: int,
        step_s: float,
    ) -> None:
        self.arrays, self.prefix, self.blanks = arrays, prefix, blanks
        self._mailboxes, self._step_s = mailboxes, step_s
        self._slots, self._grid = arrays.of(np.arange(slots)), arrays.grid(mailboxes)

    @property
    def payload_bytes(self) -> int:
        """What the payloads take of the state."""
        each = sum(blank.nbytes for blank in self.blanks.values())
        return math.prod(self._mailboxes) * (len(self._slots) + 1) * each

    def _forms(self) -> Forms:
        xp, each, slots = self.arrays.xp, self._mailboxes, len(self._slots)
        forms = {
            "cap": ((*self.arrays.shape, slots), xp.int32),  # the last step whose messages carry each slot
            "born": ((*each, slots), xp.int32),  # the step in which each payload in it was posted, or -1
            "captured": (each, xp.int32),  # the capture step of the held payload, or -1
            "delay_s": (each, xp.float32),
            "fresh": (each, bool),
        }
        for path, blank in self.blanks.items():
            forms[f"store{path}"] = (*each, slots, *blank.shape), blank.dtype
            forms[f"held{path}"] = (*each, *blank.shape), blank.dtype
        return forms

    def init(self) -> State:
        return {
            self.prefix + field: self.arrays.full(shape, self.AT_RESET.get(field, 0), dtype)
            for field, (shape, dtype) in self._forms().items()
        }

    def reset(self, state: State, mask: Array) -> State:
        firsts = {self.prefix + field: first for field, first in self.AT_RESET.items()}
        where = self.arrays.xp.where
        return {name: where(widen(mask, state[name].ndim), x, state[name]) for name, x in firsts.items()}

    @abstractmethod
    def deliver(self, state: State, post: Post | None, outputs: Mapping[str, Array]) -> State:
        """Store the post, hold the newest arrival if it is newer than what is held, and free what is done."""

    def read(self, state: State) -> Mail:
        """With the payload's leaves by path."""
        xp, prefix = self.arrays.xp, self.prefix
        empty = state[f"{prefix}captured"] < 0
        leaves = {
            path: xp.where(widen(empty, empty.ndim + blank.ndim), blank, state[f"{prefix}held{path}"])
            for path, blank in self.blanks.items()
        }
        age_s = self._seconds(self.age_steps(state))
        return Mail(leaves, age_s, state[f"{prefix}delay_s"] + 0, empty, state[f"{prefix}fresh"] & ~empty)

    def age_steps(self, state: State) -> Array:
        captured = state[f"{self.prefix}captured"]
        return (
            widen(state["step"], captured.ndim) - self.arrays.xp.where(captured < 0, 0, captured)
        ) & STEP_MASK

    def _put(self, state: State, slot: Array, values: Mapping[str, Array]) -> State:
        """Fill one slot of each mailbox, in these fields. NumPy and torch do so in place."""
        index, filled = (*self._grid, slot), {}
        for field, value in values.items():
            slots = state[name := self.prefix + field]
            if hasattr(slots, "at"):
                slots = slots.at[index].set(value)
            else:
                slots[index] = value
            filled[name] = slots
        return filled

    def _take(self, state: State, slot: Array, fresh: Array, **news: Array) -> State:
        """What is held next. Where `fresh`, that is the slot's payload, with these values of other fields."""
        prefix, where = self.prefix, self.arrays.xp.where
        news |= {f"held{path}": state[f"{prefix}store{path}"][(*self._grid, slot)] for path in self.blanks}
        held = {
            prefix + field: where(widen(fresh, x.ndim), x, state[prefix + field]) for field, x in news.items()
        }
        return held | {f"{prefix}fresh": fresh}

    def _listed(self, outputs: Mapping[str, Array], name: str) -> Array:
        """An output [..., R, F], for our robots."""
        return outputs[name][..., : self.arrays.shape[-1], :]

    def _seconds(self, steps: Array) -> Array:
        return self.arrays.xp.asarray(steps, dtype=self.arrays.xp.float32) * self._step_s
