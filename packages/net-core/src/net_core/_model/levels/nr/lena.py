"""The stages in which ns-3 5G-LENA differs from a sound cell, for `presets.lena()`. `LENA` lists them."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from net_core._config.nr import CarrierConfig, PhyConfig
from net_core._lanes import Value, clip, maximum, minimum, to_float, to_int, where
from net_core._model.channel.budget import REFERENCE_PRB
from net_core._model.direction import Direction
from net_core._model.levels.nr.blocks import MCS_PLACES, Blocks, Format, block_table
from net_core._model.levels.nr.connection import Connection
from net_core._model.levels.nr.decoding import Combine
from net_core._model.levels.nr.demand import KnownBuffer, ReportLevels, SchedulingRequests
from net_core._model.levels.nr.frame import DelayLine, Frame, Pattern, Slot
from net_core._model.levels.nr.harq import Block
from net_core._model.levels.nr.rlc import Payload, Rlc, later, with_headers
from net_core._model.levels.nr.rounds import Rounds
from net_core._model.levels.nr.scheduler import Wants
from net_core._model.levels.nr.stages import Stages
from net_core._model.levels.ranking import best
from net_core._model.traffic.ages import Ending
from net_core._model.traffic.message import NEVER_US
from net_core._model.traffic.stream import Stream
from net_core._standards.blocks import lena_block_bytes
from net_core._standards.mcs import MCS_TABLES, Mcs

RLC_HEADER_BYTES, RLC_TIMER_US = 2, 10_000
ESTIMATE_HEADER_BYTES = 5  # the scheduler's allowance on top of a BSR
CURVE_STEP_DB = 0.5  # fitted by tools/fit_lena_margin.py
DL_DELAY_SLOTS = 3
# The downlink's headers are this much shorter than the settings: a packet's has 32 B where the uplink's has
# 50, and a block's has 5 B, MAC's 3 and RLC's 2, where the uplink's has 8.
DL_PACKET_SAVING_BYTES, DL_BLOCK_SAVING_BYTES = 18, 3


def _block_bytes(mcs: Mcs, prbs: int, symbols: int, *_: int) -> int:
    return lena_block_bytes(mcs, prbs, symbols)


def _trial_bytes(mcs: Mcs, prbs: int, *_: int) -> int:
    return lena_block_bytes(mcs, prbs, 1)


class StrandingRlc:
    """Unacknowledged. The MAC counts the buffer with one RLC header, and takes off one for every block.

    So the count runs out first and strands the last bytes, until a timer or a message has them counted again.

    Expired bytes are still sent, and while they wait, new messages are refused.
    """

    def __init__(self, direction: Direction, stream: Stream, frame: Frame) -> None:
        k = direction.k
        self._direction, self._stream, self._queue = direction, stream, stream.queue
        self._stranded_bytes = k.field("stranded_bytes", 0, "half")
        self._timer_us = frame.timer("rlc_timer_us", 0)
        self._expired, self._stale = k.field("expired_offset"), k.field("stale_offset")
        self.backlog_bytes = k.var(0)

    def open(self) -> None:
        on_air = with_headers(self._direction, self._direction.config.stack.packet_header_bytes)
        self._stranded_bytes.set(0, self._direction.open(on_air, self._queue.sent - self._stale >= 0))

    def resend_bytes(self, slot: Slot) -> int:
        return 0

    def _counted_bytes(self) -> Value:
        unsent_bytes = self._queue.unsent_bytes
        return where(unsent_bytes > 0, maximum(unsent_bytes + RLC_HEADER_BYTES - self._stranded_bytes, 0), 0)

    def attend(self, slot: Slot) -> Value:
        """A timer that ends as a slot starts is in time for that slot's block, but not for its request."""
        waits = slot.start_us <= self._timer_us
        self._stranded_bytes.set(0, ~waits)
        self.backlog_bytes.set(self._counted_bytes())
        return where(waits, self._timer_us + 1, NEVER_US)

    def take(self, slot: Slot, room_bytes: Value) -> Payload:
        self._stranded_bytes.set(0, slot.start_us >= self._timer_us)
        start = self._queue.sent.now  # the room is net of all headers, RLC's included
        given_bytes = where(room_bytes > 0, minimum(room_bytes + RLC_HEADER_BYTES, self._counted_bytes()), 0)
        size_bytes = maximum(given_bytes - RLC_HEADER_BYTES, 0)
        self._stranded_bytes.set(minimum(self._stranded_bytes + given_bytes - size_bytes, 2**15 - 1))
        self._timer_us.set(slot.start_us + RLC_TIMER_US, given_bytes > 0)
        self._queue.sent.add(size_bytes)
        return Payload(start, start + size_bytes, size_bytes)

    def give_up(self, slot: Slot, payload: Payload) -> None:
        for _ in self._direction.k.when(payload.end - self._expired > 0):
            self._queue.lose(later(payload.start, self._expired), payload.end)

    def whole(self, decoded: Value) -> Value:
        return decoded

    def discard_us(self, whole: Value | None) -> None:
        pass

    def discards(self, slot: Slot, whole: Value) -> Iterator[Value]:
        return iter(())

    def settle(self, whole: Value, ending: Ending) -> None:
        self._stream.settle(whole, ending._replace(expires_within=False))
        # A message that has just expired is exactly as old as the timeout. Only the next step finds it older.
        self._stale.set(self._expired)
        self._expired.set(later(self._expired, self._queue.floor))


