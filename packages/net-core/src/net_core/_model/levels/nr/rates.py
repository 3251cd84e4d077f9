"""Link adaptation, worked out on the host: each SINR's format for any width, and its width for any demand.

The SINR is the reported one, a mean over the carrier. A grant lands on a part of the carrier that may have
faded, so each width keeps a margin: what the fading takes from it as often as the error target allows.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from net_core._config.config import NRConfig
from net_core._lanes import Value, clip, from_bits, to_bits, to_float, to_int
from net_core._model.channel.budget import REFERENCE_PRB
from net_core._model.channel.multipath import GRANT_POINTS, Scattering, scatterings
from net_core._model.levels.nr.blocks import BlockTable, Format
from net_core._model.levels.nr.frame import Pattern
from net_core._standards import multipath

CQI_LEVELS, _LOWEST_DB, _STEP_DB = 192, -24.0, 0.5
DEMANDS = 224  # sixteen in each octave, from 8 B to more than the largest block
_DRAWS, _WIDTHS = 2**14, 8  # from which the margins are found


def cqi_level(sinr_db: Value) -> Value:
    return to_int(clip((sinr_db - _LOWEST_DB) * (1 / _STEP_DB), 0.0, CQI_LEVELS - 1.0))


def demand_level(demand_bytes: Value) -> Value:
    """By the top bits of a float. A level stands for the most bytes that fall in it."""
    return clip((to_bits(to_float(demand_bytes - 1)) >> 19) - (130 << 4), 0, DEMANDS - 1)


class Fit(NamedTuple):
    """What a demand needs at a CQI, in one word."""

    word: Value

    @staticmethod
    def pack(bytes_per_prb: np.ndarray, widest_prbs: np.ndarray, prbs: np.ndarray) -> np.ndarray:
        return bytes_per_prb.astype(np.float32).view(np.int32) & -(1 << 18) | widest_prbs << 9 | prbs

    @property
    def bytes_per_prb(self) -> Value:
        """To five bits, for comparing robots."""
        return from_bits(self.word & -(1 << 18))

    @property
    def widest_prbs(self) -> Value:
        return (self.word >> 9) & 511

    @property
    def prbs(self) -> Value:
        return self.word & 511


class Rates(NamedTuple):
    """The first axes are the line of sight, if there can be one, and the slot's kind."""

    formats: np.ndarray  # [..., PRBs, CQI] of `Format`
    fits: np.ndarray  # [..., CQI, demand] of `Fit`


def _margins_db(config: NRConfig, n_prb: int) -> list[np.ndarray]:
    """For each state of sight, [layers, PRBs]. With two layers, zero forcing costs an antenna."""
    antennas, layers = config.phy.rx_antennas, config.phy.layers
    if config.carrier.fading:
        return [
            _fading_margins_db(x, n_prb, antennas, layers, config.phy.target_bler)
            for x in scatterings(config)
        ]
    shares = [(antennas - layer) / (layer + 1) / antennas for layer in range(layers)]
    return [np.tile(-10 * np.log10(shares)[:, None], n_prb + 1)]


@lru_cache(maxsize=32)
def _fading_margins_db(
    scattering: Scattering, n_prb: int, antennas: int, layers: int, target: float
) -> np.ndarray:
    """The geometric mean of a grant's gains stands in for EESM. The outer loop makes up the difference."""
    rician_k, rows_per_prb = scattering
    gains, means = multipath.power_gains(rician_k), multipath.wideband_gains(rician_k, rows_per_prb * n_prb)
    draws = np.random.PCG64(0).random_raw((antennas + 1, _DRAWS))
    places, spots = (draws[1:] % multipath.RING).astype(int), draws[0] / 2.0**64
    reported = means[places].sum(0, dtype=float)

    def margins_db(prbs: int) -> list[float]:
        points = np.floor(spots * (n_prb - prbs + 1)) + np.array(GRANT_POINTS)[:, None] * prbs
        rows = (points * rows_per_prb).astype(int)
        each = gains[(places[:, None] + rows * multipath.ROW_STRIDE) % multipath.RING].astype(float)
        total = each.sum(0)
        rests = [total - each[0], total - each[-1]] if antennas > 2 else [each[-1]]
        streams = total, np.concatenate(rests) / 2
        return [-10 * np.quantile(np.log10(x).mean(0) - np.log10(reported), target) for x in streams[:layers]]

    widths = np.unique(np.geomspace(1, n_prb, _WIDTHS).round().astype(int))
    found = np.array([margins_db(prbs) for prbs in widths]).T
    return np.array([np.interp(np.arange(n_prb + 1), widths, row) for row in found]).round(2)


