"""Episodes and time. Times are whole microseconds from the start of the present step."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from net_core._config.config import NRConfig, step_us
from net_core._lanes import Machine, Value, to_int, where
from net_core._lanes.draws import Key

STEP_MASK = 2**31 - 1  # step numbers wrap here
IDENTITY = "seed_low", "seed_high", "env_id", "episode", "reset_pending"  # the first fields at every level


def microseconds(ms: float) -> int:
    return round(ms * 1000)


def to_microseconds(ms: Value) -> Value:
    return to_int(ms * 1000.0 + 0.5)


class Slot(NamedTuple):
    """One chance to transmit: its `index` in the step, its `place` in the cycle, and when it begins."""

    index: Value  # type: ignore[assignment]
    place: Value | int
    start_us: Value


@dataclass(frozen=True)
class Cycle:
    """A repeating frame: the slots begin at `starts_us`, every `period_us`."""

    period_us: int
    starts_us: Sequence[int]


def start_episode(k: Machine) -> Key:
    """Apply a pending or requested reset, and return the episode's key."""
    seed_low, seed_high, env_id, episode, pending = (k.field(x, buffer="env", lasting=True) for x in IDENTITY)
    k.fresh = k.input("reset", False) | (pending != 0)
    episode.add(1, k.fresh)
    pending.set(0)
    return Key(seed_low.now, seed_high.now).fold(env_id).fold(episode)


class Clock:
    """Step t covers ⌊t T⌋ to ⌊(t + 1) T⌋ microseconds, so no control period T drifts.

    Attributes:
        step: This step's number in its episode.
        length_us: This step's length.
        key: The stream of this step and robot.
    """

    def __init__(self, k: Machine, config: NRConfig, episode_key: Key) -> None:
        self._k, self._period_us = k, step_us(config)
        step, wraps = k.field("step", buffer="env"), k.field("step_wraps", buffer="env")
        self.step = step.now
        self.key = episode_key.fold(wraps).fold(step).fold(k.visible_index)
        wraps.add(1, step == STEP_MASK)
        step.set((step + 1) & STEP_MASK)

        whole_us, part = divmod(self._period_us.numerator, self._period_us.denominator)
        self.length_us: Value = k.number(whole_us).now
        if part:
            remainder = k.field("step_remainder", buffer="env")
            short = k.number(self._period_us.denominator - part)
            carry = remainder >= short
            remainder.add(where(carry, -short, k.number(part)))
            self.length_us += to_int(carry)

    def slots(self, cycle: Cycle) -> Iterator[Slot]:
        """Run the body for each slot that begins in this step.

        The loop starts at a cycle's first slot in every environment, so all are at the same place in it.
        """
        k, per_cycle = self._k, len(cycle.starts_us)
        aligned = self._period_us % cycle.period_us == 0
        phase_us: Value | int = 0
        if not aligned:
            phase = k.field("phase_us", buffer="env")
            phase_us = phase.now
            phase.set((phase + self.length_us) % cycle.period_us)
        reach_us = math.ceil(self._period_us) + (0 if aligned else cycle.period_us - 1)
        count = sum(len(range(start_us, reach_us, cycle.period_us)) for start_us in cycle.starts_us)
        starts_us = k.table("slot_starts_us", cycle.starts_us, int)
        for index in k.loop(k.number(count)):
            place = index % per_cycle if per_cycle > 1 else 0
            start_us = index // per_cycle * cycle.period_us + starts_us[place] - phase_us
            for _ in k.when(aligned or (start_us >= 0) & (start_us < self.length_us)):
                yield Slot(index, place, start_us)
