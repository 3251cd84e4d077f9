"""Transport blocks: each format's size and error curve."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from net_core._config.nr import CarrierConfig, PhyConfig
from net_core._lanes import Machine, Num, Value, to_int
from net_core._model.levels.nr.frame import Pattern
from net_core._standards.blocks import block_bits
from net_core._standards.curves import ErrorCurves, default_curves
from net_core._standards.mcs import EESM_BETA, MCS_TABLES, Mcs

MCS_PLACES = 32

# The bytes of a block, from its MCS, PRBs, symbols, layers and the carrier's `dmrs_re_per_prb`.
SizeRule: TypeAlias = Callable[[Mcs, int, int, int, int], int]


def standard_bytes(mcs: Mcs, prbs: int, symbols: int, layers: int, dmrs_re_per_prb: int) -> int:
    return block_bits(mcs, prbs, symbols, dmrs_re_per_prb, layers) // 8


class Format(NamedTuple):
    """How a block is sent, in 16 bits, which are also its row in `BlockTable`."""

    word: Value

    @staticmethod
    def pack(prbs: Any, kind: Any, two_layers: Any, mcs: Any) -> Any:
        """Of lane values, NumPy arrays or ints."""
        return prbs * 128 + kind * 64 + two_layers * 32 + mcs

    @classmethod
    def of(cls, prbs: Num, kind: Num, mcs: Num) -> Self:
        """With one layer."""
        return cls(cls.pack(prbs, kind, 0, mcs))

    @property
    def prbs(self) -> Value:
        return self.word >> 7

    @property
    def kind(self) -> Value:
        return (self.word >> 6) & 1

    @property
    def two_layers(self) -> Value:
        return (self.word & 32) != 0

    @property
    def mcs(self) -> Value:
        return self.word & 31

    @property
    def rate(self) -> Value:
        """The layers and the MCS as one number, which is 0 for the most robust."""
        return self.word & 63


class BlockTable:
    """Arrays of [PRBs, slot kind, layers - 1, MCS], where the last three axes have 2, 2 and 32 places.

    Attributes:
        size_bytes: The TBS.
        midpoint_db, slope_per_db: The error curve.
    """

    def __init__(
        self,
        rule: SizeRule,
        n_prb: int,
        symbols: tuple[int, ...],
        dmrs_re_per_prb: int,
        mcs_table: int,
        layers: int,
        curves: ErrorCurves | None,
    ) -> None:
        schemes, curves = MCS_TABLES[mcs_table], curves or default_curves(mcs_table)
        curve = lru_cache(maxsize=None)(lambda n, size: curves.block_curve(n, 8 * size, schemes[n].code_rate))
        self.rows = np.zeros((n_prb + 1, 2, 2, MCS_PLACES, 4), np.float32)
        self.rows[..., 2:] = 1
        for prbs, kind, layer in np.ndindex(n_prb, len(symbols), layers):
            sizes = [rule(mcs, prbs + 1, symbols[kind], layer + 1, dmrs_re_per_prb) for mcs in schemes]
            self.rows[prbs + 1, kind, layer, : len(schemes)] = [
                (size, *curve(n, size), EESM_BETA[mcs_table][n]) for n, size in enumerate(sizes)
            ]
        self.size_bytes, self.midpoint_db, self.slope_per_db, _ = np.moveaxis(self.rows.astype(float), -1, 0)

    def thresholds_db(self, phy: PhyConfig) -> np.ndarray:
        """The SINR from which an MCS and all below it meet the error target. Infinite past the highest."""
        needed_db = self.midpoint_db + math.log2(1 / phy.target_bler - 1) / self.slope_per_db
        needed_db[..., highest_mcs(phy) + 1 :] = np.inf
        return np.maximum.accumulate(needed_db, axis=-1)


_cached_table = lru_cache(maxsize=32)(BlockTable)


def block_table(rule: SizeRule, carrier: CarrierConfig, phy: PhyConfig, pattern: Pattern) -> BlockTable:
    sizes = pattern.n_prb, pattern.symbols, carrier.dmrs_re_per_prb
    return _cached_table(rule, *sizes, phy.mcs_table, phy.layers, phy.curves)


def highest_mcs(phy: PhyConfig) -> int:
    return len(MCS_TABLES[phy.mcs_table]) - 1 if phy.max_mcs is None else phy.max_mcs


class Curve(NamedTuple):
    """A format's row of the table. `beta` is the weight of EESM."""

    size_bytes: Value
    midpoint_db: Value
    slope_per_db: Value
    beta: Value


class Blocks:
    """The table, for the lanes to read."""

    def __init__(self, k: Machine, table: BlockTable) -> None:
        self.table, self._rows = table, k.table("blocks", table.rows, float, resizable=True)

    def __getitem__(self, format: Format) -> Curve:
        size_bytes, *rest = self._rows.row(format.word, 4)
        return Curve(to_int(size_bytes), *rest)
