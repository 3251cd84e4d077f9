"""Draw a config's signal and serving cells over the floor.

The maps show one episode's channel at one antenna, without fading or other robots. At L2 the downlink's SINR
is at full load: every cell sends in every resource block. At WIFI the rate is that of a lone link.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from net_core import presets
from net_core._config.checks import check_name, check_number, check_whole
from net_core._config.config import NRConfig
from net_core._config.nr import carrier_prbs
from net_core._config.parameters import MAX_COORDINATE_M
from net_core._config.toml import load_config
from net_core._model.channel.budget import REFERENCE_PRB
from net_core._model.levels.wifi.association import access_points, sensitivity_dbm
from net_core._model.levels.wifi.phy import picked_mcs, rate_mbps
from net_core._model.levels.wifi.receiver import PREAMBLE_SINR_DB
from net_core._standards.wifi import MCS
from net_core._tools.cli._picture import check_picture, save_picture
from net_core._tools.survey import Area, checked_area, survey, whole_site

MAX_SAMPLES = 1000


class Map(NamedTuple):
    name: str
    unit: str
    values: np.ndarray  # [rows, columns]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", help=f"a .toml file, or a preset: {', '.join(presets.__all__)}")
    add("--level", help="L2 or WIFI (WIFI if the config changes its wifi settings, else L2)")
    add("--out", type=Path, default=Path("coverage.png"), help="the picture (%(default)s)")
    add("--area-m", type=float, nargs=4, metavar=("X0", "X1", "Y0", "Y1"), help="the floor (the whole site)")
    add("--height-m", type=float, default=1.0, help="of the robots' antennas (%(default)s)")
    add("--samples", type=int, default=240, help="along the longer side (%(default)s)")
    add("--seed", type=int, default=0, help="the first episode of environment 0 at this seed (%(default)s)")


def run(args: argparse.Namespace) -> None:
    check_picture("--out", args.out)
    if args.config.lower().endswith(".toml") or Path(args.config).is_file():
        config = load_config(args.config)
    else:
        config = getattr(presets, check_name("the preset", args.config, presets.__all__))()
    level = args.level or ("L2" if config.wifi == NRConfig.wifi else "WIFI")
    level = check_name("--level", level, ("L2", "WIFI"))
    config = config.for_level(level)
    area_m = whole_site(config) if args.area_m is None else checked_area("--area-m", args.area_m)
    height_m = check_number("--height-m", args.height_m, -MAX_COORDINATE_M, MAX_COORDINATE_M)
    x_m, y_m = _grid(area_m, check_whole("--samples", args.samples, 2, MAX_SAMPLES))
    points_m = np.stack([x_m, y_m, np.full_like(x_m, height_m)], -1)
    found = survey(config, points_m.reshape(1, -1, 3), args.seed, level == "WIFI")

    snr_db, dl_snr_db = (db.reshape(*x_m.shape, -1).astype(float) for db in found[:2])
    serving = snr_db.argmax(-1)
    if level == "WIFI":
        maps = _wifi_maps(config, snr_db.max(-1), dl_snr_db.max(-1), float(found.noise_dbm[0]))
    else:
        maps = _nr_maps(config, snr_db, dl_snr_db)
    shares = [f"{cell}: {np.mean(serving == cell):.0%}" for cell in range(snr_db.shape[-1])]
    print(f"Floor served by each cell: {', '.join(shares)}", flush=True)
    figure = _draw(config, area_m, serving, maps, found.gnb_positions_m[0])
    save_picture(figure, args.out, dpi=100, bbox_inches="tight")
    print(f"wrote {args.out}")


def _sum_up(*maps: Map) -> list[Map]:
    for name, unit, values in maps:
        low, median = np.quantile(values, [0.05, 0.5])
        print(f"{name}: 5% below {low:.1f} {unit}, median {median:.1f} {unit}")
    return [*maps]


def _nr_maps(config: NRConfig, snr_db: np.ndarray, dl_snr_db: np.ndarray) -> list[Map]:
    """From the SNRs [rows, columns, C]."""
    dl_snr_db = dl_snr_db + 10 * np.log10(REFERENCE_PRB / carrier_prbs(config.carrier))
    serves = np.arange(snr_db.shape[-1]) == snr_db.argmax(-1)[..., None]
    others = np.where(serves, 0, 10 ** (dl_snr_db / 10)).sum(-1)
    maps = _sum_up(
        Map("Downlink SINR at full load", "dB", dl_snr_db.max(-1) - 10 * np.log10(1 + others)),
        Map("Uplink SNR, all power in 10 PRBs", "dB", snr_db.max(-1)),
    )
    if (antennas := config.phy.rx_antennas) > 1:
        print(
            f"Those are at one antenna: {antennas} antennas add {10 * np.log10(antennas):.1f} dB to one layer"
        )
    return maps


def _wifi_maps(config: NRConfig, snr_db: np.ndarray, dl_snr_db: np.ndarray, noise_dbm: float) -> list[Map]:
    """From the strongest access point's SNRs [rows, columns]."""
    wifi, signal_dbm = config.wifi, dl_snr_db + noise_dbm
    in_range = np.minimum(snr_db, dl_snr_db) >= max(sensitivity_dbm(wifi) - noise_dbm, PREAMBLE_SINR_DB)
    rates_mbps = np.array([rate_mbps(wifi, mcs) for mcs in range(len(MCS))])[picked_mcs(wifi, snr_db)]
    maps = _sum_up(
        Map("Signal of the strongest access point", "dBm", signal_dbm),
        Map("Uplink PHY rate", "Mbit/s", rates_mbps * in_range),
    )
    print(f"Floor out of range: {np.mean(~in_range):.0%}")
    if access_points(config) > 1:
        threshold_dbm = np.mean(wifi.roam_threshold_dbm)
        weak = np.mean(signal_dbm < threshold_dbm)
        print(f"Floor below the roaming threshold of {threshold_dbm:g} dBm: {weak:.0%}")
    return maps


