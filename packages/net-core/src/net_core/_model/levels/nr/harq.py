"""HARQ: the blocks that failed and wait to go again, and the processes that blocks hold."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from net_core._lanes import (
    Value,
    clip,
    from_bits,
    maximum,
    minimum,
    shift_right,
    to_bits,
    to_float,
    to_int,
    where,
)
from net_core._model.direction import Direction
from net_core._model.levels.nr.blocks import Format
from net_core._model.levels.nr.frame import MAX_ROUND_TRIP_SLOTS, Frame, Slot
from net_core._model.levels.nr.rlc import Payload, earlier, later
from net_core._model.traffic.multiplex import by_priority

_SIZE_BITS = 19


class Block(NamedTuple):
    """A transport block after so many `tries`, whose linear `sinr` is what those have combined to."""

    payloads: list[Payload]  # by stream
    format: Format
    tries: Value
    sinr: Value


class Entry(NamedTuple):
    """One stream's part of a waiting block, in five words.

    Above its size is a bit for its own stream, and one for each later stream that has a part in the block.
    Its slot takes 16 bits, and its tries the last five of its SINR.
    """

    start: Value
    end: Value
    streams_and_size: Value
    slot_and_format: Value
    sinr_and_tries: Value

    @classmethod
    def of(cls, block: Block, stream: int, streams: Value | int, due_slot: Value) -> "Entry":
        start, end, size_bytes = block.payloads[stream]
        sinr_and_tries = to_bits(block.sinr) & -32 | block.tries
        return cls(
            start, end, size_bytes | streams << _SIZE_BITS, due_slot << 16 | block.format.word, sinr_and_tries
        )

    @property
    def size_bytes(self) -> Value:
        return self.streams_and_size & (2**_SIZE_BITS - 1)

    @property
    def streams(self) -> Value:
        return self.streams_and_size >> _SIZE_BITS

    @property
    def format(self) -> Format:
        return Format(self.slot_and_format & 0xFFFF)

    def block(self, payloads: list[Payload]) -> Block:
        return Block(payloads, self.format, self.sinr_and_tries & 31, from_bits(self.sinr_and_tries & -32))

    def due_slot(self, slot: Slot) -> Value:
        return slot.number + minimum((self.slot_and_format - (slot.number << 16)) >> 16, MAX_ROUND_TRIP_SLOTS)


class Head(NamedTuple):
    """The first waiting block in one word: the low bits of its due slot, and its PRBs, or 0."""

    word: Value

    @classmethod
    def of(cls, due_slot: Value, prbs: Value) -> "Head":
        return cls(due_slot << 9 | prbs)

    @property
    def prbs(self) -> Value:
        return self.word & 511

    def waited(self, slot: Slot) -> Value:
        return ((slot.number << 9 | 511) - self.word) >> 9


def _count_bits(x: Value) -> Value:
    x -= (x >> 1) & 0x55555555
    x = (x & 0x33333333) + ((x >> 2) & 0x33333333)
    return shift_right(((x + (x >> 4)) & 0x0F0F0F0F) * 0x01010101, 24)


class Harq:
    """Failed blocks lie in a ring, in the order that they fall due. A decoded one only holds a process.

    Attributes:
        urgency: The first class that has bytes here, or else the last. None if there is only one.
    """

    def __init__(self, direction: Direction, frame: Frame) -> None:
        k, streams = direction.k, direction.streams
        self._k, self._processes, self._count = k, direction.config.mac.harq_processes, len(streams)
        # Of many processes few ever wait at once, so there is not room for all parts of all blocks.
        self._places = max(self._processes + self._count - 1, min(self._processes * self._count, 16))
        self._ring = [k.array(f"harq_{name}", self._places) for name in Entry._fields]
        self._first, self._waiting = k.field("harq_first", 0, "half"), k.field("harq_waiting", 0, "half")
        self._blocks = self._waiting if self._count == 1 else k.field("harq_blocks", 0, "half")
        self._head, self._lowest_starts = k.field("harq_head"), []
        for stream in streams:
            with stream.namespace():
                self._lowest_starts.append(k.field("harq_lowest_start"))
        self._holds_bytes = k.field("harq_holds_bytes", 0, "half")  # a bit for each start that means anything
        self._classes = by_priority(streams)
        # Bit n is a block that decoded n slots before `decoded_slot`, and is not yet acknowledged.
        self._decoded_bits, self._decoded_slot = k.field("harq_decoded_bits"), k.field("harq_decoded_slot")
        self._free_slot = k.field("harq_free_slot")
        self._round_trip = k.number(frame.pattern.round_trip_slots)
        self._unacknowledged_mask = k.number(2 ** (frame.pattern.round_trip_slots - 1) - 1)

    def due(self, slot: Slot) -> tuple[Value, Value]:
        """The PRBs of the retransmission that is due, or 0, and for how many slots it has been."""
        waited = Head(self._head).waited(slot)
        return where(waited >= 0, Head(self._head).prbs, 0), waited

    @property
    def urgency(self) -> Value | None:
        *others, last = range(len(self._classes))
        urgency = self._k.lift(last, int)
        for n in reversed(others):
            urgency = where((self._holds_bytes & sum(1 << m for m in self._classes[n])) != 0, n, urgency)
        return urgency if others else None

    def _is_released(self, slot: Slot) -> Value:
        """The next free process is never more than a round trip away."""
        return ((self._free_slot - slot.number - 1) & -MAX_ROUND_TRIP_SLOTS) != 0

    def has_process(self, slot: Slot) -> Value:
        """For a new block."""
        if self._count == 1:
            return self._is_released(slot)
        has_room = (self._blocks < self._processes) & (self._waiting <= self._places - self._count)
        return self._is_released(slot) & has_room

    def _place(self, index: Value | int) -> Value:
        place = self._first + index
        return where(place < self._places, place, place - self._places)

    def _entry(self, index: Value | int) -> Entry:
        place = self._place(index)
        return Entry(*(column[place] for column in self._ring))

    def _store(self, index: Value, entry: Entry, only: Value | bool = True) -> None:
        place = self._place(index)
        for column, word in zip(self._ring, entry, strict=True):
            column.set(place, word, only)

    def _entries(self) -> Iterator[Entry]:
        for index in self._k.loop_while(lambda index: index < self._waiting, self._places):
            yield self._entry(index)

    def _is_of(self, entry: Entry, stream: int) -> Value | bool:
        return self._count == 1 or (entry.streams & (2 ** (stream + 1) - 1)) == 1 << stream

    def _payloads(self, entry: Entry) -> list[Payload]:
        """Of a block that has only this part."""
        return [
            Payload(entry.start, entry.end, where(self._is_of(entry, n), entry.size_bytes, 0))
            for n in range(self._count)
        ]

    def _announce(self, slot: Slot, entry: Entry, only: Value | bool = True) -> None:
        self._head.set(Head.of(entry.due_slot(slot), entry.format.prbs).word, only)

    def _hold_up(self, payloads: Sequence[Payload]) -> None:
        for n, payload in enumerate(payloads):
            holds = payload.size_bytes > 0
            self._lowest_starts[n].set(self.decoded_up_to(n, payload.start), holds)
            self._holds_bytes.set(self._holds_bytes | 1 << n, holds)

    def _look_again(self, slot: Slot) -> None:
        self._head.set(0)
        self._holds_bytes.set(0)
        for entry in self._entries():
            self._announce(slot, entry, self._head == 0)
            self._hold_up(self._payloads(entry))

    def pop(self, slot: Slot) -> Block:
        first, payloads = self._entry(0), []
        parts: Value | int = 0
        for n in range(self._count):
            entry, has_part = self._entry(parts) if n else first, (first.streams >> n) & 1
            payloads.append(Payload(entry.start, entry.end, entry.size_bytes * has_part))
            parts += has_part
        self._waiting.add(-parts)
        if self._count > 1:
            self._blocks.add(-1)
        self._first.set(
            where(self._waiting > 0, self._place(parts), 0)
        )  # so that most places are never touched
        self._look_again(slot)
        return first.block(payloads)

    def push(self, slot: Slot, block: Block, only: Value) -> None:
        """A block without payload waits as a part of the first stream."""
        for _ in self._k.when(only):
            streams: Value | int = 1
            if self._count > 1:
                bits = [where(payload.size_bytes > 0, 1 << n, 0) for n, payload in enumerate(block.payloads)]
                streams = maximum(sum(bits[1:], bits[0]), 1)
                self._blocks.add(1)
            is_first = self._waiting == 0
            for n in range(self._count):
                entry = Entry.of(block, n, streams & -(1 << n), slot.number + slot.retry_lag)
                is_part = (streams & 1 << n) != 0
                self._store(self._waiting.now, entry, is_part)
                self._waiting.add(1, is_part)
            self._announce(slot, entry, is_first)
            self._hold_up(block.payloads)

    def occupy(self, slot: Slot, decoded: Value) -> None:
        """After a transmission. A decoded block's process is free again after a round trip."""
        bits = self._decoded_bits << clip(slot.number - self._decoded_slot, 0, 31)
        bits = (bits | to_int(decoded)) & self._unacknowledged_mask
        self._decoded_bits.set(bits)
        self._decoded_slot.set(slot.number)
        oldest = (to_bits(to_float(bits & ~(bits >> 1))) >> 23) - 127
        # With no acknowledgement to come, nothing frees a process before a retransmission does.
        wait = where(bits != 0, self._round_trip - oldest, maximum(-Head(self._head).waited(slot), 0))
        all_busy = _count_bits(bits) + self._blocks >= self._processes
        self._free_slot.set(slot.number + where(all_busy, wait, 0), all_busy | ~self._is_released(slot))

    def decoded_up_to(self, stream: int, sent: Value) -> Value:
        """The offset of that stream's first byte that waits here, or else `sent`."""
        return where((self._holds_bytes & 1 << stream) != 0, earlier(sent, self._lowest_starts[stream]), sent)

    def flush(self) -> Iterator[list[Payload]]:
        """Give up on every block that waits, and run the body for each part."""
        for entry in self._entries():
            yield self._payloads(entry)
        for var in (self._waiting, self._blocks, self._head, self._holds_bytes):
            var.set(0)

    def discard(self, slot: Slot, floors: Sequence[Value]) -> None:
        """Each stream's bytes before its floor have expired: free the processes that held only such."""
        kept, follows = self._k.var(0), self._k.var(False)
        for entry in self._entries():
            floor = floors[0]
            for n in range(1, self._count):
                floor = where(self._is_of(entry, n), floors[n], floor)
            start, stays = later(entry.start, floor), entry.end - floor > 0
            if self._count > 1:  # a block of several parts goes on, with what is left of each
                goes_on = (entry.streams & (entry.streams - 1)) != 0
                stays |= follows | goes_on
                follows.set(goes_on)
                self._blocks.add(-1, ~stays)
            size_bytes = minimum(entry.size_bytes, maximum(entry.end - start, 0))
            word = entry.streams << _SIZE_BITS | size_bytes
            self._store(kept.now, entry._replace(start=start, streams_and_size=word), stays)
            kept.add(1, stays)
        self._waiting.set(kept)
        self._look_again(slot)
