"""A robot's link in one direction: its cell, its power, its fading, and whether it is on the air."""

import math
from collections.abc import Iterator

from net_core._lanes import Value, Var, maximum, minimum, to_float, to_int, where
from net_core._lanes.maths import from_db, log2, reciprocal, to_db
from net_core._model.channel.budget import REFERENCE_PRB
from net_core._model.channel.multipath import Multipath, scatterings
from net_core._model.clock import to_microseconds
from net_core._model.direction import Direction
from net_core._model.levels.nr.frame import Frame, Slot
from net_core._model.traffic.queue import NEVER_US

_LONGEST_CALM_US = 1e6  # after which the time to an outage is drawn again, so that a new rate takes effect


class Outages:
    """Each robot's own, at Poisson times. Both directions make the same draws, and so fail together."""

    def __init__(self, direction: Direction, frame: Frame) -> None:
        k, parameters = direction.k, direction.parameters
        self._k, self._key = k, direction.episode_key.fold("outages")
        self._per_us = parameters["outage_rate_hz"] * 1e-6
        self._length_us = to_microseconds(parameters["outage_ms"])
        self._draws, self._begins = k.field("outage_draws"), k.field("outage_begins", 0, "half")
        self.next_us, self.end_us = frame.timer("outage_next_us", 0), frame.timer("outage_end_us", 0)

    def advance(self, slot: Slot) -> None:
        k = self._k
        for _ in k.when(slot.start_us >= self.next_us):
            k.note("outage", self._begins != 0, now_us=self.next_us)
            self.end_us.set(self.next_us + self._length_us, self._begins != 0)
            draw = self._key.fold(k.visible_index).uniform(self._draws)
            hazard = maximum(log2(1.0 - draw) * -math.log(2), 0.0)
            self._begins.set(to_int(hazard < self._per_us * _LONGEST_CALM_US))  # never at a rate of 0
            calm_us = where(self._begins != 0, hazard / maximum(self._per_us, 1e-18), _LONGEST_CALM_US)
            self.next_us.add(maximum(to_int(calm_us), 1))
            self._draws.add(1)


class Connection:
    """Without an attachment or outages, nothing here changes within a step.

    Attributes:
        cell: Which serves the robot now, in a site of several.
        snr: Linear, at one antenna without fading, with all of the sender's power in 10 PRBs.
        in_sight: None where no link can be.
        even_prbs: Over how many PRBs the sender spreads its power, or None for those of each grant.
        cap_db: Power control's limit to the density, over that of `snr`. None without it.
    """

    def __init__(self, direction: Direction, frame: Frame, even_power: bool) -> None:
        k, config, parameters = direction.k, direction.config, direction.parameters
        self._direction, self._attachment = direction, direction.budget.attachment
        self.cells = len(config.site.gnb_positions_m) if config.site else 1
        self.even_prbs = frame.pattern.n_prb if even_power else None
        self._even_share = k.number(REFERENCE_PRB / frame.pattern.n_prb)
        self.gain: Value | float = 1.0  # over the uplink's SNR
        if not direction.uplink:
            self.gain = from_db(parameters["gnb_power_dbm"] - parameters["tx_power_dbm"])
        self.snr, self.on_air = (
            k.var(from_db(direction.budget.snr_db) * self.gain),
            k.var(direction.healthy),
        )
        self.in_sight = k.var(False) if config.carrier.fading and len(scatterings(config)) > 1 else None
        controlled = direction.uplink and config.site is not None and config.site.p0_dbm is not None
        self.cap_db = k.var(0.0) if controlled else None
        self._outages = None if config.phy.outage_rate_hz is None else Outages(direction, frame)
        if self._attachment is not None:
            self.cell, self._link_number = k.field("cell", -1, "half"), k.field("link_number")
        self.fading = None
        if config.carrier.fading:
            shared = direction.uplink or config.carrier.duplex == "tdd"
            key = direction.episode_key.fold("multipath" if shared else "downlink multipath")
            self.fading = Multipath(k, config, key, direction.budget.moved_m2, direction.clock.length_us)

    def share(self, prbs: Value) -> Value:
        """A grant's power density over that of `snr`."""
        if self.even_prbs:
            return self._even_share
        share = reciprocal(to_float(maximum(prbs, 1))) * float(REFERENCE_PRB)
        return share if self.cap_db is None else minimum(share, from_db(self.cap_db))

    def changes(self, slot: Slot) -> Iterator[None]:
        """Run the body where a handover or a failure ends the robot's link now."""
        k, attachment = self._direction.k, self._attachment
        if attachment is None:
            return
        due = (self._link_number != attachment.link_number) & (slot.start_us >= attachment.change_us)
        if self.cells > 1 or self._direction.config.phy.link_failure_db is not None:
            for _ in k.when(due & (self.cell >= 0)):
                cells = {"source": self.cell, "target": attachment.cell}
                k.note("handover", now_us=attachment.change_us, failed=attachment.failed, **cells)
                yield
        self.cell.set(attachment.cell, due)
        self._link_number.set(attachment.link_number, due)

    def follow(self, slot: Slot) -> Value | None:
        """Bring the attributes up to date, and return when they may next change."""
        attachment, now_us = self._attachment, slot.start_us
        if self.fading is not None:
            self.fading.tune(1 if attachment is None else self._link_number)
        ends_us, next_us = [], []
        if attachment is not None:
            self._measure(attachment.snrs[self.cell], attachment.sights)
            waits = self._link_number != attachment.link_number
            ends_us.append(where(waits, attachment.earlier_resume_us, attachment.resume_us))
            next_us.append(where(waits, attachment.change_us, NEVER_US))
        if self._outages is not None:
            self._outages.advance(slot)
            ends_us.append(self._outages.end_us)
            next_us.append(self._outages.next_us)
        if not ends_us:
            return None
        resume_us = maximum(ends_us[0], ends_us[-1])
        self.on_air.set(self._direction.healthy & (now_us >= resume_us))
        outage = self._outages is not None and resume_us == self._outages.end_us
        self._direction.k.note(
            "off the air", now_us < resume_us, now_us=now_us, until_us=resume_us, outage=outage
        )
        return minimum(where(now_us < resume_us, resume_us, NEVER_US), minimum(next_us[0], next_us[-1]))

    def _measure(self, uplink_snr: Value, sights: Value) -> None:
        self.snr.set(uplink_snr * self.gain)
        if self.in_sight is not None:
            self.in_sight.set(((sights >> maximum(self.cell, 0)) & 1) != 0)
        if self.cap_db is not None:
            self._control_power(self.cap_db, uplink_snr)

    def _control_power(self, cap_db: Var, uplink_snr: Value) -> None:
        """TS 38.213, 7.1.1, with an open loop."""
        k, config, parameters = self._direction.k, self._direction.config, self._direction.parameters
        assert config.site is not None and config.site.p0_dbm is not None
        power_dbm = parameters["tx_power_dbm"]
        path_loss_db = power_dbm - parameters["noise_dbm"] - to_db(maximum(uplink_snr, 1e-12))
        width_db = 10 * math.log10(REFERENCE_PRB << config.carrier.numerology)
        target_dbm = path_loss_db * k.number(config.site.path_loss_compensation)
        cap_db.set(target_dbm + k.number(config.site.p0_dbm + width_db) - power_dbm)
