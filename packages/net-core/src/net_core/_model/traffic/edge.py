"""The edge server, event by event: requests arrive, wait, and leave a worker in batches."""

from typing import NamedTuple

from net_core._config.config import NRConfig
from net_core._config.streams import EdgeConfig
from net_core._lanes import Scope, Value, clip, maximum, minimum, shift_right, to_float, to_int, where
from net_core._model.clock import STEP_MASK, to_microseconds
from net_core._model.counters import count
from net_core._model.parameters import Parameter
from net_core._model.ports import write_blank
from net_core._model.step import Step
from net_core._model.traffic.ages import earlier_by
from net_core._model.traffic.message import NEVER_US, Offer, Stamp
from net_core._model.traffic.queue import Queue, Tally
from net_core._model.traffic.sources import Sizes

_MOST_EVENTS = 2**18  # an arrival and a batch for every place of every robot, twice over
_LONG_AGO_US = 1 - NEVER_US


def edge_parameters(config: NRConfig) -> list[Parameter]:
    if (edge := config.edge) is None:
        return []
    names = ("latency_ms", "item_ms", *["max_wait_ms"] * (edge.batch_size > 1))
    return [Parameter.of(edge, name).within("edge") for name in names]


class Request(NamedTuple):
    """`time_us` is when it took its place in line, or once it has started, when it is answered."""

    stamp: Value
    captured_us: Value
    time_us: Value


