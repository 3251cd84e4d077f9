"""A robot's logical channels: an RLC for each stream, a demand for each priority, and who fills a block."""

from collections.abc import Sequence
from functools import reduce

from net_core._lanes import Value, Var, minimum, where
from net_core._model.direction import Direction
from net_core._model.levels.nr.frame import Frame, Slot
from net_core._model.levels.nr.harq import Harq
from net_core._model.levels.nr.rlc import Payload
from net_core._model.levels.nr.stages import Stages
from net_core._model.traffic.ages import Ending
from net_core._model.traffic.multiplex import by_priority, oldest_first, total


class Channels:
    """A *class* is the streams of one priority. Lists by stream and by class start with the most urgent.

    Attributes:
        has_urgent: Whether the first class is that of priority 0.
    """

    def __init__(self, direction: Direction, frame: Frame, stages: Stages, harq: Harq) -> None:
        k, streams = direction.k, direction.streams
        self._k, self._streams, self._harq, self._classes = k, streams, harq, by_priority(streams)
        self.has_urgent = streams[0].priority == 0
        owner = direction.config.mac.configured_grant_stream
        self._owner = next((n for n, stream in enumerate(streams) if owner and stream.name == owner), None)
        self._rlcs = []
        for stream in streams:
            stream.queue.store_next_end()
            with stream.namespace():
                self._rlcs.append(stages.rlc(direction, stream, frame))
        self._rlcs[0].open()
        self._demands = []
        for members in self._classes:
            is_default = any(streams[n].name is None for n in members)
            with k.namespace(k.prefix + ("" if is_default else f"priority_{streams[members[0]].priority}.")):
                self._demands.append(stages.demand(direction, frame))

    def _backlogs_bytes(self, without: int | None = None) -> list[Value]:
        nothing = self._k.lift(0, int)
        return [
            total([self._rlcs[n].backlog_bytes.now for n in members if n != without] or [nothing])
            for members in self._classes
        ]

    @property
    def holds_urgent(self) -> Value | bool:
        return self.has_urgent and self._backlogs_bytes()[0] > 0

    def demands_bytes(self, slot: Slot, may_ask: Value) -> list[Value]:
        """What the scheduler believes of each class.

        Only the most urgent class that has data asks for a grant (TS 38.321, 5.4.5). A BSR tells of the rest.
        """
        demands = []
        for demand, backlog_bytes in zip(self._demands, self._backlogs_bytes(self._owner), strict=True):
            demands.append(demand.demand_bytes(slot, where(may_ask, backlog_bytes, 0)))
            if demand.asks and demand is not self._demands[-1]:
                may_ask = may_ask & (backlog_bytes == 0)
        return demands

    def fill(
        self, slot: Slot, room_bytes: Value, demands_bytes: Sequence[Value], is_configured: Value | bool
    ) -> list[Payload]:
        """A new block's payloads. A configured grant's own stream leads, and in each class resent bytes."""
        self._charge(room_bytes, demands_bytes)
        if len(self._rlcs) == 1:
            return [self._rlcs[0].take(slot, room_bytes)]
        shares = [self._k.lift(0, int)] * len(self._rlcs)
        resend = [self._k.lift(rlc.resend_bytes(slot), int) for rlc in self._rlcs]
        unsent = [stream.queue.unsent_bytes for stream in self._streams]
        if (n := self._owner) is not None:
            shares[n] = where(is_configured, minimum(room_bytes, resend[n] + unsent[n]), 0)
            resend[n], unsent[n] = (where(is_configured, 0, x) for x in (resend[n], unsent[n]))
            room_bytes = room_bytes - shares[n]
        for members in self._classes:
            for n in members:
                again_bytes = minimum(room_bytes, resend[n])
                shares[n], room_bytes = shares[n] + again_bytes, room_bytes - again_bytes
            queues = [self._streams[n].queue for n in members]
            fresh = oldest_first(self._k, queues, [unsent[n] for n in members], room_bytes)
            for n, fresh_bytes in zip(members, fresh, strict=True):
                shares[n], room_bytes = shares[n] + fresh_bytes, room_bytes - fresh_bytes
        return [rlc.take(slot, share) for rlc, share in zip(self._rlcs, shares, strict=True)]

    def _charge(self, room_bytes: Value, demands_bytes: Sequence[Value]) -> None:
        """The scheduler takes a grant off its beliefs, the most urgent first."""
        for demand, demand_bytes in zip(self._demands[:-1], demands_bytes, strict=False):
            demand.granted(minimum(room_bytes, demand_bytes))
            room_bytes = room_bytes - minimum(room_bytes, demand_bytes)
        self._demands[-1].granted(room_bytes)

    def report(self, slot: Slot, heard: Value) -> None:
        """Every block carries a BSR of each class."""
        for demand, backlog_bytes in zip(self._demands, self._backlogs_bytes(), strict=True):
            demand.report(slot, backlog_bytes, heard)

    def arrive(self, slot: Slot, wake_us: Var) -> None:
        """Admit the messages that are due. `wake_us` must not pass their expiry."""
        for stream, rlc in zip(self._streams, self._rlcs, strict=True):
            queue = stream.queue
            for offer in stream.offers_by(slot.start_us):
                tail = queue.tail.now
                accepted = queue.admit(offer)
                rlc.backlog_bytes.add(queue.tail - tail)
                wake_us.set(minimum(wake_us, queue.ages.expiry_us(queue.message_of(offer))), accepted)

    def conclude(
        self, slot: Slot, payloads: Sequence[Payload], is_given_up: Value, arrival_us: Value, wake_us: Var
    ) -> None:
        """After a transmission, for each stream that had a part in it."""
        for n, payload in enumerate(payloads):
            for _ in self._k.when(len(payloads) == 1 or payload.size_bytes > 0):
                for _ in self._k.when(is_given_up & (payload.size_bytes > 0)):
                    self._rlcs[n].give_up(slot, payload)
                wake_us.set(minimum(wake_us, self._deliver(n, slot, arrival_us)))

    def restart(self, slot: Slot) -> None:
        """In a new cell, HARQ and the scheduler start afresh. RLC's buffers go along."""
        for payloads in self._harq.flush():
            for rlc, payload in zip(self._rlcs, payloads, strict=True):
                for _ in self._k.when(payload.size_bytes > 0):
                    rlc.give_up(slot, payload)
        for demand in self._demands:
            demand.restart()

    def _whole(self, n: int) -> Value:
        """The offset up to which the receiver has all of that stream."""
        return self._rlcs[n].whole(self._harq.decoded_up_to(n, self._streams[n].queue.sent.now))

    def _deliver(self, n: int, slot: Slot, arrival_us: Value) -> Value:
        """Its messages that are whole arrive. Returns when its RLC's timer next falls due."""
        self._streams[n].queue.receive(self._whole(n), arrival_us)
        return self._rlcs[n].attend(slot)

    def prepare(self, slot: Slot) -> Value:
        """Before a step's first slot: count the backlogs, and return when `expire` is first due."""
        due_us = []
        for n, rlc in enumerate(self._rlcs):
            due_us += [rlc.attend(slot), rlc.discard_us(self._whole(n))]
        return reduce(minimum, [time_us for time_us in due_us if time_us is not None])

    def expire(self, slot: Slot, arrival_us: Value) -> Value:
        """Discard what has expired, and deliver what waited behind it. Returns when this is next due."""
        k, discarded = self._k, self._k.var(False)
        floors = [k.var(self._whole(n)) for n in range(len(self._rlcs))]
        for rlc, floor in zip(self._rlcs, floors, strict=True):
            for offset in rlc.discards(slot, floor):
                floor.set(offset)
                discarded.set(True)
        for _ in k.when(discarded):
            self._harq.discard(slot, floors)
        timers_us = [self._deliver(n, slot, arrival_us) for n in range(len(self._rlcs))]
        due_us = [*timers_us, *(rlc.discard_us(None) for rlc in self._rlcs)]
        for _ in k.when(discarded):
            for demand, backlog_bytes in zip(self._demands, self._backlogs_bytes(), strict=True):
                demand.limit(backlog_bytes)
        return reduce(minimum, [time_us for time_us in due_us if time_us is not None])

    def settle(self, ending: Ending) -> None:
        for n, rlc in enumerate(self._rlcs):
            rlc.settle(self._whole(n), ending)
