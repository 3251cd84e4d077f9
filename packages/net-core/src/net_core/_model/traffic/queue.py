"""One direction's message queue, and the accounting of every message."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from net_core._config.config import NRConfig, step_us, timeout_steps
from net_core._lanes import Array, Machine, Num, Value, maximum, to_float, to_int, where
from net_core._model.clock import STEP_MASK, Clock
from net_core._model.counters import count

NEVER_US = 2**30
STAMP_MASK = 0x7FFF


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


class Stamp(NamedTuple):
    """A message's capture step in 15 bits, and in the sign of the 16 whether the message is lost."""

    word: Value

    @classmethod
    def of(cls, step: Value) -> Self:
        return cls(step & STAMP_MASK)

    @property
    def lost(self) -> Value:
        return self.word < 0

    def age_steps(self, step: Value) -> Value:
        return (step - self.word) & STAMP_MASK

    def lost_if(self, condition: Value | bool) -> "Stamp":
        return Stamp(where(condition, self.word | ~STAMP_MASK, self.word))


class Queue:
    """Messages lie oldest first, without gaps, and form one stream of bytes.

    The first `through` of them are through the radio, and their *end* is their arrival time. For the rest it
    is the offset at which they end in the stream. Offsets wrap, so only their differences count.

    Args:
        label_prefix: Of its counters' names.

    Attributes:
        sent: The offset of the first byte that has never been transmitted.
        tail: The offset at which the stream ends.
        floor: Set by `settle`: the offset up to which bytes have expired, if that is past `received`.
    """

    def __init__(self, k: Machine, config: NRConfig, clock: Clock, label_prefix: str) -> None:
        self._k, self._config, self._clock, self.depth = k, config, clock, config.queue_depth
        self._prefix, self._label_prefix = k.prefix, label_prefix
        self._stamps = k.array("queue_stamp", self.depth, buffer="half")
        self._ends, self._tags = k.array("queue_mark", self.depth), k.array("queue_tag", self.depth)
        self.length, self._through = k.field("queued", buffer="half"), k.field("queue_head", buffer="half")
        k.publish("counter", label_prefix + "queued", "queued")
        self.sent, self.tail = k.field("sent_offset"), k.field("tail_offset")
        self._next_end = k.var(self._ends[self._through])
        self._replaced = k.lift(0, int)

    @property
    def unsent_bytes(self) -> Value:
        return self.tail - self.sent

    def store_next_end(self) -> None:
        """For a level whose loop touches the queue only in `each`."""
        with self._k.namespace(self._prefix):
            self._next_end = self._k.scratch("queue_next_end", self._next_end)

    def _append(self, offer: Offer, end: Num, lost: Value | bool, welcome: Value | bool) -> Value:
        accepted = offer.made & (self.length < self.depth) & welcome
        self._stamps.set(self.length, Stamp.of(self._clock.step).lost_if(lost).word, accepted)
        self._ends.set(self.length, end, accepted)
        self._tags.set(self.length, offer.tag, accepted)
        self.length.add(1, accepted)
        self._offered, self._refused = offer.made, offer.made & ~accepted
        return accepted

    def admit(self, offer: Offer, welcome: Value | bool = True) -> Value:
        """Queue a message's bytes for the radio, and return whether it was accepted."""
        k = self._k
        with k.namespace(self._prefix):
            last_start = k.field("last_start_offset") if self._config.queue_policy == "keep_newest" else None
            if last_start is not None:
                waiting = offer.made & welcome & (self.length > self._through) & (last_start - self.sent >= 0)
                self.length.add(-1, waiting)
                self.tail.set(last_start, waiting)
                self._replaced = to_int(waiting)
            start = self.tail.now
            accepted = self._append(offer, start + offer.size_bytes, False, welcome)
            self.tail.add(offer.size_bytes, accepted)
            k.note("admit", offer.made, accepted=accepted, start=start, end=self.tail)
        self._next_end.set(self.tail, accepted & (self.length == self._through + 1))
        if last_start is not None:
            last_start.set(start, accepted)
        return accepted

    def dispatch(self, offer: Offer, arrival_us: Num, lost: Value | bool = False) -> None:
        """Send a message past the radio, with its fate already decided."""
        self._append(offer, arrival_us, lost, True)
        self._through.set(self.length)

    def receive(self, offset: Value, arrival_us: Value) -> None:
        """The stream is whole up to `offset`: the messages that end there arrive at `arrival_us`."""
        for _ in self.whole_messages(offset):
            self.forward(arrival_us)

    def whole_messages(self, offset: Value) -> Iterator[tuple[Value, Value]]:
        """Count off the messages that end by `offset`, each with its end. The body must `forward` it."""

        def whole(_: Value) -> Value:
            return (self._through < self.length) & (offset - self._next_end >= 0)

        for index in self._k.loop_while(whole, self.depth):
            yield index, self._next_end
            self._through.add(1)
            more = self._through < self.length
            self._next_end.set(self._ends.get(self._through, more), more)

    def forward(self, arrival_us: Value, lost: Value | None = None) -> None:
        self._ends.set(self._through, arrival_us)
        if lost is not None:
            self._stamps.set(self._through, Stamp(self._stamps[self._through]).lost_if(True).word, lost)

    def expiring(self) -> tuple[Value, Value]:
        """Whether the oldest message is in its last step and not yet through, and its end."""
        age = Stamp(self._stamps[0]).age_steps(self._clock.step)
        last = age + 1 >= self._k.number(timeout_steps(self._config))
        return last & (self.length > 0) & (self._through == 0), self._next_end.now

    def lose(self, start: Value, end: Value) -> None:
        """Mark as lost every message that has bytes between these offsets."""
        k = self._k
        place, reached = k.var(self._through), k.var(start)
        for _ in k.loop_while(lambda _: (place < self.length) & (end - reached > 0), self.depth):
            reached.set(self._ends[place])
            self._stamps.set(place, Stamp(self._stamps[place]).lost_if(True).word, reached - start > 0)
            place.add(1)

    def settle(
        self,
        cur_tag: Value,
        received: Value,
        log: Sequence[Array],
        end_is_next: bool = False,
        expiry_us: Value | None = None,
    ) -> Arrivals:
        """End the step: remove what has arrived or expired, and close the gaps.

        Args:
            cur_tag: The label to look out for.
            received: The offset up to which the stream is whole.
            log: The outputs `msg_cap` and `msg_delay_s`, or none.
            end_is_next: Whether an arrival exactly at the step's end belongs to the next step.
            expiry_us: When in its last step a message expires. None lets it last to that step's end.
        """
        k, clock, timeout = self._k, self._clock, self._k.number(timeout_steps(self._config))
        last_us = clock.length_us - 1 if end_is_next else clock.length_us
        kept, kept_through, delivered, expired, lost = (k.var(0) for _ in range(5))
        newest_age, tagged, self.floor = k.var(timeout), k.var(False), k.var(received)
        for place in self._places():
            stamp, end, tag = Stamp(self._stamps[place]), self._ends[place], self._tags[place]
            age, through = stamp.age_steps(clock.step), place < self._through

            limit_us = last_us if expiry_us is None else where(age + 1 < timeout, last_us, expiry_us)
            due = through & (end <= limit_us)
            arrives = due & ~stamp.lost
            stays = ~due & (age + 1 < timeout)
            delivered.add(1, arrives)
            lost.add(1, ~stays & stamp.lost)
            expired.add(1, ~stays & ~due & ~stamp.lost)
            self.floor.set(end, ~stays & ~through)

            newest_age.set(age, arrives)
            tagged.set(True, arrives & (tag == cur_tag) & (tag >= 0))
            if log:
                self._log(log, place, age, end, arrives)

            moves = stays & (kept < place)
            self._stamps.set(kept, stamp.word, moves)
            self._tags.set(kept, tag, moves)
            # Arrival times count from the start of the step.
            self._ends.set(kept, where(through, end - clock.length_us, end), moves | (stays & through))
            kept_through.add(1, stays & through)
            kept.add(1, stays)
        self.length.set(kept)
        self._through.set(kept_through)
        with k.namespace(self._prefix):
            count(k, self._label_prefix, offered=to_int(self._offered), refused=to_int(self._refused))
            count(k, self._label_prefix, delivered=delivered, expired=expired + self._replaced, lost=lost)
        return Arrivals(delivered > 0, newest_age.now, tagged.now)

    def _places(self) -> Iterator[Value]:
        for _ in self._k.each(self.length > 0):
            yield from self._k.loop_while(lambda place: place < self.length, self.depth)

    def _log(self, log: Sequence[Array], place: Value, age: Value, arrival_us: Value, arrives: Value) -> None:
        captures, delays_s = log
        waited_us = to_float(age) * self._k.number(float(step_us(self._config)))
        captures.set(place, (self._clock.step - age) & STEP_MASK)
        delays_s.set(place, (waited_us + to_float(maximum(arrival_us, 0))) / 1e6, arrives)

    def drop_expired_bytes(self) -> None:
        self.sent.set(self.floor, self.floor - self.sent > 0)
