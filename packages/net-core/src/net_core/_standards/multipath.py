"""A tabulated fading field: Clarke's spectrum along a path, and TR 38.901's TDL-C across frequency.

The field is a ring of complex gains. A step along the ring is a step along the robot's path, and a jump of
`ROW_STRIDE` is a step in frequency. So each line of the ring's spectrum has both a Doppler shift and a delay,
and its power is the product of the two spectra.

Stored states go on in this very field, so it is part of the model's revision.
"""

import math
from functools import cache, lru_cache

import numpy as np

RING = 2**20
SAMPLES_PER_WAVELENGTH = 64
ROW_STRIDE, _PHASE_SEED = 448_811, 111  # of many tried, the pair whose gains come closest to theory
ROWS_PER_COHERENCE = 10  # in a bandwidth of 1 / delay spread

# TR 38.901 Table 7.7.2-3: each tap's delay in delay spreads, and its power in dB.
# fmt: off
_TDL_C = (
    (0, -4.4), (0.2099, -1.2), (0.2219, -3.5), (0.2329, -5.2), (0.2176, -2.5), (0.6366, 0), (0.6448, -2.2),
    (0.656, -3.9), (0.6584, -7.4), (0.7935, -7.1), (0.8213, -10.7), (0.9336, -11.1), (1.2285, -5.1),
    (1.3083, -6.8), (2.1704, -8.7), (2.7105, -13.2), (4.2589, -13.9), (4.6003, -13.9), (5.4902, -15.8),
    (5.6077, -17.1), (6.3065, -16), (6.6374, -15.7), (7.0427, -21.6), (8.6523, -22.8),
)
# fmt: on
_TAP_WIDTH = 0.0045  # in delay spreads: dozens of lines for each tap. Wider ones blur far frequencies
_DOPPLER_BANDS = 32
_MOST_WIDEBAND_ROWS = 64


def spread_share(rician_k: float) -> float:
    """The RMS delay spread with a direct path at delay 0, over that of the scattered paths alone."""
    delays, taps_db = np.array(_TDL_C).T
    mean = np.average(delays, weights=10 ** (taps_db / 10))
    return math.sqrt(1 + rician_k * (1 + mean**2)) / (1 + rician_k)


def _line_powers(lines: np.ndarray) -> np.ndarray:
    """Few lines fall on each tap, so their powers are scaled until both spectra hold, band by band."""
    highest = RING // SAMPLES_PER_WAVELENGTH
    delays, taps_db = np.array(_TDL_C).T
    offsets = (lines[:, None] * ROW_STRIDE / RING + delays / ROWS_PER_COHERENCE + 0.5) % 1 - 0.5
    powers = np.exp(-0.5 * (offsets * (ROWS_PER_COHERENCE / _TAP_WIDTH)) ** 2)  # [line, tap]
    bands = (lines + highest) * _DOPPLER_BANDS // (2 * highest + 1)
    clarke = np.diff(np.arcsin(np.linspace(-1, 1, _DOPPLER_BANDS + 1)))
    powers *= np.diff(np.arcsin(np.linspace(-1, 1, len(lines) + 1)))[:, None]
    for _ in range(8):
        powers *= 10 ** (taps_db / 10) / powers.sum(0)
        powers *= (clarke / np.bincount(bands, powers.sum(1)))[bands, None]
    return powers.sum(1)


def _rayleigh_quantiles() -> np.ndarray:
    return np.sqrt(-np.log1p(-(np.arange(RING) + 0.5) / RING))


def _in_order_of(ranked: np.ndarray, rising: np.ndarray) -> np.ndarray:
    """The values of `rising`, each in the place of the same rank in `ranked`."""
    placed = np.empty(RING)
    placed[np.argsort(ranked, kind="stable")] = rising
    return placed


@cache
def complex_field() -> np.ndarray:
    """[RING], with a mean power of 1. The amplitudes are Rayleigh's quantiles, so deep fades are exact."""
    highest = RING // SAMPLES_PER_WAVELENGTH
    lines = np.arange(-highest, highest + 1)
    turns = np.random.PCG64(_PHASE_SEED).random_raw(len(lines)) / 2.0**64
    spectrum = np.zeros(RING, complex)
    spectrum[lines] = np.sqrt(_line_powers(lines)) * np.exp(2j * math.pi * turns)
    field = np.fft.ifft(spectrum)
    amplitudes = abs(field)
    return field / amplitudes * _in_order_of(amplitudes, _rayleigh_quantiles())


def _rounded(gains: np.ndarray) -> np.ndarray:
    """To 12 bits, so that the last bit of a platform's sines and logarithms cannot show."""
    words = np.maximum(gains, 1e-9).astype(np.float32).view(np.int32)
    return ((words + (1 << 10)) & -(1 << 11)).view(np.float32)


@lru_cache(maxsize=8)
def power_gains(rician_k: float) -> np.ndarray:
    """[RING], with a direct path of `rician_k` times the scattered power."""
    amplitudes = abs(complex_field() + math.sqrt(rician_k))
    if rician_k:  # Rice's quantiles, from a sunflower of points that fills the complex normal evenly
        turns = np.arange(RING) * ((math.sqrt(5) - 1) / 2) % 1
        sunflower = _rayleigh_quantiles() * np.exp(2j * math.pi * turns)
        amplitudes = _in_order_of(amplitudes, np.sort(abs(sunflower + math.sqrt(rician_k))))
    return _rounded(amplitudes**2 / (rician_k + 1))


@lru_cache(maxsize=16)
def wideband_gains(rician_k: float, rows: float) -> np.ndarray:
    """[RING]: the mean gain of a carrier that spans this many rows."""
    points = (np.arange(_MOST_WIDEBAND_ROWS) + 0.5) * (rows / _MOST_WIDEBAND_ROWS)
    gains, total = np.tile(power_gains(rician_k), 2), np.zeros(RING)
    for row, count in zip(*np.unique(points.astype(int), return_counts=True), strict=True):
        total += int(count) * gains[row * ROW_STRIDE % RING :][:RING]
    return _rounded(total / _MOST_WIDEBAND_ROWS)
