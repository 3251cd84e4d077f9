"""L2-legacy: a sketch of a 5G MAC, with requests, proportional fair, link adaptation and HARQ."""

import math

from net_core._lanes import Value, clip, maximum, minimum, to_float, to_int, where
from net_core._lanes.maths import DB_PER_OCTAVE, exp2, from_db, log2
from net_core._model.channel.fading import Fading
from net_core._model.clock import Slot
from net_core._model.direction import Direction, in_turn
from net_core._model.levels.ranking import best
from net_core._model.levels.sketch import (
    CYCLE,
    MAX_EFFICIENCY,
    SHANNON_SHARE,
    SUBBANDS,
    TURN_US,
    subband_bytes,
    subband_snr,
)
from net_core._model.registry import Level, MacTiming
from net_core._model.traffic.multiplex import carry, multiplex, total, unsent_bytes

CORRELATION = 0.93  # of the fading from one turn to the next
MIN_EFFICIENCY = 0.2
POWER_HEADROOM_DB = 3.0
REQUEST_TURNS, RETRY_TURNS, RLC_TURNS = 2, 4, 14
MAX_FAILURES = 4
COMBINING_DB = 3.0
DECODER_SLOPE_PER_DB = 1.5
OFFSET_UP_DB, OFFSET_DOWN_DB, MAX_OFFSET_DB = 0.05, -0.45, 10.0
AVERAGE_WEIGHT = 0.01


def efficiency(sinr: Value) -> Value:
    """In bit/s/Hz, at a linear SINR."""
    return clip(log2(sinr + 1.0, coarse=True) * SHANNON_SHARE, MIN_EFFICIENCY, MAX_EFFICIENCY)


def needed_octaves(efficiency: float) -> float:
    """log2 of the SINR at which an efficiency is reached."""
    return math.log2(2 ** (efficiency / SHANNON_SHARE) - 1)


