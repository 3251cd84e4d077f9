"""Link adaptation: CQI reports, the outer loop (OLLA), and from them each grant's width and format."""

from dataclasses import replace

import numpy as np

from net_core._lanes import Array, Machine, Value, clip, maximum, minimum, to_float, to_int, where
from net_core._lanes.maths import DB_PER_OCTAVE, from_db, log2, reciprocal
from net_core._model.channel.budget import REFERENCE_PRB
from net_core._model.clock import microseconds
from net_core._model.direction import Direction
from net_core._model.levels.nr.blocks import Blocks, Format, highest_mcs
from net_core._model.levels.nr.connection import Connection
from net_core._model.levels.nr.frame import Frame, Periodic, Slot
from net_core._model.levels.nr.interference import Interference
from net_core._model.levels.nr.rates import (
    CQI_LEVELS,
    DEMANDS,
    Fit,
    cqi_level,
    demand_level,
    rates_for,
)

# OLLA lowers its offset by a step after a failure. The step shrinks with each, so a new link settles soon.
FIRST_STEP_DB, STEP_DECAY, LAST_STEP_DB, MAX_OFFSET_DB = 2.0, 0.85, 0.5, 25.0
_UNREAD = -1e9
URGENT_BLER = 0.01  # the most that blocks with bytes of priority 0 aim at


class _OuterLoop:
    """OLLA, for one error target."""

    def __init__(self, k: Machine, prefix: str, target_bler: float) -> None:
        self.offset_db = k.field(f"{prefix}offset_db", 0.0)
        self._step_db = k.field(f"{prefix}olla_step_db", FIRST_STEP_DB)
        self._rise = k.number(target_bler / (1 - target_bler))

    def learn(self, decoded: Value, is_extreme: Value, counts: Value) -> None:
        """It rests where the format could not follow it."""
        learns = counts & ~(is_extreme & where(decoded, self.offset_db > 0.0, self.offset_db < 0.0))
        change_db = self._step_db * where(decoded, self._rise, -1.0)
        self.offset_db.set(clip(self.offset_db + change_db, -MAX_OFFSET_DB, MAX_OFFSET_DB), learns)
        self._step_db.set(maximum(self._step_db * STEP_DECAY, LAST_STEP_DB), learns & ~decoded)

    def restart(self) -> None:
        self.offset_db.set(0.0)
        self._step_db.set(FIRST_STEP_DB)


def _targets(direction: Direction) -> list[float]:
    """The error targets of ordinary blocks and, if there can be any, of urgent ones."""
    target = direction.config.phy.target_bler
    return [target, *[min(target, URGENT_BLER)] * (direction.streams[0].priority == 0)]


class _Tables:
    """The `Rates` of one way to spend the power, for each error target."""

    def __init__(
        self, direction: Direction, frame: Frame, blocks: Blocks, name: str, even_prbs: int | None
    ) -> None:
        k, config = direction.k, direction.config
        configs = [replace(config, phy=replace(config.phy, target_bler=x)) for x in _targets(direction)]
        rates = [rates_for(x, frame.pattern, blocks.table, even_prbs) for x in configs]
        formats, fits = (np.stack(tables, 1) for tables in zip(*rates, strict=True))
        self._formats: Array = k.table(f"{name} formats", formats, int, resizable=True)
        self._fits: Array = k.table(f"{name} fits", fits, int, resizable=True)
        self._widths = k.number(frame.pattern.n_prb + 1)

    def format(self, part: Value, prbs: Value, sinr_db: Value) -> Value:
        return self._formats[(part * self._widths + prbs) * CQI_LEVELS + cqi_level(sinr_db)]

    def fit(self, part: Value, demand_bytes: Value, sinr_db: Value) -> Fit:
        return Fit(
            self._fits[(part * CQI_LEVELS + cqi_level(sinr_db)) * DEMANDS + demand_level(demand_bytes)]
        )


