"""Block error rate against SINR, as one logistic curve for each MCS and block size."""

import json
import math
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import ROUND_HALF_EVEN, Context, Decimal
from functools import cache, lru_cache
from importlib.resources import files
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from net_core._standards.blocks import code_blocks
from net_core._standards.mcs import MCS_TABLES

# Logarithms and powers go through decimal arithmetic, which gives the same bits on every machine. The
# platform's math library does not.
_EXACT = Context(prec=24, rounding=ROUND_HALF_EVEN)
_LN_2 = _EXACT.ln(2)
# Measured rates of exactly 0 or 1 have no logit; all rates are kept this far from both.
_RATE_FLOOR = 1e-4


@dataclass(frozen=True, kw_only=True)
class ErrorCurves:
    """Error curves of one code block on a flat channel, for every MCS of one table.

    ``error = 1 / (1 + 2 ** (slope_per_db * (sinr_db - midpoint_db)))``, which is 10% at
    ``midpoint_db + log2(9) / slope_per_db``. Left out: error floors. Lists and arrays are accepted for every
    field and stored as tuples.

    Attributes:
        code_block_bits: `[size]` Code block sizes including their CRC, ascending.
        midpoint_db: `[mcs][size]` SINR at which half the code blocks fail.
        slope_per_db: `[mcs][size]` Halvings of the odds of failure for each dB; positive.
    """

    code_block_bits: tuple[int, ...]
    midpoint_db: tuple[tuple[float, ...], ...]
    slope_per_db: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        sizes = _checked_sizes(self.code_block_bits)
        midpoint_db = _checked_table("midpoint_db", self.midpoint_db, len(sizes), positive=False)
        slope_per_db = _checked_table("slope_per_db", self.slope_per_db, len(sizes), positive=True)
        if len(slope_per_db) != len(midpoint_db):
            raise ValueError(
                f"slope_per_db must have {len(midpoint_db)} rows, one for each MCS in midpoint_db, "
                f"got {len(slope_per_db)}"
            )
        object.__setattr__(self, "code_block_bits", sizes)
        object.__setattr__(self, "midpoint_db", midpoint_db)
        object.__setattr__(self, "slope_per_db", slope_per_db)

    @classmethod
    def from_samples(cls, sinr_db: ArrayLike, code_block_bits: Iterable[int], error_rate: ArrayLike) -> Self:
        """Fit each logistic through the 50% and 10% points of a measured curve.

        The points are interpolated between samples on the logit scale, where a logistic is a straight
        line. Noise that makes a curve rise is flattened first, and rates are clipped to within 1e-4 of 0
        and 1. Curves are fitted one by one, so none is smoothed against its neighbours.

        Args:
            sinr_db: `[sinr]` Where the curves were sampled, ascending.
            code_block_bits: `[size]` Code block sizes including their CRC, ascending.
            error_rate: `[mcs, size, sinr]` Code block error rates. Each curve must start above 50% and end
                at or below 10%.
        """
        sizes = _checked_sizes(code_block_bits)
        grid_db = _float_array("sinr_db", sinr_db)
        rates = _float_array("error_rate", error_rate)
        if grid_db.ndim != 1 or grid_db.size < 2 or not np.all(np.diff(grid_db) > 0):
            raise ValueError(f"sinr_db must be two or more strictly ascending values, got {sinr_db!r}")
        if rates.shape[1:] != (len(sizes), grid_db.size) or rates.size == 0:
            raise ValueError(
                f"error_rate must have shape [mcs, {len(sizes)}, {grid_db.size}] to match code_block_bits "
                f"and sinr_db, got {list(rates.shape)}"
            )
        if rates.min() < 0 or rates.max() > 1:
            raise ValueError(f"error_rate must be from 0 to 1, got {rates.min()} to {rates.max()}")

        midpoint_db, slope_per_db = np.empty((2, *rates.shape[:2]))
        for mcs, size in np.ndindex(*rates.shape[:2]):
            curve = rates[mcs, size]
            if curve[0] <= 0.5 or curve[-1] > 0.1:
                raise ValueError(
                    f"error_rate[{mcs}][{size}] must start above 0.5 and end at or below 0.1, got "
                    f"{curve[0]} and {curve[-1]}; sample a wider range of sinr_db"
                )
            midpoint_db[mcs, size], slope_per_db[mcs, size] = _logistic_through(
                _crossing_db(grid_db, curve, 0.5), _crossing_db(grid_db, curve, 0.1)
            )
        return cls(
            code_block_bits=sizes, midpoint_db=midpoint_db.tolist(), slope_per_db=slope_per_db.tolist()
        )

    def block_curve(self, mcs_index: int, block_bits: int, code_rate: float) -> tuple[float, float]:
        """Return `(midpoint_db, slope_per_db)` of the logistic for a whole transport block.

        The block fails when any of its code blocks does, each independently, and the logistic matches that
        at 50% and 10%. Between the sizes of the grid both points move linearly with the logarithm of size;
        outside it the nearest size stands in.

        Args:
            mcs_index: Row of the curves.
            block_bits: Transport block size without its CRC.
            code_rate: Code rate of that MCS, which decides how the block is split.
        """
        if not 0 <= mcs_index < len(self.midpoint_db):
            raise ValueError(f"mcs_index must be from 0 to {len(self.midpoint_db) - 1}, got {mcs_index}")
        count, bits = code_blocks(int(block_bits), code_rate)
        midpoint_db, slope_per_db = self._code_block_curve(mcs_index, bits)
        if count == 1:
            return midpoint_db, slope_per_db
        return _logistic_through(
            midpoint_db + _logit(0.5, count) / slope_per_db, midpoint_db + _logit(0.1, count) / slope_per_db
        )

    def _code_block_curve(self, mcs_index: int, bits: int) -> tuple[float, float]:
        sizes, midpoints, slopes = (
            self.code_block_bits,
            self.midpoint_db[mcs_index],
            self.slope_per_db[mcs_index],
        )
        below = max(bisect_right(sizes, bits) - 1, 0)
        above = below + 1
        if bits <= sizes[below] or above == len(sizes):
            return midpoints[below], slopes[below]
        share = (_ln(bits) - _ln(sizes[below])) / (_ln(sizes[above]) - _ln(sizes[below]))
        # Blending widths rather than slopes keeps the order of the MCSs at every error rate.
        width_db = (1 - share) / slopes[below] + share / slopes[above]
        return (1 - share) * midpoints[below] + share * midpoints[above], 1 / width_db


