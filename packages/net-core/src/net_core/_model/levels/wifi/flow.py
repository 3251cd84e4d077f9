"""One stream's packets on one link: what a frame takes of them, and what a block acknowledgement leaves."""

from functools import reduce
from operator import or_

from net_core._lanes import Machine, Value, Var, clip, maximum, minimum, where
from net_core._model.levels.wifi.phy import Phy
from net_core._model.traffic.ages import Ending
from net_core._model.traffic.queue import NEVER_US
from net_core._model.traffic.stream import Stream


class Room:
    """What a frame can still take."""

    def __init__(self, k: Machine, size_bytes: Value, packets: Value) -> None:
        self.size_bytes, self.packets = k.var(size_bytes), k.var(packets)

    def take(self, size_bytes: Value, packets: Value, packet_bytes: Value) -> tuple[Value, Value]:
        """All of these, or else as many full packets as fit, which fills the frame."""
        fits = (size_bytes <= self.size_bytes) & (packets <= self.packets)
        some = maximum(minimum(minimum(self.size_bytes // packet_bytes, self.packets), packets - 1), 0)
        some_bytes = where(
            some * packet_bytes < size_bytes, some * packet_bytes, some * (size_bytes // maximum(packets, 1))
        )
        taken_bytes = where(fits, size_bytes, some_bytes)
        self.size_bytes.add(-taken_bytes)
        self.packets.set(where(fits, self.packets - packets, 0))
        return taken_bytes, where(fits, packets, some)


class Flow:
    """The receiver passes packets on in order, so all waits behind the first that is missing.

    The sender knows where that one is, and how many are missing in all. A frame takes those first.

    Attributes:
        size_bytes, packets: Its part of the link's frame.
        due_us: When its next message expires.
    """

    def __init__(self, k: Machine, stream: Stream, phy: Phy, max_transmissions: int | None) -> None:
        self._k, self._stream, self._phy = k, stream, phy
        self.queue, self.priority = stream.queue, stream.priority
        with stream.namespace():
            self._whole = k.field("whole_offset")
            self._tries = None if max_transmissions is None else k.field("tries", 0, "half")
            self._missing_bytes, self._missing_packets = (
                k.field("missing_bytes"),
                k.field("missing_packets", 0, "half"),
            )
            self.size_bytes, self.packets = k.field("frame_bytes"), k.field("frame_packets", 0, "half")
            self._again_bytes = k.field("frame_again_bytes")
        self._most_tries = None if max_transmissions is None else k.number(max_transmissions)
        self.due_us = k.var(NEVER_US)

    @property
    def waits(self) -> Value:
        return (self.queue.unsent_bytes | self._missing_bytes | self.size_bytes) != 0

    def captured_us(self, place: Value) -> Value:
        return self.queue.ages.captured_us(self.queue[place])

    def resend(self, room: Room, only: Value) -> None:
        """Begin its part of a frame. The window reaches from the first missing packet."""
        for _ in self._k.when(only & (self._missing_bytes > 0)):
            size_bytes, packets = room.take(
                self._missing_bytes.now, self._missing_packets.now, self._phy.packet_bytes
            )
            spanned = (self.queue.sent - self._whole) // self._phy.packet_bytes
            room.packets.set(clip(self._phy.window - spanned, 0, room.packets))
            self._missing_bytes.add(-size_bytes)
            self._missing_packets.add(-packets)
            self.size_bytes.set(size_bytes)
            self._again_bytes.set(size_bytes)
            self.packets.set(packets)

    def send(self, room: Room, place: Var, only: Value) -> None:
        """Add what is left of the message at `place`, and move that on. Background users have only bytes."""
        queue, packet_bytes = self.queue, self._phy.packet_bytes
        end = where(place < queue.length, queue[place].end, queue.tail)
        rest_bytes = where(only, maximum(end - queue.sent, 0), 0)
        size_bytes, packets = room.take(
            rest_bytes, (rest_bytes + packet_bytes - 1) // packet_bytes, packet_bytes
        )
        queue.sent.add(size_bytes)
        self.size_bytes.add(size_bytes)
        self.packets.add(packets)
        place.add(1, only)

    def conclude(self, first_failed: Value, failed: Value, arrival_us: Value, **radio: Value) -> None:
        """Of its `packets`, so many have `failed`, and all before `first_failed` came through."""
        k, queue, packets = self._k, self.queue, maximum(self.packets, 1)
        whole_bytes, failed_bytes = (self.size_bytes * count // packets for count in (first_failed, failed))
        fresh_bytes = self.size_bytes - self._again_bytes
        start = where(self._again_bytes > 0, self._whole, queue.sent - fresh_bytes)
        passes = (whole_bytes >= self._again_bytes) & (fresh_bytes > 0)  # the packets that it has resent
        with self._stream.namespace():
            content = {"start": start, "end": where(fresh_bytes > 0, queue.sent, start + self.size_bytes)}
            counts = {"payload_bytes": self.size_bytes, "packets": self.packets, "failed": failed}
            k.note(
                "block",
                decoded=failed == 0,
                tries=minimum(self._again_bytes, 1) + 1,
                **content,
                **counts,
                **radio,
            )

        self._miss(self._missing_bytes + failed_bytes, self._missing_packets + failed)
        to_go = where(passes, self.size_bytes - whole_bytes, queue.sent - self._whole - whole_bytes)
        self._whole.set(queue.sent - clip(to_go, self._missing_bytes, queue.sent - self._whole))
        if self._tries is not None and self._most_tries is not None:
            # They count for the first missing packet, and those that fail with it share its fate.
            self._tries.set(where(passes, 0, self._tries) + 1)
            for _ in k.when((failed > 0) & (self._tries >= self._most_tries)):
                self._give_up(minimum(failed_bytes, self._missing_bytes), failed)
                self._tries.set(0)
        for part in (self.size_bytes, self.packets, self._again_bytes):
            part.set(0)
        self._pass_on(arrival_us)

    def _give_up(self, size_bytes: Value, packets: Value) -> None:
        self.queue.lose(self._whole.now, self._whole + size_bytes)
        self._whole.add(size_bytes)
        self._miss(self._missing_bytes - size_bytes, self._missing_packets - packets)

    def _miss(self, size_bytes: Value, packets: Value) -> None:
        """Without those that have expired."""
        self._missing_bytes.set(minimum(size_bytes, self.queue.sent - self._whole))
        fewest = (self._missing_bytes + self._phy.packet_bytes - 1) // self._phy.packet_bytes
        self._missing_packets.set(where(self._missing_bytes < size_bytes, fewest, maximum(packets, fewest)))

    def _pass_on(self, arrival_us: Value) -> None:
        complete = (self._missing_bytes | self.size_bytes) == 0
        self._whole.set(self.queue.sent, complete)
        if self._tries is not None:
            self._tries.set(0, complete)
        self.queue.receive(self._whole.now, arrival_us)
        self.due_us.set(self.queue.next_expiry_us())

    def _discard(self, floor: Value) -> None:
        for offset in (self.queue.sent, self._whole):
            offset.set(floor, floor - offset > 0)
        self._miss(self._missing_bytes.now, self._missing_packets.now)

    def attend(self, now_us: Value, latency_us: Value) -> None:
        """Discard the messages that have expired, and pass on what waited behind them."""
        expired, end = self.queue.expired_end(now_us)
        for _ in self._k.when(expired):
            with self._stream.namespace():
                self._k.note("discard", now_us=now_us)
            self.queue.receive(end, self._k.lift(NEVER_US, int))
            self._discard(end)
        self._pass_on(now_us + latency_us)

    def settle(self, ending: Ending) -> None:
        self._stream.settle(self._whole.now, ending)
        self._discard(self.queue.floor.now)


def fill(k: Machine, flows: list[Flow], priority: Value, room: Room) -> None:
    """Put the missing packets of this priority's flows in a frame, and then their messages, oldest first."""
    for flow in flows:
        flow.resend(room, priority == flow.priority)
    places = [k.var(flow.queue.through) for flow in flows]

    def have_more() -> list[Value]:
        return [(priority == flow.priority) & (flow.queue.unsent_bytes > 0) for flow in flows]

    most = sum(flow.queue.depth + 1 for flow in flows)
    for _ in k.loop_while(lambda _: reduce(or_, have_more()) & (room.packets > 0), most):
        turns = have_more()
        if len({flow.priority for flow in flows}) < len(flows):
            rivals = zip(flows, places, turns, strict=True)
            times_us = [where(more, flow.captured_us(place.now), NEVER_US) for flow, place, more in rivals]
            oldest_us, is_open = reduce(minimum, times_us), k.lift(True, bool)
            for index, time_us in enumerate(times_us):
                turns[index] &= is_open & (time_us == oldest_us)
                is_open &= ~turns[index]
        for flow, place, turn in zip(flows, places, turns, strict=True):
            for _ in k.when(len(flows) == 1 or turn):
                flow.send(room, place, turn)
