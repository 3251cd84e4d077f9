"""One direction's message queue, and the accounting of every message."""

from typing import NamedTuple

from net_core._config.config import NRConfig, step_us, timeout_steps
from net_core._lanes import Array, Machine, Num, Value, maximum, to_float, to_int, where
from net_core._model.clock import Clock

NEVER_US = 2**30
MESSAGE_COUNTERS = ("offered", "delivered", "refused", "expired", "lost")
_STAMP = 0x7FFF
_LOST = -0x8000  # the stamp's sign bit


class Offer(NamedTuple):
    """A robot's message of this step, if `made`."""

    made: Value
    size_bytes: Value
    tag: Value


class Arrivals(NamedTuple):
    """Whether anything arrived in this step, the newest arrival's age in steps, and whether `cur_tag` did.

    A site also says by how much its other cells have raised the noise.
    """

    any: Value
    newest_age: Value
    tagged: Value
    interference_db: Value | None = None


class Queue:
    """Messages lie oldest first, without gaps, and form one stream of bytes.

    The first `head` of them have left the radio, and their `mark` is their arrival time. For the rest it
    is the offset at which they end in the stream. Offsets wrap, so only their differences count.

    Attributes:
        sent: The offset of the first byte that has never been transmitted.
        tail: The offset at which the stream ends.
        floor: Set by `settle`: the offset up to which bytes have expired, if that is past `received`.
    """

    def __init__(self, k: Machine, config: NRConfig, clock: Clock) -> None:
        self._k, self._config, self._clock, self.depth = k, config, clock, config.queue_depth
        self._stamps = k.array("queue_stamp", self.depth, buffer="half")
        self._marks, self._tags = k.array("queue_mark", self.depth), k.array("queue_tag", self.depth)
        self.length, self._head = k.field("queued", buffer="half"), k.field("queue_head", buffer="half")
        self.sent, self.tail = k.field("sent_offset"), k.field("tail_offset")
        self._head_end = k.var(self._marks[self._head])

    @property
    def unsent_bytes(self) -> Value:
        return self.tail - self.sent

    def count(self, **amounts: Value) -> None:
        for name, amount in amounts.items():
            with self._k.group("count."):
                self._k.field(name).add(amount)

    def _append(self, offer: Offer, mark: Num, lost: Value | bool, welcome: Value | bool) -> Value:
        accepted = offer.made & (self.length < self.depth) & welcome
        self._stamps.set(
            self.length, (self._clock.step & _STAMP) | where(accepted & lost, _LOST, 0), accepted
        )
        self._marks.set(self.length, mark, accepted)
        self._tags.set(self.length, offer.tag, accepted)
        self.length.add(1, accepted)
        self._offered, self._refused = offer.made, offer.made & ~accepted
        return accepted

    def admit(self, offer: Offer, welcome: Value | bool = True) -> Value:
        """Queue a message's bytes for the radio, and return whether it was accepted."""
        self._replaced = self._k.lift(0, int)
        if self._config.queue_policy == "keep_newest":
            last_start = self._k.field("last_start_offset")
            waiting = offer.made & welcome & (self.length > self._head) & (last_start - self.sent >= 0)
            self.length.add(-1, waiting)
            self.tail.set(last_start, waiting)
            self._replaced = to_int(waiting)
        start = self.tail.now
        accepted = self._append(offer, start + offer.size_bytes, False, welcome)
        self.tail.add(offer.size_bytes, accepted)
        self._k.note("admit", offer.made, accepted=accepted, start=start, end=self.tail)
        self._head_end.set(self.tail, accepted & (self.length == self._head + 1))
        if self._config.queue_policy == "keep_newest":
            last_start.set(start, accepted)
        return accepted

    def dispatch(self, offer: Offer, arrival_us: Num, lost: Value | bool = False) -> None:
        """Send a message past the radio, with its fate already decided."""
        self._replaced = self._k.lift(0, int)
        self._append(offer, arrival_us, lost, True)
        self._head.set(self.length)

    def receive(self, offset: Value, arrival_us: Value) -> None:
        """The stream is whole up to `offset`: the messages that end there arrive at `arrival_us`."""

        def whole(_: Value) -> Value:
            return (self._head < self.length) & (offset - self._head_end >= 0)

        for _ in self._k.loop_while(whole, self.depth):
            self._marks.set(self._head, arrival_us)
            self._head.add(1)
            self._head_end.set(self._marks[self._head])

    def lose(self, start: Value, end: Value) -> None:
        """Mark as lost every message that has bytes between these offsets."""
        k = self._k
        place, reached = k.var(self._head), k.var(start)
        for _ in k.loop_while(lambda _: (place < self.length) & (end - reached > 0), self.depth):
            reached.set(self._marks[place])
            self._stamps.set(place, self._stamps[place] | _LOST, reached - start > 0)
            place.add(1)

    def settle(
        self, cur_tag: Value, received: Value, log: tuple[Array, Array] | None, end_is_next: bool = False
    ) -> Arrivals:
        """End the step: remove what has arrived or expired, and close the gaps.

        Args:
            cur_tag: The label to look out for.
            received: The offset up to which the stream is whole.
            log: The outputs `msg_cap` and `msg_delay_s`.
            end_is_next: Whether an arrival exactly at the step's end belongs to the next step.
        """
        k, clock, limit = self._k, self._clock, timeout_steps(self._config)
        kept, kept_head, delivered, expired, lost = (k.var(0) for _ in range(5))
        newest_age, tagged, self.floor = k.var(limit), k.var(False), k.var(received)
        for place in k.loop_while(lambda place: place < self.length, self.depth):
            stamp, mark, tag = self._stamps[place], self._marks[place], self._tags[place]
            age, left, doomed = (clock.step - stamp) & _STAMP, place < self._head, stamp < 0
            due = left & (mark < clock.length_us + (not end_is_next) * 1)
            arrives, stays = due & ~doomed, ~due & (age + 1 < limit)
            delivered.add(1, arrives)
            lost.add(1, ~stays & doomed)
            expired.add(1, ~stays & ~due & ~doomed)
            newest_age.set(age, arrives)
            tagged.set(True, arrives & (tag == cur_tag) & (tag >= 0))
            self.floor.set(mark, ~stays & ~left)
            if log is not None:
                delay_us = to_float(age) * float(step_us(self._config)) + to_float(maximum(mark, 0))
                log[0].set(place, (clock.step - age) & (2**31 - 1))
                log[1].set(place, delay_us / 1e6, arrives)
            moves = stays & (kept < place)
            self._stamps.set(kept, stamp, moves)
            self._tags.set(kept, tag, moves)
            self._marks.set(kept, where(left, mark - clock.length_us, mark), moves | (stays & left))
            kept_head.add(1, stays & left)
            kept.add(1, stays)
        self.length.set(kept)
        self._head.set(kept_head)
        self.count(offered=to_int(self._offered), refused=to_int(self._refused), delivered=delivered)
        self.count(expired=expired + self._replaced, lost=lost)
        return Arrivals(delivered > 0, newest_age.now, tagged.now)

    def drop_expired_bytes(self) -> None:
        self.sent.set(self.floor, self.floor - self.sent > 0)
