"""The pictures: a fleet's arena, delays and age of information, and a learning curve."""

from collections.abc import Sequence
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
from matplotlib.ticker import EngFormatter, StrMethodFormatter

from fleet_envs._episodes import Episodes
from fleet_envs._tasks.hazard import HazardState
from fleet_envs._tasks.protocol import Task

BLUE, ORANGE, RED, GREY, INK = "#2a6fbb", "#e69f00", "#c8372d", "#8a8f98", "#22252a"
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
}


@rc_context(STYLE)
def draw_fleet(task: Task, episodes: Episodes, title: str, path: Path) -> None:
    """The first episode's arena, beside the delays and the age of information of all episodes."""
    figure = Figure(figsize=(12, 6.4), layout="constrained")
    axes = figure.subplot_mosaic([["arena", "delay"], ["arena", "age"]], width_ratios=(1.05, 1))
    figure.suptitle(title, fontsize=13)
    _draw_arena(axes["arena"], task, episodes)
    _draw_delays(axes["delay"], episodes)
    _draw_age(axes["age"], task, episodes)
    figure.savefig(path, dpi=DPI, bbox_inches="tight")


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
    ax.set(title=title, xlabel="environment steps", ylabel="evaluation return")
    ax.xaxis.set_major_formatter(EngFormatter())
    ax.grid(axis="y", alpha=0.25)
    ax.legend(loc="lower right")
    figure.savefig(path, dpi=DPI)


def _draw_arena(ax: Axes, task: Task, episodes: Episodes) -> None:
    paths_m = episodes.position_m.swapaxes(0, 1)  # [R, T, 2]
    ax.add_patch(Rectangle((0, 0), task.arena_m, task.arena_m, color="#f4f5f7"))
    handles: list[Artist] = [Line2D([], [], color=GREY, marker="o", mfc="white", mec=INK, label="robot")]
    x_m, y_m = paths_m.transpose(2, 0, 1)
    ax.scatter(x_m[:, -1], y_m[:, -1], s=40, c="white", edgecolors=INK, zorder=3)
    if episodes.aoi_s is None:
        ax.plot(*paths_m.T, color=GREY)
    else:
        aoi_s = episodes.aoi_s[:, 0].T
        trails = ax.scatter(x_m, y_m, s=7, c=aoi_s, norm=LogNorm(0.1, 10), lw=0, zorder=2)
        bar = ax.figure.colorbar(trails, shrink=0.6, pad=0.01, format="%g", extend="max")
        bar.set_label("age of information along the path (s)")
    handles += _draw_hazards(ax, episodes.task_states)
    handles += ax.plot(*task.gnb_position_m[:2], "^", color=INK, ms=12, label="base station", clip_on=False)
    limits_m = (-0.02 * task.arena_m, 1.02 * task.arena_m)
    ax.set(title="Arena, one episode", xlabel="x (m)", ylabel="y (m)", xlim=limits_m, ylim=limits_m, aspect=1)
    ax.figure.legend(handles=handles, loc="outside lower left", ncols=4, borderaxespad=0.8)


def _draw_hazards(ax: Axes, states: HazardState) -> list[Patch]:
    """Each hazard at its largest, coloured by whether the fleet ever learnt of it."""
    for hazard_id in np.unique(states.hazard_id[states.active]):
        steps = np.flatnonzero(states.active & (states.hazard_id == hazard_id))
        colour = ORANGE if states.known[steps].any() else RED
        last = steps[-1]
        ax.add_patch(Circle(states.hazard_m[last], states.radius_m[last], color=colour, alpha=0.3, lw=0))
    return [
        Patch(color=ORANGE, alpha=0.3, lw=0, label="hazard, reported"),
        Patch(color=RED, alpha=0.3, lw=0, label="never reported"),
    ]


def _draw_delays(ax: Axes, episodes: Episodes) -> None:
    if episodes.delays_s is None or episodes.counters is None:
        return _draw_note(ax, "Delay", "no network at this level")
    if episodes.delays_s.size == 0:
        return _draw_note(ax, "Delay", "no message was delivered")
    percent = np.linspace(0, 100, 501)
    delay_ms = 1000 * np.percentile(episodes.delays_s, percent)
    ax.plot(delay_ms, percent, color=BLUE, lw=2)
    ax.fill_betweenx(percent, delay_ms, delay_ms[-1], color=BLUE, alpha=0.1, lw=0)
    for name, share in (("median", 50), ("95%", 95)):
        value_ms = np.interp(share, percent, delay_ms)
        ax.plot(value_ms, share, "o", color=BLUE)
        label = f"{name}: {value_ms:,.0f} ms"
        ax.annotate(label, (value_ms, share), xytext=(-8, 3), textcoords="offset points", ha="right")
    if delay_ms[0] > 0:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    delivered, offered = episodes.counters["delivered"], episodes.counters["offered"]
    title = f"Delay of delivered messages ({delivered / offered:.0%} of {offered:,})"
    ax.set(title=title, xlabel="delay (ms)", ylabel="delivered sooner (%)", ylim=(0, 106))
    ax.grid(alpha=0.25)


def _draw_age(ax: Axes, task: Task, episodes: Episodes) -> None:
    if episodes.aoi_s is None:
        return _draw_note(ax, "Age of information", "no network at this level")
    time_s = np.arange(1, len(episodes.aoi_s) + 1) * task.control_step_ms / 1000
    low, median, high = np.percentile(episodes.aoi_s, [10, 50, 90], axis=(1, 2))
    ax.fill_between(time_s, low, high, color=BLUE, alpha=0.2, lw=0, label="10% to 90% of robots")
    ax.plot(time_s, median, color=BLUE, lw=2, label="median")
    ax.set(title="Age of information", xlabel="time in the episode (s)", ylabel="age (s)")
    ax.set(xlim=(0, time_s[-1]), ylim=(0, 1.2 * high.max()))
    ax.grid(alpha=0.25)
    ax.legend(loc="upper left", ncols=2)


def _draw_note(ax: Axes, title: str, note: str) -> None:
    ax.set(title=title, xticks=[], yticks=[])
    ax.text(0.5, 0.5, note, color=GREY, ha="center", va="center", transform=ax.transAxes)
