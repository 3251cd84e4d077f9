"""All that a config fixes for one direction before the first step: the frame, and tables of blocks."""

import math
from bisect import bisect_left
from functools import lru_cache

import numpy as np

from net_core._config.config import NRConfig
from net_core._config.nr import SLOT_SYMBOLS, data_symbols, group_sizes_prb
from net_core._model.clock import Cycle, microseconds
from net_core._standards.blocks import block_bits, lena_block_bytes
from net_core._standards.curves import default_curves
from net_core._standards.mcs import EESM_BETA, MCS_TABLES

REFERENCE_PRB = 10  # `snr_db` assumes all power in this many
MAX_REPORT_SLOTS = 16
MAX_ROUND_TRIP_SLOTS = 32


class Plan:
    """A *shape* numbers the grants of different size: by slot length, groups, and whether the last is held.

    Attributes:
        cycle: The slots of this direction.
        first_shapes: For each of them, the shape of an empty grant. Add 2 a group, and 1 for the last group.
        prbs, symbols: Of each shape.
        block_bytes, midpoint_db, slope_per_db: [shape, MCS], a block's size and its error curve.
        threshold_db: [shape, MCS], the SINR from which this MCS and all below it meet the error target.
        report_lags: For each slot, how many slots later a buffer report takes effect.
        round_trip_slots: The slots in a HARQ round trip.
    """

    def __init__(self, config: NRConfig, uplink: bool) -> None:
        carrier, phy, mac = config.carrier, config.phy, config.mac
        lena = uplink and config.compatibility is not None
        self.slot_us = 1000 >> carrier.numerology
        self.groups_prb = group_sizes_prb(carrier)
        self.groups, self.n_prb = len(self.groups_prb), sum(self.groups_prb)
        self.mcs, self.beta = MCS_TABLES[phy.mcs_table], EESM_BETA[phy.mcs_table]

        slots = {n * self.slot_us: count for n, count in enumerate(data_symbols(carrier, uplink)) if count}
        self.cycle = Cycle(len(carrier.tdd_pattern) * self.slot_us, tuple(slots))
        lengths = sorted(set(slots.values()))
        full, shortfall = self.groups_prb[0], self.groups_prb[0] - self.groups_prb[-1]
        widths = [groups * full - last * shortfall for groups in range(self.groups + 1) for last in (0, 1)]
        self.prbs = np.tile(np.clip(widths, 1, self.n_prb), len(lengths))
        self.symbols = np.repeat(lengths, len(widths))
        self.first_shapes = [lengths.index(count) * len(widths) for count in slots.values()]
        self.airtime_s = self.prbs / self.n_prb * self.symbols * (self.slot_us / SLOT_SYMBOLS / 1e6)

        curves = phy.curves or default_curves(phy.mcs_table)
        odds = math.log2(1 / phy.target_bler - 1)

        def blocks(prbs: int, symbols: int) -> list[tuple[int, float, float]]:
            sizes = [
                lena_block_bytes(mcs, prbs, symbols)
                if lena
                else block_bits(mcs, prbs, symbols, carrier.dmrs_re_per_prb) // 8
                for mcs in self.mcs
            ]
            return [
                (size, *curves.block_curve(n, 8 * size, self.mcs[n].code_rate))
                for n, size in enumerate(sizes)
            ]

        shapes = list(zip(self.prbs.tolist(), self.symbols.tolist(), strict=True))
        actual = np.array([blocks(*shape) for shape in shapes])
        self.block_bytes, self.midpoint_db, self.slope_per_db = actual.transpose(2, 0, 1)
        # 5G-LENA predicts the error of a block of one symbol.
        trial = np.array([blocks(prbs, 1) for prbs, _ in shapes]) if lena else actual
        self.threshold_db = np.maximum.accumulate(trial[..., 1] + odds / trial[..., 2], axis=1)

        # The scheduler's estimate of a rate is log2(1 + SINR / gap) bits in each resource element.
        self.efficiencies = [mcs.bits_per_symbol * mcs.code_rate for mcs in self.mcs]
        needs = zip(self.threshold_db[-1].tolist(), self.efficiencies, strict=True)
        self.gap = 10 ** (math.fsum(db / 10 - math.log10(2**bits - 1) for db, bits in needs) / len(self.mcs))
        elements = [min(156, 12 * count - carrier.dmrs_re_per_prb) for count in slots.values()]
        self.group_bytes_per_bit = [count * full / 8 for count in elements]
        useful = self.block_bytes[-len(widths) + 2 :: 2, 0] >= 2 * mac.block_header_bytes
        self.min_groups = int(useful.argmax()) + 1 if useful.any() else self.groups

        self.report_lags = self._lags("buffer_report_delay_ms", config, MAX_REPORT_SLOTS) if uplink else []
        self.round_trip_slots = min(self._lags("harq_round_trip_ms", config, MAX_ROUND_TRIP_SLOTS))

    def _lags(self, name: str, config: NRConfig, most: int) -> list[int]:
        """For each slot, how many slots on the first one lies that starts the setting's delay later."""
        period_us, starts_us, delay_ms = self.cycle.period_us, self.cycle.starts_us, getattr(config.mac, name)
        later_us = [lap * period_us + start_us for lap in range(most + 1) for start_us in starts_us]
        limit_us = min(later_us[n + most] - start_us for n, start_us in enumerate(starts_us))
        if microseconds(delay_ms) > limit_us:
            raise ValueError(
                f"MacConfig.{name} is {delay_ms:g}, expected at most {limit_us / 1000:g}: "
                f"{most} slots of one direction in this pattern"
            )
        return [
            bisect_left(later_us, at_us + microseconds(delay_ms)) - n for n, at_us in enumerate(starts_us)
        ]


plan_for = lru_cache(maxsize=64)(Plan)
