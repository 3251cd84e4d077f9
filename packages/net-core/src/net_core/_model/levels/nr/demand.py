"""How the scheduler learns of data: scheduling requests (SR), buffer reports (BSR) and configured grants."""

from bisect import bisect_left
from functools import cache

from net_core._lanes import Value, maximum, minimum, shift_right, to_bits, to_float, to_int, where
from net_core._model.clock import microseconds, to_microseconds
from net_core._model.direction import Direction
from net_core._model.levels.nr.frame import DelayLine, Frame, Periodic, Slot
from net_core._model.traffic.queue import NEVER_US
from net_core._model.traffic.sources import Rate
from net_core._standards.buffer_report import LEVELS


class SchedulingRequests:
    """A robot asks at the next occasion, and is then granted a little."""

    def __init__(self, direction: Direction, frame: Frame) -> None:
        k, mac = direction.k, direction.config.mac
        self._k, self._grant_us = k, frame.timer("request_grant_us")
        self._occasions = Periodic(
            frame, "request", to_microseconds(direction.parameters["request_period_ms"])
        )
        self._delay_us, self._bytes = (
            k.number(microseconds(mac.request_delay_ms)),
            k.number(mac.request_grant_bytes),
        )

    def answered_bytes(self, slot: Slot) -> Value:
        """What a request has earned by this slot, or 0."""
        answered = slot.start_us >= self._grant_us
        self._grant_us.set(NEVER_US, answered)
        return where(answered, self._bytes, 0)

    def ask(self, slot: Slot, wants: Value) -> None:
        asks = wants & (self._grant_us == NEVER_US) & self._occasions.tick(slot)
        self._k.note("request", asks, now_us=slot.start_us)
        self._grant_us.set(slot.start_us + self._delay_us, asks)

    def cancel(self, only: Value | bool = True) -> None:
        self._grant_us.set(NEVER_US, only)


@cache
def _nearest_levels(name: str) -> list[int]:
    """For each sixteenth of an octave, which holds one level at most: the next level, and its step up."""
    levels = LEVELS[name]
    places = [bisect_left(levels, 2**octave * (1 + part / 16)) for octave in range(28) for part in range(16)]
    pairs = [[levels[min(place + step, len(levels) - 1)] for step in (0, 1)] for place in places]
    return [x for near, far in pairs for x in (near, far - near)]


class ReportLevels:
    def __init__(self, direction: Direction) -> None:
        self._table = direction.k.table(
            "BSR levels", _nearest_levels(direction.config.mac.buffer_report), int
        )

    def rounded_up(self, backlog_bytes: Value) -> Value:
        near, step = self._table.row((to_bits(to_float(backlog_bytes)) >> 19) - (127 << 4), 2)
        return where(backlog_bytes == 0, 0, near + minimum(maximum(backlog_bytes - near, 0), 1) * step)


class BufferReports:
    """The uplink's demand: the latest BSR in effect, less what has been granted since it was sent."""

    asks = True

    def __init__(self, direction: Direction, frame: Frame) -> None:
        k = direction.k
        self._requests, self._levels = SchedulingRequests(direction, frame), ReportLevels(direction)
        # The estimate, and if a BSR can be under way past the next slot, the same by the latest one heard.
        self._beliefs = [k.field("estimate_bytes")]
        self._reports = None
        if frame.pattern.longest_report_lag > 1:
            self._beliefs.append(k.field("reported_bytes"))
            self._granted_bytes = k.field("granted_bytes")  # in all, wrapping
            self._reports = DelayLine(k, "reports")  # each as the `granted_bytes` that will cover it

    def demand_bytes(self, slot: Slot, backlog_bytes: Value) -> Value:
        """Begin a slot. A robot asks if it has data and no grant is coming."""
        estimate_bytes = self._beliefs[0]
        for covered_bytes in self._reports.arrivals(slot) if self._reports else ():
            estimate_bytes.set(maximum(covered_bytes - self._granted_bytes, 0))
        estimate_bytes.set(maximum(estimate_bytes, self._requests.answered_bytes(slot)))
        self._requests.ask(slot, (backlog_bytes > 0) & ((estimate_bytes | self._beliefs[-1]) == 0))
        return estimate_bytes.now

    def granted(self, room_bytes: Value) -> None:
        for belief in self._beliefs:
            belief.set(maximum(belief - room_bytes, 0))
        if self._reports:
            self._granted_bytes.add(room_bytes)

    def report(self, slot: Slot, backlog_bytes: Value, heard: Value) -> None:
        """Every block carries a BSR."""
        reported_bytes, lag = self._levels.rounded_up(backlog_bytes), slot.report_lag
        self._beliefs[-1].set(reported_bytes, heard)
        if self._reports:
            self._reports.send(slot.number + lag, lag - 1, self._granted_bytes + reported_bytes, heard)

    def limit(self, backlog_bytes: Value) -> None:
        """Bytes have expired. Stop granting for them: in an outage no BSR would come to say so."""
        for belief in self._beliefs:
            belief.set(minimum(belief, backlog_bytes))
        self._requests.cancel(backlog_bytes == 0)

    def restart(self) -> None:
        """A new cell knows nothing."""
        self.limit(self._beliefs[0] * 0)
        if self._reports:
            self._reports.clear()


class KnownBuffer:
    """The downlink's demand: the base station sees its own queue."""

    asks = False

    def __init__(self, direction: Direction, frame: Frame) -> None:
        pass

    def demand_bytes(self, slot: Slot, backlog_bytes: Value) -> Value:
        return backlog_bytes

    def granted(self, room_bytes: Value) -> None:
        pass

    def report(self, slot: Slot, backlog_bytes: Value, heard: Value) -> None:
        pass

    def limit(self, backlog_bytes: Value) -> None:
        pass

    def restart(self) -> None:
        pass


class ConfiguredGrants:
    """The robots take the uplink slots of a period in turn, from one that each episode draws.

    Grants that belong to a periodic stream follow its phase, so each comes just after a message.
    """

    def __init__(self, direction: Direction, frame: Frame) -> None:
        k, pattern = direction.k, frame.pattern
        self._k, self._bytes = k, k.number(direction.config.mac.configured_grant_bytes)
        period_us = to_microseconds(direction.parameters["configured_grant_period_ms"])
        cycle_us = k.number(pattern.period_us)
        slots = maximum(to_int(to_float(period_us * frame.places) / to_float(cycle_us) + 0.001), 1)
        turn = (shift_right(direction.episode_key.fold("configured grants").bits(0), 2) + k.robot) % slots
        starts_us = k.table("slot starts", pattern.starts_us, int, resizable=True)
        first_us = turn // frame.places * cycle_us + starts_us[turn % frame.places]
        for stream in direction.streams:
            if stream.name == direction.config.mac.configured_grant_stream and isinstance(
                stream.source, Rate
            ):
                first_us = stream.source.latest_first_us
        self._occasions = Periodic(frame, "configured_grant", period_us, first_us, "robot")

    def due(self, slot: Slot) -> Value:
        return self._k.visible(self._occasions.tick(slot))

    def size_bytes(self, due: Value) -> Value:
        return where(due, self._bytes, 0)
