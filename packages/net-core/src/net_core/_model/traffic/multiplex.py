"""Which of a robot's streams fill the room that a level gives it."""

from collections.abc import Sequence
from functools import reduce
from itertools import groupby

from net_core._lanes import Machine, Value, Var, clip, minimum, to_int, where
from net_core._model.traffic.message import NEVER_US
from net_core._model.traffic.queue import Queue
from net_core._model.traffic.stream import Stream


def total(values: Sequence[Value]) -> Value:
    return sum(values[1:], values[0])


def unsent_bytes(streams: Sequence[Stream]) -> Value:
    return total([stream.queue.unsent_bytes for stream in streams])


def by_priority(streams: Sequence[Stream]) -> list[list[int]]:
    """The indices of each priority's streams, which are in order."""
    return [list(group) for _, group in groupby(range(len(streams)), lambda n: streams[n].priority)]


def multiplex(streams: Sequence[Stream], room_bytes: Value) -> list[Value]:
    """Each stream's bytes: by priority, and within one the oldest message first."""
    shares: list[Value] = []
    for members in by_priority(streams):
        queues = [streams[n].queue for n in members]
        shares += oldest_first(streams[0].k, queues, [queue.unsent_bytes for queue in queues], room_bytes)
        room_bytes = room_bytes - total(shares[members[0] :])
    return shares


def carry(streams: Sequence[Stream], shares_bytes: Sequence[Value], arrival_us: Value) -> None:
    """So many bytes of each stream get through. The messages that they complete arrive then."""
    for stream, size_bytes in zip(streams, shares_bytes, strict=True):
        stream.queue.sent.add(size_bytes)
        stream.queue.receive(stream.queue.sent.now, arrival_us)


def oldest_first(
    k: Machine, queues: Sequence[Queue], waiting_bytes: Sequence[Value], room_bytes: Value
) -> list[Value]:
    """Shares of the room, as if the queues were one. `waiting_bytes` are all their unsent bytes, or 0."""
    if len(queues) == 1:
        return [minimum(room_bytes, waiting_bytes[0])]
    contested = (total([to_int(x > 0) for x in waiting_bytes]) > 1) & (total(waiting_bytes) > room_bytes)
    shares = [k.var(where(contested, 0, minimum(room_bytes, x))) for x in waiting_bytes]
    for _ in k.when(contested & (room_bytes > 0)):
        _merge(k, queues, waiting_bytes, k.var(room_bytes), shares)
    return [share.now for share in shares]


def _merge(
    k: Machine, queues: Sequence[Queue], waiting_bytes: Sequence[Value], room_bytes: Var, shares: list[Var]
) -> None:
    """Walks the messages by their capture. One that was sent before takes no room."""
    places = [
        k.var(where(x > 0, queue.through, queue.length))
        for queue, x in zip(queues, waiting_bytes, strict=True)
    ]
    for _ in k.loop_while(lambda _: room_bytes > 0, sum(queue.depth for queue in queues)):
        messages = [queue[place] for queue, place in zip(queues, places, strict=True)]
        times_us = [
            where(place < queue.length, queue.ages.captured_us(message), NEVER_US)
            for queue, place, message in zip(queues, places, messages, strict=True)
        ]
        oldest_us = reduce(minimum, times_us)
        undecided = oldest_us != NEVER_US
        for queue, place, message, time_us, share in zip(
            queues, places, messages, times_us, shares, strict=True
        ):
            is_next = undecided & (time_us == oldest_us)
            size_bytes = where(is_next, clip(message.end - queue.sent - share, 0, room_bytes), 0)
            share.add(size_bytes)
            room_bytes.add(-size_bytes)
            place.add(1, is_next)
            undecided &= ~is_next
