"""Blocks that failed and wait for a retransmission, and the RLC above them."""

from typing import NamedTuple

from net_core._lanes import Value, clip, minimum, to_int, where
from net_core._model.clock import microseconds
from net_core._model.direction import Direction
from net_core._model.levels.nr.plan import Plan
from net_core._model.levels.nr.timers import reached


def earlier(a: Value, b: Value) -> Value:
    """Of two offsets that may have wrapped."""
    return where(a - b < 0, a, b)


def later(a: Value, b: Value) -> Value:
    return where(a - b < 0, b, a)


class Block(NamedTuple):
    """A transport block. Its `payload_bytes` lie between two offsets of the queue's stream."""

    start: Value
    end: Value
    payload_bytes: Value
    shape: Value
    mcs: Value
    tries: Value
    sinr: Value  # linear, summed over the transmissions so far


class Harq:
    """Failed blocks lie in a ring, in the order in which they fall due. A decoded one only holds a process.

    Attributes:
        waiting: The blocks in the ring.
        due_us, due_shape: When the first of them may go again, and in what shape of grant.
    """

    def __init__(self, direction: Direction, plan: Plan) -> None:
        k, mac, stack = direction.k, direction.config.mac, direction.config.stack
        self.k, self.queue, self.mac, self.plan = k, direction.queue, mac, plan
        self._retry_us = microseconds(stack.rlc_retry_ms) if stack.rlc == "acknowledged" else None
        self._ring = {
            name: k.array(f"harq_{name}", mac.harq_processes, float if name == "sinr" else int, buffer)
            for buffer, names in (
                ("robot", ("start", "end", "payload_bytes", "sinr", "due_us")),
                ("half", ("shape", "mcs", "tries")),
            )
            for name in names
        }
        self._first, self.waiting = k.field("harq_first", 0, "half"), k.field("harq_waiting", 0, "half")
        self.due_us, self.due_shape = k.var(self._oldest("due_us")), k.var(self._oldest("shape"))
        self._blocked, self._blocked_at = k.var(False), k.var(0)
        self._find_first_gap()
        self._decoded_bits, self._unacknowledged = (
            k.field("harq_decoded_bits"),
            k.field("harq_busy", 0, "half"),
        )
        if self._retry_us is not None:  # all that HARQ gave up on, as one gap in the stream
            self._gap_start, self._gap_end = k.field("rlc_gap_start"), k.field("rlc_gap_end")
            self._gap_bytes, self._gap_due_us = k.field("rlc_gap_bytes"), k.field("rlc_gap_due_us")

    def _place(self, index: Value) -> Value:
        place = self._first + index
        return where(place < self.mac.harq_processes, place, place - self.mac.harq_processes)

    def _note_gap(self, start: Value, only: Value) -> None:
        self._blocked_at.set(where(self._blocked, earlier(self._blocked_at, start), start), only)
        self._blocked.set(True, only)

    def _find_first_gap(self) -> None:
        self._blocked.set(False)
        for index in self.k.loop_while(lambda index: index < self.waiting, self.mac.harq_processes):
            place = self._place(index)
            self._note_gap(self._ring["start"][place], self._ring["payload_bytes"][place] > 0)

    def has_free_process(self) -> Value:
        return self.waiting + self._unacknowledged < self.mac.harq_processes

    def end_slot(self, decoded: Value) -> None:
        """A decoded block's process is free again after a round trip."""
        bits = (self._decoded_bits << 1) | to_int(decoded)
        self._unacknowledged.add(to_int(decoded) - ((bits >> (self.plan.round_trip_slots - 1)) & 1))
        self._decoded_bits.set(bits)

    def _oldest(self, name: str) -> Value:
        return self._ring[name][self._first]

    def pop(self) -> Block:
        block = Block(*map(self._oldest, Block._fields))
        self._first.set(self._place(self.k.lift(1, int)))
        self.waiting.add(-1)
        self.due_us.set(self._oldest("due_us"))
        self.due_shape.set(self._oldest("shape"))
        self._find_first_gap()
        return block

    def push(self, block: Block, due_us: Value) -> None:
        place = self._place(self.waiting.now)
        for name, value in (*block._asdict().items(), ("due_us", due_us)):
            self._ring[name].set(place, value)
        self.due_us.set(due_us, self.waiting == 0)
        self.due_shape.set(block.shape, self.waiting == 0)
        self.waiting.add(1)
        self._note_gap(block.start, block.payload_bytes > 0)

    def resend_bytes(self, now_us: Value) -> Value | int:
        """What the RLC wants to send again."""
        return 0 if self._retry_us is None else where(reached(now_us, self._gap_due_us), self._gap_bytes, 0)

    def fill(self, room_bytes: Value, now_us: Value) -> tuple[Value, Value, Value]:
        """Take a new block's payload, resent bytes first. Returns its start, its end and its size."""
        sent = self.queue.sent
        start, again_bytes = sent.now, minimum(room_bytes, self.resend_bytes(now_us))
        fresh_bytes = minimum(room_bytes - again_bytes, self.queue.unsent_bytes)
        sent.add(fresh_bytes)
        if self._retry_us is None:
            return start, sent.now, fresh_bytes
        self._gap_bytes.add(-again_bytes)
        end = where((again_bytes > 0) & (fresh_bytes == 0), self._gap_end, sent)
        return where(again_bytes > 0, self._gap_start, start), end, again_bytes + fresh_bytes

    def give_up(self, block: Block, now_us: Value) -> None:
        """After the last transmission of a block with a payload."""
        if self._retry_us is None:
            self.queue.lose(block.start, block.end)
            return
        open_gap = self._gap_bytes > 0
        self._gap_start.set(where(open_gap, earlier(self._gap_start, block.start), block.start))
        self._gap_end.set(where(open_gap, later(self._gap_end, block.end), block.end))
        self._gap_due_us.set(now_us + self._retry_us, ~open_gap)
        self._gap_bytes.add(block.payload_bytes)

    def flush(self, now_us: Value) -> None:
        """Give up on every block that waits."""
        for index in self.k.loop_while(lambda index: index < self.waiting, self.mac.harq_processes):
            block = Block(*(self._ring[name][self._place(index)] for name in Block._fields))
            for _ in self.k.when(block.payload_bytes > 0):
                self.give_up(block, now_us)
        self.waiting.set(0)
        self._blocked.set(False)

    def received(self) -> Value:
        """The offset up to which the receiver waits for nothing."""
        offset = where(self._blocked, self._blocked_at, self.queue.sent)
        if self._retry_us is None:
            return offset
        return where(self._gap_bytes > 0, earlier(offset, self._gap_start), offset)

    def forget(self, floor: Value) -> None:
        """Bytes before `floor` have expired: free the processes that hold no others."""
        k, kept = self.k, self.k.var(0)
        for index in k.loop_while(lambda index: index < self.waiting, self.mac.harq_processes):
            row = {name: column[self._place(index)] for name, column in self._ring.items()}
            row["start"] = later(row["start"], floor)
            row["payload_bytes"] = minimum(row["payload_bytes"], row["end"] - row["start"])
            stays = row["end"] - floor > 0
            for name, column in self._ring.items():
                column.set(self._place(kept.now), row[name], stays)
            kept.add(1, stays)
        self.waiting.set(kept)
        if self._retry_us is not None:
            self._gap_start.set(later(self._gap_start, floor))
            self._gap_bytes.set(clip(self._gap_end - self._gap_start, 0, self._gap_bytes))
