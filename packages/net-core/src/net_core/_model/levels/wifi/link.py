"""One direction between a robot and its access point: the frames that it sends, and what becomes of them."""

import math
from enum import IntEnum
from functools import reduce
from operator import add, or_

from net_core._config.site import background_users
from net_core._config.wifi import four
from net_core._lanes import Value, Var, clip, maximum, minimum, to_bits, to_float, to_int, where
from net_core._lanes.maths import from_db, log2, to_db
from net_core._model.direction import Direction
from net_core._model.levels.wifi.association import Association
from net_core._model.levels.wifi.edca import Answer, Outcome
from net_core._model.levels.wifi.flow import Flow, Room
from net_core._model.levels.wifi.phy import Phy, full_packet_bytes
from net_core._model.levels.wifi.receiver import MOST_SLICES, PREAMBLE_SINR_DB, Emission, Reception
from net_core._model.traffic.ages import earlier_by
from net_core._model.traffic.background import Sources
from net_core._model.traffic.queue import NEVER_US
from net_core._standards.wifi import MAX_PPDU_US, RETRY_LIMIT, SIFS_US, STANDARDS

_HOPELESS = 12.0  # a hazard at which no packet comes through
_MOST_RUNS = max(standard.window for standard in STANDARDS.values()) + MOST_SLICES


def _trailing_zeros(bits: Value) -> Value:
    return (to_bits(to_float(bits & -bits)) >> 23) - 127


class Frame(IntEnum):
    """What a link has on the air. `CLEARED` is the pause between a CTS and its data."""

    NONE = 0
    DATA = 1
    RTS = 2
    CLEARED = 3
    BLOCK_ACK_REQUEST = 4


