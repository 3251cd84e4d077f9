"""The fixed carrier of L1 and L2-legacy: five subbands of 10 PRBs, and one turn every 2.5 ms."""

from net_core._lanes import Value
from net_core._lanes.maths import from_db
from net_core._model.clock import Cycle
from net_core._model.direction import Direction

SUBBANDS = 5
TURN_US = 2500
CYCLE = Cycle(TURN_US, (0,))
SHANNON_SHARE = 0.75
MAX_EFFICIENCY = 5.5  # bit/s/Hz


def subband_bytes(direction: Direction) -> float:
    """What a subband carries in a turn for each bit/s/Hz. DDDSU has four times the symbols downward."""
    return 180.0 if direction.uplink else 720.0


def subband_snr(direction: Direction) -> Value:
    """Linear. A robot puts all its power in one subband; the base station spreads its own over all five."""
    return from_db(direction.snr_db) * (1.0 if direction.uplink else 1 / SUBBANDS)
