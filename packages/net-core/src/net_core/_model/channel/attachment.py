"""Which cell serves each robot: the strongest at first, then by event A3, or after a radio link failure.

Times count from the step's start. A robot changes its link once in a step at most.
"""

from net_core._config.nr import carrier_prbs
from net_core._config.site import SiteConfig
from net_core._lanes import Array, Value, maximum, minimum, to_float, to_int, where
from net_core._lanes.maths import from_db
from net_core._model.channel.budget import REFERENCE_PRB, Attachment, Budget, link_budget
from net_core._model.channel.cells import Cells, measure
from net_core._model.clock import microseconds
from net_core._model.counters import count
from net_core._model.step import Step
from net_core._model.traffic.message import NEVER_US


def attach(step: Step) -> Budget:
    k, site, phy, length_us = step.k, step.config.site, step.config.phy, step.clock.length_us
    if site is None and phy.link_failure_db is None:
        return link_budget(step)
    cells = measure(step, step.config.carrier.frequency_ghz)
    serving, link_number = k.field("serving_cell", -1, "half"), k.field("link_number")
    pause_us = k.field("interruption_us")  # `NEVER_US` while the robot searches for a cell
    attached, earlier_resume_us = step.healthy & (serving >= 0), pause_us.now

    first = step.healthy & (serving < 0)
    target, change_us, resume_us = cells.best, where(first, 0, NEVER_US), k.lift(0, int)
    hands_over = failed = k.lift(False, bool)
    if site is not None and cells.began_db is not None and cells.ended_db is not None:
        a3_us, neighbour = _event_a3(
            step, site, cells.began_db, cells.ended_db, serving, attached, earlier_resume_us
        )
        hands_over = a3_us < NEVER_US
        target, change_us = where(hands_over, neighbour, target), minimum(change_us, a3_us)
        resume_us = where(hands_over, a3_us + k.number(microseconds(site.interruption_ms)), 0)
    monitor = None if phy.link_failure_db is None else _LinkMonitor(step, cells, phy.link_failure_db)
    if monitor is not None:
        failure_us, recovery_us = monitor.failure(serving, attached, earlier_resume_us, change_us)
        failed = failure_us < NEVER_US
        hands_over &= ~failed
        target, change_us = where(failed, cells.best, target), minimum(change_us, failure_us)
        resume_us = where(failed, recovery_us, resume_us)

    changes = change_us < NEVER_US
    serving.set(target, changes)
    link_number.add(1, changes)
    resume_us = where(changes, resume_us, earlier_resume_us)
    pause_us.set(where(resume_us == NEVER_US, NEVER_US, maximum(resume_us - length_us, 0)))
    if monitor is not None:
        monitor.watch(serving.now, changes, resume_us)
    if site is not None:
        handovers = k.field("handovers")
        handovers.add(1, hands_over)
        k.output("handovers").set(0, handovers)
        k.output("serving_cell").set(0, serving)
    attachment = Attachment(
        cell=serving.now,
        link_number=link_number.now,
        change_us=where(changes, change_us, 0),
        failed=failed,
        earlier_resume_us=earlier_resume_us,
        resume_us=resume_us,
        snrs=cells.snrs,
        sights=cells.sights,
    )
    return Budget(where(step.healthy, cells.snrs_db[serving], 0.0), cells.moved_m2, attachment)


