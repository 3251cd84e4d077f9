"""Which cell serves each robot: the strongest at first, and then by event A3 (TS 38.331, 5.5.4.4)."""

from typing import Any

from net_core._config.channel import has_sight
from net_core._config.checks import check_items
from net_core._config.config import NRConfig
from net_core._config.parameters import Position, ends
from net_core._config.site import SiteConfig, background_users, check_positions
from net_core._lanes import Machine, Value, maximum, where
from net_core._lanes.draws import Key
from net_core._lanes.maths import from_db
from net_core._model.channel.budget import Attachment, Budget, Trail, budget_parameters, read_pose
from net_core._model.channel.propagation import Propagation
from net_core._model.clock import Clock, microseconds
from net_core._model.parameters import Parameter
from net_core._model.step import Step
from net_core._standards.scenarios import SCENARIOS

DEFAULT_K_DB = 7.0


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


def place_users(k: Machine, site: SiteConfig, episode_key: Key, pose_m: list[Value]) -> list[Value]:
    """`pose_m`, with the background users' own positions in their lanes."""
    users = background_users(site)
    if not users:
        return pose_m
    key = episode_key.fold("background").fold(k.robot)
    spans = k.table("background_positions_m", [list(map(ends, user.position_m)) for user in users], float)
    low, high = ([spans[k.robot * 6 + (2 * axis + end)] for axis in range(3)] for end in (0, 1))
    return [
        where(k.robot < len(users), low[axis] + key.uniform(axis) * (high[axis] - low[axis]), pose_m[axis])
        for axis in range(3)
    ]


def attach(step: Step, site: SiteConfig) -> Budget:
    """Measure every cell, once a step and without fading, and settle on one."""
    k, config, parameters, key, healthy = step.k, step.config, step.parameters, step.episode_key, step.healthy
    cells = len(site.gnb_positions_m)
    trail, propagation = Trail(k), Propagation(k, config, site, parameters, key)
    serving, snrs = k.field("serving_cell", -1, "half"), k.array("cell_snr", cells, float)
    own_db, best_db, best = k.var(0.0), k.var(-1e9), k.var(0)
    own_sight, best_sight, moved_m2 = k.var(False), k.var(False), k.var(0.0)
    for _ in k.when(healthy):
        route = trail.route(place_users(k, site, key, read_pose(k)))
        for cell in k.loop(cells):
            snr_db, in_sight = propagation.to(cell, route)
            snrs.set(cell, from_db(snr_db))
            own, better = serving == cell, snr_db > best_db
            own_db.set(snr_db, own)
            own_sight.set(in_sight, own)
            best_db.set(snr_db, better)
            best_sight.set(in_sight, better)
            best.set(cell, better)
        moved_m2.set(route.moved_m2)
        trail.follow(route)
    trail.lose(~healthy)

    leads = healthy & (serving >= 0) & (best_db > own_db + site.hysteresis_db)
    hands_over, pause_us = _handover(k, site, step.clock, leads, best.now)
    source, moves = serving.now, hands_over | (healthy & (serving < 0))
    serving.set(best, moves)
    k.output("serving_cell").set(0, serving)

    snr_db = where(moves, best_db, own_db)
    return Budget(
        snr_db,
        moved_m2.now,
        Attachment(
            site=site,
            cell=serving.now,
            source=source,
            handed_over=hands_over,
            pause_us=pause_us,
            snrs=snrs,
            path_loss_db=propagation.budget_db - snr_db,
            direct=_direct_and_scattered(site, where(moves, best_sight, own_sight)),
        ),
    )


def _handover(k: Machine, site: SiteConfig, clock: Clock, leads: Value, best: Value) -> tuple[Value, Value]:
    """Whether a handover begins with this step, and how much of an interruption is left at its start."""
    candidate, led_us = k.field("a3_candidate", -1, "half"), k.field("a3_led_us")
    pause_us, count = k.field("interruption_us"), k.field("handovers")
    led_us.set(where(leads & (candidate == best), led_us + clock.length_us, 0))
    hands_over = leads & (led_us >= microseconds(site.time_to_trigger_ms))
    candidate.set(where(leads & ~hands_over, best, -1))
    count.add(1, hands_over)
    k.output("handovers").set(0, count)
    left_us = where(hands_over, microseconds(site.interruption_ms), pause_us)
    pause_us.set(maximum(left_us - clock.length_us, 0))
    return hands_over, left_us


def _direct_and_scattered(site: SiteConfig, in_sight: Value) -> tuple[Value, Value] | None:
    channel = site.channel
    if not has_sight(channel):
        return None
    usual_db = SCENARIOS[channel.model].rician_k_db if channel.model in SCENARIOS else DEFAULT_K_DB
    ratio = 10 ** ((usual_db if channel.rician_k_db is None else channel.rician_k_db) / 10)
    return where(in_sight, (ratio / (ratio + 1)) ** 0.5, 0.0), where(in_sight, (ratio + 1) ** -0.5, 1.0)
