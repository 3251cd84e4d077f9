"""One stream's message queue, and the accounting of every message."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from net_core._config.streams import StreamConfig
from net_core._lanes import Array, Machine, Num, Value, Var, to_int, where
from net_core._model.clock import STEP_MASK, Clock
from net_core._model.counters import count
from net_core._model.traffic.ages import Ages, Ending
from net_core._model.traffic.message import NEVER_US as NEVER_US
from net_core._model.traffic.message import Message, Offer, Stamp


class Tally(NamedTuple):
    """What became of a step's offers, in ten bits each."""

    word: Value

    @staticmethod
    def of(
        offered: Value | bool = False, refused: Value | bool = False, replaced: Value | bool = False
    ) -> Num:
        events = (offered, 1), (refused, 1 << 10), (replaced, 1 << 20)
        return sum(where(event, unit, 0) for event, unit in events if event is not False)

    @property
    def offered(self) -> Value:
        return self.word & 1023

    @property
    def refused(self) -> Value:
        return (self.word >> 10) & 1023

    @property
    def replaced(self) -> Value:
        return self.word >> 20


class Queue:
    """Messages lie in the order of their offer, without gaps, and form one run of bytes.

    The first `through` of them are through the radio, and their *end* is their arrival time. For the rest it
    is the offset at which they end in the run. Offsets wrap, so only their differences count.

    Args:
        label_prefix: Of its counters' names.

    Attributes:
        sent: The offset of the first byte that has never been transmitted.
        tail: The offset at which the run ends.
        floor: Set by `settle`: the offset up to which bytes have expired, if that is past `received`.
    """

    def __init__(
        self, k: Machine, settings: StreamConfig, clock: Clock, ages: Ages, label_prefix: str
    ) -> None:
        self._k, self._clock, self.ages, self.depth = k, clock, ages, settings.queue_depth or 1
        self._prefix, self._label_prefix, self._policy = k.prefix, label_prefix, settings.queue_policy
        self._stamps = k.array("queue_stamp", self.depth, buffer="half")
        self._ends, self._details = k.array("queue_mark", self.depth), k.array(ages.column, self.depth)
        self.length, self.through = k.field("queued", buffer="half"), k.field("queue_head", buffer="half")
        k.publish("counter", label_prefix + "queued", "queued")
        self.sent, self.tail = k.field("sent_offset"), k.field("tail_offset")
        self._next_end, self._tally = k.var(self._ends[self.through]), k.var(0)
        self._last_start: Var | None = None

    def __getitem__(self, place: Value | int) -> Message:
        return Message(Stamp(self._stamps[place]), self._ends[place], self._details[place])

    @property
    def unsent_bytes(self) -> Value:
        return self.tail - self.sent

    @property
    def head_bytes(self) -> Value:
        """What is unsent of the first message that is not through."""
        return self._next_end - self.sent

    @property
    def offered(self) -> Value:
        """In this step so far."""
        return Tally(self._tally).offered

    def open(self) -> None:
        """Before the first `admit`."""
        if self._policy == "keep_newest":
            with self._k.namespace(self._prefix):
                self._last_start = self._k.field("last_start_offset")

    def store_next_end(self) -> None:
        """For a level whose loop touches the queue only in `each`."""
        with self._k.namespace(self._prefix):
            self._next_end = self._k.scratch("queue_next_end", self._next_end)

    def _append(self, offer: Offer, end: Num, lost: Value | bool, welcome: Value | bool) -> Value:
        accepted = offer.made & (self.length < self.depth) & welcome
        self._stamps.set(self.length, offer.stamp.lost_if(lost).word, accepted)
        self._ends.set(self.length, end, accepted)
        self._details.set(self.length, offer.detail, accepted)
        self.length.add(1, accepted)
        self._tally.add(Tally.of(offer.made, refused=offer.made & ~accepted))
        return accepted

    def admit(self, offer: Offer, welcome: Value | bool = True) -> Value:
        """Queue a message's bytes for the radio, and return whether it was accepted."""
        last_start, waiting = self._last_start, self._k.lift(False, bool)
        if last_start is not None:
            waiting = offer.made & welcome & (self.length > self.through) & (last_start - self.sent >= 0)
            self.length.add(-1, waiting)
            self.tail.set(last_start, waiting)
            self._tally.add(Tally.of(replaced=waiting))
        start = self.tail.now
        accepted = self._append(offer, start + offer.size_bytes, False, welcome)
        self.tail.add(offer.size_bytes, accepted)
        self._note(offer, accepted, start=start, end=self.tail, replaces=waiting)
        self._next_end.set(self.tail, accepted & (self.length == self.through + 1))
        if last_start is not None:
            last_start.set(start, accepted)
        return accepted

    def dispatch(self, offer: Offer, arrival_us: Num, lost: Value | bool = False) -> None:
        """Send a message past the radio, with its fate already decided."""
        accepted = self._append(offer, arrival_us, lost, True)
        self._note(offer, accepted, start=self.tail, end=self.tail + offer.size_bytes)
        self.through.set(self.length)

    def message_of(self, offer: Offer) -> Message:
        """Once it is admitted."""
        return Message(offer.stamp, self.tail, self._k.lift(offer.detail, int))

    def _note(self, offer: Offer, accepted: Value, **fate: Value) -> None:
        fate |= {"accepted": accepted, "place": self.length - to_int(accepted)}
        captured_us = self.ages.captured_us(self.message_of(offer))
        capture = {"age_steps": offer.stamp.age_steps(self._clock.step), "captured_us": captured_us}
        with self._k.namespace(self._prefix):
            self._k.note("admit", offer.made, now_us=offer.at_us, **capture, **fate)

    def receive(self, offset: Value, arrival_us: Value) -> None:
        """The run is whole up to `offset`: the messages that end there arrive at `arrival_us`."""
        for _ in self.whole_messages(offset):
            self.forward(arrival_us)

    def whole_messages(self, offset: Value) -> Iterator[tuple[Value, Value]]:
        """Count off the messages that end by `offset`, with place and end. The body must `forward` each."""

        def whole(_: Value) -> Value:
            return (self.through < self.length) & (offset - self._next_end >= 0)

        for _ in self._k.loop_while(whole, self.depth):
            yield self.through.now, self._next_end
            self.through.add(1)
            more = self.through < self.length
            self._next_end.set(self._ends.get(self.through, more), more)

    def forward(self, arrival_us: Value, lost: Value | None = None) -> None:
        self._ends.set(self.through, arrival_us)
        if lost is not None:
            self._stamps.set(self.through, Stamp(self._stamps[self.through]).lost_if(True).word, lost)

    def next_expiry_us(self) -> Value:
        """Of the first message that is not through."""
        return where(self.through < self.length, self.ages.expiry_us(self[self.through]), NEVER_US)

    def expired_end(self, now_us: Value) -> tuple[Value, Value]:
        """Whether messages that are not through have expired by now, and where the last of them ends."""
        expired = self.next_expiry_us() <= now_us
        if not self.ages.several_expire:
            return expired, self._next_end.now
        k = self._k
        end, place, more = k.var(self._next_end), k.var(self.through + 1), k.var(expired)
        for _ in k.loop_while(lambda _: more & (place < self.length), self.depth):
            message = self[place]
            more.set(self.ages.expiry_us(message) <= now_us)
            end.set(message.end, more)
            place.add(1)
        return expired, end.now

    def lose(self, start: Value, end: Value) -> None:
        """Mark as lost every message that has bytes between these offsets."""
        k = self._k
        place, reached = k.var(self.through), k.var(start)
        for _ in k.loop_while(lambda _: (place < self.length) & (end - reached > 0), self.depth):
            reached.set(self._ends[place])
            self._stamps.set(place, Stamp(self._stamps[place]).lost_if(True).word, reached - start > 0)
            place.add(1)

    def settle(self, received: Value, ending: Ending, log: Mapping[str, Array]) -> Value:
        """End the step: remove what has arrived or expired, close the gaps, and return whether any arrived.

        Args:
            received: The offset up to which the run is whole.
            log: The outputs that list each message, if wanted.
        """
        k, ages = self._k, self.ages
        kept, kept_through, delivered, expired, lost = (k.var(0) for _ in range(5))
        self.floor = k.var(received)
        ages.begin()
        for place in self._places():
            message, through = self[place], place < self.through
            stamp, end, detail = message
            limit_us, lasts = ages.fate(message, ending)
            if not ages.in_order:  # bytes expire only from the front
                lasts |= kept > kept_through
            due = through & (end <= limit_us)
            arrives, stays = due & ~stamp.lost, ~due & lasts
            delivered.add(1, arrives)
            lost.add(1, ~stays & stamp.lost)
            expired.add(1, ~stays & ~due & ~stamp.lost)
            self.floor.set(end, ~stays & ~through)
            ages.see(message, arrives)
            with k.namespace(self._prefix):
                k.note("settle", arrives=arrives, stays=stays, lost=stamp.lost, end=end)
            if log:
                self._log(log, place, message, arrives)

            moves, aged = stays & (kept < place), ages.in_next_step(message)
            self._stamps.set(kept, stamp.word, moves)
            self._details.set(kept, *((detail, moves) if aged is None else (aged, stays)))
            # Arrival times count from the start of the step.
            self._ends.set(kept, where(through, end - self._clock.length_us, end), moves | (stays & through))
            kept_through.add(1, stays & through)
            kept.add(1, stays)
        self.length.set(kept)
        self.through.set(kept_through)
        with k.namespace(self._prefix):
            tally = Tally(self._tally)
            count(k, self._label_prefix, offered=tally.offered, refused=tally.refused)
            count(k, self._label_prefix, delivered=delivered, expired=expired + tally.replaced, lost=lost)
        return delivered > 0

    def _places(self) -> Iterator[Value]:
        for _ in self._k.each(self.length > 0):
            yield from self._k.loop_while(lambda place: place < self.length, self.depth)

    def _log(self, log: Mapping[str, Array], place: Value, message: Message, arrives: Value) -> None:
        step = self._clock.step
        log["msg_cap"].set(place, (step - message.stamp.age_steps(step)) & STEP_MASK)
        for name, value in self.ages.log(message).items():
            log[name].set(place, value, arrives if name == "msg_delay_s" else True)

    def drop_expired_bytes(self) -> None:
        self.sent.set(self.floor, self.floor - self.sent > 0)
