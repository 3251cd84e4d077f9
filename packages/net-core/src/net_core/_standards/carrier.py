"""The width of an FR1 carrier in resource blocks, and how they are grouped for scheduling."""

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

# The widest bandwidth part of each row, then its group size in configurations 1 and 2.
_RBG_SIZES = ((36, 2, 4), (72, 4, 8), (144, 8, 16), (MAX_PRB, 16, 16))


def rbg_size_prb(n_prb: int, configuration: int = 1) -> int:
    """Return the nominal size of a resource block group (TS 38.214 Table 6.1.2.2.1-1).

    The downlink's Table 5.1.2.2.1-1 is the same. A carrier's last group is smaller when the size does not
    divide `n_prb`.
    """
    if not 1 <= n_prb <= MAX_PRB:
        raise ValueError(f"n_prb must be from 1 to {MAX_PRB}, got {n_prb}")
    if configuration not in (1, 2):
        raise ValueError(f"configuration must be 1 or 2, got {configuration}")
    return next(sizes[configuration - 1] for widest, *sizes in _RBG_SIZES if n_prb <= widest)