class Legacy:
    """The downlink has no requests or reports, since the scheduler sees its queue, and no power split."""

    def __init__(self, direction: Direction) -> None:
        k = self.k = direction.k
        self.direction, self.streams = direction, direction.streams
        self.fading = Fading(k, direction.key, SUBBANDS)
        self.reported_bytes = k.field("reported_bytes")
        self.request_turns, self.wait_turns = (
            k.field("request_turns", 0, "half"),
            k.field("wait_turns", 0, "half"),
        )
        self.failures = k.field("failures", 0, "half")
        self.average_bytes, self.offset_db = k.field("average_bytes", 100.0), k.field("offset_db", 0.0)
        self.snr = subband_snr(direction)
        self.snr_octaves = log2(self.snr)
        powered = to_int(clip(from_db(direction.snr_db - POWER_HEADROOM_DB), 1.0, float(SUBBANDS)))
        self.max_subbands = powered if direction.uplink else SUBBANDS
        self.gains = [k.var(gain) for gain in self.fading.gains()]
        self.decoder_key = direction.key.fold("decoder")

    def turn(self, slot: Slot) -> None:
        self.direction.arrive(slot.start_us)
        self.request(slot)
        estimates = [gain.now for gain in self.gains]
        self.fading.advance(slot.index, CORRELATION)
        for gain, advanced in zip(self.gains, self.fading.gains(), strict=True):
            gain.set(advanced)
        demand_bytes = minimum(self.reported_bytes, unsent_bytes(self.streams))
        ready = self.direction.healthy & (self.wait_turns == 0) & (demand_bytes > 0)
        self.wait_turns.set(maximum(self.wait_turns - 1, 0))
        served_bytes = self.k.var(0)
        for _ in self.k.when(ready):
            served_bytes.set(self.transmit(slot, *self.schedule(estimates, demand_bytes)))
        average = self.average_bytes * (1 - AVERAGE_WEIGHT) + to_float(served_bytes) * AVERAGE_WEIGHT
        self.average_bytes.set(maximum(average, 1.0))

    def request(self, slot: Slot) -> None:
        backlog_bytes = unsent_bytes(self.streams)
        if not self.direction.uplink:
            self.reported_bytes.set(backlog_bytes)
            return
        raised = (backlog_bytes > 0) & (self.reported_bytes == 0) & (self.request_turns == 0)
        self.k.note("request", raised, now_us=slot.start_us)
        self.reported_bytes.set(maximum(self.reported_bytes, 1), self.request_turns == 1)
        self.request_turns.set(where(raised, REQUEST_TURNS, maximum(self.request_turns - 1, 0)))

    def schedule(self, estimates: list[Value], demand_bytes: Value) -> tuple[Value, Value, Value]:
        """Proportional fair: the subbands held, and the products of their estimated and true gains."""
        k = self.k
        snr, priority = self.snr * from_db(self.offset_db), 1.0 / self.average_bytes
        demand = to_float(demand_bytes) * (1 / subband_bytes(self.direction))
        held, estimated, actual = k.lift(0, int), k.lift(1.0, float), k.lift(1.0, float)
        for estimate, gain in zip(estimates, self.gains, strict=True):
            rate = efficiency(snr * estimate)
            won = best(k, rate * priority, (demand > 0.0) & (held < self.max_subbands))
            demand, held = where(won, demand - rate, demand), held + to_int(won)
            estimated, actual = where(won, estimated * estimate, estimated), where(won, actual * gain, actual)
        return held, estimated, actual

    def transmit(self, slot: Slot, held: Value, estimated: Value, actual: Value) -> Value:
        """Adapt the rate, decode one block, and return the bytes served. SINRs are in octaves (log2)."""
        k, sends = self.k, held > 0
        counts = range(SUBBANDS + 1)
        each = k.table("share", [1 / max(count, 1) for count in counts], float)[held]
        split = k.table(
            "power_split", [math.log2(max(count, 1)) * self.direction.uplink for count in counts], float
        )
        base = self.snr_octaves - split[held]
        expected = base + log2(estimated, coarse=True) * each + self.offset_db * (1 / DB_PER_OCTAVE)
        needed = clip(expected, needed_octaves(MIN_EFFICIENCY), needed_octaves(MAX_EFFICIENCY))
        block_bytes = to_int(efficiency(exp2(needed)) * to_float(held) * subband_bytes(self.direction) + 0.5)

        margin_db = (base + log2(actual, coarse=True) * each - needed) * DB_PER_OCTAVE
        margin_db += to_float(self.failures) * COMBINING_DB
        odds_against = exp2(margin_db * (-DECODER_SLOPE_PER_DB * math.log2(math.e)))
        decoded = self.decoder_key.uniform(slot.index) * (odds_against + 1.0) < 1.0
        payloads_bytes = multiplex(self.streams, block_bytes)
        for stream, payload_bytes in zip(self.streams, payloads_bytes, strict=True):
            content = {"start": stream.queue.sent, "payload_bytes": payload_bytes, "failures": self.failures}
            with stream.namespace():
                k.note("block", sends, now_us=slot.start_us, decoded=decoded, **content)
        served = [where(sends & decoded, payload_bytes, 0) for payload_bytes in payloads_bytes]
        carry(self.streams, served, slot.start_us + TURN_US)

        offset_db = self.offset_db + where(decoded, OFFSET_UP_DB, OFFSET_DOWN_DB)
        self.offset_db.set(clip(offset_db, -MAX_OFFSET_DB, MAX_OFFSET_DB), sends)
        exhausted = self.failures == MAX_FAILURES - 1
        self.wait_turns.set(where(exhausted, RLC_TURNS - 1, RETRY_TURNS - 1), sends & ~decoded)
        self.failures.set(where(decoded | exhausted, 0, self.failures + 1), sends)
        self.reported_bytes.set(unsent_bytes(self.streams), sends)
        return total(served)


def legacy(direction: Direction) -> None:
    mac = Legacy(direction)
    direction.open()
    for slot in direction.clock.slots(CYCLE):
        mac.turn(slot)
    direction.settle()
    mac.reported_bytes.set(minimum(mac.reported_bytes, unsent_bytes(direction.streams)))
    mac.failures.set(0, unsent_bytes(direction.streams) == 0)


L2_LEGACY = Level(
    name="L2-legacy",
    summary="Slots, fading, a scheduler and retransmissions",
    serve=in_turn(legacy),
    explain=lambda *_: MacTiming(TURN_US),
)
