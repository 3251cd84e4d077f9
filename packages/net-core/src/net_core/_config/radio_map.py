"""A measured or ray-traced map of path gains, and the mistakes that such maps come with."""

import hashlib
from collections.abc import Collection
from dataclasses import MISSING, dataclass
from functools import cached_property
from numbers import Real
from os import PathLike
from typing import Any, Self

import numpy as np

from net_core._config.checks import check_items, check_number
from net_core._config.parameters import MAX_COORDINATE_M
from net_core._config.setting import Settings, point, setting

MAX_CELLS = 7
MAX_MAP_VALUES = 2**22
MIN_GAIN_DB = -300.0


def _gains(name: str, value: Any) -> np.ndarray:
    try:
        grid = np.asanyarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"{name} is no array of one shape, expected [cells, y, x]: {error}") from error
    if isinstance(value, str | PathLike):
        raise ValueError(f"{name} is {value!r}, expected an array: only a TOML file can name a .npy file")
    if grid.dtype.kind not in "fiu":
        hint = ". For amplitudes, pass 20 * np.log10(abs(h))" * (grid.dtype.kind == "c")
        raise ValueError(f"{name} has dtype {grid.dtype}, expected an array of real numbers in dB{hint}")
    shape, grid = list(grid.shape), grid[None] if grid.ndim == 2 else grid
    if grid.ndim != 3 or not 1 <= len(grid) <= MAX_CELLS or min(grid.shape[1:]) < 2:
        cells_last = grid.ndim == 3 and 1 <= grid.shape[2] <= MAX_CELLS
        raise ValueError(
            f"{name} has shape {shape}, expected [cells, y, x] with 1 to {MAX_CELLS} cells and at least "
            f"2 × 2 samples{'. If the cells come last, pass np.moveaxis(gain_db, -1, 0)' * cells_last}"
        )
    if grid.size > MAX_MAP_VALUES:
        raise ValueError(f"{name} has {grid.size:,} values, expected at most {MAX_MAP_VALUES:,}: thin it out")
    values = np.ma.filled(grid.astype(np.float64), np.nan)
    _check_unit(name, values[np.isfinite(values) & (abs(values) <= -MIN_GAIN_DB)])
    holes = ~((values >= MIN_GAIN_DB) & (values < 0))
    if holes.any():
        first = np.argwhere(holes)[0].tolist()
        raise ValueError(
            f"{name} has holes in {holes.sum():,} of {holes.size:,} samples, the first at {first}, which is "
            f"{values[tuple(first)]}. Expected gains from {MIN_GAIN_DB:g} dB to below 0: interpolate what "
            "was not measured, and put a floor such as -160 where no ray arrived"
        )
    gains_db = np.array(values, np.float32, order="C")
    gains_db.flags.writeable = False
    return gains_db


def _check_unit(name: str, values: np.ndarray) -> None:
    if (values > 0).sum() * 100 <= values.size:  # a few positive values are markers of holes
        return
    if values.min() >= 0 and values.max() <= 1:
        cause = "linear gains: pass 10 * np.log10(gain)"
    elif values.min() >= 0:
        cause = "path losses, which have the wrong sign: pass their negative"
    else:
        cause = "received powers in dBm or SNRs: subtract the transmit power, or the link budget"
    raise ValueError(
        f"{name} runs from {values.min():.3g} to {values.max():.3g}, expected path gains in dB, which are "
        f"negative. These look like {cause}"
    )


def _spacing(name: str, value: Any) -> tuple[float, ...]:
    steps = (
        (value, value) if isinstance(value, Real) else check_items(name, value, "a number or (x, y)", 2, 2)
    )
    return tuple(check_number(name, step, 0.001, MAX_COORDINATE_M) for step in steps)


@dataclass(frozen=True, kw_only=True, eq=False)
class RadioMap(Settings):
    """Each cell's path gain on a grid. It is interpolated bilinearly in dB; past an edge, the edge's holds.

    Attributes:
        gain_db: [cells, y, x], or [y, x] for one cell: received over transmitted power, antennas included.
        origin_m: The (x, y) of `gain_db[:, 0, 0]`.
        spacing_m: From one sample to the next, as a number or as (x, y).
    """

    gain_db: np.ndarray = setting(MISSING, _gains)
    origin_m: tuple[float, float] = setting((0.0, 0.0), point("xy", MAX_COORDINATE_M))
    spacing_m: float | tuple[float, float] = setting(MISSING, _spacing)

    @cached_property
    def _key(self) -> tuple:
        return hashlib.sha256(self.gain_db.data).digest(), self.gain_db.shape, self.origin_m, self.spacing_m

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RadioMap) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def _split(self, reads: Collection[str], downlink: bool) -> tuple[Self, list[str]]:
        return self, []
