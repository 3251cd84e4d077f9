"""RLC: cuts a queue's stream of bytes into blocks, delivers it in order, and repairs what HARQ gives up."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from net_core._lanes import Value, clip, minimum, where
from net_core._model.clock import microseconds
from net_core._model.direction import Direction
from net_core._model.levels.nr.frame import Frame, Slot
from net_core._model.traffic.ages import Ending
from net_core._model.traffic.message import NEVER_US
from net_core._model.traffic.stream import Stream


def earlier(a: Value, b: Value) -> Value:
    """Of two offsets that may have wrapped."""
    return where(a - b < 0, a, b)


def later(a: Value, b: Value) -> Value:
    return where(a - b < 0, b, a)


class Payload(NamedTuple):
    """`size_bytes` of the stream, which lie between two offsets. Only resent ones do not fill that span."""

    start: Value
    end: Value
    size_bytes: Value


def with_headers(direction: Direction, header_bytes: int) -> Callable[[Value], Value]:
    """From a message's bytes to those of its packets."""
    packet_bytes, header = (
        direction.k.number(direction.config.stack.packet_bytes),
        direction.k.number(header_bytes),
    )
    return lambda size_bytes: size_bytes + (size_bytes + (packet_bytes - 1)) // packet_bytes * header


class Rlc:
    """In acknowledged mode, all that HARQ has given up counts as one gap in the stream.

    Attributes:
        backlog_bytes: What could be sent now. `attend` and `take` keep it up to date.
    """

    def __init__(self, direction: Direction, stream: Stream, frame: Frame) -> None:
        k = direction.k
        self._k, self._direction, self._stream, self._queue = k, direction, stream, stream.queue
        self._acknowledged = stream.settings.rlc == "acknowledged"
        if self._acknowledged:
            self._gap_start, self._gap_end = k.field("rlc_gap_start"), k.field("rlc_gap_end")
            self._gap_bytes, self._gap_due_us = k.field("rlc_gap_bytes"), frame.timer("rlc_gap_due_us", 0)
            self._retry_us = k.number(microseconds(direction.config.stack.rlc_retry_ms))
        self.backlog_bytes = k.var(0)
        self._expired = k.field("expired_offset")

    def open(self) -> None:
        """Open the direction, for all its streams."""
        self._direction.open(with_headers(self._direction, self._direction.config.stack.packet_header_bytes))

    def resend_bytes(self, slot: Slot) -> Value | int:
        return where(slot.start_us >= self._gap_due_us, self._gap_bytes, 0) if self._acknowledged else 0

    def attend(self, slot: Slot) -> Value:
        """Bring `backlog_bytes` up to date, and return when a timer next falls due."""
        self.backlog_bytes.set(self._queue.unsent_bytes + self.resend_bytes(slot))
        if not self._acknowledged:
            return self._k.lift(NEVER_US, int)
        waits = (self._gap_bytes > 0) & (slot.start_us < self._gap_due_us)
        return where(waits, self._gap_due_us, NEVER_US)

    def take(self, slot: Slot, room_bytes: Value) -> Payload:
        """A new block's payload, resent bytes first."""
        sent = self._queue.sent
        start, again_bytes = sent.now, minimum(room_bytes, self.resend_bytes(slot))
        fresh_bytes = minimum(room_bytes - again_bytes, self._queue.unsent_bytes)
        sent.add(fresh_bytes)
        if not self._acknowledged:
            return Payload(start, sent.now, fresh_bytes)
        self._gap_bytes.add(-again_bytes)
        end = where((again_bytes > 0) & (fresh_bytes == 0), self._gap_end, sent)
        return Payload(where(again_bytes > 0, self._gap_start, start), end, again_bytes + fresh_bytes)

    def give_up(self, slot: Slot, payload: Payload) -> None:
        """HARQ will not send this payload again."""
        if not self._acknowledged:
            self._queue.lose(payload.start, payload.end)
            return
        is_open = self._gap_bytes > 0
        self._gap_start.set(where(is_open, earlier(self._gap_start, payload.start), payload.start))
        self._gap_end.set(where(is_open, later(self._gap_end, payload.end), payload.end))
        self._gap_due_us.set(slot.start_us + self._retry_us, ~is_open)
        self._gap_bytes.add(payload.size_bytes)

    def whole(self, decoded: Value) -> Value:
        """The offset up to which the receiver waits for nothing, from that up to which HARQ does not."""
        if not self._acknowledged:
            return decoded
        return where(self._gap_bytes > 0, earlier(decoded, self._gap_start), decoded)

    def discard_us(self, whole: Value | None) -> Value:
        """When the next message will expire. With `whole`, at once if expired bytes are left to discard."""
        due_us = self._queue.next_expiry_us()
        return due_us if whole is None else where(self._expired - whole > 0, 0, due_us)

    def discards(self, slot: Slot, whole: Value) -> Iterator[Value]:
        """Run the body where bytes have expired undelivered, with the offset up to which they have."""
        expired, end = self._queue.expired_end(slot.start_us)
        self._expired.set(later(self._expired, end), expired)
        for _ in self._k.when(self._expired - whole > 0):
            with self._stream.namespace():
                self._k.note("discard", now_us=slot.start_us)
            floor = self._expired.now
            self._queue.sent.set(later(self._queue.sent, floor))
            self._queue.receive(floor, self._k.lift(NEVER_US, int))
            if self._acknowledged:
                self._gap_start.set(later(self._gap_start, floor))
                self._gap_bytes.set(clip(self._gap_end - self._gap_start, 0, self._gap_bytes))
            yield floor

    def settle(self, whole: Value, ending: Ending) -> None:
        """End the step. What expires after its last slot is discarded in the next step's first."""
        self._stream.settle(whole, ending)
        self._expired.set(later(self._expired, self._queue.floor))
