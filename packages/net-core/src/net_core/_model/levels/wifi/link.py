"""One direction between a robot and its access point: the frames that it sends, and what becomes of them."""

from enum import IntEnum
from functools import reduce
from operator import add, or_

from net_core._config.site import background_users
from net_core._config.wifi import four
from net_core._lanes import Value, clip, maximum, minimum, to_bits, to_float, to_int, where
from net_core._lanes.maths import from_db, to_db
from net_core._model.clock import to_microseconds
from net_core._model.direction import Direction
from net_core._model.levels.wifi.association import Association
from net_core._model.levels.wifi.edca import Answer, Outcome
from net_core._model.levels.wifi.flow import Flow, Room, fill
from net_core._model.levels.wifi.losses import Dice, Losses
from net_core._model.levels.wifi.phy import Phy, Rate, full_packet_bytes
from net_core._model.levels.wifi.receiver import MOST_SLICES, PREAMBLE_SINR, Emission, Reception
from net_core._model.traffic.ages import earlier_by
from net_core._model.traffic.background import Sources
from net_core._model.traffic.queue import NEVER_US
from net_core._standards.wifi import BLOCK_ACK_REQUEST_BYTES, MAX_PPDU_US, RETRY_LIMIT, SIFS_US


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
        airtime_us: Of the frames that have ended in this step.
    """

    def __init__(self, direction: Direction, phy: Phy, association: Association) -> None:
        k, wifi = direction.k, direction.config.wifi
        self._k, self._phy, self._association, self.direction = k, phy, association, direction
        self._flows = [Flow(k, stream, phy, wifi.max_transmissions) for stream in direction.streams]
        self.priorities = sorted({flow.priority for flow in self._flows})
        self._key = direction.episode_key.fold(direction.name)
        self._latency_us = to_microseconds(direction.parameters["latency_ms"])
        self._rts_bytes = None if wifi.rts_threshold_bytes is None else k.number(wifi.rts_threshold_bytes)
        with direction.namespace():
            self._frame, self._priority = k.field("frame", 0, "half"), k.field("frame_priority", 0, "half")
            self._mcs, self._margin_db = k.field("mcs", 0, "half"), k.field("margin_db", 0.0)
            self._start_us, self.end_us = k.field("frame_start_us"), k.field("frame_end_us", NEVER_US)
            self._requests = k.field("block_ack_requests", 0, "half")  # a bit for each priority that owes one
            self._dice = Dice(k, self._key.fold("errors").fold(k.visible_index))
            if not direction.uplink:
                self._failures = k.field("failures", 0, "half")  # since data was last acknowledged
                self._passed_over_us = k.field("passed_over_us", -NEVER_US)
            self._most_bytes = k.table("max_ampdu_bytes", four(wifi.max_ampdu_bytes), int)
            self._background = self._other_users()
        self._counts = [direction.counter(x) for x in ("frames", "frame_errors", "packets", "packet_errors")]
        self.airtime_us = k.var(0)
        direction.open(phy.on_air)

    def _other_users(self) -> Sources | None:
        k, direction, config = self._k, self.direction, self.direction.config
        users = background_users(config.site)
        if not any(user.direction == direction.name for user in users):
            return None
        self._us_per_byte = k.table("background pace", [*(8 / user.rate_mbps for user in users), 0], float)
        packet = config.wifi.packet_bytes, full_packet_bytes(config.wifi) - config.wifi.packet_bytes
        load = direction.parameters["background_load"]
        return Sources(k, config, direction.name, self._key.fold("background"), load, direction.queue, packet)

    def _is(self, frame: Frame) -> Value:
        return self._frame == int(frame)

    def _owes_request(self, priority: Value) -> Value:
        return (self._requests >> priority) & 1 != 0

    def _content(self) -> tuple[Value, Value]:
        """The frame's bytes and packets."""
        flows = self._flows
        return reduce(add, [x.size_bytes.now for x in flows]), reduce(add, [x.packets.now for x in flows])

    @property
    def is_idle(self) -> Value:
        return self._is(Frame.NONE)

    @property
    def waits(self) -> dict[int, Value]:
        """By priority, whether it has something to send."""
        waits = {n: [flow.waits for flow in self._flows if flow.priority == n] for n in self.priorities}
        return {priority: reduce(or_, some) & self._association.on_air for priority, some in waits.items()}

    @property
    def due_us(self) -> Value:
        """When `attend` must next run."""
        offers_us = self.direction.due_us, self._background.due_us.now if self._background else None
        times_us = [flow.due_us.now for flow in self._flows] + [x for x in offers_us if x is not None]
        return reduce(minimum, times_us)

    def attend(self, now_us: Value) -> None:
        for flow in self._flows:
            flow.attend(now_us, self._latency_us)
        self.direction.arrive(now_us)
        if self.direction.due_us is not None:
            for flow in self._flows:
                flow.due_us.set(flow.queue.next_expiry_us())
        if self._background is not None:
            with self.direction.namespace():
                self._background.arrive(now_us)

    def restart(self) -> None:
        """With another access point."""
        self._margin_db.set(0.0)
        self._requests.set(0)

    def urgency(self, now_us: Value, priority: Value) -> Value:
        """To the access point, in 19 bits, or 0: an exchange that has begun, and then the oldest message.

        A robot that keeps failing goes to the back of the line.
        """
        ages_us = [
            where(x.waits & (priority == x.priority), self._age_us(x, now_us), -1) for x in self._flows
        ]
        age_us, cleared = reduce(maximum, ages_us), self._is(Frame.CLEARED)
        asks = self._owes_request(priority) & (self._failures < RETRY_LIMIT)
        rank = where(
            cleared, 1e30, where(asks, 1e20, to_float(clip(now_us - self._passed_over_us, 0, age_us) + 1))
        )
        return where(((age_us >= 0) & self._association.on_air) | cleared, to_bits(rank) >> 12, 0)

    def _age_us(self, flow: Flow, now_us: Value) -> Value:
        """Of its oldest message, or for a background user the time that its rate takes to queue so much."""
        queue = flow.queue
        age_us = now_us - flow.captured_us(queue.through.now)
        if self._background is not None and queue is self.direction.queue:
            queued_us = minimum(to_float(queue.unsent_bytes) * self._us_per_byte[self._k.robot], 1e9)
            age_us = where(queue.through < queue.length, age_us, to_int(queued_us))
        return maximum(age_us, 0)

    def begin(self, now_us: Value, at_us: Value, priority: Value, held: Value, txop_us: Value) -> Emission:
        """Send the next frame, if there is one that fits. It begins `at_us`, too soon after now to be warned.

        Args:
            held: Whether the sender had the medium already.
            txop_us: What is left of its TXOP, or 0 without a limit.
        """
        k, phy, is_free = self._k, self._phy, self.is_idle & self._association.on_air
        self._mcs.set(phy.pick(self._association.snr_db(self.direction.uplink) - self._margin_db), is_free)
        rate, asks = phy.rate(self._mcs.now), is_free & self._owes_request(priority)
        for _ in k.when(is_free & ~asks):
            fill(k, self._flows, priority, self._room(rate, priority, held, txop_us))

        size_bytes, packets = self._content()
        frame = where(asks, int(Frame.BLOCK_ACK_REQUEST), int(Frame.DATA))
        duration_us = where(asks, rate.request_us, phy.duration_us(rate, size_bytes))
        nav_us = rate.answer_us(asks | (packets > 1))
        if self._rts_bytes is not None:  # those who hear an RTS wait for the data, and then hear that too
            protects = ~held & (size_bytes > self._rts_bytes)
            frame = where(protects, int(Frame.RTS), frame)
            duration_us = where(protects, rate.rts_us, duration_us)
            nav_us = where(protects, rate.answer_us(False) + SIFS_US, nav_us)
        sends = asks | ((is_free | self._is(Frame.CLEARED)) & (packets > 0))
        self._frame.set(frame, sends)
        self._priority.set(priority, sends)
        self._start_us.set(at_us, sends)
        self.end_us.set(at_us + duration_us, sends)
        slices = where(frame == int(Frame.DATA), minimum(packets, MOST_SLICES), 1)
        return Emission.of(at_us + duration_us - now_us, nav_us, slices).only(sends)

    def _room(self, rate: Rate, priority: Value, held: Value, txop_us: Value) -> Room:
        """The first frame of a TXOP takes a packet, however long that is."""
        phy, most_bytes = self._phy, self._most_bytes[priority]
        left_us = txop_us - rate.answer_us(most_bytes > 0)
        if self._rts_bytes is not None:
            left_us -= where(held, 0, rate.rts_us + rate.answer_us(False) + SIFS_US)
        size_bytes = phy.size_bytes(rate, where(txop_us > 0, minimum(left_us, MAX_PPDU_US), MAX_PPDU_US))
        size_bytes = minimum(size_bytes, maximum(most_bytes, phy.packet_bytes))
        size_bytes = where(held, size_bytes, maximum(size_bytes, phy.packet_bytes))
        return Room(self._k, size_bytes, where(most_bytes > 0, phy.window, 1))

    def finish(self, now_us: Value, reception: Reception) -> tuple[Outcome, Emission]:
        """The frame ends now. Returns what its sender learns, and the answer, which always arrives."""
        k, phy, rate = self._k, self._phy, self._phy.rate(self._mcs.now)
        is_data, is_rts, asks = map(self._is, (Frame.DATA, Frame.RTS, Frame.BLOCK_ACK_REQUEST))
        size_bytes, packets = self._content()
        losses, sinr_db = self._decode(rate, reception)
        answered, duration_us = losses.failed < losses.parts, now_us - self._start_us

        radio = {"now_us": self._start_us, "duration_us": duration_us, "mcs": self._mcs, "is_rts": is_rts}
        radio |= {"sinr_db": sinr_db, "locked": reception.locked, "latency_us": self._latency_us}
        for flow, first, count in zip(self._flows, losses.firsts, losses.counts, strict=True):
            for _ in k.when((flow.packets > 0) & (is_data | ~answered)):
                flow.conclude(first.now, count.now, now_us + self._latency_us, **radio)
        self._follow_up(now_us, answered, packets)
        amounts = (
            k.lift(1, int),
            to_int(~answered),
            where(is_data, packets, 0),
            where(is_data, losses.failed, 0),
        )
        for counter, amount in zip(self._counts, amounts, strict=True):
            counter.add(amount)
        self.airtime_us.add(duration_us)
        self._frame.set(where(is_rts & answered, int(Frame.CLEARED), int(Frame.NONE)))
        self.end_us.set(NEVER_US)

        answer_us, nav_us = rate.answer_us(asks | (packets > 1)), k.lift(0, int)
        if self._rts_bytes is not None:
            nav_us = where(is_rts, SIFS_US + phy.duration_us(rate, size_bytes) + answer_us, 0)
            answer_us = where(is_rts, rate.answer_us(False), answer_us)
        answer = where(answered, where(is_rts, int(Answer.CTS), int(Answer.ACK)), int(Answer.NONE))
        return Outcome.of(answer, answer_us), Emission.of(answer_us, nav_us).only(answered)

    def _decode(self, rate: Rate, reception: Reception) -> tuple[Losses, Value]:
        """The frame's losses, from which the link learns its margin, and its worst SINR in dB."""
        k, phy, is_data = self._k, self._phy, self._is(Frame.DATA)
        losses = Losses(k, is_data, [flow.packets.now for flow in self._flows])
        snr_db, mcs = self._association.snr_db(self.direction.uplink), self._mcs.now
        sinr_db = k.var(snr_db)
        for _ in k.when(reception.locked):
            faded_db = snr_db + self._association.fading_db(self._start_us.now)
            sinr_db.set(faded_db - to_db(reception.jam + 1.0))
            packet_bytes = to_float(self._content()[0]) / to_float(maximum(losses.parts, 1))
            part = (
                where(is_data, mcs, rate.control_mcs),
                where(is_data, packet_bytes, float(BLOCK_ACK_REQUEST_BYTES)),
            )
            losses.draw(self._dice, reception.jammed, *phy.hazards(*part, faded_db, sinr_db.now))
            # Neither a collision nor a jam that no MCS would survive says anything about the rate.
            tells = is_data & ~reception.collided & ((reception.jam + 1.0) * PREAMBLE_SINR < from_db(snr_db))
            margin_db = phy.next_margin_db(self._margin_db.now, snr_db, mcs, losses.failed.now, losses.parts)
            self._margin_db.set(margin_db, tells)
        return losses, sinr_db.now

    def _follow_up(self, now_us: Value, answered: Value, packets: Value) -> None:
        """A sender that misses a block acknowledgement asks for it, before it sends data again."""
        is_data, asked = self._is(Frame.DATA), self._is(Frame.BLOCK_ACK_REQUEST)
        owes, bit = ~answered & (asked | (is_data & (packets > 1))), 1 << self._priority
        self._requests.set(where(owes, self._requests | bit, self._requests & ~bit))
        if not self.direction.uplink:
            failures = minimum(self._failures + to_int(~answered), RETRY_LIMIT)
            self._failures.set(where(answered & is_data, 0, failures))
            self._passed_over_us.set(now_us, self._failures == RETRY_LIMIT)

    def close(self) -> None:
        direction, length_us = self.direction, self.direction.clock.length_us
        ending = direction.end(expires_within=True)
        for flow in self._flows:
            flow.settle(ending)
        if self._background is not None:
            self._background.close(length_us)
        self.end_us.add(-length_us, self.end_us != NEVER_US)
        for time_us in [self._start_us] if direction.uplink else [self._start_us, self._passed_over_us]:
            time_us.set(earlier_by(time_us, length_us))
        airtime_s = to_float(self.airtime_us) * 1e-6
        power_w = from_db(direction.parameters["tx_power_dbm" if direction.uplink else "ap_power_dbm"] - 30.0)
        direction.count(airtime_s=airtime_s, energy_j=airtime_s * power_w)
        direction.report()
