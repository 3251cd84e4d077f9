"""Which access point serves each robot, whether it is on the air, and what it receives."""

import math
from collections.abc import Iterator

from net_core._config.config import NRConfig
from net_core._config.wifi import WifiConfig, fades
from net_core._lanes import Array, Value, maximum, minimum, to_float, to_int, where
from net_core._lanes.maths import from_db, to_db
from net_core._model.channel.budget import Attachment, Budget
from net_core._model.channel.cells import measure
from net_core._model.channel.multipath import Band, Multipath, scatterings
from net_core._model.clock import to_microseconds
from net_core._model.levels.wifi.receiver import PREAMBLE_SINR_DB
from net_core._model.step import Step
from net_core._model.traffic.queue import NEVER_US


def access_points(config: NRConfig) -> int:
    return len(config.site.gnb_positions_m) if config.site else 1


def sensitivity_dbm(wifi: WifiConfig) -> float:
    """Over the whole channel."""
    return wifi.sensitivity_dbm + 10 * math.log10(wifi.bandwidth_mhz / 20)


def sensitivity_db(step: Step) -> Value:
    """The least SNR of a frame that anyone notices."""
    least_dbm = step.k.number(sensitivity_dbm(step.config.wifi))
    return maximum(least_dbm - step.parameters["noise_dbm"], PREAMBLE_SINR_DB)


def downlink_gain_db(step: Step) -> Value:
    return step.parameters["ap_power_dbm"] - step.parameters["tx_power_dbm"]


def _least_uplink_db(step: Step) -> Value:
    """At which both ends hear each other."""
    return sensitivity_db(step) - minimum(downlink_gain_db(step), 0.0)


def associate(step: Step) -> Budget:
    """The strongest access point at first, and then another when the robot roams, once in a step at most."""
    k, cells = step.k, measure(step, step.config.wifi.frequency_ghz)
    serving, gap_us = k.field("serving_cell", -1, "half"), k.field("interruption_us")
    first, earlier_resume_us = step.healthy & (serving < 0), gap_us.now
    serving.set(cells.best, first)
    change_us, resume_us, roams = k.lift(0, int), earlier_resume_us, k.lift(False, bool)
    if cells.began_db is not None and cells.ended_db is not None:
        roam_us, target = _roaming(step, cells.began_db, cells.ended_db, serving.now)
        roam_us = maximum(roam_us, earlier_resume_us)
        roams = step.healthy & ~first & (roam_us < step.clock.length_us)
        serving.set(target, roams)
        change_us = where(roams, roam_us, 0)
        resume_us = where(roams, roam_us + to_microseconds(step.parameters["roam_gap_ms"]), resume_us)
    gap_us.set(maximum(resume_us - step.clock.length_us, 0))
    handovers = k.field("handovers")
    handovers.add(1, roams)
    if step.config.site is not None:
        k.output("handovers").set(0, handovers)
        k.output("serving_cell").set(0, serving)
    attachment = Attachment(
        cell=serving.now,
        link_number=handovers.now,
        change_us=change_us,
        failed=k.lift(False, bool),
        earlier_resume_us=earlier_resume_us,
        resume_us=resume_us,
        snrs=cells.snrs,
        sights=cells.sights,
    )
    snr_db = where(step.healthy, cells.snrs_db[serving], 0.0)
    return Budget(snr_db, cells.moved_m2, attachment, where(step.healthy, downlink_gain_db(step), 0.0))


def _roaming(step: Step, began_db: Array, ended_db: Array, serving: Value) -> tuple[Value, Value]:
    """When a robot leaves for the access point that is strongest at the step's end, or `NEVER_US`, and which.

    It does once its own is below the threshold and the other leads by the hysteresis, or once its own is out
    of range. Levels change evenly through the step.
    """
    k, parameters = step.k, step.parameters
    best, best_db = k.var(0), k.var(-1e9)
    for cell in k.loop(ended_db.length):
        best.set(cell, ended_db[cell] > best_db)
        best_db.set(maximum(best_db, ended_db[cell]))

    def positive_from_us(first_db: Value, last_db: Value) -> Value:
        crosses = (first_db <= 0.0) & (last_db > 0.0)
        share = where(crosses, first_db, 0.0) / where(crosses, first_db - last_db, 1.0)
        return where(last_db > 0.0, to_int(share * to_float(step.clock.length_us)), NEVER_US)

    least_db = _least_uplink_db(step)
    threshold_db = parameters["roam_threshold_dbm"] - parameters["noise_dbm"] - downlink_gain_db(step)
    own_db, other_db = ([db[cell] for db in (began_db, ended_db)] for cell in (serving, best))
    weak_us, lost_us = (
        positive_from_us(*(limit_db - db for db in own_db)) for limit_db in (threshold_db, least_db)
    )
    leads_db = [
        other - own - parameters["roam_hysteresis_db"] for own, other in zip(own_db, other_db, strict=True)
    ]
    roam_us = minimum(maximum(weak_us, positive_from_us(*leads_db)), lost_us)
    roam_us = maximum(roam_us, positive_from_us(*(db - least_db for db in other_db)))
    return where(best == serving, NEVER_US, roam_us), best.now


