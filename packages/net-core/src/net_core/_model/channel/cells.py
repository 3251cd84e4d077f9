"""What each robot receives from every cell in this step, without fading."""

from typing import Any, NamedTuple

from net_core._config.checks import check_items
from net_core._config.config import NRConfig
from net_core._config.parameters import Position, ends
from net_core._config.site import background_users, check_positions
from net_core._lanes import Array, Value, to_int, where
from net_core._lanes.maths import from_db
from net_core._model.channel.budget import Trail, budget_parameters, link_budget, read_pose
from net_core._model.channel.propagation import Propagation
from net_core._model.parameters import Parameter
from net_core._model.step import Step


class Cells(NamedTuple):
    """The arrays have a place for each cell. SNRs are the uplink's, with all power in 10 PRBs.

    Attributes:
        snrs, snrs_db: Of this step.
        began_db, ended_db: At the step's first and last pose. Only a site of several cells has them.
        sights: Bit n says whether cell n is in sight.
        best: The strongest cell.
    """

    snrs: Array
    snrs_db: Array
    began_db: Array | None
    ended_db: Array | None
    sights: Value
    best: Value
    moved_m2: Value


def site_parameters(config: NRConfig) -> list[Parameter]:
    """Those of the link budget, and a site's base stations."""
    if config.site is None:
        return budget_parameters(config)
    cells, mapped = len(config.site.gnb_positions_m), config.site.channel.radio_map is not None

    def check(name: str, value: Any) -> tuple[Position, ...]:
        if mapped:
            raise ValueError(f"{name} was given, but a radio map's base stations cannot move")
        check_items(name, value, f"a position for each of the {cells} cells", cells, cells)
        return check_positions(name, value)

    return [
        *budget_parameters(config),
        Parameter("gnb_positions_m", config.site.gnb_positions_m, check, (cells, 3)),
    ]


def positions(step: Step) -> list[Value]:
    """The input `poses`, with the background users' own positions in their lanes."""
    k, users, pose_m = step.k, background_users(step.config.site), read_pose(step.k)
    if not users:
        return pose_m
    key = step.episode_key.fold("background").fold(k.robot)
    spans = k.shared_table(
        "background_positions_m", [list(map(ends, user.position_m)) for user in users], float
    )
    low, high = ([spans[k.robot * 6 + (2 * axis + end)] for axis in range(3)] for end in (0, 1))
    return [
        where(k.robot < len(users), low[axis] + key.uniform(axis) * (high[axis] - low[axis]), pose_m[axis])
        for axis in range(3)
    ]


def measure(step: Step, frequency_ghz: float) -> Cells:
    """A robot that sits the step out keeps its last measurements."""
    k, site = step.k, step.config.site
    count = len(site.gnb_positions_m) if site else 1
    snrs, snrs_db = k.array("cell_snr", count, float), k.array("cell_snr_db", count, float)
    if site is None:
        budget = link_budget(step)
        snrs.set(0, from_db(budget.snr_db))
        snrs_db.set(0, budget.snr_db)
        return Cells(snrs, snrs_db, None, None, k.lift(0, int), k.lift(0, int), budget.moved_m2)

    began_db, ended_db = (
        k.array(f"cell_{name}_db", count, float) if count > 1 else None for name in ("began", "ended")
    )
    trail, propagation = Trail(k), Propagation(k, frequency_ghz, site, step.parameters, step.episode_key)
    sights, best, moved_m2 = k.var(0), k.var(0), k.var(0.0)
    for _ in (k.when if site.channel.robot_loss_db else k.each)(step.healthy):
        route, best_db = trail.route(positions(step)), k.var(-1e9)
        for cell in k.loop(count):
            reception = propagation.to(cell, route)
            snrs.set(cell, from_db(reception.snr_db))
            snrs_db.set(cell, reception.snr_db)
            if began_db is not None and ended_db is not None:
                began_db.set(cell, ended_db[cell])
                ended_db.set(cell, reception.end_db)
            sights.add(to_int(reception.in_sight) << cell)
            best.set(cell, reception.snr_db > best_db)
            best_db.set(reception.snr_db, reception.snr_db > best_db)
        moved_m2.set(route.moved_m2)
        trail.follow(route)
    trail.lose(~step.healthy)
    return Cells(snrs, snrs_db, began_db, ended_db, sights.now, best.now, moved_m2.now)
