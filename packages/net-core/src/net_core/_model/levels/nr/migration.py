"""Carries a state of revision 0 of L2, which scheduled RBG by RBG, over to today's."""

import re

import numpy as np

from net_core._config.config import NRConfig, step_us
from net_core._config.parameters import ends
from net_core._config.site import background_users
from net_core._model.clock import STEP_MASK, microseconds
from net_core._model.levels.nr.frame import pattern_of
from net_core._model.levels.nr.lena import RLC_TIMER_US
from net_core._model.registry import Fields
from net_core._model.traffic.queue import NEVER_US

# In each direction: the queue, the counters, and what 5G-LENA's RLC and link adaptation remember.
_KEPT = re.compile(
    r"queue.*|(sent|tail|last_start|expired|stale)_offset|information_age_steps|count\..*|excess\..*"
    r"|available_s|cell_airtime_s|stranded_bytes|mcs"
)


def migrate(saved: Fields, config: NRConfig, revision: int) -> Fields:
    """The MAC starts afresh, as in a handover, and sends again from the first byte that was not decoded."""
    # The queue of a direction that the config lacks stays, so that it cannot vanish unnoticed.
    fields = {
        name: x
        for name, x in saved.items()
        if name.endswith(".queued") or not name.startswith(("uplink.", "downlink."))
    }
    link: Fields = {}
    if "serving_cell" in saved:
        link = {"cell": saved["serving_cell"], "link_number": (saved["serving_cell"] >= 0).astype(np.int32)}
        fields |= _measurements(saved) | {"link_number": link["link_number"]}
    steps = saved["step_wraps"].astype(object) * (STEP_MASK + 1) + saved["step"].astype(object)
    now_us = steps * step_us(config) // 1
    for direction in ("uplink", "downlink") if config.downlink else ("uplink",):
        prefix = f"{direction}."
        old = {name.removeprefix(prefix): x for name, x in saved.items() if name.startswith(prefix)}
        new = {name: x for name, x in old.items() if _KEPT.fullmatch(name)} | link
        new["sent_offset"] = new["seen_offset"] = _first_undecoded(old)
        new.setdefault("expired_offset", new["sent_offset"])
        timers = _frame(config, direction, now_us, old["sent_offset"].shape[1]) | _timers(
            old, config, direction
        )
        new |= {name: x.astype(np.int32) for name, x in timers.items()}
        fields |= {prefix + name: x for name, x in new.items()}
    return fields


def _measurements(saved: Fields) -> Fields:
    """Each [E, C, R]. Revision 0 had one A3 timer, for the strongest neighbour."""
    snr_db = (10 * np.log10(np.maximum(saved["cell_snr"], 1e-12))).round(2)  # alike with any NumPy's log
    leads = np.arange(snr_db.shape[1])[:, None] == saved["a3_candidate"][:, None]
    return {"cell_snr_db": snr_db, "cell_ended_db": snr_db, "a3_led_us": leads * saved["a3_led_us"][:, None]}


def _first_undecoded(old: Fields) -> np.ndarray:
    """[E, R]: the offset of the first byte that waits for HARQ or for RLC, or was never sent."""
    sent, processes = old["sent_offset"], old["harq_start"].shape[1]
    order = (np.arange(processes)[:, None] - old["harq_first"][:, None]) % processes
    waits = (order < old["harq_waiting"][:, None]) & (old["harq_payload_bytes"] > 0)
    behind = np.where(waits, sent[:, None] - old["harq_start"], 0).max(1)
    if "rlc_gap_bytes" in old:
        behind = np.maximum(behind, np.where(old["rlc_gap_bytes"] > 0, sent - old["rlc_gap_start"], 0))
    return sent - behind


def _frame(config: NRConfig, direction: str, now_us: np.ndarray, lanes: int) -> Fields:
    """What follows from the episode's time, `now_us` [E]: the next slot, CQI report and configured grants."""
    pattern = pattern_of(config.carrier, config.mac, direction == "uplink")
    starts_us, phase_us = np.array(pattern.starts_us), (now_us % pattern.period_us).astype(int)[:, None]
    first = starts_us.searchsorted(phase_us)

    def start_us(ahead: np.ndarray | int) -> np.ndarray:
        laps, place = np.divmod(first + ahead, len(starts_us))
        return laps * pattern.period_us + starts_us[place] - phase_us

    report_us, delay_us = microseconds(config.phy.report_period_ms), microseconds(config.phy.report_delay_ms)
    fields = {
        "slot_place": first[:, 0] % len(starts_us),
        "slot_start_us": start_us(0)[:, 0],
        "cqi_due_us": (delay_us - now_us) % report_us,
    }
    if config.mac.configured_grant_period_ms is not None:
        period_us = microseconds(ends(config.mac.configured_grant_period_ms)[0])
        turns = max(period_us * len(starts_us) // pattern.period_us, 1)
        fields["configured_grant_due_us"] = start_us(np.arange(lanes) % turns)
    return fields


def _timers(old: Fields, config: NRConfig, direction: str) -> Fields:
    """Revision 0 counted time from the episode's start, and today's counts from the step's."""
    origin_us, timers = old["origin_us"], {}
    if "request_due_us" in old:
        timers["request_due_us"] = old["request_due_us"] - origin_us
    if "rlc_timer_us" in old:
        timers["rlc_timer_us"] = np.clip(old["rlc_timer_us"] - origin_us[:, None], 0, 2 * RLC_TIMER_US)
    sends = np.zeros(old["sent_offset"].shape[1], bool)
    sends[[n for n, user in enumerate(background_users(config.site)) if user.direction == direction]] = True
    due_us = old.get("background_due_us", origin_us[:, None]) - origin_us[:, None]
    timers["background_due_us"] = np.where(sends, due_us, NEVER_US)
    if "background_frame" in old:
        timers["background_bursts"] = old["background_frame"]
    return timers
