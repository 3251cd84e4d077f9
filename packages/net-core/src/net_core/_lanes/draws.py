"""Counter-based random numbers: a draw is a hash of its key and its index, so there is no generator state."""

import math
import zlib
from dataclasses import dataclass

from net_core._lanes import Value, maximum, shift_right, to_float
from net_core._lanes.maths import cosine, log2, sqrt

_LCG = 0x915F77F5  # a multiplier with good spectral scores, from Steele and Vigna (2022)


def _mix(x: Value, salt: Value) -> Value:
    """A 32-bit xorshift-multiply hash, with the constants of Chris Wellons's lowbias32."""
    x = (x ^ shift_right(x, 16)) * 0x7FEB352D
    x = (x ^ shift_right(x, 15) ^ salt) * 0x846CA68B
    return x ^ shift_right(x, 16)


@dataclass(frozen=True)
class Key:
    """64 bits that name a stream of draws."""

    a: Value
    b: Value

    def fold(self, data: Value | int | str) -> "Key":
        """The independent stream that belongs to `data`.

        A stored state goes on with these very draws, so the model's strings are part of the file format.
        """
        word = zlib.crc32(data.encode()) if isinstance(data, str) else data
        a = self.bits(word)
        return Key(a, _mix(self.b + a, self.a))

    def bits(self, index: Value | int) -> Value:
        return _mix(self.a + index * 0x9E3779B9, self.b)

    def uniform(self, index: Value | int) -> Value:
        """In [0, 1)."""
        return to_float(shift_right(self.bits(index), 8)) * 2.0**-24

    def normal_pair(self, index: Value | int) -> tuple[Value, Value]:
        """Two independent standard normals, by the Box-Muller transform."""
        radius = sqrt(maximum(log2(1.0 - self.uniform(2 * index)) * (-2 * math.log(2)), 1e-9))
        turns = self.uniform(2 * index + 1)
        return radius * cosine(turns), radius * cosine(turns + 0.75)

    def signed_uniforms(self, index: Value, count: int) -> list[Value]:
        """Floats within ±2³¹ for the slot loop: one hash starts a linear congruential sequence of `count`."""
        start, multiplier, increment, draws = self.bits(index), 1, 0, []
        for _ in range(count):
            multiplier, increment = multiplier * _LCG % 2**32, (increment * _LCG + 1) % 2**32
            draws.append(to_float(start * multiplier + increment))
        return draws


def peaked(uniforms: list[Value], deviation: float) -> list[Value]:
    """Signed uniforms with a kurtosis of 2.8: for a process that sums many draws, and so becomes normal."""
    return [uniform * abs(uniform) * (deviation * math.sqrt(5) * 2.0**-62) for uniform in uniforms]
