"""L2's fading against theory and Sionna's TDL channels. Each check returns its largest error."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import probes
import torch
from scipy import special, stats
from sionna.phy import config as sionna_config
from sionna.phy.channel.tr38901 import TDL
from sionna.sys import EESM

from net_core import CarrierConfig, ChannelConfig, MacConfig, NetModule, NRConfig, PhyConfig, SiteConfig
from net_core._standards import multipath

FREQUENCY_HZ, PRB_HZ = 3.5e9, 360e3
WAVELENGTH_M = 299_792_458 / FREQUENCY_HZ
PARKED_MPS = CarrierConfig().min_speed_mps
LEVELS_DB = np.array([-20, -15, -10, -5, 0, 3])
RICIAN_LEVELS_DB = np.array([-10, -5, 0, 3])
OUTAGES = np.array([1e-1, 1e-2, 1e-3, 1e-4])
K_DB = 7.0
LAG_WAVELENGTHS = 10


def channel(antennas: int = 1, k_db: float | None = None, **carrier: float) -> NRConfig:
    """A robot in sight of its cell if there is a K-factor."""
    site = None
    if k_db is not None:
        sight = ChannelConfig(line_of_sight=True, rician_k_db=k_db)
        site = SiteConfig(gnb_positions_m=[(0, 0, 0)], channel=sight)
    return NRConfig(carrier=CarrierConfig(**carrier), phy=PhyConfig(rx_antennas=antennas), site=site)


def linear(db: float | np.ndarray | None) -> float | np.ndarray:
    return 0.0 if db is None else 10 ** (db / 10)


def doppler_hz(speed_mps: float) -> float:
    return max(speed_mps, PARKED_MPS) / WAVELENGTH_M


def along_path(
    config: NRConfig, speed_mps: float, links: int, wavelengths: float, per_wavelength: int
) -> tuple[np.ndarray, float]:
    """Gains [time, links] over whole steps, at least so many to a wavelength, and their period in s."""
    step_us, per_s = round(config.control_step_ms * 1000), doppler_hz(speed_mps) * per_wavelength
    period_us = max(us for us in range(1, step_us + 1) if step_us % us == 0 and us * per_s <= 1e6)
    steps = math.ceil(wavelengths / doppler_hz(speed_mps) * 1e6 / step_us)
    times_us = range(0, step_us, period_us)
    gains = probes.gains(config, links, speed_mps=speed_mps, steps=steps, times_us=times_us)
    return gains[..., 0, 0].astype(float), period_us / 1e6


def autocorrelation(x: np.ndarray, lags: int) -> np.ndarray:
    """Of [time, links], about the mean of all."""
    spectrum = abs(np.fft.rfft(x - x.mean(), 2 * len(x), axis=0)) ** 2
    return np.fft.irfft(spectrum.mean(1))[:lags] / (len(x) - np.arange(lags)) / x.var()


def field_error() -> float:
    """The complex field, around its whole ring, against J₀. Lanes see only its power."""
    lags = np.arange(LAG_WAVELENGTHS * multipath.SAMPLES_PER_WAVELENGTH)
    found = np.fft.ifft(abs(np.fft.fft(multipath.complex_field())) ** 2)[lags] / multipath.RING
    return abs(found - special.j0(2 * np.pi * lags / multipath.SAMPLES_PER_WAVELENGTH)).max()


def power_error(speed_mps: float, k_db: float | None = None) -> float:
    """The gains against J₀², or (J₀² + 2 K J₀) / (1 + 2 K) with a direct path from the side."""
    gains, period_s = along_path(channel(k_db=k_db), speed_mps, 1000, 2 * LAG_WAVELENGTHS, 16)
    lags, k = np.arange(len(gains) // 2), linear(k_db)
    j0 = special.j0(2 * np.pi * doppler_hz(speed_mps) * period_s * lags)
    return abs(autocorrelation(gains, len(lags)) - (j0**2 + 2 * k * j0) / (1 + 2 * k)).max()


def sionna_power_error(speed_mps: float = 1.0) -> float:
    """The gains against those of a subcarrier of Sionna's TDL-C."""
    gains, period_s = along_path(channel(), speed_mps, 1000, 4, 16)
    sionna_config.seed = 0
    model = TDL("C", 100e-9, FREQUENCY_HZ, min_speed=speed_mps, device="cpu")
    theirs = torch.cat([model(250, len(gains), 1 / period_s)[0].sum(-2).flatten(0, -2) for _ in range(4)])
    lags = len(gains) // 2
    return abs(autocorrelation(gains, lags) - autocorrelation(abs(theirs.numpy().T) ** 2, lags)).max()