class Adaptation:
    """A report is the carrier's mean gain when it was taken, over the mean noise and interference.

    Fading has no state, so a report is worked out only once a robot has something to send.

    Attributes:
        sinr_db: What the scheduler expects with all power in 10 PRBs, the ordinary OLLA offset included.
    """

    def __init__(
        self,
        direction: Direction,
        frame: Frame,
        blocks: Blocks,
        connection: Connection,
        interference: Interference | None,
    ) -> None:
        k, phy = direction.k, direction.config.phy
        self._k, self._phy, self._connection, self._interference = k, phy, connection, interference
        self._own = _Tables(direction, frame, blocks, "full power", connection.even_prbs)
        if connection.cap_db is not None:
            self._capped = _Tables(direction, frame, blocks, "capped power", REFERENCE_PRB)
            self._rbg_prb = k.number(direction.config.carrier.rbg_prb or 1)
        self._kinds = k.number(len(frame.pattern.symbols))
        self.sinr_db = k.var(_UNREAD)
        self._reports = None
        if connection.fading or interference:
            self._delay_us = k.number(microseconds(phy.report_delay_ms))
            period_us = k.number(microseconds(phy.report_period_ms))
            self._reports = Periodic(frame, "cqi", period_us, self._delay_us)
        targets = zip(("", "urgent_"), _targets(direction), strict=False)
        self._loops = [_OuterLoop(k, *target) for target in targets if phy.outer_loop]

    def begin(self, slot: Slot) -> None:
        if self._reports is None:
            return
        reported = self._reports.tick(slot)
        self.sinr_db.set(_UNREAD, reported)
        if self._interference is not None:
            for _ in self._k.when(reported):
                self._interference.measure(slot)

    def read_reports(self, needed: Value) -> None:
        connection = self._connection
        for _ in self._k.when(needed & (self.sinr_db == _UNREAD)):
            gain: Value | float = float(self._phy.rx_antennas)
            if connection.fading is not None and self._reports is not None:
                taken_us = self._reports.due_us - self._reports.period_us - self._delay_us
                gain = connection.fading.mean_gain(taken_us, connection.in_sight)
            sinr = connection.snr * gain
            if self._interference is not None:
                sinr *= reciprocal(self._interference.mean_rise(connection.cell))
            sinr_db = log2(maximum(sinr, 1e-12), coarse=True) * DB_PER_OCTAVE
            self.sinr_db.set(sinr_db + self._loops[0].offset_db if self._loops else sinr_db)

    def _aim(self, slot: Slot, is_urgent: Value | bool) -> tuple[Value, Value]:
        """The part of the tables, and the expected SINR."""
        in_sight, sinr_db = self._connection.in_sight, self.sinr_db.now
        part = slot.kind if in_sight is None else slot.kind + where(in_sight, self._kinds, 0)
        if isinstance(is_urgent, bool):
            return part, sinr_db
        if self._loops:
            sinr_db += where(is_urgent, self._loops[1].offset_db - self._loops[0].offset_db, 0.0)
        return part * 2 + to_int(is_urgent), sinr_db

    def _capped_prbs(self, cap_db: Value) -> Value:
        """Up to which width power control, and not the robot's power, sets the density."""
        return from_db(-cap_db) * float(REFERENCE_PRB)

    def fit(self, slot: Slot, demand_bytes: Value, is_urgent: Value | bool) -> tuple[Value, Value]:
        """The PRBs that carry this much, as far as the power lasts, and the bytes in a PRB."""
        (part, sinr_db), cap_db = self._aim(slot, is_urgent), self._connection.cap_db
        own = self._own.fit(part, demand_bytes, sinr_db)
        if cap_db is None:
            return own.prbs, own.bytes_per_prb
        capped = self._capped.fit(part, demand_bytes, sinr_db + cap_db)
        capped_groups = to_int(minimum(self._capped_prbs(cap_db), 511.0) / to_float(self._rbg_prb))
        prbs = minimum(
            maximum(own.prbs, capped.prbs), maximum(own.widest_prbs, capped_groups * self._rbg_prb)
        )
        return prbs, minimum(own.bytes_per_prb, capped.bytes_per_prb)

    def format(self, slot: Slot, prbs: Value, is_urgent: Value | bool) -> Format:
        (part, sinr_db), cap_db = self._aim(slot, is_urgent), self._connection.cap_db
        word = self._own.format(part, prbs, sinr_db)
        if cap_db is None:
            return Format(word)
        capped = self._capped.format(part, prbs, sinr_db + cap_db)
        return Format(where(to_float(prbs) <= self._capped_prbs(cap_db), capped, word))

    def learn(
        self, format: Format, prbs: Value, is_retry: Value, decoded: Value, is_urgent: Value | bool
    ) -> None:
        """From first transmissions."""
        if not self._loops:
            return
        phy, (ordinary, *urgent) = self._phy, self._loops
        fastest = self._k.number(Format.pack(0, 0, phy.layers - 1, highest_mcs(phy)))
        is_extreme, before_db = format.rate == where(decoded, fastest, 0), ordinary.offset_db.now
        ordinary.learn(decoded, is_extreme, ~(is_retry | is_urgent))
        self.sinr_db.add(ordinary.offset_db - before_db)
        for loop in urgent:
            loop.learn(decoded, is_extreme, ~is_retry & is_urgent)

    def restart(self) -> None:
        """In a new cell."""
        self.sinr_db.set(_UNREAD)
        for loop in self._loops:
            loop.restart()
