"""The pictures: a fleet's arena, delays and age of information, a learning curve, and a sweep."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch, Rectangle
from matplotlib.ticker import EngFormatter, LogLocator, StrMethodFormatter

from fleet_envs._results.episodes import Episodes
from fleet_envs._results.setup import Setup
from fleet_envs.tasks._colours import BLUE, FLOOR, INK, ORANGE, RED
from fleet_envs.tasks._protocol import Headline, Scene, Task
from net_wire import atomic_write

GREY = "#8a8f98"
TRAFFIC_COLOURS = BLUE, "#8e4fb0", "#1b9e77", "#d95f02", "#e7298a", "#66a61e", "#a6761d", "#17becf", GREY, INK
DPI = 130
STYLE: Any = {
    "axes.edgecolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "font.size": 10,
    "legend.fontsize": 9,
    "legend.frameon": False,
    "text.parse_math": True,  # see `as_text`
    "text.usetex": False,
}


@rc_context(STYLE)
def draw_fleet(
    setup: Setup, episodes: Episodes, title: str, path: Path, scripted: Episodes | None = None
) -> None:
    """The first episode's arena, beside the delays and the age of information of all episodes.

    The delays of `scripted`, the scripted policy's episodes from the same starts, are drawn for comparison.
    """
    figure = Figure(figsize=(12, 6.8), layout="constrained")
    axes = figure.subplot_mosaic([["arena", "delay"], ["arena", "age"]], width_ratios=(1.05, 1))
    figure.suptitle(as_text(title), fontsize=13)
    _draw_arena(axes["arena"], setup, episodes)
    _draw_delays(axes["delay"], episodes, scripted)
    _draw_age(axes["age"], setup.task, episodes)
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=DPI, bbox_inches="tight")


@rc_context(STYLE)
def draw_curve(curve: Sequence[dict[str, float]], scripted_return: float, title: str, path: Path) -> None:
    """The evaluation return against environment steps, under the scripted policy's."""
    steps, mean, sem = (
        np.array([row[key] for row in curve]) for key in ("env_steps", "return", "return_sem")
    )
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    ax = figure.subplots()
    ax.axhline(scripted_return, color=INK, ls="--", lw=1.2, label=f"scripted policy: {scripted_return:.1f}")
    ax.plot(steps, mean, color=BLUE, marker="o", ms=4, label=f"PPO, with its 95% interval: {mean[-1]:.1f}")
    ax.fill_between(steps, mean - 1.96 * sem, mean + 1.96 * sem, color=BLUE, alpha=0.2, lw=0)
    ax.set(title=as_text(title), xlabel="environment steps", ylabel="evaluation return")
    if (
        mean.max() < 0 and mean.min() < 10 * scripted_return < 0
    ):  # a cost, whose first rounds would dwarf the rest
        ax.set_yscale("symlog", linthresh=-max(mean.max(), scripted_return) / 10, subs=range(2, 10))
        ax.set_ylim(1.5 * mean.min(), max(mean.max(), scripted_return) / 1.5)
        ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    ax.xaxis.set_major_formatter(EngFormatter())
    ax.grid(axis="y", alpha=0.25)
    ax.legend(loc="lower right")
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=DPI)


@rc_context(STYLE)
def draw_sweep(headline: Headline, lines: dict[str, dict[int, Any]], title: str, path: Path) -> None:
    """The headline against the fleet's size. By network and size, `lines` has a value, its low and high."""
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    ax = figure.subplots()
    for (network, line), colour in zip(lines.items(), cycle(TRAFFIC_COLOURS)):
        sizes = sorted(line)
        value, low, high = (
            np.array([line[n][key] for n in sizes], float) for key in ("value", "low", "high")
        )
        ax.plot(sizes, value, color=colour, marker="o", ms=4, label=network)
        ax.fill_between(sizes, low, high, color=colour, alpha=0.2, lw=0)
    ax.set_xscale("log")
    ax.set_xticks(sizes, list(map(str, sizes)))
    ax.set_xticks([], minor=True)
    ax.set(title=as_text(title), xlabel="robots", ylabel=as_text(headline_label(headline)))
    ax.grid(axis="y", alpha=0.25)
    ax.legend()
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=DPI)


