"""EDCA (IEEE 802.11, 10.23.2): when a robot or an access point may send."""

from enum import IntEnum
from functools import reduce
from typing import NamedTuple, Self

from net_core._config.wifi import MAX_AIFSN, WifiConfig, four
from net_core._lanes import Machine, Value, maximum, minimum, shift_right, to_int, where
from net_core._lanes.draws import Key
from net_core._model.clock import microseconds
from net_core._model.traffic.queue import NEVER_US
from net_core._standards.wifi import (
    CCA_US,
    CF_END_BYTES,
    RESPONSE_TIMEOUT_US,
    RETRY_LIMIT,
    SIFS_US,
    SLOT_US,
    legacy_us,
)

CF_END_US = legacy_us(CF_END_BYTES, 6)


class Answer(IntEnum):
    NONE = 1
    ACK = 2
    CTS = 3


class Outcome(NamedTuple):
    """Of a frame that ends now, in one word: its `Answer`, and when that is over. 0 where no frame ends."""

    word: Value

    @classmethod
    def of(cls, answer: Value, wait_us: Value) -> Self:
        return cls(wait_us * 4 + answer)

    def is_(self, answer: Answer) -> Value:
        return self.word & 3 == int(answer)

    @property
    def wait_us(self) -> Value:
        return where(self.is_(Answer.NONE), RESPONSE_TIMEOUT_US, self.word >> 2)


class Category:
    """One access category. `slots` is its backoff as it stood when the medium last fell idle."""

    def __init__(self, k: Machine, wifi: WifiConfig, priority: int, buffer: str) -> None:
        self.priority = priority
        self.slots, self._retries = (k.field(f"{x}_{priority}", 0, buffer) for x in ("backoff", "retries"))
        self.aifs_us = k.number(SIFS_US + four(wifi.aifsn)[priority] * SLOT_US)
        self.txop_us = k.number(microseconds(four(wifi.txop_ms)[priority]))
        self._windows = [k.number(four(cw)[priority] + 1) for cw in (wifi.cw_min, wifi.cw_max)]

    def count(self, succeeded: Value | bool, failed: Value) -> None:
        self._retries.add(1, failed)
        self._retries.set(0, (self._retries > RETRY_LIMIT) | succeeded)

    def back_off(self, draw: Value, only: Value) -> None:
        least, most = self._windows
        bits = shift_right(draw * (2 * self.priority * 0x9E3779B9 + 1), 16)
        self.slots.set(bits * minimum(least << (self._retries & 7), most) >> 16, only)


