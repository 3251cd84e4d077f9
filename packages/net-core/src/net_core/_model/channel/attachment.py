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
from net_core._model.traffic.queue import NEVER_US


def attach(step: Step) -> Budget:
    k, site, phy, length_us = step.k, step.config.site, step.config.phy, step.clock.length_us
    if site is None and phy.link_failure_db is None:
        return link_budget(step)
    cells = measure(step)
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
    if phy.link_failure_db is not None:
        failure_us, recovery_us = _link_failure(step, cells, serving, attached, earlier_resume_us, change_us)
        failed = failure_us < NEVER_US
        hands_over &= ~failed
        target, change_us = where(failed, cells.best, target), minimum(change_us, failure_us)
        resume_us = where(failed, recovery_us, resume_us)

    changes = change_us < NEVER_US
    serving.set(target, changes)
    link_number.add(1, changes)
    resume_us = where(changes, resume_us, earlier_resume_us)
    pause_us.set(where(resume_us == NEVER_US, NEVER_US, maximum(resume_us - length_us, 0)))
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
    for _ in k.each(True):
        own_db, best_db = [array[serving] + hysteresis_db for array in (began_db, ended_db)], k.var(0.0)
        for cell in k.loop(cells):
            first_db, last_db = began_db[cell] - own_db[0], ended_db[cell] - own_db[1]
            led, leads = attached & (first_db > 0.0), attached & (last_db > 0.0)
            share = first_db / where(led ^ leads, first_db - last_db, 1.0)
            crossing_us = to_int(where(led ^ leads, share, 0.0) * to_float(length_us))
            since_us, until_us = where(led, -led_us[cell], crossing_us), where(leads, length_us, crossing_us)
            due_us = maximum(since_us + needed_us, free_us)
            sooner = (due_us < trigger_us) | ((due_us == trigger_us) & (last_db > best_db))
            wins = (led | leads) & (due_us < until_us) & sooner
            trigger_us.set(due_us, wins)
            neighbour.set(cell, wins)
            best_db.set(last_db, wins)
            led_us.set(cell, where(leads, minimum(length_us - since_us, needed_us), 0))
        for _ in k.when(trigger_us < NEVER_US):
            for cell in k.loop(cells):
                led_us.set(cell, 0)
    return trigger_us.now, neighbour.now


def _link_failure(
    step: Step, cells: Cells, serving: Value, attached: Value, free_us: Value, handover_us: Value
) -> tuple[Value, Value]:
    """When the robot gives up its link or ends its search, and when it is back on the air. Or `NEVER_US`.

    It judges a cell by the SINR of its reference signals, which every cell always sends (TS 38.331, 5.3.10).
    """
    k, phy, parameters, length_us = step.k, step.config.phy, step.parameters, step.clock.length_us
    assert phy.link_failure_db is not None
    density = from_db(parameters["gnb_power_dbm"] - parameters["tx_power_dbm"])
    density *= k.number(REFERENCE_PRB / carrier_prbs(step.config.carrier))
    least = k.number(10 ** (phy.link_failure_db / 10))

    def is_good(cell: Value) -> Value:
        others = [where(cell == other, 0.0, cells.snrs[other]) for other in range(cells.snrs.length)]
        return cells.snrs[cell] * density >= (sum(others[1:], others[0]) * density + 1.0) * least

    searches, found = free_us == NEVER_US, is_good(cells.best)
    failing_us, failing = k.field("failing_us"), attached & ~searches & ~is_good(serving)
    due_us = free_us + k.number(microseconds(phy.link_failure_ms)) - failing_us
    fails = failing & (due_us < minimum(length_us, handover_us))
    goes_on = failing & ~fails & (handover_us == NEVER_US)
    failing_us.set(where(goes_on, failing_us + maximum(length_us - free_us, 0), 0))
    count(k, "", link_failures=to_int(fails))
    change_us = where(fails, due_us, where(attached & searches & found, 0, NEVER_US))
    return change_us, where(found, change_us + k.number(microseconds(phy.reestablishment_ms)), NEVER_US)
