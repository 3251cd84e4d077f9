"""Which packets of a frame fail."""

import math

from net_core._lanes import Machine, Value, clip, maximum, minimum, to_bits, to_float, to_int, where
from net_core._lanes.draws import Key
from net_core._lanes.maths import log2
from net_core._model.levels.wifi.receiver import MOST_SLICES
from net_core._standards.wifi import STANDARDS

_HOPELESS = 12.0  # a hazard at which no packet comes through
_MOST_LEAPS = max(standard.window for standard in STANDARDS.values()) + MOST_SLICES


def _trailing_zeros(bits: Value) -> Value:
    return (to_bits(to_float(bits & -bits)) >> 23) - 127


class Dice:
    """A link's draws, numbered through the episode so that the control period plays no part."""

    def __init__(self, k: Machine, key: Key) -> None:
        self._key, self._draws = key, k.field("error_draws")

    def exponential(self) -> Value:
        self._draws.add(1)
        return log2(1.0 - self._key.uniform(self._draws)) * -math.log(2)


class Losses:
    """All of a frame is lost unless `draw` says otherwise.

    A control frame stands or falls as one part, and an RTS takes its data along.

    Args:
        packets: Each flow's in the frame, in their order.

    Attributes:
        failed: Of the frame's `parts`.
        firsts, counts: For each flow, the first of its packets that failed, and how many did.
    """

    def __init__(self, k: Machine, is_data: Value, packets: list[Value]) -> None:
        self._k, self._is_data, self._packets = k, is_data, packets
        self.parts = where(is_data, sum(packets[1:], packets[0]), 1)
        self.failed = k.var(self.parts)
        self.firsts, self.counts = [k.var(0) for _ in packets], [k.var(own) for own in packets]

    def draw(self, dice: Dice, jammed_slices: Value, clear_hazard: Value, jam_hazard: Value) -> None:
        """Leap from one failure to the next, through each run of slices that are jammed or clear."""
        k, parts, slices = self._k, self.parts, clip(self.parts, 1, MOST_SLICES)
        self.failed.set(0)
        for own, first, count in zip(self._packets, self.firsts, self.counts, strict=True):
            first.set(own, self._is_data)
            count.set(0, self._is_data)
        done = k.var(0)
        for _ in k.loop_while(lambda _: done < parts, _MOST_LEAPS):
            now = done * slices // maximum(parts, 1)
            ahead = jammed_slices >> now
            jammed = ahead & 1 != 0
            run = _trailing_zeros(where(jammed, ~ahead, ahead) | 2**30)
            stop = minimum(((now + run) * parts + slices - 1) // slices, parts)
            hazard = where(jammed, jam_hazard, clear_hazard)
            start = minimum(done + to_int(clip(dice.exponential() / hazard, 0.0, float(_MOST_LEAPS))), stop)
            done.set(where(hazard > _HOPELESS, stop, minimum(start + 1, stop)))
            self._fail(start, done.now)

    def _fail(self, start: Value, end: Value) -> None:
        self.failed.add(end - start)
        for own, first, count in zip(self._packets, self.firsts, self.counts, strict=True):
            low, high = clip(start, 0, own), clip(end, 0, own)
            first.set(minimum(first, low), self._is_data & (high > low))
            count.add(high - low, self._is_data)
            start, end = start - own, end - own