class Edca:
    """The categories that a sender's streams use. Its fields lie in `buffer`: "robot", or "env".

    Attributes:
        idle_us: When the medium falls idle for it, its NAV and its own exchange included.
        hold_us: When it sends again without contention, after a CTS or within a TXOP. Else `NEVER_US`.
        priority, txop_end_us: Of its last access. The TXOP is over from the start if its limit is 0.
    """

    def __init__(self, k: Machine, wifi: WifiConfig, priorities: list[int], key: Key, buffer: str) -> None:
        self._k, self._key = k, key
        self.idle_us = k.field("idle_us", 0, buffer)
        self._categories = [Category(k, wifi, priority, buffer) for priority in priorities]
        self.hold_us, self.txop_end_us = (
            k.field("hold_us", NEVER_US, buffer),
            k.field("txop_end_us", 0, buffer),
        )
        self.priority, self._backlog = k.field("priority", 0, buffer), k.field("backlog", 0, buffer)
        self._draws = k.field("backoff_draws", 0, buffer)

    def _draw(self, only: Value) -> Value:
        self._draws.add(1, only)
        return self._key.bits(self._draws)

    @property
    def shuffle(self) -> Value:
        """Random bits that change from one of its frames to the next."""
        return self._key.bits(~self._draws)

    def _category_us(self, category: Category) -> Value:
        due_us = self.idle_us + category.aifs_us + category.slots * SLOT_US
        return where(self._backlog & (1 << category.priority) != 0, due_us, NEVER_US)

    @property
    def access_us(self) -> Value:
        """When it sends, unless it hears another first."""
        return reduce(minimum, map(self._category_us, self._categories), self.hold_us.now)

    def wait(self, now_us: Value, backlog: Value) -> None:
        """Bit n of `backlog` says whether priority n has something to send.

        With its backoff run out, a new frame draws another on a busy medium, and else takes the next slot.
        """
        new, busy = backlog & ~self._backlog, now_us < self.idle_us
        self._backlog.set(backlog)
        for _ in self._k.when(new != 0):
            draw = self._draw(busy)
            for category in self._categories:
                begins = new & (1 << category.priority) != 0
                category.back_off(draw, begins & busy & (category.slots == 0))
                category.slots.set(maximum(category.slots, self._boundaries(category, now_us)), begins)

    def _boundaries(self, category: Category, until_us: Value) -> Value:
        """Of slots, on the idle medium up to then. The first is the one that ends AIFS."""
        return maximum(until_us - self.idle_us - category.aifs_us + SLOT_US, 0) // SLOT_US

    def defer(self, now_us: Value, busy_us: Value) -> None:
        """The medium is busy for so long, where that is over 0. The backoffs stand still."""
        for category in self._categories:
            counted = self._boundaries(category, now_us + (CCA_US - 1))
            category.slots.set(maximum(category.slots - counted, 0), busy_us > 0)
        self.idle_us.set(maximum(self.idle_us, now_us + busy_us), busy_us > 0)

    def begin(self, at_us: Value, starts: Value) -> Value:
        """Take the medium at `access_us`, and return whether it was held already.

        Of categories that are due together the first sends, and the others fare as after a collision.
        """
        held = self.hold_us == at_us
        self.hold_us.set(NEVER_US, starts)
        taken = held | ~starts
        for category in self._categories:
            due = self._category_us(category) == at_us
            if category is not self._categories[0]:
                for _ in self._k.when(due & taken & starts & ~held):
                    category.count(False, due)
                    category.back_off(self._draw(due), due)
                    category.slots.add(self._boundaries(category, at_us))  # which `defer` takes off again
            self.priority.set(category.priority, due & ~taken)
            self.txop_end_us.set(at_us + category.txop_us, due & ~taken)
            taken |= due
        return held

    def conclude(self, now_us: Value, outcome: Outcome) -> None:
        """Every frame is followed by a backoff, which a sender that holds the medium does not wait for."""
        ended, acked, free_us = outcome.word != 0, outcome.is_(Answer.ACK), now_us + outcome.wait_us
        self.idle_us.set(maximum(self.idle_us, free_us), ended)
        goes_on = outcome.is_(Answer.CTS) | (acked & (self.txop_end_us - free_us > SIFS_US + CF_END_US))
        self.hold_us.set(free_us + SIFS_US, goes_on)
        draw = self._draw(ended)
        for category in self._categories:
            ours = ended & (self.priority == category.priority)
            category.count(ours & acked, ours & outcome.is_(Answer.NONE))
            category.back_off(draw, ours)

    def close(self, length_us: Value) -> None:
        """Count times from the next step. A long silence is cut short by whole slots."""
        slots = maximum(length_us - self.idle_us - (SIFS_US + MAX_AIFSN * SLOT_US), 0) // SLOT_US
        self.idle_us.add(slots * SLOT_US - length_us)
        for category in self._categories:
            category.slots.set(maximum(category.slots - slots, 0))
        self.hold_us.add(-length_us, self.hold_us != NEVER_US)
        self.txop_end_us.set(maximum(self.txop_end_us - length_us, -length_us))


def backlog_bits(waits: dict[int, Value]) -> Value:
    """For `Edca.wait`, from whether each priority has something to send."""
    bits = [to_int(waiting) << priority for priority, waiting in waits.items()]
    return sum(bits[1:], bits[0])
