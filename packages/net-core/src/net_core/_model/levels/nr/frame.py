"""One direction's slots, and the timers that run on them. Times are microseconds from the step's start."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from net_core._config.nr import CarrierConfig, MacConfig, carrier_prbs, data_symbols
from net_core._lanes import Machine, Num, Value, Var, maximum, to_float, to_int, where
from net_core._model.clock import microseconds
from net_core._model.direction import Direction
from net_core._model.traffic.queue import NEVER_US

MAX_REPORT_SLOTS = 16
MAX_ROUND_TRIP_SLOTS = 32
_MAX_PATTERN = 80


class Slot(NamedTuple):
    """A slot of one direction: its `number` in the episode, which wraps, its start and its `traits`."""

    number: Value
    start_us: Value
    traits: Value

    @staticmethod
    def pack(kind: int, symbols: int, gap_slots: int, report_lag: int, retry_lag: int) -> int:
        return kind | symbols << 1 | gap_slots << 5 | report_lag << 12 | retry_lag << 17

    @property
    def kind(self) -> Value:
        """Its index in `Pattern.symbols`."""
        return self.traits & 1

    @property
    def symbols(self) -> Value:
        return (self.traits >> 1) & 15

    @property
    def gap_slots(self) -> Value:
        """To the direction's next slot, counting those of the other direction too."""
        return (self.traits >> 5) & 127

    @property
    def report_lag(self) -> Value:
        """How many of the direction's slots later a BSR takes effect."""
        return (self.traits >> 12) & 31

    @property
    def retry_lag(self) -> Value:
        """How many later a failed block may go again."""
        return self.traits >> 17


class Pattern:
    """What repeats in one direction.

    Attributes:
        starts_us: Of the direction's slots within `period_us`.
        symbols: The data symbols of a whole slot and of the part of an S slot, as far as those occur.
        round_trip_slots: The direction's slots in a HARQ round trip.
        longest_report_lag: The most of them from a BSR to its effect.
    """

    def __init__(self, carrier: CarrierConfig, mac: MacConfig, uplink: bool) -> None:
        counts = data_symbols(carrier, uplink)
        used = [index for index, count in enumerate(counts) if count]
        self.n_prb, self.slot_us = carrier_prbs(carrier), 1000 >> carrier.numerology
        self.period_us, self.starts_us = len(counts) * self.slot_us, [index * self.slot_us for index in used]
        self.symbols = tuple(sorted({counts[index] for index in used}, reverse=True))

        gaps = [later - index for index, later in zip(used, [*used[1:], used[0] + len(counts)], strict=True)]
        retry_lags = self._lags(mac, "harq_round_trip_ms", MAX_ROUND_TRIP_SLOTS)
        report_lags = (
            self._lags(mac, "buffer_report_delay_ms", MAX_REPORT_SLOTS) if uplink else [0] * len(used)
        )
        self.round_trip_slots, self.longest_report_lag = min(retry_lags), max(report_lags)
        self.traits = [
            Slot.pack(self.symbols.index(counts[index]), counts[index], *rest)
            for index, *rest in zip(used, gaps, report_lags, retry_lags, strict=True)
        ]

    def _lags(self, mac: MacConfig, name: str, most: int) -> list[int]:
        """For each slot, how many slots on the first one lies that starts the setting's delay later."""
        later_us = [lap * self.period_us + start_us for lap in range(most + 1) for start_us in self.starts_us]
        limit_us = min(later_us[n + most] - start_us for n, start_us in enumerate(self.starts_us))
        delay_us = microseconds(getattr(mac, name))
        if delay_us > limit_us:
            raise ValueError(
                f"MacConfig.{name} is {getattr(mac, name):g}, expected at most {limit_us / 1000:g}: "
                f"{most} slots of one direction in this pattern"
            )
        return [bisect_left(later_us, at_us + delay_us) - n for n, at_us in enumerate(self.starts_us)]


pattern_of = lru_cache(maxsize=64)(Pattern)


