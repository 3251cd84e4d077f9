"""The width of an FR1 carrier in resource blocks."""

MAX_PRB = 275
"""The widest bandwidth part that NR can address."""

# fmt: off
N_PRB: dict[int, dict[int, int]] = {
    0: {5: 25, 10: 52, 15: 79, 20: 106, 25: 133, 30: 160, 35: 188, 40: 216, 45: 242, 50: 270},
    1: {5: 11, 10: 24, 15: 38, 20: 51, 25: 65, 30: 78, 35: 92, 40: 106, 45: 119, 50: 133,
        60: 162, 70: 189, 80: 217, 90: 245, 100: 273},
    2: {10: 11, 15: 18, 20: 24, 25: 31, 30: 38, 35: 44, 40: 51, 45: 58, 50: 65,
        60: 79, 70: 93, 80: 107, 90: 121, 100: 135},
}
"""Resource blocks by numerology and channel bandwidth in MHz: TS 38.101-1 Table 5.3.2-1.

Numerology n has subcarriers 15 * 2**n kHz apart. Left out: channels narrower than 5 MHz, and which bands
allow which bandwidths.
"""
# fmt: on
