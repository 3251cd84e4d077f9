"""Fit the default error curves to Sionna's link-level tables.

Usage: python tools/fit_error_curves.py [--output FILE]. Needs sionna-no-rt 2.2.0, which brings SciPy.

Sionna samples every 1.6 to 1.8 dB, which often steps over a long block's whole waterfall, and lacks the
lowest MCSs and all blocks above 2,000 bits. So we fit one model to every sample of both tables at once, and
tabulate that. For k bits in n symbols of Qm bits, at code rate R = k / (n Qm):

    midpoint_db  = limit_db + gap_db[Qm] + gap_per_rate_db[Qm] R + (short_db + short_per_rate_db R) / sqrt(k)
    slope_per_db = exp(log_slope + log_slope_per_rate R) (k / 500)**slope_exponent / spread_db

`limit_db` is the SINR at which the bit-interleaved capacity of the constellation equals R Qm. `spread_db` is
the standard deviation of the waterfall in the normal approximation for finite blocks (Polyanskiy, Poor and
Verdu): sqrt(dispersion / n) over the capacity's rise per dB. Both are computed; the rest is fitted.
"""

import argparse
import json
import math
import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.special import expit, logsumexp

from net_core._standards.mcs import MCS_TABLES, Mcs

Array = NDArray[np.float64]

SHIPPED = Path(__file__).parents[1] / "packages/net-core/src/net_core/_standards/error_curves.json"
CODE_BLOCK_BITS = (24, 40, 64, 100, 160, 256, 400, 640, 1000, 1600, 2560, 3840, 5760, 8448)
ORDERS = (2, 4, 6, 8)
FITTED = (
    *(f"gap_db[{order}]" for order in ORDERS),
    *(f"gap_per_rate_db[{order}]" for order in ORDERS),
    "short_db",
    "short_per_rate_db",
    "log_slope",
    "log_slope_per_rate",
    "slope_exponent",
)
CAPACITY_GRID_DB = np.linspace(-15, 30, 451)


class Simulated(NamedTuple):
    """One of Sionna's curves."""

    mcs: Mcs
    bits: int
    sinr_db: Array
    error_rate: Array


def load_sionna() -> list[Simulated]:
    """Read the PDSCH curves. The PUSCH files follow the transform-precoding MCS tables instead."""
    curves = []
    for table, schemes in MCS_TABLES.items():
        path = distribution("sionna-no-rt").locate_file(f"sionna/sys/bler_tables/PDSCH_table{table}.json")
        by_mcs = json.loads(path.read_text())["category"]["1"]["index"][str(table)]["MCS"]
        for index, entry in by_mcs.items():
            for bits, samples in entry["CBS"].items():
                sinr_db, error_rate = np.array(entry["SNR_db"]), np.array(samples["BLER"])
                curves.append(Simulated(schemes[int(index)], int(bits), sinr_db, error_rate))
    return curves


@cache
def capacity_and_dispersion(bits_per_symbol: int) -> tuple[Array, Array]:
    """Return the mean and variance of a QAM symbol's bit-wise information over CAPACITY_GRID_DB, in bits."""
    # Square QAM is two independent Gray-coded amplitudes.
    axis_bits = bits_per_symbol // 2
    index = np.arange(2**axis_bits)
    label = index ^ (index >> 1)
    level = 2.0 * index - index[-1]
    level /= np.sqrt(np.mean(level**2))
    noise, weight = np.polynomial.hermite_e.hermegauss(48)
    weight = weight / weight.sum() / index.size

    amplitude = 10 ** (CAPACITY_GRID_DB / 20)[:, None, None, None]
    distance = amplitude * (level[:, None] - level)[:, None, :] + noise[:, None]  # [sinr, sent, noise, guess]
    log_likelihood = -(distance**2) / 2
    information = np.full(distance.shape[:3], float(axis_bits))
    for bit in range(axis_bits):
        agrees = ((label[:, None] ^ label) >> bit & 1 == 0)[:, None, :]
        right = logsumexp(np.where(agrees, log_likelihood, -np.inf), axis=-1)
        information += (right - logsumexp(log_likelihood, axis=-1)) / math.log(2)
    mean = (information * weight).sum(axis=(1, 2))
    return 2 * mean, 2 * ((information**2 * weight).sum(axis=(1, 2)) - mean**2)


@cache
def limit_and_spread_db(mcs: Mcs, bits: int) -> tuple[float, float]:
    """Return where an ideal code's waterfall lies, and its standard deviation."""
    capacity, dispersion = capacity_and_dispersion(mcs.bits_per_symbol)
    efficiency = mcs.bits_per_symbol * mcs.code_rate
    limit_db = float(np.interp(efficiency, capacity, CAPACITY_GRID_DB))
    rise_per_db = np.interp(limit_db, CAPACITY_GRID_DB, np.gradient(capacity, CAPACITY_GRID_DB))
    variance = np.interp(limit_db, CAPACITY_GRID_DB, dispersion) * efficiency / bits
    return limit_db, float(math.sqrt(variance) / rise_per_db)


