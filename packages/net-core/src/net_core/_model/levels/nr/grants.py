"""How the scheduler learns of uplink data: scheduling requests, buffer reports and configured grants."""

from bisect import bisect_left
from itertools import pairwise

from net_core._lanes import Value, maximum, minimum, to_bits, to_float, to_int, where
from net_core._model.clock import Slot, microseconds
from net_core._model.direction import Direction
from net_core._model.levels.nr.plan import Plan
from net_core._model.levels.nr.timers import Periodic, reached
from net_core._standards.buffer_report import LEVELS

NO_REPORT = -1


class Grants:
    """The scheduler's view of each robot's buffer.

    Attributes:
        estimate_bytes: What the scheduler believes that the robot still has to send.
    """

    def __init__(self, direction: Direction, plan: Plan) -> None:
        k, mac = direction.k, direction.config.mac
        self.k, self.mac, self.plan = k, mac, plan
        self.estimate_bytes = k.field("estimate_bytes")
        self.requested, self.grant_us = k.field("requested", 0, "half"), k.field("request_grant_us")
        # Entry n takes effect n + 1 slots from now.
        self.reports = [k.field(f"buffer_report_{n}", NO_REPORT) for n in range(max(plan.report_lags))]
        self._occasion = Periodic(k, "request", microseconds(mac.request_period_ms), plan.cycle)
        self._configured = None
        if mac.configured_grant_period_ms is not None:
            period_us = microseconds(mac.configured_grant_period_ms)
            staggered_us = k.robot * plan.cycle.period_us % period_us
            self._configured = Periodic(k, "configured_grant", period_us, plan.cycle, staggered_us, "robot")

    def demand_bytes(self, now_us: Value, backlog_bytes: Value) -> Value:
        """Begin a slot: take in what has reached the scheduler, and let the robot ask."""
        self.estimate_bytes.set(self.reports[0], self.reports[0] != NO_REPORT)
        for report, later in pairwise(self.reports):
            report.set(later)
        self.reports[-1].set(NO_REPORT)
        granted = (self.requested != 0) & reached(now_us, self.grant_us)
        self.estimate_bytes.set(maximum(self.estimate_bytes, self.mac.request_grant_bytes), granted)
        self.requested.set(0, granted)
        if self._configured is not None:
            unasked_bytes = maximum(self.estimate_bytes, self.mac.configured_grant_bytes)
            self.estimate_bytes.set(unasked_bytes, self._configured.tick(now_us))

        asks = self.wants_to_ask(backlog_bytes) & (self.requested == 0) & self._occasion.tick(now_us)
        self.k.note("request", asks, now_us=now_us)
        self.requested.add(to_int(asks))
        self.grant_us.set(now_us + microseconds(self.mac.request_delay_ms), asks)
        return self.estimate_bytes.now

    def wants_to_ask(self, backlog_bytes: Value) -> Value:
        """Whether the robot has data, and no grant is coming."""
        unheard = (backlog_bytes > 0) & (self.estimate_bytes == 0)
        for report in self.reports:
            unheard &= report <= 0
        return unheard

    def granted(self, payload_bytes: Value) -> None:
        """A new block was granted. The reports under way did not know of it."""
        self.estimate_bytes.set(maximum(self.estimate_bytes - payload_bytes, 0))
        for report in self.reports:
            report.set(maximum(report - payload_bytes, 0), report > 0)

    def forget(self, backlog_bytes: Value) -> None:
        """Bytes have expired. Stop granting for them: in an outage no report would come to say so."""
        for belief in (self.estimate_bytes, *self.reports):
            belief.set(minimum(belief, backlog_bytes))
        self.requested.set(0, backlog_bytes == 0)

    def report(self, slot: Slot, backlog_bytes: Value, heard: Value) -> None:
        """A block that was `heard` carried a buffer report."""
        lag = self.k.table("report_lags", self.plan.report_lags, int)[slot.place]
        reported_bytes = self.rounded_up(backlog_bytes)
        for n, report in enumerate(self.reports):
            report.set(reported_bytes, heard & (lag == n + 1))

    def rounded_up(self, backlog_bytes: Value) -> Value:
        """To a level. A float's top bits give sixteenths of an octave, with one level each at most."""
        levels = LEVELS[self.mac.buffer_report]
        floors = [2**octave * (1 + part / 16) for octave in range(28) for part in range(16)]
        places = [bisect_left(levels, floor) for floor in floors]
        bucket = (to_bits(to_float(backlog_bytes)) >> 19) - (127 << 4)
        near, far = (
            self.k.table(
                f"report_level_{step}", [levels[min(n + step, len(levels) - 1)] for n in places], int
            )[bucket]
            for step in (0, 1)
        )
        return where(backlog_bytes == 0, 0, where(backlog_bytes <= near, near, far))
