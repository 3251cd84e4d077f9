"""Which cell serves each robot: the strongest at first, and then by event A3 (TS 38.331, 5.5.4.4)."""

from net_core._config.channel import has_sight
from net_core._config.config import NRConfig
from net_core._config.site import SiteConfig
from net_core._lanes import Machine, Value, maximum, where
from net_core._model.clock import Clock
from net_core._model.draws import Key
from net_core._model.functions import from_db
from net_core._model.link import Attachment
from net_core._model.nr.plan import microseconds
from net_core._model.parameters import Parameters
from net_core._model.radio import Budget, Trail, read_pose
from net_core._model.site.background import place_users
from net_core._model.site.propagation import Propagation
from net_core._nr.scenarios import SCENARIOS

DEFAULT_K_DB = 7.0


def attach(
    k: Machine,
    config: NRConfig,
    site: SiteConfig,
    parameters: Parameters,
    clock: Clock,
    key: Key,
    healthy: Value,
) -> tuple[Budget, Attachment]:
    """Measure every cell, once a step and without fading, and settle on one. `key` is the episode's."""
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
    hands_over, pause_us = _handover(k, site, clock, leads, best.now)
    source, moves = serving.now, hands_over | (healthy & (serving < 0))
    serving.set(best, moves)
    k.output("serving_cell").set(0, serving)

    snr_db = where(moves, best_db, own_db)
    return Budget(snr_db, moved_m2.now), Attachment(
        site=site,
        cell=serving.now,
        source=source,
        handed_over=hands_over,
        pause_us=pause_us,
        snrs=snrs,
        path_loss_db=propagation.budget_db - snr_db,
        direct=_direct_and_scattered(site, where(moves, best_sight, own_sight)),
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
