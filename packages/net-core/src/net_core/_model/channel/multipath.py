"""Fading without state: a function of the link, the distance travelled and the frequency.

Each antenna of a link reads the field of `_standards/multipath.py` from its own hashed place. So only those
who ask pay for it, and the control period plays no part.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from net_core._config.channel import has_sight
from net_core._config.config import NRConfig
from net_core._config.nr import carrier_prbs
from net_core._lanes import Machine, Num, Value, clip, from_bits, maximum, to_float, to_int, where
from net_core._lanes.draws import Key
from net_core._lanes.maths import sqrt
from net_core._standards import multipath
from net_core._standards.scenarios import LIGHT_MPS, SCENARIOS

GRANT_POINTS = 1 / 8, 3 / 8, 5 / 8, 7 / 8  # where across a grant its gains are read
DEFAULT_K_DB, DEFAULT_DELAY_SPREAD_NS = 7.0, 100.0
_MAX_SPEED_MPS = 150.0
_FRACTION_BITS = 11  # of a sample, in a distance
_CODE_SHIFT, _CODE_ZERO_BITS = 12, 117 << 23  # which gives gains from 2⁻²⁶ to 2⁶


class Scattering(NamedTuple):
    """The direct path's power over the scattered, and the field's rows from one PRB to the next."""

    rician_k: float
    rows_per_prb: float


class Band(NamedTuple):
    """What fading needs to know of a radio."""

    frequency_ghz: float
    prb_hz: float
    n_prb: int
    antennas: int
    min_speed_mps: float
    delay_spread_ns: float | None


def _carrier_band(config: NRConfig) -> Band:
    carrier = config.carrier
    width = 180e3 * 2**carrier.numerology, carrier_prbs(carrier)
    return Band(
        carrier.frequency_ghz, *width, config.phy.rx_antennas, carrier.min_speed_mps, carrier.delay_spread_ns
    )


def scatterings(config: NRConfig, band: Band | None = None) -> tuple[Scattering, ...]:
    """Out of sight, and in it if a link can be. A delay spread counts the direct path (TR 38.901, 7.7.6)."""
    carrier, channel = band or _carrier_band(config), config.site.channel if config.site else None
    scenario = SCENARIOS.get(channel.model) if channel else None

    def scattering(in_sight: bool, rician_k: float) -> Scattering:
        spread_ns = carrier.delay_spread_ns
        if spread_ns is None:
            spread_ns = (
                scenario.delay_spread_ns(carrier.frequency_ghz, in_sight)
                if scenario
                else DEFAULT_DELAY_SPREAD_NS
            )
        coherences = spread_ns * 1e-9 / multipath.spread_share(rician_k) * carrier.prb_hz
        return Scattering(rician_k, round(coherences * multipath.ROWS_PER_COHERENCE, 6))

    blocked = scattering(False, 0.0)
    if channel is None or not has_sight(channel):
        return (blocked,)
    usual_db = scenario.rician_k_db if scenario else DEFAULT_K_DB
    k_db = usual_db if channel.rician_k_db is None else channel.rician_k_db
    return blocked, scattering(True, round(10 ** (k_db / 10), 6))


def _encoded(gains: np.ndarray) -> np.ndarray:
    """As floats of 16 bits, without a sign."""
    codes = (gains.view(np.int32) - _CODE_ZERO_BITS + (1 << _CODE_SHIFT - 1)) >> _CODE_SHIFT
    return codes.clip(-(2**15), 2**15 - 1).astype(np.int16)


def _decoded(code: Value) -> Value:
    return from_bits(code * 2**_CODE_SHIFT + _CODE_ZERO_BITS)


@lru_cache(maxsize=8)
def _tables(kinds: tuple[Scattering, ...], n_prb: int) -> tuple[np.ndarray, np.ndarray]:
    gains = [multipath.power_gains(rician_k) for rician_k, _ in kinds]
    means = [multipath.wideband_gains(rician_k, rows * n_prb) for rician_k, rows in kinds]
    return _encoded(np.concatenate(gains)), _encoded(np.concatenate(means))


class Multipath:
    """The gains of each robot's link in this step. A robot moves evenly from its last pose to its new one.

    Args:
        key: The same for two directions that share a frequency, and in every step of an episode.
        band: None is the NR carrier.
    """

    def __init__(
        self,
        k: Machine,
        config: NRConfig,
        key: Key,
        moved_m2: Value,
        length_us: Value,
        band: Band | None = None,
    ) -> None:
        carrier, kinds = band or _carrier_band(config), scatterings(config, band)
        self._k, self._key, self._antennas = k, key, carrier.antennas
        gains, means = _tables(kinds, carrier.n_prb)
        with k.namespace(""):
            self._gains, self._means = (
                k.shared_table("fading", gains, int),
                k.shared_table("mean fading", means, int),
            )
        self._rows_per_prb = [k.number(kind.rows_per_prb) for kind in kinds]

        moved_mps = sqrt(maximum(moved_m2, 1e-18)) * k.number(1000 / config.control_step_ms)
        samples_per_m = multipath.SAMPLES_PER_WAVELENGTH * carrier.frequency_ghz * 1e9 / LIGHT_MPS
        speed_mps = clip(moved_mps, k.number(carrier.min_speed_mps), _MAX_SPEED_MPS)
        self._per_us = speed_mps * k.number(math.ldexp(samples_per_m / 1e6, _FRACTION_BITS))
        self._length_us, self._travelled = length_us, k.field("travelled")  # by the step's end
        self._travelled.add(self._stride())
        self._origin, self._spacing = k.var(0), k.var(0)

    def _stride(self) -> Value:
        return to_int(self._per_us * to_float(self._length_us) + 0.5)

    def tune(self, link_number: Num) -> None:
        """Take the places of the robot's nth link in this episode."""
        key = self._key.fold(self._k.visible_index)
        self._origin.set(key.bits(link_number * 2) + self._travelled - self._stride())  # type: ignore[arg-type]
        self._spacing.set(key.bits(link_number * 2 + 1))  # type: ignore[arg-type]

    def _places(self, time_us: Value) -> list[Value]:
        first = (self._origin + to_int(self._per_us * to_float(time_us))) >> _FRACTION_BITS
        return [first + self._spacing * antenna if antenna else first for antenna in range(self._antennas)]

    def _index(self, place: Value, in_sight: Value | None) -> Value:
        place &= multipath.RING - 1
        return place if in_sight is None else place + where(in_sight, multipath.RING, 0)

    def mean_gain(self, time_us: Value, in_sight: Value | None) -> Value:
        """Over the carrier, summed over the antennas."""
        means = [_decoded(self._means[self._index(x, in_sight)]) for x in self._places(time_us)]
        return sum(means[1:], means[0])

    def gains(
        self, time_us: Value, in_sight: Value | None, first_prb: Value, prbs: Value
    ) -> list[list[Value]]:
        """[point][antenna], across a grant."""
        per_prb = self._rows_per_prb[0] if in_sight is None else where(in_sight, *self._rows_per_prb[::-1])
        first, width, places = to_float(first_prb) * per_prb, to_float(prbs) * per_prb, self._places(time_us)
        jumps = [to_int(width * point + first) * multipath.ROW_STRIDE for point in GRANT_POINTS]
        return [
            [_decoded(self._gains[self._index(place + jump, in_sight)]) for place in places] for jump in jumps
        ]
