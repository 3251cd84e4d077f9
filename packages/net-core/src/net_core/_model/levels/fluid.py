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
from net_core._model.traffic.queue import Arrivals

USEFUL_SHARE = 0.9


def fluid(direction: Direction) -> Arrivals:
    k, queue, snr = direction.k, direction.queue, subband_snr(direction)
    credit_bytes = k.field("credit_bytes", 0.0)  # the part of a byte that is already through
    queue.admit(direction.offer)
    for slot in direction.clock.slots(CYCLE):
        for _ in k.when(direction.healthy & (queue.unsent_bytes > 0)):
            share = float(SUBBANDS) / to_float(maximum(k.sum(k.lift(1, int)), 1))
            split_snr = snr / maximum(share, 1.0) if direction.uplink else snr
            efficiency = minimum(log2(split_snr + 1.0) * SHANNON_SHARE, MAX_EFFICIENCY)
            served = credit_bytes + share * efficiency * (subband_bytes(direction) * USEFUL_SHARE)
            whole = to_int(served + 0.001)
            credit_bytes.set(where(whole < queue.unsent_bytes, served - to_float(whole), 0.0))
            queue.sent.add(minimum(whole, queue.unsent_bytes))
            queue.receive(queue.sent.now, slot.start_us + TURN_US)
    return direction.settle()


L1 = Level(
    name="L1",
    summary="A shared link whose rate follows the SNR",
    serve=in_turn(fluid),
    explain="the robots with a backlog share the carrier equally, without requests, grants or errors",
)
