"""L1: backlogged robots share the carrier equally, without requests, fading or errors."""

from net_core._lanes import maximum, minimum, to_float, to_int, where
from net_core._model.functions import log2
from net_core._model.link import Link
from net_core._model.queue import Arrivals
from net_core._model.sketch import (
    CYCLE,
    MAX_EFFICIENCY,
    SHANNON_SHARE,
    SUBBANDS,
    TURN_US,
    subband_bytes,
    subband_snr,
)

USEFUL_SHARE = 0.9


def fluid(link: Link) -> Arrivals:
    k, queue, snr = link.k, link.queue, subband_snr(link)
    credit_bytes = k.field("credit_bytes", 0.0)  # the part of a byte that is already through
    queue.admit(link.offer)
    for slot in link.clock.slots(CYCLE):
        for _ in k.when(link.healthy & (queue.unsent_bytes > 0)):
            share = float(SUBBANDS) / to_float(maximum(k.sum(k.lift(1, int)), 1))
            split_snr = snr / maximum(share, 1.0) if link.uplink else snr
            efficiency = minimum(log2(split_snr + 1.0) * SHANNON_SHARE, MAX_EFFICIENCY)
            served = credit_bytes + share * efficiency * (subband_bytes(link) * USEFUL_SHARE)
            whole = to_int(served + 0.001)
            credit_bytes.set(where(whole < queue.unsent_bytes, served - to_float(whole), 0.0))
            queue.sent.add(minimum(whole, queue.unsent_bytes))
            queue.receive(queue.sent.now, slot.start_us + TURN_US)
    return link.settle()