@lru_cache(maxsize=32)
def rates_for(config: NRConfig, pattern: Pattern, table: BlockTable, even_prbs: int | None) -> Rates:
    """The power is as dense as if all of it filled `even_prbs`, or for None the grant itself."""
    thresholds_db = table.thresholds_db(config.phy)
    parts = [
        _rates(config, kind, table.size_bytes[:, kind], thresholds_db[:, kind], margins_db, even_prbs)
        for margins_db in _margins_db(config, pattern.n_prb)
        for kind in range(len(pattern.symbols))
    ]
    return Rates(*(np.array(part, np.int32) for part in zip(*parts, strict=True)))


def _rates(
    config: NRConfig,
    kind: int,
    size_bytes: np.ndarray,
    thresholds_db: np.ndarray,
    margins_db: np.ndarray,
    even_prbs: int | None,
) -> Rates:
    """For one state of sight and one kind of slot. The arrays here are [PRBs, CQI]."""
    prbs, header_bytes = np.arange(len(size_bytes))[:, None], config.mac.block_header_bytes
    spread_prbs = np.maximum(prbs, 1) if even_prbs is None else np.full_like(prbs, even_prbs)
    sinr_db = _LOWEST_DB + _STEP_DB * np.arange(CQI_LEVELS) - 10 * np.log10(spread_prbs / REFERENCE_PRB)
    spare_db = sinr_db - (margins_db[0] + thresholds_db[:, 0, 0])[:, None]  # of the most robust format

    layer, mcs = np.zeros((2, *sinr_db.shape), int)
    for trial_layer, margin_db in enumerate(margins_db):
        expected_db = sinr_db - margin_db[:, None]
        trial = (
            np.array(
                [
                    row.searchsorted(db, "right")
                    for row, db in zip(thresholds_db[:, trial_layer], expected_db, strict=True)
                ]
            )
            - 1
        )
        better = (trial >= 0) & (size_bytes[prbs, trial_layer, trial] > size_bytes[prbs, layer, mcs])
        layer, mcs = np.where(better, trial_layer, layer), np.where(better, trial, mcs)
    block_bytes = size_bytes[prbs, layer, mcs]

    n_prb = len(prbs) - 1
    allowed = (prbs > 0) & ((prbs % (config.carrier.rbg_prb or 1) == 0) | (prbs == n_prb))
    usable = np.broadcast_to(allowed, sinr_db.shape)
    if even_prbs is None:  # a robot out of range still tries the narrowest grant that holds a payload
        holds = allowed[:, 0] & (size_bytes[:, 0, 0] >= 2 * header_bytes)
        powered = (sinr_db >= config.phy.min_sinr_db) & (spare_db >= 0)
        usable = usable & (powered | (prbs <= (holds.argmax() if holds.any() else n_prb)))
    most_bytes = np.maximum.accumulate(np.where(usable, block_bytes - header_bytes, -np.inf))
    levels = np.arange(DEMANDS)
    demands = np.ceil(2.0 ** (3 + levels // 16) * (1 + (levels % 16 + 1) / 16))
    needed = np.array([column.searchsorted(np.minimum(demands, column[-1])) for column in most_bytes.T])

    typical = n_prb if even_prbs else min(n_prb, REFERENCE_PRB)
    bytes_per_prb = (
        np.maximum(block_bytes[typical], 1) / typical * 10 ** (np.minimum(spare_db[typical], 0) / 10)
    )
    return Rates(
        Format.pack(prbs, kind, layer, mcs), Fit.pack(bytes_per_prb[:, None], needed[:, -1:], needed)
    )
