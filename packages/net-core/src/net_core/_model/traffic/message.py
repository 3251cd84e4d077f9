"""What a queue knows of a message."""

from typing import NamedTuple, Self

from net_core._lanes import Num, Value, where

NEVER_US = 2**30
STAMP_MASK = 0x7FFF


class Stamp(NamedTuple):
    """A message's capture step in 15 bits, and in the sign of the 16 whether the message is lost."""

    word: Value

    @classmethod
    def of(cls, step: Value) -> Self:
        return cls(step & STAMP_MASK)

    @property
    def lost(self) -> Value:
        return self.word < 0

    def age_steps(self, step: Value) -> Value:
        return (step - self.word) & STAMP_MASK

    def lost_if(self, condition: Value | bool) -> "Stamp":
        return Stamp(where(condition, self.word | ~STAMP_MASK, self.word))


class Offer(NamedTuple):
    """A robot's new message, if `made`.

    Attributes:
        detail: On an unnamed stream its tag. On a named one the instant of its capture.
        at_us: When it is offered. Only a reply was captured earlier.
    """

    made: Value
    size_bytes: Value
    stamp: Stamp
    detail: Num
    at_us: Value | int = 0


class Message(NamedTuple):
    """One place of a queue. `Queue` says what `end` is, and `Offer` what `detail` is."""

    stamp: Stamp
    end: Value
    detail: Value
