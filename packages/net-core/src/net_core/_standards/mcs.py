"""Modulation and coding schemes of TS 38.214, and their effective-SINR weights."""

from typing import NamedTuple


class Mcs(NamedTuple):
    """One modulation and coding scheme.

    Attributes:
        bits_per_symbol: Modulation order Qm: 2 for QPSK up to 8 for 256QAM.
        code_rate: Target code rate R, between 0 and 1. The standard's rates are exact as floats.
    """

    bits_per_symbol: int
    code_rate: float


def _schemes(bits_per_symbol: int, *rates_x1024: float) -> tuple[Mcs, ...]:
    return tuple(Mcs(bits_per_symbol, rate / 1024) for rate in rates_x1024)


MCS_TABLES: dict[int, tuple[Mcs, ...]] = {
    1: (
        *_schemes(2, 120, 157, 193, 251, 308, 379, 449, 526, 602, 679),
        *_schemes(4, 340, 378, 434, 490, 553, 616, 658),
        *_schemes(6, 438, 466, 517, 567, 616, 666, 719, 772, 822, 873, 910, 948),
    ),
    2: (
        *_schemes(2, 120, 193, 308, 449, 602),
        *_schemes(4, 378, 434, 490, 553, 616, 658),
        *_schemes(6, 466, 517, 567, 616, 666, 719, 772, 822, 873),
        *_schemes(8, 682.5, 711, 754, 797, 841, 885, 916.5, 948),
    ),
}
"""Schemes by table and MCS index: TS 38.214 Tables 5.1.3.1-1 and 5.1.3.1-2.

They serve the downlink and the CP-OFDM uplink. Left out: the indices reserved for retransmissions, and the
tables for low spectral efficiency, 1024QAM and transform precoding. Efficiency does not rise at every index:
MCS 17 of table 1 carries slightly less than MCS 16.
"""

# fmt: off
EESM_BETA: dict[int, tuple[float, ...]] = {
    1: (
        1.60, 1.61, 1.63, 1.65, 1.67, 1.70, 1.73, 1.76, 1.79, 1.82,
        3.97, 4.27, 4.71, 5.16, 5.66, 6.16, 6.50,
        9.95, 10.97, 12.92, 14.96, 17.06, 19.33, 21.85, 24.51, 27.14, 29.94, 32.05, 34.28,
    ),
    2: (
        1.60, 1.63, 1.67, 1.73, 1.79,
        4.27, 4.71, 5.16, 5.66, 6.16, 6.50,
        10.97, 12.92, 14.96, 17.06, 19.33, 21.85, 24.51, 27.14, 29.94,
        56.48, 65.00, 78.58, 92.48, 106.27, 118.74, 126.36, 132.54,
    ),
}
"""Weights of the exponential effective SINR mapping by table and MCS index, as in Sionna (see NOTICE).

With linear SINRs, ``effective = -beta * ln(mean(exp(-sinr / beta)))``. The weights are a calibration, not
part of any standard, and have no effect on a flat channel.
"""
# fmt: on
