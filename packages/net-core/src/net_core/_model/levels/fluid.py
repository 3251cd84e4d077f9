"""L1: backlogged robots share the carrier equally, without requests, fading or errors."""

from net_core._lanes import maximum, minimum, to_float, to_int, where
from net_core._lanes.maths import log2
from net_core._model.direction import Direction, in_turn
from net_core._model.levels.sketch import (
    CYCLE,
    MAX_EFFICIENCY,
    SHANNON_SHARE,
    SUBBANDS,
    TURN_US,
    subband_bytes,
    subband_snr,
)
from net_core._model.registry import Level
from net_core._model.traffic.multiplex import carry, multiplex, unsent_bytes

USEFUL_SHARE = 0.9


def fluid(direction: Direction) -> None:
    k, streams, snr = direction.k, direction.streams, subband_snr(direction)
    credit_bytes = k.field("credit_bytes", 0.0)  # the part of a byte that is already through
    direction.open()
    for slot in direction.clock.slots(CYCLE):
        direction.arrive(slot.start_us)
        backlog_bytes = unsent_bytes(streams)
        for _ in k.when(direction.healthy & (backlog_bytes > 0)):
            share = float(SUBBANDS) / to_float(maximum(k.sum(k.lift(1, int)), 1))
            split_snr = snr / maximum(share, 1.0) if direction.uplink else snr
            efficiency = minimum(log2(split_snr + 1.0) * SHANNON_SHARE, MAX_EFFICIENCY)
            served = credit_bytes + share * efficiency * (subband_bytes(direction) * USEFUL_SHARE)
            whole = to_int(served + 0.001)
            credit_bytes.set(where(whole < backlog_bytes, served - to_float(whole), 0.0))
            carry(streams, multiplex(streams, whole), slot.start_us + TURN_US)
    direction.settle()


L1 = Level(
    name="L1",
    summary="A shared link whose rate follows the SNR",
    serve=in_turn(fluid),
    explain="the robots with a backlog share the carrier equally, without requests, grants or errors",
)