class Link:
    """The robot's lane holds both ends, so an access point's queues are spread over its robots' lanes.

    Attributes:
        end_us: Of its frame, or `NEVER_US`.
    """

    def __init__(self, direction: Direction, phy: Phy, association: Association) -> None:
        k, wifi = direction.k, direction.config.wifi
        self._k, self._phy, self._association, self.direction = k, phy, association, direction
        self.flows = [Flow(k, stream, phy, wifi.max_transmissions) for stream in direction.streams]
        self.priorities = sorted({flow.priority for flow in self.flows})
        self._key = direction.episode_key.fold(direction.name).fold("errors").fold(k.visible_index)
        self._latency_us = to_int(direction.parameters["latency_ms"] * 1000.0 + 0.5)
        with direction.namespace():
            self._frame, self._priority, self._mcs = (
                k.field(x, 0, "half") for x in ("frame", "frame_priority", "mcs")
            )
            self._start_us, self.end_us = k.field("frame_start_us"), k.field("frame_end_us", NEVER_US)
            self._requests = k.field("block_ack_requests", 0, "half")
            self._margin_db, self._draws = k.field("margin_db", 0.0), k.field("error_draws")
            if not direction.uplink:
                self._failures, self._passed_over_us = (
                    k.field("failures", 0, "half"),
                    k.field("passed_over_us", -NEVER_US),
                )
            self._most_bytes = k.table("max_ampdu_bytes", four(wifi.max_ampdu_bytes), int)
            self.background = self._background()
        self._counts = [direction.counter(x) for x in ("frames", "frame_errors", "packets", "packet_errors")]
        self.airtime_us = k.var(0)
        self._rts_bytes = None if wifi.rts_threshold_bytes is None else k.number(wifi.rts_threshold_bytes)
        direction.open(phy.on_air)

    def _background(self) -> Sources | None:
        direction, config = self.direction, self.direction.config
        users = background_users(config.site)
        if not any(user.direction == direction.name for user in users):
            return None
        key, load = (
            direction.episode_key.fold(direction.name).fold("background"),
            direction.parameters["background_load"],
        )
        packet = config.wifi.packet_bytes, full_packet_bytes(config.wifi) - config.wifi.packet_bytes
        self._us_per_byte = self._k.table(
            "background pace", [*(8 / user.rate_mbps for user in users), 0], float
        )
        return Sources(self._k, config, direction.name, key, load, direction.queue, packet)

    def _is(self, frame: Frame) -> Value:
        return self._frame == int(frame)

    @property
    def is_idle(self) -> Value:
        return self._is(Frame.NONE)

    @property
    def waits(self) -> dict[int, Value]:
        """By priority, whether it has something to send."""
        return {
            priority: reduce(or_, [flow.waits for flow in self.flows if flow.priority == priority])
            & self._association.on_air
            for priority in self.priorities
        }

    @property
    def due_us(self) -> Value:
        """When `attend` must next run."""
        times_us = [self.direction.due_us, self.background.due_us.now if self.background else None]
        return reduce(
            minimum, [*(flow.due_us.now for flow in self.flows), *(x for x in times_us if x is not None)]
        )

    def attend(self, now_us: Value) -> None:
        for flow in self.flows:
            flow.attend(now_us, self._latency_us)
        self.direction.arrive(now_us)
        if self.direction.due_us is not None:
            for flow in self.flows:
                flow.due_us.set(flow.queue.next_expiry_us())
        if self.background is not None:
            with self.direction.namespace():
                self.background.arrive(now_us)

    def restart(self) -> None:
        """With another access point."""
        self._margin_db.set(0.0)
        self._requests.set(0)

    def _owes_request(self, priority: Value) -> Value:
        return (self._requests >> priority) & 1 != 0

    def urgency(self, now_us: Value, priority: Value) -> Value:
        """To the access point, in 19 bits, or 0: an exchange that has begun, and then the oldest message.

        A robot that keeps failing goes to the back of the line.
        """
        age_us = self._k.lift(-1, int)
        for flow in self.flows:
            queue = flow.queue
            own_us = now_us - flow.captured_us(queue.through.now)
            if self.background is not None and queue is self.direction.queue:
                queued_us = to_int(
                    minimum(to_float(queue.unsent_bytes) * self._us_per_byte[self._k.robot], 1e9)
                )
                own_us = where(queue.through < queue.length, own_us, queued_us)
            age_us = where(
                flow.waits & (priority == flow.priority), maximum(age_us, maximum(own_us, 0)), age_us
            )
        age = to_float(clip(now_us - self._passed_over_us, 0, age_us) + 1)
        age = where(
            self._is(Frame.CLEARED),
            1e30,
            where(self._owes_request(priority) & (self._failures < RETRY_LIMIT), 1e20, age),
        )
        return where(
            ((age_us >= 0) & self._association.on_air) | self._is(Frame.CLEARED), to_bits(age) >> 12, 0
        )

    def _snr_db(self) -> Value:
        return self._association.snr_db(self.direction.uplink)

    def _total(self, name: str) -> Value:
        return reduce(add, [getattr(flow, name).now for flow in self.flows])

    def begin(self, now_us: Value, at_us: Value, priority: Value, held: Value, txop_us: Value) -> Emission:
        """Send the next frame, if there is one that fits. It begins `at_us`, too soon after now to be warned.

        Args:
            held: Whether the sender had the medium already.
            txop_us: What is left of its TXOP, or 0 without a limit.
        """
        k, phy, cleared = self._k, self._phy, self._is(Frame.CLEARED)
        is_free = self.is_idle & self._association.on_air
        self._mcs.set(phy.pick(self._snr_db() - self._margin_db), is_free)
        rate, asks = phy.rate(self._mcs.now), is_free & self._owes_request(priority)
        for _ in k.when(is_free & ~asks):
            most_bytes = self._most_bytes[priority]
            txop_left_us = txop_us - SIFS_US - where(most_bytes > 0, rate.block_ack_us, rate.ack_us)
            if self._rts_bytes is not None:
                txop_left_us -= where(held, 0, rate.rts_us + rate.ack_us + 2 * SIFS_US)
            room_bytes = phy.size_bytes(
                rate, where(txop_us > 0, minimum(txop_left_us, MAX_PPDU_US), MAX_PPDU_US)
            )
            room_bytes = minimum(room_bytes, maximum(most_bytes, phy.packet_bytes))
            room_bytes = where(held, room_bytes, maximum(room_bytes, phy.packet_bytes))
            self._fill(priority, Room(k, room_bytes, where(most_bytes > 0, phy.window, 1)))

        size_bytes, packets = self._total("size_bytes"), self._total("packets")
        frame = where(asks, int(Frame.BLOCK_ACK_REQUEST), int(Frame.DATA))
        duration_us = where(asks, rate.request_us, phy.duration_us(rate, size_bytes))
        nav_us = where(asks | (packets > 1), rate.block_ack_us, rate.ack_us) + SIFS_US
        if self._rts_bytes is not None:  # those who hear an RTS wait for the data, and then hear that too
            protects = ~held & (size_bytes > self._rts_bytes)
            frame, duration_us = (
                where(protects, int(Frame.RTS), frame),
                where(protects, rate.rts_us, duration_us),
            )
            nav_us = where(protects, rate.ack_us + 2 * SIFS_US, nav_us)
        sends = asks | ((is_free | cleared) & (packets > 0))
        for field, value in (
            (self._frame, frame),
            (self._priority, priority),
            (self._start_us, at_us),
            (self.end_us, at_us + duration_us),
        ):
            field.set(value, sends)
        slices = where(frame == int(Frame.DATA), minimum(packets, MOST_SLICES), 1)
        return Emission(where(sends, Emission.of(at_us + duration_us - now_us, nav_us, slices).word, 0))

    def _fill(self, priority: Value, room: Room) -> None:
        """With the missing packets of this priority's streams, and then with their messages, oldest first."""
        k, flows = self._k, self.flows
        for flow in flows:
            flow.resend(room, priority == flow.priority)
        places = [k.var(flow.queue.through) for flow in flows]

        def have_more() -> list[Value]:
            return [(priority == flow.priority) & (flow.queue.unsent_bytes > 0) for flow in flows]

        most = sum(flow.queue.depth + 1 for flow in flows)
        for _ in k.loop_while(lambda _: reduce(or_, have_more()) & (room.packets > 0), most):
            turns = have_more()
            if len(self.priorities) < len(flows):
                ages = zip(flows, places, turns, strict=True)
                times_us = [where(more, flow.captured_us(place.now), NEVER_US) for flow, place, more in ages]
                oldest_us, is_open = reduce(minimum, times_us), k.lift(True, bool)
                for index, time_us in enumerate(times_us):
                    turns[index] &= is_open & (time_us == oldest_us)
                    is_open &= ~turns[index]
            for flow, place, turn in zip(flows, places, turns, strict=True):
                for _ in k.when(len(flows) == 1 or turn):
                    flow.send(room, place, turn)

    def finish(self, now_us: Value, reception: Reception) -> tuple[Outcome, Emission]:
        """The frame ends now. Returns what its sender learns, and the answer, which always arrives."""
        k, phy, rate = self._k, self._phy, self._phy.rate(self._mcs.now)
        is_data, is_rts, asks = map(self._is, (Frame.DATA, Frame.RTS, Frame.BLOCK_ACK_REQUEST))
        size_bytes, packets = self._total("size_bytes"), self._total("packets")

        # A control frame stands or falls as one packet, and an RTS takes its data along.
        parts = where(is_data, packets, 1)
        failed, firsts, counts = (
            k.var(parts),
            [k.var(0) for _ in self.flows],
            [k.var(x.packets) for x in self.flows],
        )
        snr_db = self._snr_db()
        sinr_db = k.var(snr_db)
        for _ in k.when(reception.locked):
            faded_db = snr_db + self._association.fading_db(self._start_us.now)
            sinr_db.set(faded_db - to_db(reception.jam + 1.0))
            part_bytes = where(is_data, to_float(size_bytes) / to_float(maximum(packets, 1)), 24.0)
            hazards = phy.hazards(
                where(is_data, self._mcs, rate.control_mcs), part_bytes, faded_db, sinr_db.now
            )
            self._decode(parts, is_data, reception, hazards, failed, firsts, counts)
            # Neither a collision nor a jam that no MCS would survive says anything about the rate.
            tells = (
                is_data
                & ~reception.collided
                & ((reception.jam + 1.0) * 10 ** (PREAMBLE_SINR_DB / 10) < from_db(snr_db))
            )
            self._margin_db.set(
                phy.next_margin_db(self._margin_db.now, snr_db, self._mcs.now, failed.now, parts), tells
            )
        answered = failed < parts

        radio = {"now_us": self._start_us, "duration_us": now_us - self._start_us, "mcs": self._mcs}
        radio |= {
            "sinr_db": sinr_db,
            "locked": reception.locked,
            "is_rts": is_rts,
            "latency_us": self._latency_us,
        }
        for flow, first, count in zip(self.flows, firsts, counts, strict=True):
            for _ in k.when((flow.packets > 0) & (is_data | ~answered)):
                flow.conclude(first.now, count.now, now_us + self._latency_us, **radio)
        self._follow_up(now_us, answered, packets)
        amounts = k.lift(1, int), to_int(~answered), where(is_data, packets, 0), where(is_data, failed, 0)
        for counter, amount in zip(self._counts, amounts, strict=True):
            counter.add(amount)
        self.airtime_us.add(now_us - self._start_us)
        self._frame.set(where(is_rts & answered, int(Frame.CLEARED), int(Frame.NONE)))
        self.end_us.set(NEVER_US)

        acknowledgement_us = where(asks | (packets > 1), rate.block_ack_us, rate.ack_us) + SIFS_US
        answer_us, nav_us = acknowledgement_us, k.lift(0, int)
        if self._rts_bytes is not None:
            answer_us = where(is_rts, rate.ack_us + SIFS_US, answer_us)
            nav_us = where(is_rts, SIFS_US + phy.duration_us(rate, size_bytes) + acknowledgement_us, 0)
        answer = where(answered, where(is_rts, int(Answer.CTS), int(Answer.ACK)), int(Answer.NONE))
        return Outcome.of(answer, answer_us), Emission(
            where(answered, Emission.of(answer_us, nav_us).word, 0)
        )

    def _decode(
        self,
        parts: Value,
        is_data: Value,
        reception: Reception,
        hazards: list[Value],
        failed: Var,
        firsts: list[Var],
        counts: list[Var],
    ) -> None:
        """Find how many parts have `failed`, and for each flow the first and the count of its own.

        It leaps from one failure to the next, through each run of slices that are jammed or clear.
        """
        k, slices = self._k, clip(parts, 1, MOST_SLICES)
        failed.set(0)
        for flow, first, count in zip(self.flows, firsts, counts, strict=True):
            first.set(flow.packets, is_data)
            count.set(0, is_data)
        done = k.var(0)
        for _ in k.loop_while(lambda _: done < parts, _MOST_RUNS):
            ahead = reception.jammed >> (slice_ := done * slices // maximum(parts, 1))
            jammed = ahead & 1 != 0
            run = _trailing_zeros(where(jammed, ~ahead, ahead) | 2**30)
            stop = minimum(((slice_ + run) * parts + slices - 1) // slices, parts)
            hazard = where(jammed, hazards[1], hazards[0])
            self._draws.add(1)
            luck = log2(1.0 - self._key.uniform(self._draws)) * -math.log(2)
            start = minimum(done + to_int(clip(luck / hazard, 0.0, float(_MOST_RUNS))), stop)
            done.set(where(hazard > _HOPELESS, stop, minimum(start + 1, stop)))
            failed.add(done - start)
            before: Value | int = 0
            for flow, first, count in zip(self.flows, firsts, counts, strict=True):
                low, high = (clip(edge - before, 0, flow.packets) for edge in (start, done))
                first.set(minimum(first, low), is_data & (high > low))
                count.add(high - low, is_data)
                before = flow.packets + before

    def _follow_up(self, now_us: Value, answered: Value, packets: Value) -> None:
        """A sender that misses a block acknowledgement asks for it, before it sends data again."""
        is_data, asked = self._is(Frame.DATA), self._is(Frame.BLOCK_ACK_REQUEST)
        owes, bit = ~answered & (asked | (is_data & (packets > 1))), 1 << self._priority
        self._requests.set(where(owes, self._requests | bit, self._requests & ~bit))
        if not self.direction.uplink:
            self._failures.set(
                where(answered & is_data, 0, minimum(self._failures + to_int(~answered), RETRY_LIMIT))
            )
            self._passed_over_us.set(now_us, self._failures == RETRY_LIMIT)

    def close(self) -> None:
        direction, length_us = self.direction, self.direction.clock.length_us
        ending = direction.end(expires_within=True)
        for flow in self.flows:
            flow.settle(ending)
        if self.background is not None:
            self.background.close(length_us)
        self.end_us.add(-length_us, self.end_us != NEVER_US)
        for time_us in [self._start_us] if direction.uplink else [self._start_us, self._passed_over_us]:
            time_us.set(earlier_by(time_us, length_us))
        airtime_s = to_float(self.airtime_us) * 1e-6
        power_w = from_db(direction.parameters["tx_power_dbm" if direction.uplink else "ap_power_dbm"] - 30.0)
        direction.count(airtime_s=airtime_s, energy_j=airtime_s * power_w)
        direction.report()
