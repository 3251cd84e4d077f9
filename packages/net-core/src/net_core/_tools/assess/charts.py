"""The report's pictures, as SVG. Only numbers go into them: names stand in the page's own text."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from net_core._tools.assess.wording import Row

WIDTH, HEIGHT = 420, 270
_LEFT, _RIGHT, _TOP, _BOTTOM = 76, WIDTH - 14, 12, HEIGHT - 42
LATE_SHARES = 1e-4, 1e-3, 1e-2, 1e-1, 0.5  # where a map's shades change


class Axis(NamedTuple):
    label: str
    place: Callable[[float], float]
    ticks: dict[float, str]


def _scale(low: float, high: float, start: float, end: float, log: bool = False) -> Callable[[float], float]:
    warp = math.log if log else float

    def place(value: float) -> float:
        share = (warp(min(max(value, low), high)) - warp(low)) / (warp(high) - warp(low))
        return round(start + share * (end - start), 1)

    return place


def _svg(marks: Sequence[str], height: float = HEIGHT) -> str:
    return f'<svg viewBox="0 0 {WIDTH} {height:.0f}" role="img">{"".join(marks)}</svg>'


def _frame(x: Axis, y: Axis) -> Iterator[str]:
    for value, text in x.ticks.items():
        yield f'<path class="grid" d="M{x.place(value)} {_TOP}V{_BOTTOM}"/>'
        yield f'<text x="{x.place(value)}" y="{_BOTTOM + 17}" text-anchor="middle">{text}</text>'
    for value, text in y.ticks.items():
        yield f'<path class="grid" d="M{_LEFT} {y.place(value)}H{_RIGHT}"/>'
        yield f'<text x="{_LEFT - 6}" y="{y.place(value) + 4}" text-anchor="end">{text}</text>'
    yield f'<text x="{(_LEFT + _RIGHT) / 2}" y="{HEIGHT - 6}" text-anchor="middle">{x.label}</text>'


def _line(points: Sequence[tuple[float, float]], series: int) -> str:
    return f'<polyline class="line s{series % 8}" points="{" ".join(f"{x},{y}" for x, y in points)}"/>'


def _decades(least: float) -> list[float]:
    return [10.0**-n for n in range(min(max(math.ceil(-math.log10(least) - 1e-9), 2), 8) + 1)]


def on_time_chart(series: dict[int, list[Row]]) -> str:
    """The share on time against the fleet's size, in nines, with its intervals and the targets."""
    rows = [row for some in series.values() for row in some]
    targets = {1 - row["on_time_target"] for row in rows}
    shares = [x for x in (*targets, *(1 - row["on_time"] for row in rows)) if x > 0]
    decades = _decades(max(min(shares, default=0.01) / 2, min(targets) / 99))
    nines = {late: f"{100 * (1 - late):.{max(n - 2, 0)}f}%" for n, late in enumerate(decades)}
    y = Axis("", _scale(decades[-1], 1, _TOP, _BOTTOM, log=True), nines)
    sizes = sorted({row["robots"] for row in rows})
    margin = (sizes[-1] - sizes[0]) * 0.06 or 1
    place, ticks = _scale(sizes[0] - margin, sizes[-1] + margin, _LEFT, _RIGHT), {}  # type: ignore[var-annotated]
    for size in sizes:
        if not ticks or place(size) - place(max(ticks)) > 24:
            ticks[size] = str(size)
    marks = [*_frame(Axis("Robots", place, ticks), y)]
    marks += [f'<path class="target" d="M{_LEFT} {y.place(late)}H{_RIGHT}"/>' for late in sorted(targets)]
    for order, (index, some) in enumerate(series.items()):
        shift = 4 * order - 2 * (len(series) - 1)  # so that intervals do not hide each other
        points = [(place(row["robots"]) + shift, y.place(1 - row["on_time"])) for row in some]
        marks.append(_line(points, index))
        for row, (left, top) in zip(some, points, strict=True):
            low, high = y.place(1 - row["on_time_low"]), y.place(1 - row["on_time_high"])
            marks.append(
                f'<path class="line thin s{index}" d="M{left} {low}V{high}m-3 0h6M{left - 3} {low}h6"/>'
            )
            marks.append(f'<circle class="dot s{index}" cx="{left}" cy="{top}" r="3.5"/>')
    return _svg(marks)