class Edge:
    """Each robot has a list of its requests: those answered in this step, those started, and those that wait.

    Attributes:
        due_us: When each robot's next reply is ready, as far as `advance` has come.
    """

    def __init__(self, step: Step, settings: EdgeConfig) -> None:
        k = self._k = step.k
        self.settings, self._step, self._depth = (
            settings,
            step,
            settings.queue_depth or step.config.queue_depth,
        )
        with k.namespace("edge."):
            self._columns = [
                k.array(name, self._depth, buffer="half" if name == "stamp" else "robot")
                for name in Request._fields
            ]
            self._length, self._started = k.field("queued", buffer="half"), k.field("started", buffer="half")
            k.publish("counter", "edge/queued", "queued")
            self._free_us = [
                k.field(f"free_{n}_us", 0, "env") for n in range(settings.workers)
            ]  # soonest first
            self._starts = k.field("starts", 0, "env")
        self._answered, self._tally, self._wait_s, self._busy_s = k.var(0), k.var(0), k.var(0.0), k.var(0.0)
        self.due_us = k.var(self._time_at(0, self._started))
        self._seen_us, self._planned_us = k.var(_LONG_AGO_US, Scope.ENV), k.var(_LONG_AGO_US, Scope.ENV)
        self._seen_through = k.var(0)

    def listen(self, requests: Queue) -> None:
        self._requests = requests

    def _at(self, place: Value | int) -> Request:
        return Request(*(column[place] for column in self._columns))

    def _put(self, place: Value, request: Request, only: Value | bool = True) -> None:
        for column, word in zip(self._columns, request, strict=True):
            column.set(place, word, only)

    def _time_at(self, place: Value | int, end: Value) -> Value:
        return where(end > place, self._at(place).time_us, NEVER_US)

    def _soonest(self, time_us: Value) -> Value:
        """Over the robots."""
        return NEVER_US - self._k.max(NEVER_US - time_us)

    @property
    def next_us(self) -> Value:
        """When `advance` next has something to do, at the soonest."""
        return where(self._k.any(self._requests.through != self._seen_through), 0, self._planned_us)

    def advance(self, until_us: Value) -> None:
        """Run up to that instant. Every request that arrives by then must be through the radio."""
        k, settings, parameters = self._k, self.settings, self._step.parameters
        batch_size = k.number(settings.batch_size)
        patience_us = to_microseconds(parameters["edge/max_wait_ms"]) if settings.batch_size > 1 else 0
        self._line_us = k.var(self._time_at(self._started, self._length))  # of each robot's first in line
        self._next_us, self._next_place = k.var(self._seen_us), k.var(self._requests.depth)
        self._find_arrival()
        now_us, arrival_us, start_us, waiting = (
            k.var(x, Scope.ENV) for x in (maximum(self._seen_us, 0), 0, 0, 0)
        )

        def plan() -> None:
            arrival_us.set(self._soonest(self._next_us))
            waiting.set(k.sum(self._length - self._started))
            ripe_us = now_us.now
            if settings.batch_size > 1:
                ripe_us = where(waiting >= batch_size, now_us, self._soonest(self._line_us) + patience_us)
            start_us.set(where(waiting > 0, maximum(maximum(ripe_us, now_us), self._free_us[0]), NEVER_US))

        plan()
        for _ in k.loop_while(lambda _: minimum(arrival_us, start_us) <= until_us, _MOST_EVENTS):
            arrives = arrival_us <= start_us
            now_us.set(minimum(arrival_us, start_us))
            for _ in k.when(arrives & (self._next_us == now_us)):
                self._line_up()
                self._find_arrival()
            for _ in k.when(~arrives):
                self._start_batch(now_us.now, minimum(waiting, batch_size))
            plan()
        self._seen_us.set(maximum(self._seen_us, until_us))
        self._planned_us.set(minimum(arrival_us, start_us))
        self._seen_through.set(self._requests.through)

    def _find_arrival(self) -> None:
        """Each robot's next, after the one at `_next_us` and `_next_place`. They need not be in order."""
        queue, last_us, last_place = self._requests, self._next_us.now, self._next_place.now
        self._next_us.set(NEVER_US)
        for place in self._k.loop_while(lambda place: place < queue.through, queue.depth):
            message = queue[place]
            arrives = ~message.stamp.lost & (message.end <= queue.ages.expiry_us(message))
            is_new = message.end + to_int(place > last_place) > last_us
            is_next = arrives & is_new & (message.end < self._next_us)
            self._next_us.set(message.end, is_next)
            self._next_place.set(place, is_next)

    def _line_up(self) -> None:
        """A request that replaces another keeps that one's turn, or a fast sender would never be served."""
        message, place = self._requests[self._next_place], self._length.now
        request, replaces = Request(message.stamp.word, message.detail, message.end), place < 0
        stored = place < self._depth
        if self.settings.queue_policy == "keep_newest":
            replaces, place = self._started < self._length, self._started.now
            request = request._replace(time_us=minimum(self._line_us, request.time_us))
            stored = where(replaces, request.captured_us >= self._at(place).captured_us, stored)
        self._put(place, request, stored)
        self._length.add(1, stored & ~replaces)
        self._line_us.set(minimum(self._line_us, request.time_us), stored)
        self._tally.add(Tally.of(refused=~stored & ~replaces, replaced=replaces) + 1)
        with self._k.namespace("edge."):
            self._k.note(
                "arrive", now_us=message.end, captured_us=message.detail, stored=stored, replaces=replaces
            )

    def _start_batch(self, now_us: Value, size: Value) -> None:
        k, parameters, free_us = self._k, self._step.parameters, self._free_us
        busy_us = to_microseconds(parameters["edge/latency_ms"] + to_float(size) * parameters["edge/item_ms"])
        done_us = now_us + busy_us
        for worker_us, later_us in zip(free_us, [*free_us[1:], k.lift(NEVER_US, int)], strict=True):
            worker_us.set(clip(done_us, worker_us, later_us))

        ties = self._step.episode_key.fold("edge").bits(self._starts * 1024 + k.visible_index)
        own_lot, share_s = (
            (shift_right(ties, 12) << 10 | k.robot) + 1,
            to_float(busy_us) * 1e-6 / to_float(size),
        )
        self._starts.add(1)
        for _ in k.loop_while(lambda index: index < size, k.number(self.settings.batch_size)):
            lot = where(self._line_us == self._soonest(self._line_us), own_lot, 0)
            for _ in k.when(lot == k.max(lot)):
                self._wait_s.add(to_float(now_us - self._line_us) * 1e-6)
                self._busy_s.add(share_s)
                self._start(now_us, done_us, size)

    def _start(self, now_us: Value, done_us: Value, size: Value) -> None:
        """The robot's first in line. With several workers, its reply may overtake earlier ones."""
        k, place = self._k, self._k.var(self._started)
        request = self._at(place)._replace(time_us=done_us)
        with k.namespace("edge."):
            k.note("start", now_us=now_us, captured_us=request.captured_us, done_us=done_us, batch_size=size)
        if self.settings.workers > 1:
            for _ in k.loop_while(
                lambda _: (place > self._answered) & (self._at(place - 1).time_us > done_us), self._depth
            ):
                self._put(place, self._at(place - 1))
                place.add(-1)
        self._put(place, request)
        self._started.add(1)
        self._line_us.set(self._time_at(self._started, self._length))
        self.due_us.set(minimum(self.due_us, done_us))

    def answer(self) -> Request:
        """The one that is due."""
        request = self._at(self._answered)
        self._answered.add(1)
        self.due_us.set(self._time_at(self._answered, self._started))
        return request

    def close(self) -> None:
        """End the step: forget what was answered, and write the outputs."""
        k, clock, outputs = self._k, self._step.clock, self._step.ports.outputs
        captures = write_blank(k, outputs["edge/msg_cap"]) if "edge/msg_cap" in outputs else None
        self._length.add(-self._answered)
        self._started.add(-self._answered)
        for place in k.loop_while(lambda place: place < self._length, self._depth):
            stamp, *times_us = self._at(place + self._answered)
            self._put(place, Request(stamp, *(earlier_by(time_us, clock.length_us) for time_us in times_us)))
            if captures is not None:
                captures.set(place, (clock.step - Stamp(stamp).age_steps(clock.step)) & STEP_MASK)
        for worker_us in self._free_us:
            worker_us.set(maximum(worker_us - clock.length_us, 0))
        k.output("edge/queue_len").set(0, self._length)
        with k.namespace("edge."):
            tally = Tally(self._tally)
            count(k, "edge/", offered=tally.offered, delivered=self._answered, refused=tally.refused)
            count(k, "edge/", expired=tally.replaced, wait_s=self._wait_s, busy_s=self._busy_s)


class Replies:
    """The `Source` of the reply stream. A reply keeps its request's capture."""

    def __init__(self, edge: Edge, sizes: Sizes) -> None:
        self._edge, self._sizes = edge, sizes
        self.due_us, self.close = edge.due_us, edge.close

    def take(self) -> Offer:
        stamp, captured_us, ready_us = self._edge.answer()
        return self._sizes.offer(Stamp(stamp), captured_us, ready_us)