def headline_label(headline: Headline) -> str:
    return (
        f"{headline.name} ({headline.unit}; {'higher' if headline.higher_is_better else 'lower'} is better)"
    )


def colour_of(episodes: Episodes, name: str) -> str:
    """Of a direction or stream."""
    return TRAFFIC_COLOURS[list(episodes.logs).index(name)]


def as_text(title: str) -> str:
    """A title that Matplotlib shows as it is. `parse_math=False` would not reach the wrapping of lines."""
    return title.replace("$", r"\$")


def draw_floor(ax: Axes, setup: Setup, episodes: Episodes) -> Artist:
    """The arena, its obstacles, and the base stations that served it. Returns their marker."""
    arena_m, stations_m = setup.task.arena_m, base_stations_m(setup)[np.unique(episodes.cells)]
    ax.add_patch(Rectangle((0, 0), arena_m, arena_m, color=FLOOR, zorder=0))
    for box in setup.network.site.channel.obstacles if setup.network.site else ():
        size_m = np.subtract(box.high_m, box.low_m)[:2]
        ax.add_patch(Rectangle(box.low_m[:2], *size_m, color=GREY, alpha=0.4, lw=0, zorder=0.5))
    low_m, high_m = stations_m.min(0, initial=0), stations_m.max(0, initial=arena_m)
    x_limits_m, y_limits_m = zip(low_m - 0.02 * arena_m, high_m + 0.02 * arena_m, strict=True)
    ax.set(xlabel="x (m)", ylabel="y (m)", xlim=x_limits_m, ylim=y_limits_m, aspect=1)
    return ax.plot(*stations_m.T, "^", color=INK, ms=12, label="base station", clip_on=False, zorder=4)[0]


def base_stations_m(setup: Setup) -> np.ndarray:
    """[cells, 2]. A position that is drawn from a range is shown at its middle."""
    return np.array(setup.network.gnb_centres_m())[:, :2]


def _age_norm(task: Task, aoi_s: np.ndarray) -> LogNorm:
    """In seconds, from 1 control step to 10, or to 100 if over 1% of these ages need it."""
    step_s = task.control_step_ms / 1000
    return LogNorm(step_s, step_s * (10 if np.percentile(aoi_s, 99) <= 10 * step_s else 100))


def _draw_arena(ax: Axes, setup: Setup, episodes: Episodes) -> None:
    station = draw_floor(ax, setup, episodes)
    handles: list[Artist] = [Line2D([], [], color=GREY, marker="o", mfc="white", mec=INK, label="robot")]
    x_m, y_m = episodes.position_m.transpose(2, 0, 1)  # [T, R]
    ax.scatter(x_m[-1], y_m[-1], s=40, c="white", edgecolors=INK, zorder=3)
    if episodes.logs:
        aoi_s = np.max([log.aoi_s[:, 0] for log in episodes.logs.values()], 0)
        trails = ax.scatter(x_m, y_m, s=7, c=aoi_s, norm=_age_norm(setup.task, aoi_s), lw=0, zorder=2)
        bar = ax.figure.colorbar(trails, shrink=0.6, pad=0.01, format="%g", extend="max")
        bar.set_ticks(LogLocator(subs=(1, 2, 5)))
        bar.minorticks_off()
        bar.set_label("age of information along the path (s)")
    else:
        ax.plot(x_m, y_m, color=GREY)
    handles += [*_draw_hazards(ax, episodes.scenes), station]
    ax.set_title("Arena, one episode")
    ax.figure.legend(handles=handles, loc="outside lower left", ncols=4, borderaxespad=0.8)


