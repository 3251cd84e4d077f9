"""Draws delay, age of information and cell load over a recording's steps."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from net_core._tools.explain.series import Rerun, Series, delay_quantile_s

COLOURS = ("#2a6fbb", "#e69f00")
CELL_STYLES = ("-", "--", ":", "-.", (0, (6, 1)), (0, (1, 3)), (0, (5, 1, 1, 1, 1, 1)))
PANELS = ("Delay (ms)", "Age of information (ms)", "Load: messages queued", "Load: carrier granted (%)")


def draw(reruns: Mapping[str, Rerun], title: str) -> Figure:
    """A column for each direction or stream, and a colour for each run."""
    flows = list(dict.fromkeys(name for rerun in reruns.values() for name in rerun.flows()))
    rows = 3 + any("airtime_s" in rerun.by_direction["uplink"] for rerun in reruns.values())
    figure = Figure(
        figsize=(3 + min(5.5 * len(flows), 3 + 4 * len(flows)), 2.2 * rows + 0.6), layout="constrained"
    )
    grid = figure.subplots(rows, len(flows), sharex=True, squeeze=False)
    for column, flow in zip(grid.T, flows, strict=True):
        for (label, rerun), colour in zip(reruns.items(), COLOURS, strict=False):
            if (series := rerun.flows().get(flow)) is not None:
                direction = rerun.direction(flow)
                _curves(list(column), series, rerun.by_direction[direction], label, colour)
        for axes, panel in zip(column, PANELS, strict=False):
            axes.set_title(
                f"{panel}, {direction if panel == PANELS[-1] else flow}",
                loc="left",
                fontsize=10,
                fontweight="bold",
            )
            axes.set_ylim(bottom=0)
            axes.spines[["top", "right"]].set_visible(False)
        column[-1].set_xlabel("Step of the recording")
    for row in grid:
        lines = {line.get_label(): line for axes in row for line in axes.get_lines()}
        row[-1].legend(
            lines.values(), lines, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9
        )
    figure.suptitle(title, parse_math=False)
    return figure


def _curves(panels: list[Axes], series: Series, carrier: Series, run: str, colour: str) -> None:
    steps = series["steps"]
    middles = steps.cumsum() - (steps + 1) / 2

    def line(panel: int, values: np.ndarray, label: str, style: object = "-") -> None:
        gaps = np.pad(np.isnan(values), 1, constant_values=True)
        alone = gaps[:-2] & gaps[2:]  # a line would not show these
        look = {"color": colour, "linestyle": style, "linewidth": 1.2, "marker": ".", "markevery": alone}
        panels[panel].plot(middles, values, label=f"{run}: {label}".replace("$", r"\$"), **look)

    line(0, 1000 * delay_quantile_s(series["delays"], 0.5), "median")
    line(0, 1000 * delay_quantile_s(series["delays"], 0.95), "95th percentile", ":")
    line(1, 1000 * series["aoi_s"] / steps, "mean")
    line(1, 1000 * series["worst_aoi_s"] / steps, "a fleet's worst", ":")
    line(2, series["queued"] / steps, "in a fleet")
    if "airtime_s" in carrier:
        available_s = np.where(carrier["available_s"] > 0, carrier["available_s"], np.nan)
        for cell, share in enumerate((carrier["airtime_s"] / available_s).T):
            line(3, 100 * share, f"cell {cell}", CELL_STYLES[cell % len(CELL_STYLES)])
