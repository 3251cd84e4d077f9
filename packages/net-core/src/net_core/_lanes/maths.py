"""Logarithms, powers and sines as polynomials, since each device's own round differently.

The coefficients are least-squares fits at Chebyshev nodes.
"""

import math

from net_core._lanes import Value, clip, from_bits, minimum, to_bits, to_float, to_int

DB_PER_OCTAVE = 10 * math.log10(2)

_LOG2 = (1.44253480, -0.718033612, 0.457158118, -0.277341634, 0.121472947, -0.0257923454)
_LOG2_COARSE = (1.42310166, -0.584524989, 0.162076935)
_EXP2 = (0.693017542, 0.241448656, 0.0519479513, 0.0135816643)
_SINE = (6.28316736, -41.3375168, 81.3516769, -71.0873566)


def _polynomial(x: Value, coefficients: tuple[float, ...]) -> Value:
    """c0 + c1 x + ..."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def log2(x: Value, coarse: bool = False) -> Value:
    """Of a positive normal float, within 3e-6, or 9e-4 if `coarse`. Exact at powers of two."""
    bits = to_bits(x)
    fraction = from_bits((bits & 0x7FFFFF) | 0x3F800000) - 1.0
    return to_float((bits >> 23) - 127) + fraction * _polynomial(fraction, _LOG2_COARSE if coarse else _LOG2)


def exp2(x: Value) -> Value:
    """Within a relative 1e-5, and exact at integers. `x` saturates at ±40, so that products stay normal."""
    x = clip(x, -40.0, 40.0)
    octave = to_int(x + 127.0)
    fraction = x - to_float(octave - 127)
    return from_bits(octave << 23) * (fraction * _polynomial(fraction, _EXP2) + 1.0)


def reciprocal(x: Value) -> Value:
    """Of a positive normal float, within a relative 1e-5. A GPU takes far longer over an exact division."""
    guess = from_bits(0x7EF311C7 - to_bits(x))
    for _ in range(2):
        guess *= 2.0 - x * guess
    return guess


def sqrt(x: Value) -> Value:
    """Of a positive normal float."""
    return exp2(log2(x) * 0.5)


def to_db(ratio: Value) -> Value:
    return log2(ratio) * DB_PER_OCTAVE


def from_db(db: Value) -> Value:
    return exp2(db * (1 / DB_PER_OCTAVE))


def cosine(turns: Value) -> Value:
    """cos(2π turns) within 1e-6, for |turns| below 2³¹."""
    part = abs(turns - to_float(to_int(turns)))
    quarter = 0.25 - minimum(part, 1.0 - part)
    return quarter * _polynomial(quarter * quarter, _SINE)