def distribution(antennas: int, k_db: float | None) -> stats.rv_continuous:
    """Of the gain summed over independent antennas."""
    k = linear(k_db)
    return stats.ncx2(2 * antennas, 2 * antennas * k, scale=0.5 / (k + 1)) if k else stats.gamma(antennas)


def rice(levels_db: np.ndarray, speed_mps: float, k_db: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    """By Rice's formulas, how often a second the gain falls through each level, and for how many seconds."""
    k, level = linear(k_db), linear(levels_db)
    rate_hz = np.sqrt(2 * np.pi * (k + 1) * level) * doppler_hz(speed_mps) * np.exp(-k - (k + 1) * level)
    rate_hz *= special.i0(2 * np.sqrt(k * (k + 1) * level))
    return rate_hz, distribution(1, k_db).cdf(level) / rate_hz


def fades(gains: np.ndarray, period_s: float, levels_db: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same, measured in gains of [time, links]."""
    below = gains < linear(levels_db)[:, None, None]
    rate_hz = (below[:, 1:] & ~below[:, :-1]).mean((1, 2)) / period_s
    return rate_hz, below.mean((1, 2)) / rate_hz


def fade_error(speed_mps: float, k_db: float | None = None, levels_db: np.ndarray | None = None) -> float:
    """Relative, of the crossing rates and the fades' lengths."""
    if levels_db is None:
        levels_db = LEVELS_DB if k_db is None else RICIAN_LEVELS_DB
    ours = fades(*along_path(channel(k_db=k_db), speed_mps, 1000, 16, 64), levels_db)
    return abs(np.divide(ours, rice(levels_db, speed_mps, k_db)) - 1).max()


def outage_error(antennas: int, k_db: float | None = None) -> float:
    """Relative, among 8 million draws: four far points of each of 2 million links."""
    config, count = channel(antennas, k_db, delay_spread_ns=1000), np.zeros(len(OUTAGES))
    levels = distribution(antennas, k_db).ppf(OUTAGES)
    for seed in range(8):
        totals = probes.gains(config, 2**18, prbs=51, seed=seed).sum(-1)
        count += [np.mean(totals < level) for level in levels]
    return abs(count / 8 / OUTAGES - 1).max()


def sionna_response(spread_ns: float, k_db: float | None, prbs: np.ndarray, *shape: int) -> np.ndarray:
    """[*shape, PRBs] of complex gains, from the taps of Sionna's TDL-C.

    A direct path joins the first tap, and the delays are scaled to keep their spread (TR 38.901, 7.7.6).
    """
    model, k = TDL("C", 1.0, FREQUENCY_HZ, device="cpu"), linear(k_db)
    powers, delays = (
        abs(model.mean_powers.numpy()).astype(float) / (k + 1),
        model.delays.numpy().astype(float),
    )
    delays *= spread_ns * 1e-9 / np.sqrt(powers @ delays**2 - (powers @ delays) ** 2)
    taps = model(math.prod(shape), 1, 1.0)[0].reshape(*shape, -1).numpy()
    turns = np.exp(-2j * np.pi * np.outer(delays, prbs * PRB_HZ)).astype(np.complex64)
    return (taps @ turns + math.sqrt(k)) / math.sqrt(k + 1)


def frequency_error(spread_ns: float, k_db: float | None = None, n_prb: int = 51) -> float:
    """The correlation of the gains at each distance in PRBs, against Sionna's TDL-C."""
    prbs, sionna_config.seed = np.arange(n_prb), 0
    ours = probes.gains(channel(k_db=k_db, delay_spread_ns=spread_ns, n_prb=n_prb), 10_000, first_prb=prbs)
    theirs = abs(sionna_response(spread_ns, k_db, prbs, 10_000)) ** 2
    lags = n_prb * 9 // 10
    return abs(autocorrelation(ours[..., 0, 0], lags) - autocorrelation(theirs.T, lags)).max()


def effective_db(sinrs: np.ndarray, mcs: np.ndarray) -> np.ndarray:
    """Sionna's EESM of [blocks, resources]."""
    eesm = EESM(sinr_eff_min_db=-100, sinr_eff_max_db=100, precision="double", device="cpu")
    # EESM shifts with its inputs, which keeps the exponentials in range.
    shift = np.maximum(sinrs.min(1).astype(float) - 1, 0)
    rest = torch.tensor(sinrs - shift[:, None])[:, None, :, None, None]
    return 10 * np.log10(eesm(rest, torch.tensor(mcs, dtype=torch.int32)[:, None])[:, 0].numpy() + shift)


def _whole_carrier_blocks(
    snr_db: float, spread_ns: float, phy: PhyConfig, n_prb: int = 51
) -> dict[str, np.ndarray]:
    """The blocks of lone robots, which move so fast that their reports say nothing of the gains they meet."""
    carrier = CarrierConfig(
        n_prb=n_prb, rbg_prb=n_prb, duplex="fdd", min_speed_mps=100, delay_spread_ns=spread_ns
    )
    mac, links = MacConfig(max_transmissions=1), 20_000
    config = NRConfig(control_step_ms=2, downlink=True, carrier=carrier, phy=phy, mac=mac)
    above_db = config.radio.gnb_power_dbm - config.radio.tx_power_dbm + 10 * math.log10(10 / n_prb)
    step = {
        "snr_db": torch.full((links, 1), snr_db - above_db),
        "dl_send_bytes": torch.full((links, 1), 10**6),
    }
    return probes.blocks(NetModule("L2", links, 1, "cpu", config, "reference"), [step])["downlink"]


def layer_errors_db(antennas: int, snr_db: float = 20.0) -> np.ndarray:
    """The 1st, 10th and 50th percentile of two layers' effective SINR, less that of zero forcing."""
    phy = PhyConfig(rx_antennas=antennas, layers=2, max_mcs=10, outer_loop=False)
    blocks = _whole_carrier_blocks(snr_db, 0, phy)
    sinr, mcs = (blocks[name][blocks["two_layers"]] for name in ("sinr", "mcs"))
    h = np.random.default_rng(0).normal(0, 0.5**0.5, (len(mcs), antennas, 2, 2)) @ [1, 1j]
    layers = linear(snr_db) / 2 / np.linalg.inv(h.conj().swapaxes(1, 2) @ h).diagonal(0, 1, 2).real
    return np.subtract(*np.percentile([10 * np.log10(sinr), effective_db(layers, mcs)], (1, 10, 50), 1).T)


def point_errors_db(spread_ns: float, snr_db: float, n_prb: int = 51) -> np.ndarray:
    """The same of a whole carrier's effective SINR, less that from every PRB of Sionna's TDL-C."""
    blocks, sionna_config.seed = _whole_carrier_blocks(snr_db, spread_ns, PhyConfig(), n_prb), 0
    sinr, mcs = blocks["sinr"][-20_000:], blocks["mcs"][-20_000:]
    each = linear(snr_db) * abs(sionna_response(spread_ns, None, np.arange(n_prb), len(mcs))) ** 2
    return np.subtract(*np.percentile([10 * np.log10(sinr), effective_db(each, mcs)], (1, 10, 50), 1).T)


def first_echo() -> tuple[float, float, float]:
    """After how many metres the gains correlate by 0.25 again; their strongest echo, and its metres."""
    gains = multipath.power_gains(0.0).astype(float)
    found = np.fft.irfft(abs(np.fft.rfft(gains - 1)) ** 2)[: multipath.RING // 2] / multipath.RING
    found[: multipath.SAMPLES_PER_WAVELENGTH] = 0
    sample_m = WAVELENGTH_M / multipath.SAMPLES_PER_WAVELENGTH
    return (found > 0.25).argmax() * sample_m, found.max(), found.argmax() * sample_m


class Check(NamedTuple):
    """The largest `error` over some `cases`, which are its arguments, must not pass the `bar`."""

    error: Callable[..., float]
    cases: list[tuple]
    bar: float

    def measure(self) -> float:
        return max(self.error(*case) for case in self.cases)


_SPREADS = [(30,), (100,), (300,), (1000,)]
CHECKS = {
    "autocorrelation of the field": Check(field_error, [()], 0.05),
    "autocorrelation of gains, parked": Check(power_error, [(0.0,)], 0.05),
    "autocorrelation of gains, moving": Check(power_error, [(1.0,), (10.0,)], 0.05),
    "autocorrelation of gains, Rician": Check(power_error, [(1.0, K_DB)], 0.05),
    "autocorrelation against Sionna": Check(sionna_power_error, [()], 0.05),
    "crossings and fades, parked": Check(fade_error, [(0.0,)], 0.1),
    "crossings and fades, moving": Check(fade_error, [(1.0,), (10.0,)], 0.1),
    "crossings and fades, Rician": Check(fade_error, [(1.0, K_DB)], 0.1),
    "outage": Check(outage_error, [(1,), (2,), (4,)], 0.15),
    "outage, Rician": Check(partial(outage_error, k_db=K_DB), [(1,), (2,), (4,)], 0.15),
    "across 20 MHz": Check(frequency_error, _SPREADS, 0.1),
    "across 100 MHz": Check(partial(frequency_error, n_prb=273), _SPREADS[:3], 0.1),
    "across 100 MHz, 1,000 ns": Check(partial(frequency_error, n_prb=273), _SPREADS[3:], 0.1),
    "across 20 MHz, Rician": Check(partial(frequency_error, k_db=K_DB), _SPREADS, 0.1),
}


def report() -> None:
    print("Fading against theory and Sionna's TDL-C: the largest error, relative for crossings and outage")
    print(f"{'':<36}{'error':>8}{'bar':>6}")
    for name, check in CHECKS.items():
        error = check.measure()
        print(f"{name:<36}{error:>8.3f}{check.bar:>6.2f}" + "  missed" * int(error > check.bar))

    level_db = np.array([-10])
    ours_s, rice_s = fades(*along_path(channel(), 0, 1000, 16, 64), level_db)[1], rice(level_db, 0)[1]
    print(f"A parked robot's fades below -10 dB last {ours_s[0] * 1e3:.0f} ms; by Rice {rice_s[0] * 1e3:.0f}")
    deep = ", ".join(f"{fade_error(1.0, None, np.array([db])):.2f} at {db} dB" for db in (-25, -30))
    print(f"Deeper crossings and fades are off by {deep}")
    print(
        "Gains first recur after {:.1f} m, and most closely, by {:.2f}, after {:.1f} m".format(*first_echo())
    )

    print(f"\n{'Effective SINR, ours less theirs, dB':<44}{'p1':>6}{'p10':>6}{'p50':>6}")
    rows = {f"two layers, {n} antennas: zero forcing": layer_errors_db(n) for n in (2, 4)}
    for spread_ns, snr_db, n_prb in (
        (30, 15, 51),
        (100, 5, 51),
        (100, 15, 51),
        (100, 25, 51),
        (300, 15, 273),
    ):
        name = f"{n_prb} PRBs, {spread_ns} ns, {snr_db} dB: every PRB"
        rows[name] = point_errors_db(spread_ns, snr_db, n_prb)
    for name, errors_db in rows.items():
        print(f"{name:<44}" + "".join(f"{db:>+6.1f}" for db in errors_db))


if __name__ == "__main__":
    report()
