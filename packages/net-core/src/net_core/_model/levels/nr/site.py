"""The MAC of a site: a scheduler for each cell, interference and handovers."""

from functools import reduce
from operator import or_

from net_core._config.nr import SLOT_SYMBOLS
from net_core._lanes import Value, to_float, to_int, where
from net_core._lanes.maths import from_db, to_db
from net_core._model.channel.budget import Attachment
from net_core._model.clock import Slot
from net_core._model.counters import kahan
from net_core._model.direction import Direction
from net_core._model.levels.nr.background import Sources
from net_core._model.levels.nr.interference import at_base_stations, at_robots
from net_core._model.levels.nr.mac import Grant, Mac
from net_core._model.levels.nr.timers import reached
from net_core._model.levels.ranking import rank
from net_core._model.ports import PREFIXES
from net_core._model.traffic.queue import Arrivals

ESTIMATE_WEIGHT = 0.25  # of the latest block, in the running mean of the interference
ESTIMATE_HALF_LIFE_MS = 250.0  # over the steps in which a robot sends nothing


class SiteMac(Mac):
    """A receiver measures the interference on each block, and the scheduler expects the running mean."""

    def __init__(self, direction: Direction, attachment: Attachment) -> None:
        super().__init__(direction)
        k, site, parameters = self.k, attachment.site, direction.parameters
        self.attachment, self.cells = attachment, len(site.gnb_positions_m)
        self.resume_us = self.origin_us + attachment.pause_us
        self.interference_db = k.field("interference_db", 0.0)
        busy = any(group.direction == direction.name for group in site.background)
        self.sources = Sources(direction, site, self.plan) if busy else None
        if not direction.uplink:
            self.gnb_gain = from_db(parameters["gnb_power_dbm"] - parameters["tx_power_dbm"])

    def step(self) -> Arrivals:
        if self.cells > 1:
            for _ in self.k.when(self.attachment.handed_over):
                self.leave_cell(self.origin_us.now)
        arrivals = super().step()
        self.count_cell_airtime()
        kept = 0.5 ** (self.direction.config.control_step_ms / ESTIMATE_HALF_LIFE_MS)
        self.expect(self.interference_db * where(self.usage.airtime_s > 0.0, 1.0, kept))
        return arrivals._replace(interference_db=self.interference_db.now)

    def leave_cell(self, now_us: Value) -> None:
        """The MAC starts afresh in the new cell. The queue and the RLC's buffer go along."""
        self.k.note("handover", now_us=now_us, source=self.attachment.source, target=self.attachment.cell)
        self.harq.flush(now_us)
        if self.grants:
            self.grants.forget(self.k.lift(0, int))
        self.offset_db.set(0.0)
        self.interference_db.set(0.0)

    def slot(self, slot: Slot, now_us: Value) -> None:
        if self.sources:
            self.sources.arrive(slot, now_us)
        super().slot(slot, now_us)

    def on_air(self, now_us: Value) -> Value:
        return self.direction.healthy & reached(now_us, self.resume_us)

    def backlog_bytes(self, now_us: Value) -> Value:
        return where(reached(now_us, self.resume_us), super().backlog_bytes(now_us), 0)

    def best(self, metric: Value, eligible: Value) -> Value:
        """No two ranks are equal, so a robot can only match the top of its own cell."""
        own = rank(self.k, metric)
        entry = where(eligible, own, 0)
        tops = [self.k.max(where(self.attachment.cell == cell, entry, 0)) for cell in range(self.cells)]
        return reduce(or_, [own == top for top in tops])

    def margin_db(self) -> Value:
        return self.offset_db - self.interference_db

    def strength(self) -> Value:
        return self.snr * from_db(-self.interference_db)

    def interference(self, grant: Grant, shape: Value) -> list[Value] | None:
        if self.cells == 1:
            return None
        if self.direction.uplink:
            ratios = at_base_stations(self.k, self.attachment, grant.held, self.power.share(shape))
        else:
            ratios = at_robots(self.k, self.attachment, grant.held, self.power.share(shape) * self.gnb_gain)
        met = [where(holds, ratio, 0.0) for holds, ratio in zip(grant.held, ratios, strict=True)]
        rise_db = to_db(sum(met[1:], met[0]) / to_float(grant.groups) + 1.0)
        self.expect(self.interference_db + (rise_db - self.interference_db) * ESTIMATE_WEIGHT)
        return ratios

    def expect(self, rise_db: Value) -> None:
        self.interference_db.set(where(rise_db < 1e-3, 0.0, rise_db))  # or it would decay into denormals

    def count_cell_airtime(self) -> None:
        """A robot's counts move with it, so each cell keeps its own. The sum is in PRB symbols."""
        k, unit_s = self.k, self.plan.slot_us / 1e6 / SLOT_SYMBOLS / self.plan.n_prb
        units = to_int(self.usage.airtime_s / unit_s + 0.5)
        sums = [
            k.array(name, self.cells, float, "env") for name in ("cell_airtime_s", "excess.cell_airtime_s")
        ]
        k.publish("cell counter", PREFIXES[self.direction.name] + "airtime_s", "cell_airtime_s")
        for cell in k.loop(self.cells):
            used_s = to_float(k.sum(where(self.attachment.cell == cell, units, 0))) * unit_s
            total, excess = (where(k.fresh, 0.0, array[cell]) for array in sums)
            for array, value in zip(sums, kahan(total, excess, used_s), strict=True):
                array.set(cell, value)