class OverwritingReports:
    """A BSR overwrites the estimate, although grants have gone out since: some bytes get two."""

    asks = True

    def __init__(self, direction: Direction, frame: Frame) -> None:
        k = direction.k
        self._requests, self._levels = SchedulingRequests(direction, frame), ReportLevels(direction)
        self._estimate_bytes, self._reports = k.field("estimate_bytes"), DelayLine(k, "reports")
        self._awaited_slots, self._was_empty = (
            k.field("awaited_slots", 0, "half"),
            k.field("was_empty", 1, "half"),
        )
        self._header_bytes = k.number(direction.config.mac.block_header_bytes)

    def demand_bytes(self, slot: Slot, backlog_bytes: Value) -> Value:
        """Data in an empty buffer raises a request, also while surplus grants are coming."""
        estimate_bytes = self._estimate_bytes
        for reported_bytes in self._reports.arrivals(slot):
            estimate_bytes.set(reported_bytes)
        estimate_bytes.set(maximum(estimate_bytes, self._requests.answered_bytes(slot)))
        self._awaited_slots.set(maximum(self._awaited_slots - 1, 0))
        unheard = (estimate_bytes | self._awaited_slots) == 0
        self._requests.ask(slot, (backlog_bytes > 0) & (unheard | (self._was_empty != 0)))
        self._was_empty.set(to_int(backlog_bytes == 0))
        return estimate_bytes.now

    def granted(self, room_bytes: Value) -> None:
        size_bytes = where(room_bytes > 0, room_bytes + self._header_bytes, 0)
        self._estimate_bytes.set(maximum(self._estimate_bytes - size_bytes, 0))

    def report(self, slot: Slot, backlog_bytes: Value, heard: Value) -> None:
        lag, has_data = slot.report_lag, backlog_bytes > 0
        level_bytes = self._levels.rounded_up(backlog_bytes + self._header_bytes)
        reported_bytes = where(has_data, level_bytes + ESTIMATE_HEADER_BYTES, 0)
        self._reports.send(slot.number + lag, lag - 1, reported_bytes, heard)
        self._awaited_slots.set(lag, heard & has_data)

    def limit(self, backlog_bytes: Value) -> None:
        """Its RLC discards nothing."""

    def restart(self) -> None:
        self._estimate_bytes.set(0)
        self._requests.cancel()
        self._reports.clear()