def band_of(config: NRConfig) -> Band:
    """The whole channel counts as one resource block."""
    wifi = config.wifi
    return Band(
        wifi.frequency_ghz,
        wifi.bandwidth_mhz * 1e6,
        1,
        wifi.spatial_streams,
        wifi.min_speed_mps,
        wifi.delay_spread_ns,
    )


class Association:
    """A robot's link within the step.

    Attributes:
        cell: Its access point now.
        on_air: False between two access points, out of range, and in a step that it sits out.
        due_us: When these may next change.
    """

    def __init__(self, step: Step, budget: Budget) -> None:
        k, config = step.k, step.config
        assert budget.attachment is not None
        self._k, self._healthy, self._attachment = k, step.healthy, budget.attachment
        self._least, self._gain_db = from_db(_least_uplink_db(step)), downlink_gain_db(step)
        self.cell, self._snr_db = k.field("cell", -1, "half"), k.var(0.0)
        self.on_air, self.due_us = k.var(False), k.var(0)
        self._directions, self._fading = step.directions, None
        if fades(config.wifi, config.site):
            band, key = band_of(config), step.episode_key.fold("multipath")
            self._fading = Multipath(k, config, key, budget.moved_m2, step.clock.length_us, band)
            self._has_sight = len(scatterings(config, band)) > 1
        self._tune()  # for a frame that ends as the step begins

    def _tune(self) -> Value:
        """To the robot's access point, whose linear SNR it returns."""
        snr = self._attachment.snrs[self.cell]
        self._snr_db.set(to_db(snr))
        if self._fading is not None:
            self._fading.tune(self.cell.now)
        return snr

    def snr_db(self, uplink: bool) -> Value:
        """Over the whole channel, without fading."""
        return self._snr_db.now if uplink else self._snr_db + self._gain_db

    def fading_db(self, time_us: Value) -> Value | float:
        """The mean in dB, across the channel and the spatial streams. It lasts through a frame."""
        if self._fading is None:
            return 0.0
        k = self._k
        in_sight = (self._attachment.sights >> maximum(self.cell, 0)) & 1 != 0 if self._has_sight else None
        points = self._fading.gains(time_us, in_sight, k.lift(0, int), k.lift(1, int))
        streams_db = [to_db(math.prod(gains[1:], start=gains[0])) for gains in zip(*points, strict=True)]
        return sum(streams_db[1:], streams_db[0]) * (1 / (len(points) * len(streams_db)))

    def follow(self, now_us: Value, is_idle: Value) -> Iterator[None]:
        """Bring the attributes up to date. The body runs where the robot roams, after its last frame."""
        k, attachment = self._k, self._attachment
        moves = (self.cell != attachment.cell) & (now_us >= attachment.change_us) & is_idle
        for _ in k.when(attachment.snrs.length > 1 and moves & (self.cell >= 0)):
            for _ in self._in_each_direction():
                k.note("handover", now_us=now_us, failed=False, source=self.cell, target=attachment.cell)
            yield
        self.cell.set(attachment.cell, moves)
        snr, settled = self._tune(), self.cell == attachment.cell
        from_us = where(settled, attachment.resume_us, attachment.earlier_resume_us)
        until_us = where(settled, NEVER_US, attachment.change_us)
        attached, in_range = (now_us >= from_us) & (now_us < until_us), snr >= self._least
        self.on_air.set(self._healthy & attached & in_range)
        self.due_us.set(where(now_us < from_us, from_us, where(now_us < until_us, until_us, NEVER_US)))
        for _ in self._in_each_direction():
            k.note("outage", attached & ~in_range, now_us=now_us)
            why = {"outage": attached, "out_of_range": attached}
            k.note("off the air", ~self.on_air, now_us=now_us, until_us=self.due_us, **why)

    def _in_each_direction(self) -> Iterator[None]:
        for name in self._directions:
            with self._k.namespace(f"{name}."):
                yield

    @property
    def is_leaving(self) -> Value:
        return self.cell != self._attachment.cell