def logistic(fitted: dict[str, float], mcs: Mcs, bits: int) -> tuple[float, float]:
    """Return the model's `(midpoint_db, slope_per_db)` for one code block."""
    order, rate = mcs
    limit_db, spread_db = limit_and_spread_db(mcs, bits)
    gap_db = fitted[f"gap_db[{order}]"] + fitted[f"gap_per_rate_db[{order}]"] * rate
    short_db = (fitted["short_db"] + fitted["short_per_rate_db"] * rate) / math.sqrt(bits)
    scale = math.exp(fitted["log_slope"] + fitted["log_slope_per_rate"] * rate)
    return limit_db + gap_db + short_db, scale * (bits / 500) ** fitted["slope_exponent"] / spread_db


def as_simulated(curve: Simulated) -> Mcs:
    """Return the scheme that Sionna ran. It rounds up to whole symbols, which lowers a short block's rate."""
    order, rate = curve.mcs
    return Mcs(order, curve.bits / (order * math.ceil(curve.bits / (order * rate))))


def fit(curves: list[Simulated]) -> dict[str, float]:
    """Return the parameters that fit all samples best."""

    def residuals(values: Array) -> Array:
        fitted = dict(zip(FITTED, values, strict=True))
        parts = []
        for curve in curves:
            midpoint_db, slope_per_db = logistic(fitted, as_simulated(curve), curve.bits)
            predicted = expit(-math.log(2) * slope_per_db * (curve.sinr_db - midpoint_db))
            # On this scale a counted error rate has the same variance wherever it lies.
            parts.append(np.arcsin(np.sqrt(predicted)) - np.arcsin(np.sqrt(curve.error_rate)))
        return np.concatenate(parts)

    start = [1.0 if name.startswith("gap_db") else 0.0 for name in FITTED]
    result = least_squares(residuals, start, ftol=1e-12, xtol=1e-12)
    if not result.success:
        raise RuntimeError(f"The fit did not converge: {result.message}")
    return dict(zip(FITTED, result.x.tolist(), strict=True))


def tabulate(fitted: dict[str, float]) -> dict[str, Any]:
    """Return the contents of the shipped file."""
    tables = {}
    for table, schemes in MCS_TABLES.items():
        values = np.array([[logistic(fitted, mcs, bits) for bits in CODE_BLOCK_BITS] for mcs in schemes])
        midpoint_db, slope_per_db = values.round(3).transpose(2, 0, 1).tolist()
        tables[str(table)] = {"midpoint_db": midpoint_db, "slope_per_db": slope_per_db}
    return {
        "source": "Fitted by tools/fit_error_curves.py to the PDSCH tables of Sionna; see NOTICE.",
        "sionna_version": distribution("sionna-no-rt").version,
        "fitted_parameters": {name: round(value, 4) for name, value in fitted.items()},
        "code_block_bits": CODE_BLOCK_BITS,
        "tables": tables,
    }


def measured_tenth_db(curve: Simulated) -> float | None:
    """Return a curve's 10% point, or None unless the samples on both sides of it counted some errors."""
    before = np.flatnonzero(curve.error_rate > 0.1)[-1]
    rates = curve.error_rate[before : before + 2]
    if rates.size < 2 or rates[0] == 1 or rates[1] == 0:
        return None
    return float(np.interp(math.log(9), np.log(1 / rates - 1), curve.sinr_db[before : before + 2]))


def print_residuals(fitted: dict[str, float], curves: list[Simulated]) -> None:
    """Print how far the model's 10% points lie above Sionna's, at its code rates and at those we ship."""
    print("code rate   bits  curves  resolved  mean dB  rms dB  worst dB")
    for label, scheme in (("simulated", as_simulated), ("nominal", lambda curve: curve.mcs)):
        for bits in sorted({curve.bits for curve in curves}):
            of_size = [curve for curve in curves if curve.bits == bits]
            errors_db = []
            for curve in of_size:
                if (tenth_db := measured_tenth_db(curve)) is not None:
                    midpoint_db, slope_per_db = logistic(fitted, scheme(curve), bits)
                    errors_db.append(midpoint_db + math.log2(9) / slope_per_db - tenth_db)
            print(
                f"{label:10}  {bits:4}  {len(of_size):6}  {len(errors_db):8}  {np.mean(errors_db):7.2f}  "
                f"{np.sqrt(np.mean(np.square(errors_db))):6.2f}  {max(errors_db, key=abs):8.2f}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the default error curves to Sionna's tables.")
    parser.add_argument("--output", type=Path, default=SHIPPED, help="default: the file that net-core ships")
    output = parser.parse_args().output
    curves = load_sionna()
    fitted = fit(curves)
    text = json.dumps(tabulate(fitted), indent=2)
    one_row_a_line = re.sub(r"\[\s+([-\d.,\s]+?)\s+\]", lambda row: f"[{' '.join(row[1].split())}]", text)
    output.write_text(one_row_a_line + "\n", encoding="utf-8")
    print_residuals(fitted, curves)


if __name__ == "__main__":
    main()
