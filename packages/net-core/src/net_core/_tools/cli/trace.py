"""Print and plot what `Trace.load` reads from a ping log, a CSV, iperf3's JSON or a Mahimahi trace.

Percentiles and shares are over time, as the level TRACE replays them.
"""

import argparse
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from net_core._config.logs.files import joined, read_files
from net_core._config.logs.table import TableOptions
from net_core._config.trace import Trace, quantiles
from net_core._tools.cli._picture import check_picture, save_picture

DEFAULT_PICTURE = Path("trace.png")
COLUMNS = 2000  # of a plot over time: each shows the least and the most of its samples
_ADVICE = re.compile(rf"([Pp]ass |or |: )({'|'.join(('interval_s', *TableOptions._fields))})\b(?! mark)")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="one of delays, the uplink's capacity, the downlink's",
    )
    add("--out", type=Path, help=f"the picture ({DEFAULT_PICTURE})")
    add("--interval-s", type=float, help="how long each probe lasts (by its timestamp, or else 1)")
    add("--halve", action=argparse.BooleanOptionalAction, help="halve the delays (if they are round trips)")
    add("--delay-column", help="in a CSV, its name")
    add("--time-column", help="in a CSV, its name")
    add("--delay-unit", help="s, ms, us or ns (from the column's name)")
    add("--time-unit", help="the same, or min or days")
    add("--decimal", help="a CSV's decimal mark, . or , (from its numbers)")


def run(args: argparse.Namespace) -> None:
    plots = args.out is not None or find_spec("matplotlib") is not None
    out = args.out or DEFAULT_PICTURE
    if plots:
        check_picture("--out", out)
    table = {name: getattr(args, name) for name in TableOptions._fields}
    try:
        read = read_files(args.files, args.interval_s, args.halve, **table)
    except ValueError as error:
        raise ValueError(_with_flags(str(error))) from None
    trace = Trace(**joined(read))
    for path, samples in zip(args.files, read, strict=True):
        count, duration_s = len(samples.interval_s), samples.interval_s.sum()
        print(f"{path}: {samples.kind}, {count:,} samples in {duration_s:,.6g} s")
        for line in (*map(_with_flags, samples.notes), *_figures(Trace(**joined([samples])))):
            print(f"  {line}", flush=True)
    if plots:
        save_picture(_draw(trace), out, dpi=100)
    print(f"wrote {out}" if plots else "The picture needs matplotlib: `pip install matplotlib`")


def _with_flags(message: str) -> str:
    return _ADVICE.sub(lambda match: f"{match[1]}--{match[2].replace('_', '-')}", message)


def _capacities(trace: Trace) -> dict[str, np.ndarray]:
    names = ("Capacity", "") if trace.dl_rate_mbps is None else ("Uplink capacity", "Downlink capacity")
    rates = zip(names, (trace.rate_mbps, trace.dl_rate_mbps), strict=True)
    return {name: rate_mbps for name, rate_mbps in rates if rate_mbps is not None}


def _spells(interval_s: np.ndarray, down: np.ndarray) -> np.ndarray:
    """The start and the end [n, 2] of each run of samples that are `down`."""
    edges_s = np.append(0, interval_s.cumsum())
    return edges_s[np.flatnonzero(np.diff(down, prepend=False, append=False))].reshape(-1, 2)


def _share(interval_s: np.ndarray, down: np.ndarray) -> str:
    if not down.any():
        return "never"
    lengths_s = np.diff(_spells(interval_s, down))
    share = lengths_s.sum() / interval_s.sum()
    return f"{100 * share:.3g}% of the time, in {len(lengths_s):,} spells of up to {lengths_s.max():.3g} s"


def _figures(trace: Trace) -> Iterator[str]:
    interval_s, delay_ms, lost = trace.interval_s, trace.delay_ms, np.isinf(trace.delay_ms)
    if delay_ms.any():
        found_ms = quantiles(delay_ms[~lost], interval_s[~lost], [0.5, 0.95, 0.99, 1])
        yield "One-way delay: p50 {:.5g} ms, p95 {:.5g} ms, p99 {:.5g} ms, most {:.5g} ms".format(*found_ms)
        pairs_ms = np.stack([delay_ms[:-1], delay_ms[1:]])[:, ~lost[:-1] & ~lost[1:]]
        if pairs_ms.shape[1] > 2 and np.ptp(pairs_ms, axis=1).all():
            yield f"Correlation of one sample's delay with the next: {np.corrcoef(pairs_ms)[0, 1]:.2f}"
        yield f"Lost: {_share(interval_s, lost)} ({lost.sum():,} of {len(lost):,} samples)"
    for name, rate_mbps in _capacities(trace).items():
        low_mbps, median_mbps = quantiles(rate_mbps, interval_s, [0.05, 0.5])
        yield (
            f"{name}: mean {np.average(rate_mbps, weights=interval_s):.5g} Mbit/s, p50 {median_mbps:.5g}, "
            f"p5 {low_mbps:.5g}. Zero: {_share(interval_s, rate_mbps == 0)}"
        )


def _draw(trace: Trace) -> Any:
    from matplotlib.figure import Figure

    series = {f"{name} (Mbit/s)": rate_mbps for name, rate_mbps in _capacities(trace).items()}
    if trace.delay_ms.any() or not series:
        series = {"One-way delay (ms)": trace.delay_ms} | series
    figure = Figure(figsize=(11, 0.4 + 2.6 * len(series)), layout="constrained")
    grid = figure.subplots(len(series), 2, squeeze=False, sharex="col", sharey="row", width_ratios=(4, 1))
    edges_s = np.append(0, trace.interval_s.cumsum())
    firsts = np.unique(
        np.searchsorted(edges_s, np.linspace(0, edges_s[-1], COLUMNS, endpoint=False), "right") - 1
    )
    columns_s, shares = np.append(edges_s[firsts], edges_s[-1]), np.linspace(0, 1, 1001)
    for (over_time, spread), (name, values) in zip(grid, series.items(), strict=True):
        lost = np.isinf(values)
        kept = np.where(lost, np.nan, values)
        least, most = np.fmin.reduceat(kept, firsts), np.fmax.reduceat(kept, firsts)
        over_time.stairs(most, columns_s, baseline=least, fill=True, color="C0", alpha=0.5)
        over_time.stairs(most, columns_s, baseline=None, color="C0", lw=0.8)
        if lost.any():
            spells_s = _spells(np.diff(columns_s), np.logical_or.reduceat(lost, firsts))
            bars = [(start_s, end_s - start_s) for start_s, end_s in spells_s]
            style = {"color": "C3", "lw": 0.6, "label": "lost", "transform": over_time.get_xaxis_transform()}
            over_time.broken_barh(bars, (0.95, 0.05), **style)
            over_time.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderpad=0)
        over_time.set(ylabel=name, xlim=(0, edges_s[-1]), ylim=(0, 1.1 * np.nanmax(most) or 1))
        spread.plot(100 * shares, quantiles(values[~lost], trace.interval_s[~lost], shares))
    grid[-1, 0].set(xlabel="Time (s)")
    grid[-1, 1].set(xlabel="Percentile")
    return figure
