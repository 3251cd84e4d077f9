"""One direction of a step: its streams, from the offered messages to the outputs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import reduce
from typing import TypeAlias, cast

from net_core._config.streams import DEFAULT_PRIORITY, MAX_STREAMS
from net_core._lanes import Value, Var, minimum, where
from net_core._model.channel.budget import Budget
from net_core._model.counters import count
from net_core._model.ports import PREFIXES
from net_core._model.step import Step
from net_core._model.traffic.ages import Ending
from net_core._model.traffic.message import Offer
from net_core._model.traffic.stream import MOST_AT_ONCE, Stream

Serve: TypeAlias = Callable[[Step, Budget], None]


class Direction:
    """A level takes the offers, serves the queues of the `streams`, settles them, and reports.

    It takes the offers in one of two ways. With `open` and `arrive` their bytes wait in the queues, and with
    `offers` it decides each one's fate at once.

    Attributes:
        streams: By priority.
        queue: That of the unnamed stream, which background users send on.
        key: The random draws of this step, robot and direction.
        episode_key: Those of the episode, for draws that must not depend on the control period.
        snr_db: With all of the sender's power in 10 PRBs.
        interference_db: A level with other cells sets this to how far they have raised the noise.
    """

    def __init__(self, step: Step, budget: Budget, name: str) -> None:
        k, parameters = step.k, step.parameters
        self.k, self.config, self.clock, self.parameters = k, step.config, step.clock, parameters
        self.healthy, self.budget, self._edge = step.healthy, budget, step.edge
        self.name, self.uplink, self._prefix = name, name == "uplink", PREFIXES[name]
        self.key = step.clock.key.fold(self._prefix + "link")
        self.episode_key = step.episode_key
        self.snr_db = budget.snr_db
        if not self.uplink and budget.downlink_gain_db is not None:
            self.snr_db += budget.downlink_gain_db
        elif not self.uplink:
            self.snr_db += where(step.healthy, parameters["gnb_power_dbm"] - parameters["tx_power_dbm"], 0.0)
        self.interference_db: Value | None = None

        priorities: dict[str | None, int] = {None: DEFAULT_PRIORITY}
        priorities |= {x.name: x.priority for x in step.config.streams if x.direction == name}
        self.streams = [
            Stream(step, name, x, step.edge) for x in sorted(priorities, key=priorities.__getitem__)
        ]
        self.queue = next(stream.queue for stream in self.streams if stream.name is None)
        self._is_open = False

    def namespace(self) -> AbstractContextManager[None]:
        """The fields and events inside are this direction's."""
        return self.k.namespace(f"{self.name}.")

    def counter(self, name: str) -> Var:
        """Declare a counter of this direction, and hold it."""
        with self.namespace():
            self.k.publish("counter", self._prefix + name, f"count.{name}")
            return self.k.field(f"count.{name}")

    def count(self, **amounts: Value) -> None:
        """Declare counters of this direction, and add this step's amounts."""
        with self.namespace():
            count(self.k, self._prefix, **amounts)

    @property
    def due_us(self) -> Value | None:
        """Each robot's next offer within the step, if any stream makes such."""
        times_us = [stream.source.due_us for stream in self.streams if stream.source is not None]
        return reduce(minimum, times_us).now if times_us else None

    def open(
        self, on_air: Callable[[Value], Value] = lambda size_bytes: size_bytes, welcome: Value | bool = True
    ) -> Value:
        """Admit the offers of the step's start, and return whether the unnamed stream took one.

        Args:
            on_air: From a message's bytes to those with its headers.
            welcome: False refuses them.
        """
        self._is_open = True
        accepted = {stream.name: stream.open(on_air, welcome) for stream in self.streams}
        return cast(Value, accepted[None])

    def arrive(self, now_us: Value) -> None:
        """After `open`: admit the offers that are due by then."""
        for stream in self.streams if self._is_open else ():
            for offer in stream.offers_by(minimum(now_us, self.clock.length_us - 1)):
                stream.queue.admit(offer)

    def offers(self) -> Iterator[tuple[Stream, Offer]]:
        """In place of `open`: run the body for each offer of the step, in the order of time."""
        k = self.k
        yield from ((stream, stream.offer) for stream in self.streams if stream.offer is not None)

        def is_due(_: Value) -> Value:
            return cast(Value, self.due_us) < self.clock.length_us

        if self.due_us is None:
            return
        for _ in k.loop_while(is_due, MOST_AT_ONCE * MAX_STREAMS):
            now_us = self.due_us
            for stream in self.streams:
                if stream.source is not None:
                    for _ in k.when(stream.source.due_us == now_us):
                        yield stream, stream.source.take()

    def end(self, end_is_next: bool = False, expires_within: bool = False) -> Ending:
        """Bring the offers and the server to the step's end. The level must then settle each stream.

        Args:
            end_is_next: Whether an arrival exactly at the step's end belongs to the next step.
            expires_within: As in `Ending`.
        """
        length_us = self.clock.length_us
        ending = Ending(length_us - 1 if end_is_next else length_us, expires_within)
        self.arrive(length_us)
        if self.uplink and self._edge is not None:
            self._edge.advance(ending.last_us)
        return ending

    def settle(self, end_is_next: bool = False, expires_within: bool = False) -> None:
        """`end`, and the rest, at a level that keeps no bytes in flight."""
        ending = self.end(end_is_next, expires_within)
        for stream in self.streams:
            stream.settle(stream.queue.sent.now, ending)
            stream.queue.drop_expired_bytes()

    def report(self) -> None:
        """Write the outputs."""
        sinr_db = self.snr_db
        if self.interference_db is not None:
            sinr_db -= where(self.healthy, self.interference_db, 0.0)
        for stream in self.streams:
            stream.report(sinr_db)


def in_turn(serve_one: Callable[[Direction], None]) -> Serve:
    """For a level whose directions never meet: each runs through the whole step, and frees its registers."""

    def serve(step: Step, budget: Budget) -> None:
        for name in step.directions:
            with step.k.holding():
                direction = Direction(step, budget, name)
                with direction.namespace():
                    serve_one(direction)
                    direction.report()

    return serve