@cache
def default_curves(mcs_table: int) -> ErrorCurves:
    """Return the curves fitted to Sionna's LDPC simulations for MCS table 1 or 2 (see NOTICE).

    They assume an AWGN channel and perfect channel knowledge, so a real receiver needs more SINR. Sionna's
    data stop at 2,000 bits and start at code rate 193/1024; longer blocks and lower rates are extrapolated
    by the model in tools/fit_error_curves.py.
    """
    if mcs_table not in MCS_TABLES:
        raise ValueError(f"mcs_table must be one of {list(MCS_TABLES)}, got {mcs_table!r}")
    shipped = json.loads(
        files("net_core._standards").joinpath("error_curves.json").read_text(encoding="utf-8")
    )
    return ErrorCurves(code_block_bits=shipped["code_block_bits"], **shipped["tables"][str(mcs_table)])


@lru_cache(maxsize=16384)
def _ln(bits: int) -> float:
    return float(_EXACT.ln(bits))


@lru_cache(maxsize=1024)
def _logit(error_rate: float, count: int = 1) -> float:
    """Return log2 of one code block's odds of success when a block of `count` fails at `error_rate`."""
    success = _EXACT.exp(_EXACT.divide(_EXACT.ln(Decimal.from_float(1 - error_rate)), count))
    return float(_EXACT.divide(_EXACT.ln(_EXACT.divide(success, _EXACT.subtract(1, success))), _LN_2))


def _logistic_through(half_db: float, tenth_db: float) -> tuple[float, float]:
    return half_db, _logit(0.1) / (tenth_db - half_db)


def _crossing_db(grid_db: NDArray[np.float64], curve: NDArray[np.float64], error_rate: float) -> float:
    """Return the SINR at which a curve that starts above `error_rate` falls to it."""
    # The mean of the falling envelopes below and above the samples leaves a falling curve as it is.
    falling = (np.minimum.accumulate(curve) + np.maximum.accumulate(curve[::-1])[::-1]) / 2
    falling = falling.clip(_RATE_FLOOR, 1 - _RATE_FLOOR)
    after = int(np.argmax(falling <= error_rate))
    start, end = _logit(float(falling[after - 1])), _logit(float(falling[after]))
    share = (_logit(error_rate) - start) / (end - start)
    return float(grid_db[after - 1] + share * (grid_db[after] - grid_db[after - 1]))


def _checked_sizes(code_block_bits: Any) -> tuple[int, ...]:
    sizes = _items(code_block_bits)
    whole = all(isinstance(size, Integral) and not isinstance(size, bool) for size in sizes)
    if not (sizes and whole and all(low < high for low, high in pairwise((0, *sizes)))):
        raise ValueError(
            "code_block_bits must be one or more positive integers, strictly ascending, "
            f"got {code_block_bits!r}"
        )
    return tuple(int(size) for size in sizes)


def _checked_table(name: str, table: Any, n_sizes: int, *, positive: bool) -> tuple[tuple[float, ...], ...]:
    rows = _items(table)
    if not rows:
        raise ValueError(f"{name} must have one row for each MCS, got {table!r}")
    for mcs, row in enumerate(rows):
        if len(_items(row)) != n_sizes:
            raise ValueError(
                f"{name}[{mcs}] must have {n_sizes} values, one for each of code_block_bits, got {row!r}"
            )
        for size, value in enumerate(row):
            if not (isinstance(value, Real) and math.isfinite(value)) or (positive and value <= 0):
                valid = "a finite number above 0" if positive else "a finite number"
                raise ValueError(f"{name}[{mcs}][{size}] must be {valid}, got {value!r}")
    return tuple(tuple(float(value) for value in row) for row in rows)


def _items(value: Any) -> tuple[Any, ...]:
    """Return the items of a collection, and none for anything else."""
    try:
        return tuple(value)
    except TypeError:
        return ()


def _float_array(name: str, value: ArrayLike) -> NDArray[np.float64]:
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers") from error
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must hold finite numbers, got {array[~np.isfinite(array)][0]}")
    return array