class DelayedRlc(Rlc):
    """The downlink's: a message can first use the third slot after the one in which it comes.

    It takes the block's header itself, since both of its headers are shorter than the settings.
    """

    def __init__(self, direction: Direction, stream: Stream, frame: Frame) -> None:
        k, config, self._frame = direction.k, direction.config, frame
        super().__init__(direction, stream, frame)
        self._block_header_bytes = k.number(max(config.mac.block_header_bytes - DL_BLOCK_SAVING_BYTES, 0))
        self._seen = k.field("seen_offset")
        # The stream's tail in the latest steps, oldest first, and when each is seen. No slot outlasts a step.
        self._tails = [k.field(f"unseen_offset_{n}") for n in range(DL_DELAY_SLOTS)]
        self._dues_us = [frame.timer(f"unseen_due_{n}_us") for n in range(DL_DELAY_SLOTS)]

    def open(self) -> None:
        direction, frame = self._direction, self._frame
        header_bytes = max(direction.config.stack.packet_header_bytes - DL_PACKET_SAVING_BYTES, 0)
        direction.open(with_headers(direction, header_bytes))
        self._seen.set(self._tails[0], self._dues_us[0] != NEVER_US)
        begun_us = (frame.slot_us - frame.upcoming().start_us % frame.slot_us) % frame.slot_us
        due_us = frame.slot_us * DL_DELAY_SLOTS - begun_us
        for line, newest in ((self._tails, direction.queue.tail), (self._dues_us, due_us)):
            for place, value in zip(line, [*line[1:], newest], strict=True):
                place.set(value.now)

    def _seen_bytes(self) -> Value:
        return clip(self._seen - self._queue.sent, 0, self._queue.unsent_bytes)

    def attend(self, slot: Slot) -> Value:
        wake_us = super().attend(slot)
        for tail, due_us in zip(self._tails, self._dues_us, strict=True):
            self._seen.set(tail, slot.start_us >= due_us)
            due_us.set(NEVER_US, slot.start_us >= due_us)
            wake_us = minimum(wake_us, due_us)
        seen_bytes = self._seen_bytes()
        self.backlog_bytes.set(where(seen_bytes > 0, seen_bytes + self._block_header_bytes, 0))
        return wake_us

    def take(self, slot: Slot, room_bytes: Value) -> Payload:
        return super().take(slot, clip(room_bytes - self._block_header_bytes, 0, self._seen_bytes()))


@lru_cache(maxsize=16)
def trial_thresholds_db(carrier: CarrierConfig, phy: PhyConfig, pattern: Pattern) -> np.ndarray:
    """[PRBs, MCS], over the SNR with all power in 10 PRBs. The curves are read as steps of SINR."""
    spread_db = 10 * math.log10(pattern.n_prb / (REFERENCE_PRB * phy.rx_antennas))
    needed_db = block_table(_trial_bytes, carrier, phy, pattern).thresholds_db(phy)[:, 0, 0]
    return np.ceil(needed_db / CURVE_STEP_DB) * CURVE_STEP_DB + spread_db


class TrialAdaptation:
    """No outer loop. The MCS is the highest at which a trial block of one symbol would meet the target.

    Upward, the trial is as wide as the last transmission, and the first block goes at MCS 0.
    """

    def __init__(
        self, direction: Direction, frame: Frame, blocks: Blocks, connection: Connection, _: None
    ) -> None:
        k, config = direction.k, direction.config
        self.blocks, self._snr_db, self._uplink = blocks, direction.snr_db, direction.uplink
        thresholds_db = trial_thresholds_db(config.carrier, config.phy, frame.pattern)
        self._thresholds_db = k.table("thresholds", thresholds_db, float, resizable=True)
        self._mcs = k.field("mcs", 0, "half") if direction.uplink else k.var(self._best_mcs(frame.n_prb))

    def _best_mcs(self, prbs: Value) -> Value:
        mcs = prbs * 0
        for step in (16, 8, 4, 2, 1):
            mcs += where(self._thresholds_db[prbs * MCS_PLACES + mcs + step] <= self._snr_db, step, 0)
        return mcs

    def begin(self, slot: Slot) -> None:
        pass

    def read_reports(self, needed: Value) -> None:
        pass

    def format(self, slot: Slot, prbs: Value, is_urgent: Value | bool = False) -> Format:
        return Format.of(prbs, slot.kind, self._mcs)

    def learn(
        self, format: Format, prbs: Value, is_retry: Value, decoded: Value, is_urgent: Value | bool
    ) -> None:
        if self._uplink:
            self._mcs.set(self._best_mcs(prbs))

    def restart(self) -> None:
        pass


