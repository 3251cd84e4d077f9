"""Carries a state of revision 0 of L2, which scheduled RBG by RBG, over to today's."""

import re

import numpy as np

from net_core._config.config import NRConfig
from net_core._config.parameters import ends
from net_core._config.site import background_users
from net_core._model.clock import microseconds
from net_core._model.levels.nr.frame import Pattern, pattern_of
from net_core._model.registry import Fields
from net_core._model.traffic.queue import NEVER_US

# In each direction: the queue, the counters, and what 5G-LENA's RLC and link adaptation remember.
_KEPT = re.compile(
    r"queue.*|(sent|tail|last_start|expired|stale)_offset|information_age_steps|count\..*|excess\..*"
    r"|available_s|cell_airtime_s|stranded_bytes|mcs"
)


def migrate(saved: Fields, config: NRConfig, revision: int) -> Fields:
    """The MAC starts afresh, as in a handover, and what it had in flight is sent again."""
    directions = ("uplink", "downlink") if config.downlink else ("uplink",)
    fields = {name: x for name, x in saved.items() if not name.startswith(("uplink.", "downlink.", "a3_"))}
    if "cell_snr" in saved:
        fields["cell_snr_db"] = (10 * np.log10(np.maximum(saved["cell_snr"], 1e-12))).round(2)
        fields["cell_ended_db"] = fields["cell_snr_db"]
        fields["link_number"] = (saved["serving_cell"] >= 0).astype(np.int32)
    for direction in directions:
        prefix = f"{direction}."
        old = {name.removeprefix(prefix): x for name, x in saved.items() if name.startswith(prefix)}
        pattern = pattern_of(config.carrier, config.mac, direction == "uplink")
        new = {name: x for name, x in old.items() if _KEPT.fullmatch(name)} | _timers(
            old, config, direction, pattern
        )
        new["sent_offset"] = new["seen_offset"] = _first_undecoded(old)
        new.setdefault("expired_offset", new["sent_offset"])
        fields |= {prefix + name: x for name, x in new.items()}
    # A direction that the config lacks must not vanish unnoticed.
    return {name: x for name, x in saved.items() if name.endswith(".queued")} | fields


def _first_undecoded(old: Fields) -> np.ndarray:
    """[E, R]: the offset of the first byte that waits for HARQ or for RLC, or was never sent."""
    sent, processes = old["sent_offset"], old["harq_start"].shape[1]
    order = (np.arange(processes)[:, None] - old["harq_first"][:, None]) % processes
    waits = (order < old["harq_waiting"][:, None]) & (old["harq_payload_bytes"] > 0)
    behind = np.where(waits, sent[:, None] - old["harq_start"], 0).max(1)
    if "rlc_gap_bytes" in old:
        behind = np.maximum(behind, np.where(old["rlc_gap_bytes"] > 0, sent - old["rlc_gap_start"], 0))
    return sent - behind


def _timers(old: Fields, config: NRConfig, direction: str, pattern: Pattern) -> Fields:
    """Revision 0 counted time from the episode's start, and today's counts from the step's."""
    origin_us, lanes = old["origin_us"], old["sent_offset"].shape[1]
    phase_us = old.get("phase_us", np.zeros_like(origin_us)) % pattern.period_us
    starts_us = np.array([*pattern.starts_us, pattern.starts_us[0] + pattern.period_us])
    place = starts_us.searchsorted(phase_us)
    timers = {"slot_place": place % len(pattern.starts_us), "slot_start_us": starts_us[place] - phase_us}
    if "request_due_us" in old:
        timers["request_due_us"] = np.maximum(old["request_due_us"] - origin_us, 0)
    if config.mac.configured_grant_period_ms is not None:
        period_us = microseconds(ends(config.mac.configured_grant_period_ms)[0])
        turns_us = np.arange(lanes) * (pattern.period_us // len(pattern.starts_us)) % period_us
        timers["configured_grant_due_us"] = timers["slot_start_us"][:, None] + turns_us
    sends = [user.direction == direction for user in background_users(config.site)]
    due_us = np.maximum(old.get("background_due_us", 0) - origin_us[:, None], 0)
    timers["background_due_us"] = np.where(sends + [False] * (lanes - len(sends)), due_us, NEVER_US)
    return {name: x.astype(np.int32) for name, x in timers.items()}
