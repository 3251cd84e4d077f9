"""What the other cells of a site add to the noise: on each block, and in the mean that receivers measure.

An interferer arrives with its mean gain, without fading.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, Self, TypeAlias

from net_core._lanes import Machine, Value, from_bits, maximum, minimum, to_bits, to_float, to_int, where
from net_core._lanes.maths import exp2
from net_core._model.channel.budget import Attachment
from net_core._model.channel.multipath import GRANT_POINTS
from net_core._model.direction import Direction
from net_core._model.levels.nr.connection import Connection
from net_core._model.levels.nr.frame import Frame, Slot
from net_core._model.levels.nr.rounds import Rounds

HALF_LIFE_MS = 50.0  # of the mean
_STEPS_PER_NOISE = 64  # the uplink's sums are over integers, so that their order cannot matter

Ratios: TypeAlias = Callable[[], list[Value]]  # interference over noise at each of a grant's points


class Allocation(NamedTuple):
    """A robot's grant in one word, which a maximum can hand to all the others. No two are equal."""

    word: Value

    @classmethod
    def of(cls, robot: Value, cell: Value, first_prb: Value, prbs: Value) -> Self:
        return cls(where(prbs > 0, robot << 21 | cell << 18 | first_prb << 9 | prbs, 0))

    @property
    def cell(self) -> Value:
        return (self.word >> 18) & 7

    @property
    def first_prb(self) -> Value:
        return (self.word >> 9) & 511

    @property
    def prbs(self) -> Value:
        return self.word & 511


def _float_sum(k: Machine, x: Value) -> Value:
    """Of floats that are not negative, as integers with 20 bits for the largest."""
    octave = maximum(k.max(to_bits(x)) >> 23, 64)
    return to_float(k.sum(to_int(x * from_bits((273 - octave) << 23)))) * from_bits((octave - 19) << 23)


class Interference:
    """Each cell fills the carrier from another PRB, going round its edge, so light loads miss each other."""

    def __init__(
        self, direction: Direction, frame: Frame, connection: Connection, attachment: Attachment
    ) -> None:
        k, cells = direction.k, connection.cells
        self._k, self._uplink, self._frame, self._connection = k, direction.uplink, frame, connection
        self._snrs, self._cells = attachment.snrs, range(cells)
        rbg_prb = direction.config.carrier.rbg_prb or 1
        first_prbs = [n * frame.pattern.n_prb // cells // rbg_prb * rbg_prb for n in self._cells]
        self._first_prbs = k.table("first PRBs", first_prbs, int)
        # Upward, each cell's interference over its noise. Downward, its mean density over that of `snr`.
        self._means = [k.field(f"mean_interference_{cell}", 0.0, "env") for cell in self._cells]
        self._memory = k.field("interference_memory", 0.0, "env")  # the slots in the means, as they weigh now
        self._measured_slot = k.field("interference_slot", 0, "env")
        self._emitted = k.field("emitted", 0.0)  # PRBs times density, since then
        slots_per_ms = len(frame.pattern.starts_us) * 1000 / frame.pattern.period_us
        self._halvings_per_slot = k.number(1 / (HALF_LIFE_MS * slots_per_ms))

    def measure(self, slot: Slot) -> None:
        """Take the slots since the last time into the means. Idle robots know those too."""
        k, own = self._k, self._connection.cell
        slots = to_float(slot.number - self._measured_slot)
        kept = self._memory * exp2(slots * -self._halvings_per_slot)
        self._memory.set(kept + slots)
        share = 1.0 / maximum(self._memory, 1.0)
        for cell, mean in enumerate(self._means):
            heard = where(own == cell, 0.0, self._snrs[cell]) if self._uplink else to_float(own == cell)
            total = _float_sum(k, where(self._emitted > 0.0, heard * self._emitted, 0.0))
            after = (mean * kept + total / to_float(self._frame.n_prb)) * share
            mean.set(where(after < 1e-9, 0.0, after))  # or it would decay into denormals
        self._measured_slot.set(slot.number)
        self._emitted.set(0.0)

    def mean_rise(self, own: Value) -> Value:
        """The mean noise and interference over the noise, for a robot of the cell `own`."""
        if self._uplink:
            parts = [where(own == cell, mean, 0.0) for cell, mean in enumerate(self._means)]
            return sum(parts[1:], parts[0]) + 1.0
        parts = [where(own == cell, 0.0, self._snrs[cell] * mean) for cell, mean in enumerate(self._means)]
        return sum(parts[1:], parts[0]) * self._connection.gain + 1.0

    def collide(self, rounds: Rounds, prbs: Value) -> Ratios:
        """Lay this slot's grants out on the carrier. The result is for the robots that hold one."""
        cell, share = self._connection.cell, self._connection.share(prbs)
        self._emitted.add(to_float(prbs) * share)
        first_prb = self._wrapped(rounds.lay_out(prbs) + self._first_prbs[cell])
        own = Allocation.of(self._k.robot, cell, first_prb, prbs)
        return self._at_base_stations(own, share) if self._uplink else self._at_robots(own, share)

    def _wrapped(self, prb: Value) -> Value:
        return where(prb < self._frame.n_prb, prb, prb - self._frame.n_prb)

    def _points(self, grant: Allocation) -> list[Value]:
        return [self._wrapped(grant.first_prb + ((grant.prbs * round(8 * x)) >> 3)) for x in GRANT_POINTS]

    def _covers(self, first_prb: Value, prbs: Value, point: Value) -> Value:
        return where(point < first_prb, point + self._frame.n_prb, point) < first_prb + prbs

    def _at_base_stations(self, own: Allocation, share: Value) -> Ratios:
        """Grant by grant, the other cells' robots sum what they send into it."""
        k, totals = self._k, [self._k.var(0) for _ in GRANT_POINTS]
        waiting = k.var(own.word)
        top = k.var(k.max(waiting), self._means[0].scope)
        for _ in k.loop_while(lambda _: top > 0, None):
            victim, mine = Allocation(top.now), waiting == top
            steps = self._snrs[victim.cell] * share * float(_STEPS_PER_NOISE) + 0.5
            leak = where(own.cell == victim.cell, 0, to_int(minimum(steps, 2e9 / (len(self._cells) - 1))))
            for total, point in zip(totals, self._points(victim), strict=True):
                total.set(k.sum(where(self._covers(own.first_prb, own.prbs, point), leak, 0)), mine)
            waiting.set(0, mine)
            top.set(k.max(waiting))
        return lambda: [to_float(total) * (1 / _STEPS_PER_NOISE) for total in totals]

    def _at_robots(self, own: Allocation, share: Value) -> Ratios:
        """A base station's grants lie side by side, so its first PRB and their sum say it all."""
        busy_prbs = [self._k.sum(where(own.cell == cell, own.prbs, 0)) for cell in self._cells]

        def ratios() -> list[Value]:
            density = share * self._connection.gain
            leaks = [where(own.cell == cell, 0.0, self._snrs[cell] * density) for cell in self._cells]
            others = [(self._first_prbs[cell], busy_prbs[cell], leaks[cell]) for cell in self._cells]
            return [
                reduce(
                    Value.__add__,
                    [where(self._covers(first, prbs, point), x, 0.0) for first, prbs, x in others],
                )
                for point in self._points(own)
            ]

        return ratios
