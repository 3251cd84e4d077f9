"""IEEE 802.11ac (VHT, clause 21) and 802.11ax (HE, clause 27) at 5 GHz: rates, times and frame sizes."""

from fractions import Fraction
from typing import NamedTuple

SLOT_US, SIFS_US = 9, 16
PIFS_US = SIFS_US + SLOT_US
CCA_US = 4  # to sense a frame. Senders who start within it collide
LEGACY_PREAMBLE_US = 20
RESPONSE_TIMEOUT_US = SIFS_US + SLOT_US + LEGACY_PREAMBLE_US
MAX_PPDU_US = 5484
RETRY_LIMIT = 7  # failures in a row. One more, and the contention window starts afresh (10.23.2.2)
SERVICE_AND_TAIL_BITS = 22

# UDP 8, IPv4 20, LLC 8, the QoS header 26, FCS 4, and the A-MPDU's delimiter 4.
PACKET_OVERHEAD_BYTES = 70
MAX_PACKET_BYTES = 2304 - 36  # the UDP payload of the largest MSDU
ACK_BYTES, RTS_BYTES, CF_END_BYTES, BLOCK_ACK_REQUEST_BYTES = 14, 20, 20, 24
CONTROL_MCS = {6: 0, 12: 1, 24: 3}  # the mandatory rates in Mbit/s, and the MCS of the same modulation


class Mcs(NamedTuple):
    """The SNRs are those at which 10% and 1% of 1,500 B frames fail, in white noise.

    They follow from the union bound of the standard's convolutional code, with Gray-mapped QAM as the binary
    channel of the same Bhattacharyya parameter. `test_wifi_phy.py` works them out.
    """

    bits: int
    code_rate: Fraction
    snr_10_db: float
    snr_1_db: float


MCS = (
    Mcs(1, Fraction(1, 2), 0.78, 1.47),
    Mcs(2, Fraction(1, 2), 3.79, 4.48),
    Mcs(2, Fraction(3, 4), 6.36, 7.08),
    Mcs(4, Fraction(1, 2), 9.63, 10.49),
    Mcs(4, Fraction(3, 4), 12.73, 13.55),
    Mcs(6, Fraction(2, 3), 17.03, 17.98),
    Mcs(6, Fraction(3, 4), 18.34, 19.28),
    Mcs(6, Fraction(5, 6), 19.54, 20.44),
    Mcs(8, Fraction(3, 4), 23.79, 24.85),
    Mcs(8, Fraction(5, 6), 25.14, 26.14),
    Mcs(10, Fraction(3, 4), 29.20, 30.40),
    Mcs(10, Fraction(5, 6), 30.72, 31.82),
)
CURVE_BYTES = 1500


class Standard(NamedTuple):
    """`subcarriers` has those with data, by the width in MHz. A beacon's size is a typical one."""

    subcarriers: dict[int, int]
    symbol_us: float
    guard_intervals_us: tuple[float, ...]
    top_mcs: int
    window: int
    block_ack_bytes: int
    beacon_bytes: int


STANDARDS = {
    "ac": Standard({20: 52, 40: 108, 80: 234, 160: 468}, 3.2, (0.4, 0.8), 9, 64, 32, 165),
    "ax": Standard({20: 234, 40: 468, 80: 980, 160: 1960}, 12.8, (0.8, 1.6, 3.2), 11, 256, 56, 198),
}


def top_mcs(standard: str, bandwidth_mhz: int) -> int:
    """VHT has no MCS 9 at 20 MHz with one or two streams, since a symbol would hold a fraction of a bit."""
    return 8 if (standard, bandwidth_mhz) == ("ac", 20) else STANDARDS[standard].top_mcs


def bits_per_symbol(standard: str, bandwidth_mhz: int, streams: int, mcs: int) -> int:
    return int(STANDARDS[standard].subcarriers[bandwidth_mhz] * streams * MCS[mcs].bits * MCS[mcs].code_rate)


def preamble_us(standard: str, streams: int, guard_interval_us: float) -> float:
    """Of a single-user PPDU. Each stream adds a long training field."""
    if standard == "ac":
        return 36 + 4 * streams
    return 36 + streams * ((12.8 if guard_interval_us == 3.2 else 6.4) + guard_interval_us)


def legacy_us(size_bytes: int, rate_mbps: int) -> int:
    """The duration of a control frame or a beacon."""
    return LEGACY_PREAMBLE_US + 4 * -(-(8 * size_bytes + SERVICE_AND_TAIL_BITS) // (4 * rate_mbps))


def control_rate_mbps(mcs: int, most_mbps: int) -> int:
    """The fastest mandatory rate that is as robust as the data (10.6.6.5)."""
    return max(rate for rate, same in CONTROL_MCS.items() if same <= mcs and rate <= most_mbps)