class RbgScheduler:
    """The oldest retransmission takes the slot alone. Else RBGs go singly to the best robot not yet covered.

    Ties go to the lowest index. Every award updates the averages of all backlogged robots, so a winner
    competes with the others' decayed ones. Idle robots keep theirs.
    """

    def __init__(self, direction: Direction, frame: Frame, adaptation: TrialAdaptation) -> None:
        k, config = direction.k, direction.config
        self._k, self._frame, self._adaptation = k, frame, adaptation
        self._fair = config.mac.scheduler == "proportional_fair"
        rbg_prb = config.carrier.rbg_prb or 1
        self._rbg_prb, self._groups = k.number(rbg_prb), k.number(-(-frame.pattern.n_prb // rbg_prb))
        self._share = k.number(1 / config.mac.average_slots)
        if self._fair:
            self._average = k.field("average_bytes", 1.0)

    def begin(self) -> None:
        pass

    def served(self, size_bytes: Value) -> None:
        pass

    def allocate(self, slot: Slot, rounds: Rounds, wants: Wants) -> Value:
        k, is_retry = self._k, wants.retry_prbs > 0
        prbs, size_bytes, free_prbs = k.var(0), k.var(0), rounds.shared(self._frame.usable_prbs)
        free_prbs.set(0, k.any(is_retry))
        configured_bytes = size_bytes.now if wants.configured_bytes is None else wants.configured_bytes
        demand_bytes = maximum(wants.demands_bytes[0], configured_bytes)

        def block_bytes(prbs: Value) -> Value:
            return self._adaptation.blocks[self._adaptation.format(slot, prbs)].size_bytes

        def average() -> Value:
            scaled = to_float(size_bytes * 13) / to_float(slot.symbols)
            return maximum(self._average * (1.0 - self._share) + scaled * self._share, 1e-3)

        rate = to_float(maximum(block_bytes(minimum(self._rbg_prb, self._frame.n_prb)), 1))
        for _ in k.loop_while(lambda _: (free_prbs > 0) & k.any(size_bytes < demand_bytes), self._groups):
            metric = rate / average() if self._fair else 1.0 / to_float(prbs + 1)
            won = best(k, where(size_bytes < configured_bytes, 1e30, metric), size_bytes < demand_bytes)
            prbs.add(minimum(self._rbg_prb, free_prbs), won)
            size_bytes.set(block_bytes(prbs), won)
            free_prbs.set(maximum(free_prbs - self._rbg_prb, 0))
        if self._fair:
            self._average.set(average(), demand_bytes > 0)
        retries = best(k, to_float(wants.retry_waited + 1), is_retry)
        return where(retries, minimum(wants.retry_prbs, self._frame.usable_prbs), prbs)


def _incremental_redundancy(direction: Direction, frame: Frame) -> Combine:
    """It lowers the equivalent MCS, but never out of its modulation."""
    schemes = MCS_TABLES[direction.config.phy.mcs_table]

    def equivalent(index: int, tries: int) -> int:
        own = schemes[min(index, len(schemes) - 1)]
        family = [n for n, mcs in enumerate(schemes) if mcs.bits_per_symbol == own.bits_per_symbol]
        return max((n for n in family if schemes[n].code_rate <= own.code_rate / tries), default=family[0])

    rows = [equivalent(index, tries + 1) for tries in range(16) for index in range(MCS_PLACES)]
    table = direction.k.table("equivalent MCS", rows, int)

    def combine(block: Block, sinr: Value, prb_symbols: Value) -> tuple[Value, Format]:
        format = block.format
        return sinr, Format.of(format.prbs, format.kind, table[block.tries * MCS_PLACES + format.mcs])

    return combine


_UPLINK = Stages(
    demand=OverwritingReports,
    even_power=True,
    rlc=StrandingRlc,
    adaptation=TrialAdaptation,
    scheduler=RbgScheduler,
    combining=_incremental_redundancy,
    block_bytes=_block_bytes,
)
_DOWNLINK = _UPLINK._replace(demand=KnownBuffer, rlc=DelayedRlc, block_header_bytes=0)
LENA = {"uplink": _UPLINK, "downlink": _DOWNLINK}