def tail_chart(tails: dict[int, Row], row: Row) -> str:
    """The share that is later than each delay. A curve must pass below the target's ring."""
    deadline_ms = row["deadline_ms"]
    delays_ms = [x for tail in tails.values() for x in tail["delay_ms"]] + [deadline_ms] * bool(deadline_ms)
    begins_ms = min(
        x
        for tail in tails.values()
        for x, share in zip(*tail.values(), strict=True)
        if share < 0.9 or x == tail["delay_ms"][-1]
    )
    low_ms, high_ms = min(begins_ms, deadline_ms or math.inf) / 1.5, max(delays_ms) * 1.3
    steps = (1,) if high_ms > 300 * low_ms else (1, 2, 5)
    rounds = [step * 10.0**n for n in range(-3, 7) for step in steps]
    place = _scale(low_ms, high_ms, _LEFT, _RIGHT, log=True)
    x = Axis("Delay, ms", place, {ms: f"{ms:g}" for ms in rounds if low_ms <= ms <= high_ms})
    shares = [x for tail in tails.values() for x in tail["share_later"]] + [1 - (row["on_time_target"] or 0)]
    decades = _decades(max(min((x for x in shares if x > 0), default=1), 1e-6))
    labels = {share: f"{100 * share:.{max(n - 2, 0)}f}%" for n, share in enumerate(decades)}
    y = Axis("", _scale(decades[-1], 1, _BOTTOM, _TOP, log=True), labels)
    marks = [*_frame(x, y)]
    for index, tail in tails.items():
        pairs = [*zip(tail["delay_ms"], tail["share_later"], strict=True)]
        ends = [(high_ms, pairs[-1][1])] if pairs[-1][1] else []  # what never arrived
        marks.append(
            _line([(place(ms), y.place(share)) for ms, share in ((low_ms, 1), *pairs, *ends)], index)
        )
    if deadline_ms:
        top = y.place(1 - row["on_time_target"])
        marks.append(f'<path class="target" d="M{place(deadline_ms)} {_TOP}V{_BOTTOM}"/>')
        marks.append(f'<circle class="ring" cx="{place(deadline_ms)}" cy="{top}" r="5"/>')
    return _svg(marks)


def map_chart(tiles: Row, config: Row) -> str:
    """The late share in each tile, under the obstacles and the base stations. y points up."""
    columns, rows, tile_m = tiles["columns"], tiles["rows"], tiles["tile_m"]
    side = min((WIDTH - 54) / columns, 300 / rows)
    left, bottom = 40, 8 + rows * side

    def at(x_m: float, y_m: float) -> tuple[float, float]:
        column, row = np.clip(
            [(x_m - tiles["x_m"]) / tile_m, (y_m - tiles["y_m"]) / tile_m], 0, [columns, rows]
        )
        return round(left + float(column) * side, 1), round(bottom - float(row) * side, 1)

    messages, late = np.array(tiles["messages"]), np.array(tiles["late"])
    shades = np.where(late > 0, np.searchsorted(LATE_SHARES, late / np.maximum(messages, 1), "right") + 1, 0)
    marks = [f'<g class="tiles" transform="translate({left} {bottom:.1f}) scale({side:.3f} {-side:.3f})">']
    marks.append(f'<path class="blank" d="M0 0h{columns}v{rows}H0z"/>')
    for shade in range(len(LATE_SHARES) + 2):
        squares = "".join(f"M{x} {y}h1v1h-1z" for y, x in np.argwhere((shades == shade) & (messages > 0)))
        marks.append(f'<path class="tile t{shade}" d="{squares}"/>')
    marks.append("</g>")
    far_m = tiles["x_m"] + columns * tile_m, tiles["y_m"] + rows * tile_m
    for box_m in ([tiles["x_m"], tiles["y_m"], *far_m], *config["obstacles_m"]):
        (x0, y0), (x1, y1) = at(*box_m[:2]), at(*box_m[2:])
        marks.append(f'<path class="box" d="M{x0} {y0}H{x1}V{y1}H{x0}z"/>')
    for x_m, y_m in config["base_stations_m"]:
        if tiles["x_m"] <= x_m <= far_m[0] and tiles["y_m"] <= y_m <= far_m[1]:
            marks.append('<path class="mast" d="M{} {}m0 -7l6 11h-12z"/>'.format(*at(x_m, y_m)))
    right = left + columns * side
    for x, y, anchor, metres in (
        (left, bottom + 15, "start", tiles["x_m"]),
        (right, bottom + 15, "end", far_m[0]),
        (left - 5, bottom, "end", tiles["y_m"]),
        (left - 5, 17, "end", far_m[1]),
    ):
        marks.append(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{round(metres)}</text>')
    marks.append(
        f'<text x="{(left + right) / 2:.0f}" y="{bottom + 15:.0f}" text-anchor="middle">metres</text>'
    )
    return _svg(marks, bottom + 22)
