"""A link of a given rate, which each robot has to itself. L0's rate limit and TRACE share it."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from net_core._lanes import Value, minimum, to_float, to_int, where
from net_core._model.direction import Direction
from net_core._model.traffic.multiplex import multiplex, unsent_bytes
from net_core._model.traffic.stream import MOST_AT_ONCE, Stream

# From a message's stream, its place there and the time at which it leaves: when it ends, and if it is lost.
Fate: TypeAlias = Callable[[Stream, Value, Value], tuple[Value, Value]]

_MOST_BYTES = 2e9  # in one span of time, to stay within int32


class Rate(NamedTuple):
    """It holds up to `until_us`, or for None through the step."""

    bytes_per_us: Value
    until_us: Value | None = None


def send_at_rate(
    direction: Direction, rate_at: Callable[[Value], Rate], fate: Fate, most_changes: int = 0
) -> None:
    """Messages leave one after another, each when its last byte is sent.

    The step is cut into spans at each offer, and at each of the rate's `most_changes` while bytes wait.
    """
    k, streams, length_us = direction.k, direction.streams, direction.clock.length_us
    credit_bytes = k.field("credit_bytes", 0.0)  # the part of a byte that is already through
    now_us, most = k.var(0), MOST_AT_ONCE * len(streams)

    def send(room_bytes: Value, bytes_per_us: Value) -> None:
        done_bytes = k.var(0)
        for _ in k.loop_while(lambda _: (done_bytes < room_bytes) & (unsent_bytes(streams) > 0), most):
            for stream, is_next in zip(streams, multiplex(streams, k.lift(1, int)), strict=True):
                queue = stream.queue
                size_bytes = is_next * minimum(queue.head_bytes, room_bytes - done_bytes)
                queue.sent.add(size_bytes)
                done_bytes.add(size_bytes)
                for place, _ in queue.whole_messages(queue.sent.now):
                    at_us = (to_float(done_bytes) - credit_bytes) / bytes_per_us + to_float(now_us)
                    queue.forward(*fate(stream, place, at_us))

    direction.open()
    for _ in k.loop_while(lambda _: direction.healthy & (now_us < length_us), k.number(most + most_changes)):
        direction.arrive(now_us)
        rate, due_us = rate_at(now_us.now), direction.due_us
        until_us = length_us if due_us is None else minimum(due_us, length_us)
        if rate.until_us is not None:
            until_us = where(unsent_bytes(streams) > 0, minimum(rate.until_us, until_us), until_us)
        served = minimum(credit_bytes + rate.bytes_per_us * to_float(until_us - now_us), _MOST_BYTES)
        whole = to_int(served + 0.001)
        send(whole, rate.bytes_per_us)
        credit_bytes.set(where(unsent_bytes(streams) > 0, served - to_float(whole), 0.0))
        now_us.set(until_us)