def _draw_hazards(ax: Axes, scenes: Scene) -> list[Patch]:
    """Each hazard at its end, coloured by whether the fleet had learnt of it."""
    radius_m = scenes.disc_radius_m  # [T, N]
    goes_on = np.zeros(radius_m.shape, bool)
    goes_on[:-1] = (radius_m[1:] > 0) & (scenes.disc_m[1:] == scenes.disc_m[:-1]).all(-1)
    for last in zip(*np.nonzero((radius_m > 0) & ~goes_on), strict=True):
        colour = ORANGE if scenes.disc_known[last] else RED
        ax.add_patch(Circle(scenes.disc_m[last], radius_m[last], color=colour, alpha=0.3, lw=0))
    labels = {ORANGE: "hazard, reported", RED: "never reported"} if radius_m.size else {}
    return [Patch(color=colour, alpha=0.3, lw=0, label=label) for colour, label in labels.items()]


def _draw_delays(ax: Axes, episodes: Episodes, scripted: Episodes | None) -> None:
    logs = {direction: log for direction, log in episodes.logs.items() if log.delays_s.size}
    if not logs:
        note = "no message was delivered" if episodes.logs else "no network at this level"
        return draw_note(ax, "Delay", note)
    percent = np.linspace(0, 100, 501)
    for direction, log in logs.items():
        delay_ms = 1000 * np.percentile(log.delays_s, percent)
        delivered, offered = log.counts["delivered"].sum(), log.counts["offered"].sum()
        label = f"{direction}: {delivered / offered:.1%} of {offered:,} delivered\n{_in_words(log.delays_s)}"
        ax.plot(delay_ms, percent, color=colour_of(episodes, direction), lw=2, label=label)
        ax.plot(np.interp([50, 95], percent, delay_ms), [50, 95], "o", color=colour_of(episodes, direction))
        if scripted is not None and (theirs_s := scripted.logs[direction].delays_s).size:
            delay_ms = 1000 * np.percentile(theirs_s, percent)
            label = f"scripted policy's {direction}:\n{_in_words(theirs_s)}"
            ax.plot(delay_ms, percent, color=colour_of(episodes, direction), lw=1.2, ls="--", label=label)
    if min(log.delays_s.min() for log in logs.values()) > 0:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    ax.set(
        title="Delay of delivered messages", xlabel="delay (ms)", ylabel="delivered sooner (%)", ylim=(0, 106)
    )
    ax.grid(alpha=0.25)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4, ncols=2)


def _in_words(delays_s: np.ndarray) -> str:
    median_ms, p95_ms = 1000 * np.percentile(delays_s, [50, 95])
    return f"median {median_ms:,.0f} ms, 95% within {p95_ms:,.0f} ms"


def _draw_age(ax: Axes, task: Task, episodes: Episodes) -> None:
    if not episodes.logs:
        return draw_note(ax, "Age of information", "no network at this level")
    time_s = np.arange(1, task.episode_steps + 1) * task.control_step_ms / 1000
    for direction, log in episodes.logs.items():
        low, median, high = np.percentile(log.aoi_s, [10, 50, 90], axis=(1, 2))
        ax.fill_between(time_s, low, high, color=colour_of(episodes, direction), alpha=0.2, lw=0)
        ax.plot(time_s, median, color=colour_of(episodes, direction), lw=2, label=direction)
    title = "Age of information (median, 10% to 90% of robots)"
    ax.set(title=title, xlabel="time in the episode (s)", ylabel="age (s)")
    ax.set(xlim=(0, time_s[-1]), ylim=(0, 1.2 * ax.get_ylim()[1]))
    ax.grid(alpha=0.25)
    ax.legend(loc="upper left", ncols=4)


def draw_note(ax: Axes, title: str, note: str) -> None:
    ax.set(title=title, xticks=[], yticks=[])
    ax.text(0.5, 0.5, note, color=GREY, ha="center", va="center", transform=ax.transAxes)