def _event_a3(
    step: Step,
    site: SiteConfig,
    began_db: Array,
    ended_db: Array,
    serving: Value,
    attached: Value,
    free_us: Value,
) -> tuple[Value, Value]:
    """When a neighbour has led for the time to trigger, or `NEVER_US`, and which (TS 38.331, 5.5.4.4).

    Each has its own timer. A lead changes evenly through the step, so it begins and ends within one.
    """
    k, length_us, cells = step.k, step.clock.length_us, ended_db.length
    led_us = k.array("a3_led_us", cells)
    trigger_us, neighbour = k.var(NEVER_US), k.var(0)
    hysteresis_db, needed_us = k.number(site.hysteresis_db), k.number(microseconds(site.time_to_trigger_ms))

    def lead_db(cell: Value, own: Value) -> list[Value]:
        """Beyond the hysteresis, as the step begins and ends."""
        return [where(attached, db[cell] - db[own] - hysteresis_db, 0.0) for db in (began_db, ended_db)]

    def crossing_us(first_db: Value, last_db: Value) -> Value:
        crosses = (first_db > 0.0) ^ (last_db > 0.0)
        share = where(crosses, first_db, 0.0) / where(crosses, first_db - last_db, 1.0)
        return to_int(share * to_float(length_us))

    def carry(cell: Value, last_db: Value, since_us: Value) -> None:
        led_us.set(cell, where(last_db > 0.0, minimum(length_us - since_us, needed_us), 0))

    for _ in k.each(True):
        best_db = k.var(0.0)
        for cell in k.loop(cells):
            first_db, last_db = lead_db(cell, serving)
            led, leads, turn_us = first_db > 0.0, last_db > 0.0, crossing_us(first_db, last_db)
            since_us, until_us = where(led, -led_us[cell], turn_us), where(leads, length_us, turn_us)
            due_us = maximum(since_us + needed_us, free_us)
            sooner = (due_us < trigger_us) | ((due_us == trigger_us) & (last_db > best_db))
            wins = (led | leads) & (due_us < until_us) & sooner
            trigger_us.set(due_us, wins)
            neighbour.set(cell, wins)
            best_db.set(last_db, wins)
            carry(cell, last_db, since_us)
        for _ in k.when(trigger_us < NEVER_US):  # the timers start again, against the new cell
            for cell in k.loop(cells):
                first_db, last_db = lead_db(cell, neighbour.now)
                carry(cell, last_db, maximum(crossing_us(first_db, last_db), trigger_us))
    return trigger_us.now, neighbour.now


class _LinkMonitor:
    """Judges a cell by the SINR of its reference signals, which all cells always send (TS 38.331, 5.3.10)."""

    def __init__(self, step: Step, cells: Cells, least_db: float) -> None:
        k, parameters = step.k, step.parameters
        self._step, self._cells, self._least = step, cells, k.number(10 ** (least_db / 10))
        self._density = from_db(parameters["gnb_power_dbm"] - parameters["tx_power_dbm"])
        self._density *= k.number(REFERENCE_PRB / carrier_prbs(step.config.carrier))
        self._failing_us = k.field("failing_us")

    def _is_good(self, cell: Value) -> Value:
        snrs, density = self._cells.snrs, self._density
        others = [where(cell == other, 0.0, snrs[other]) for other in range(snrs.length)]
        return snrs[cell] * density >= (sum(others[1:], others[0]) * density + 1.0) * self._least

    def failure(
        self, serving: Value, attached: Value, free_us: Value, handover_us: Value
    ) -> tuple[Value, Value]:
        """When the robot gives up its link or ends its search, and when it is on the air. Or `NEVER_US`."""
        k, phy, length_us = self._step.k, self._step.config.phy, self._step.clock.length_us
        searches, found = free_us == NEVER_US, self._is_good(self._cells.best)
        due_us = free_us + maximum(k.number(microseconds(phy.link_failure_ms)) - self._failing_us, 0)
        fails = attached & ~self._is_good(serving) & (due_us < minimum(length_us, handover_us))
        count(k, "", link_failures=to_int(fails))
        change_us = where(fails, due_us, where(attached & searches & found, 0, NEVER_US))
        return change_us, where(found, change_us + k.number(microseconds(phy.reestablishment_ms)), NEVER_US)

    def watch(self, serving: Value, is_new: Value, resume_us: Value) -> None:
        """T310 runs while the link that ends the step is bad, and on the air."""
        step, before_us = self._step, where(is_new, 0, self._failing_us)
        failing = step.healthy & ~self._is_good(serving)
        self._failing_us.set(where(failing, before_us + maximum(step.clock.length_us - resume_us, 0), 0))