def _grid(area_m: Area, samples: int) -> tuple[np.ndarray, ...]:
    """The x and y [rows, columns] of each pixel's centre."""
    sides = area_m[:2], area_m[2:]
    longest_m = max(high - low for low, high in sides)
    edges = [
        np.linspace(low, high, max(round(samples * (high - low) / longest_m), 2) + 1) for low, high in sides
    ]
    return np.meshgrid(*[(edge[1:] + edge[:-1]) / 2 for edge in edges])


def _draw(config: NRConfig, area_m: Area, serving: np.ndarray, maps: list[Map], gnbs_m: np.ndarray) -> Any:
    from matplotlib import colormaps
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    aspect = float(np.clip(serving.shape[0] / serving.shape[1], 0.3, 1.5))
    figure = Figure(figsize=(13, 3.8 * aspect + 1.4), layout="compressed")
    axes, where = figure.subplots(1, 3, sharex=True, sharey=True), {"origin": "lower", "extent": area_m}
    axes[0].imshow(colormaps["Pastel2"](serving), interpolation="nearest", **where)
    axes[0].set(title="Strongest cell", ylabel="y (m)")
    for ax, (name, unit, values) in zip(axes[1:], maps, strict=True):
        low, high = np.quantile(values, [0.005, 0.995])
        image = ax.imshow(values, cmap="viridis", vmin=low, vmax=high, **where)
        figure.colorbar(image, label=unit, location="bottom", aspect=35)
        ax.set(title=name)
    for ax in axes:
        for box in config.site.channel.obstacles if config.site else ():
            ax.add_patch(
                Rectangle(box.low_m[:2], *np.subtract(box.high_m, box.low_m)[:2], fill=False, lw=0.6)
            )
        for cell, position_m in enumerate(gnbs_m):
            ax.annotate(
                str(cell), position_m[:2], ha="center", va="center", bbox={"boxstyle": "circle", "fc": "w"}
            )
        ax.set(xlabel="x (m)", xlim=area_m[:2], ylim=area_m[2:])
    return figure