class Frame:
    """Where each environment is in the pattern. An episode starts at its first slot."""

    def __init__(self, direction: Direction) -> None:
        k, config = direction.k, direction.config
        self._k, self._length_us = k, direction.clock.length_us
        self.pattern = pattern = pattern_of(config.carrier, config.mac, direction.uplink)
        self.slot_us, self.n_prb = k.number(pattern.slot_us), k.number(pattern.n_prb)
        self.usable_prbs = maximum(
            to_int(direction.parameters["usable_share"] * to_float(self.n_prb) + 0.5), 1
        )
        self.places = k.number(len(pattern.starts_us))
        self._most = (math.ceil(config.control_step_ms * 1000 / pattern.period_us)) * len(pattern.starts_us)
        self._traits = k.table("slots", pattern.traits + [0] * (_MAX_PATTERN - len(pattern.traits)), int)
        self._number, self._place = k.field("slot_number", 0, "env"), k.field("slot_place", 0, "env")
        self._start_us = k.field("slot_start_us", k.number(pattern.starts_us[0]), "env")
        self._timers: list[Var] = []

    def upcoming(self) -> Slot:
        return Slot(self._number.now, self._start_us.now, self._traits[self._place])

    def _after(self, place: Value) -> Value:
        return where(place + 1 < self.places, place + 1, 0)

    def slots_before(self, time_us: Value, most: int) -> Value:
        """How many of the next `most` slots start before then."""
        place, start_us, count = self._place.now, self._start_us.now, self._k.lift(0, int)
        for _ in range(most):
            count += to_int(start_us < time_us)
            start_us += Slot(count, start_us, self._traits[place]).gap_slots * self.slot_us
            place = self._after(place)
        return count

    def slots(self) -> Iterator[Slot]:
        """Run the body for each slot that starts in this step. Then all times count from the next step."""
        k = self._k
        for _ in k.loop_while(lambda _: self._start_us < self._length_us, k.number(self._most)):
            slot = self.upcoming()
            yield slot
            self._number.add(1)
            self._start_us.add(slot.gap_slots * self.slot_us)
            self._place.set(self._after(self._place))
        self._start_us.add(-self._length_us)
        for timer in self._timers:
            timer.set(maximum(timer - self._length_us, -NEVER_US), timer != NEVER_US)

    def timer(self, name: str, first_us: Num = NEVER_US, buffer: str = "robot") -> Var:
        """A field that holds a time, or `NEVER_US`."""
        timer = self._k.field(name, first_us, buffer)
        self._timers.append(timer)
        return timer


class Periodic:
    """Falls due in the first slot at or after `first_us` and each period from there.

    Attributes:
        due_us: The next of those times.
    """

    def __init__(
        self, frame: Frame, name: str, period_us: Value, first_us: Num = 0, buffer: str = "env"
    ) -> None:
        self.period_us, self._per_us = period_us, 1.0 / to_float(period_us)
        self.due_us = frame.timer(f"{name}_due_us", first_us, buffer)

    def tick(self, slot: Slot) -> Value:
        late_us = slot.start_us - self.due_us
        periods = to_int((to_float(late_us) + 0.5) * self._per_us) + 1
        self.due_us.add(periods * self.period_us, late_us >= 0)
        return late_us >= 0


class DelayLine:
    """Carries one number for each robot to a slot up to `MAX_REPORT_SLOTS` later."""

    def __init__(self, k: Machine, name: str) -> None:
        self._k, self._ring = k, k.array(name, MAX_REPORT_SLOTS)
        self._pending = k.field(f"{name}_bits")  # bit n arrives n slots after the next one begins

    def send(self, to_slot: Value, ahead: Value, value: Value, only: Value | bool = True) -> None:
        """`ahead` slots will begin before `to_slot`."""
        self._ring.set(to_slot & (MAX_REPORT_SLOTS - 1), value, only)
        self._pending.set(self._pending | (1 << ahead), only)

    def arrivals(self, slot: Slot) -> Iterator[Value]:
        """Begin a slot, and run the body where a number arrives in it."""
        arrives = (self._pending & 1) != 0
        self._pending.set(self._pending >> 1)
        for _ in self._k.when(arrives):
            yield self._ring[slot.number & (MAX_REPORT_SLOTS - 1)]

    def clear(self) -> None:
        self._pending.set(0)
