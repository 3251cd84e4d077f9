"""HARQ: the blocks that failed and wait to go again, and the processes that blocks hold."""

from collections.abc import Iterator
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


class Block(NamedTuple):
    """A transport block after so many `tries`, whose linear `sinr` is what those have combined to."""

    payload: Payload
    format: Format
    tries: Value
    sinr: Value


class Entry(NamedTuple):
    """A waiting block in five words. Its slot takes 16 bits, and its tries the last five of its SINR."""

    start: Value
    end: Value
    size_bytes: Value
    slot_and_format: Value
    sinr_and_tries: Value

    @classmethod
    def of(cls, block: Block, due_slot: Value) -> "Entry":
        return cls(
            *block.payload, due_slot << 16 | block.format.word, to_bits(block.sinr) & -32 | block.tries
        )

    @property
    def block(self) -> Block:
        tries, sinr = self.sinr_and_tries & 31, from_bits(self.sinr_and_tries & -32)
        return Block(Payload(*self[:3]), Format(self.slot_and_format & 0xFFFF), tries, sinr)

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
    """Failed blocks lie in a ring, in the order that they fall due. A decoded one only holds a process."""

    def __init__(self, direction: Direction, frame: Frame) -> None:
        k = self._k = direction.k
        self._processes = direction.config.mac.harq_processes
        self._ring = [k.array(f"harq_{name}", self._processes) for name in Entry._fields]
        self._first, self._waiting = k.field("harq_first", 0, "half"), k.field("harq_waiting", 0, "half")
        self._head, self._lowest_start = k.field("harq_head"), k.field("harq_lowest_start")
        self._holds_bytes = k.field("harq_holds_bytes", 0, "half")  # without which that start means nothing
        # Bit n is a block that decoded n slots before `decoded_slot`, and is not yet acknowledged.
        self._decoded_bits, self._decoded_slot = k.field("harq_decoded_bits"), k.field("harq_decoded_slot")
        self._free_slot = k.field("harq_free_slot")
        self._round_trip = k.number(frame.pattern.round_trip_slots)
        self._unacknowledged_mask = k.number(2 ** (frame.pattern.round_trip_slots - 1) - 1)

    def due(self, slot: Slot) -> tuple[Value, Value]:
        """The PRBs of the retransmission that is due, or 0, and for how many slots it has been."""
        waited = Head(self._head).waited(slot)
        return where(waited >= 0, Head(self._head).prbs, 0), waited

    def has_process(self, slot: Slot) -> Value:
        """For a new block. The next free one is never more than a round trip away."""
        return ((self._free_slot - slot.number - 1) & -MAX_ROUND_TRIP_SLOTS) != 0

    def _place(self, index: Value | int) -> Value:
        place = self._first + index
        return where(place < self._processes, place, place - self._processes)

    def _entry(self, index: Value | int) -> Entry:
        place = self._place(index)
        return Entry(*(column[place] for column in self._ring))

    def _store(self, index: Value, entry: Entry, only: Value | bool = True) -> None:
        place = self._place(index)
        for column, word in zip(self._ring, entry, strict=True):
            column.set(place, word, only)

    def _entries(self) -> Iterator[Entry]:
        for index in self._k.loop_while(lambda index: index < self._waiting, self._processes):
            yield self._entry(index)

    def _announce(self, slot: Slot, entry: Entry, only: Value | bool = True) -> None:
        self._head.set(Head.of(entry.due_slot(slot), entry.block.format.prbs).word, only)

    def _hold_up(self, entry: Entry, only: Value | bool = True) -> None:
        only &= entry.size_bytes > 0
        self._lowest_start.set(self.decoded_up_to(entry.start), only)
        self._holds_bytes.set(1, only)

    def _look_again(self, slot: Slot) -> None:
        self._head.set(0)
        self._holds_bytes.set(0)
        for entry in self._entries():
            self._announce(slot, entry, self._head == 0)
            self._hold_up(entry)

    def pop(self, slot: Slot) -> Block:
        block = self._entry(0).block
        self._waiting.add(-1)
        self._first.set(
            where(self._waiting > 0, self._place(1), 0)
        )  # so that most of the ring is never touched
        self._look_again(slot)
        return block

    def push(self, slot: Slot, block: Block, only: Value) -> None:
        entry = Entry.of(block, slot.number + slot.retry_lag)
        self._store(self._waiting.now, entry, only)
        self._waiting.add(1, only)
        self._announce(slot, entry, only & (self._waiting == 1))
        self._hold_up(entry, only)

    def occupy(self, slot: Slot, decoded: Value) -> None:
        """After a transmission. A decoded block's process is free again after a round trip."""
        bits = self._decoded_bits << clip(slot.number - self._decoded_slot, 0, 31)
        bits = (bits | to_int(decoded)) & self._unacknowledged_mask
        self._decoded_bits.set(bits)
        self._decoded_slot.set(slot.number)
        oldest = (to_bits(to_float(bits & ~(bits >> 1))) >> 23) - 127
        # With no acknowledgement to come, nothing frees a process before a retransmission does.
        wait = where(bits != 0, self._round_trip - oldest, maximum(-Head(self._head).waited(slot), 0))
        all_busy = _count_bits(bits) + self._waiting >= self._processes
        self._free_slot.set(slot.number + where(all_busy, wait, 0), all_busy | ~self.has_process(slot))

    def decoded_up_to(self, sent: Value) -> Value:
        """The offset of the first byte that waits here, or else `sent`."""
        return where(self._holds_bytes != 0, earlier(sent, self._lowest_start), sent)

    def flush(self) -> Iterator[Payload]:
        """Give up on every block that waits, and run the body for each payload."""
        for entry in self._entries():
            for _ in self._k.when(entry.size_bytes > 0):
                yield entry.block.payload
        self._waiting.set(0)
        self._head.set(0)
        self._holds_bytes.set(0)

    def discard(self, slot: Slot, floor: Value) -> None:
        """Bytes before `floor` have expired: free the processes that hold no others."""
        kept = self._k.var(0)
        for entry in self._entries():
            start, stays = later(entry.start, floor), entry.end - floor > 0
            size_bytes = minimum(entry.size_bytes, maximum(entry.end - start, 0))
            self._store(kept.now, entry._replace(start=start, size_bytes=size_bytes), stays)
            kept.add(1, stays)
        self._waiting.set(kept)
        self._look_again(slot)
