"""The figures of the TR 38.901 scenarios: Tables 7.4.1-1, 7.4.2-1, 7.5-6, 7.6.3.1-2 and 7.8-7."""

import math
from typing import NamedTuple

LIGHT_MPS = 299_792_458.0


class Line(NamedTuple):
    """A loss of `db` + `per_decade_db` log10(d / 1 m) + `frequency_db` log10(f / 1 GHz)."""

    db: float
    per_decade_db: float
    frequency_db: float


class Spread(NamedTuple):
    """A median delay spread of 10^(`per_decade` log10(`shift_ghz` + f / 1 GHz) + `log_s`) seconds.

    Below `lowest_ghz`, that frequency stands in.
    """

    log_s: float
    per_decade: float = 0.0
    shift_ghz: float = 1.0
    lowest_ghz: float = 0.0


class Clutter(NamedTuple):
    """What stands on a factory's floor: the share that it covers, its typical size and its height."""

    density: float
    size_m: float
    height_m: float


class Scenario(NamedTuple):
    """Pairs are (in line of sight, out of it).

    Attributes:
        clear: The loss in line of sight.
        blocked: Out of it, the loss is the largest of these and that.
        shadowing_db, shadowing_m: The shadowing's standard deviation and correlation distance.
        rician_k_db: The mean K-factor in line of sight.
        spreads: Of the delays.
        sight_m: The correlation distance of the line-of-sight state. In a factory, half the clutter's size.
        breakpoint_db: Outdoors, the weight of the breakpoint distance in the loss beyond it.
        height_db_per_m: Outdoors and out of sight, the gain of each metre above 1.5 m.
    """

    clear: Line
    blocked: tuple[Line, ...]
    shadowing_db: tuple[float, float]
    shadowing_m: tuple[float, float]
    rician_k_db: float
    spreads: tuple[Spread, Spread]
    sight_m: float = 0.0
    clutter: Clutter | None = None
    breakpoint_db: float = 0.0
    height_db_per_m: float = 0.0

    def delay_spread_ns(self, frequency_ghz: float, in_sight: bool) -> float:
        log_s, per_decade, shift_ghz, lowest_ghz = self.spreads[not in_sight]
        return 1e9 * 10**log_s * (shift_ghz + max(frequency_ghz, lowest_ghz)) ** per_decade


_SMALL_HALL_M, _LARGE_HALL_M = (120, 60, 10), (300, 150, 10)
_OFFICE_SPREADS = Spread(-7.692, -0.01, 1, 6), Spread(-7.173, -0.28, 1, 6)
_STREET_SPREADS = Spread(-7.28, -0.18, 1, 2), Spread(-6.87, -0.22, 1, 2)
_MACRO_SPREADS = Spread(-7.067, -0.0794, 0, 6), Spread(-6.47, -0.134, 0, 6)


def _factory(
    hall_m: tuple[float, ...], shadowing_db: float, clutter: Clutter | None, *blocked: Line
) -> Scenario:
    ratio_m = 0.5 / sum(1 / side_m for side_m in hall_m)  # the hall's volume over its surface
    spreads = Spread(math.log10(26 * ratio_m + 14) - 9.35), Spread(math.log10(30 * ratio_m + 32) - 9.44)
    return Scenario(
        Line(31.84, 21.5, 19), blocked, (4.3, shadowing_db), (10, 10), 7, spreads, clutter=clutter
    )


_SPARSE, _DENSE = Clutter(0.2, 10, 2), Clutter(0.6, 2, 6)
_SPARSE_LOW = Line(33, 25.5, 20)
_OFFICE = Scenario(
    Line(32.4, 17.3, 20), (Line(17.3, 38.3, 24.9),), (3, 8.03), (10, 6), 7, _OFFICE_SPREADS, 10
)

SCENARIOS = {
    "InF-SL": _factory(_SMALL_HALL_M, 5.7, _SPARSE, _SPARSE_LOW),
    "InF-DL": _factory(_LARGE_HALL_M, 7.2, _DENSE, _SPARSE_LOW, Line(18.6, 35.7, 20)),
    "InF-SH": _factory(_LARGE_HALL_M, 5.9, _SPARSE, Line(32.4, 23, 20)),
    "InF-DH": _factory(_SMALL_HALL_M, 4.0, _DENSE, Line(33.63, 21.9, 20)),
    "InF-HH": _factory(_LARGE_HALL_M, 4.3, None),
    "InH-open": _OFFICE,
    "InH-mixed": _OFFICE,
    "UMi": Scenario(
        Line(32.4, 21, 20),
        (Line(22.4, 35.3, 21.3),),
        (4, 7.82),
        (10, 13),
        9,
        _STREET_SPREADS,
        50,
        None,
        9.5,
        0.3,
    ),
    "UMa": Scenario(
        Line(28, 22, 20), (Line(13.54, 39.08, 20),), (4, 6), (37, 50), 9, _MACRO_SPREADS, 50, None, 9, 0.6
    ),
}
