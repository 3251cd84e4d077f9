"""An episode as a GIF: the arena with each robot's link, beside the queues and the age of information."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from fleet_envs._results.episodes import Episodes
from fleet_envs._results.picture import (
    GREY,
    STYLE,
    as_text,
    base_stations_m,
    colour_of,
    draw_floor,
    draw_note,
)
from fleet_envs._results.setup import Setup
from fleet_envs.tasks._colours import INK, ORANGE, RED
from net_wire import atomic_write

MOST_FRAMES, FRAME_MS, COLOURS_IN_GIF = 100, 120, 200
QUALITY = LinearSegmentedColormap.from_list("link", [RED, ORANGE, "#a9d3c4"], N=12)
LEAST_SPAN_DB = 15  # of the links' colours, so that an even channel does not look varied

Show = Callable[[int], Any]  # sets a panel's moving artists to one step


@rc_context(STYLE)
def write_animation(setup: Setup, episodes: Episodes, title: str, path: Path) -> None:
    """The first episode, in at most `MOST_FRAMES` frames."""
    figure = Figure(figsize=(9.6, 5.2), dpi=90, layout="constrained")
    canvas = FigureCanvasAgg(figure)
    axes = figure.subplot_mosaic([["arena", "queues"], ["arena", "age"]], width_ratios=(1.25, 1))
    figure.suptitle(as_text(title), fontsize=11, wrap=True)
    panels = [_arena(axes["arena"], setup, episodes)]
    if episodes.logs:
        panels += [_queues(axes["queues"], episodes), _age(axes["age"], setup, episodes)]
    else:
        draw_note(axes["queues"], "Messages waiting", "no network at this level")
        draw_note(axes["age"], "Age of information", "no network at this level")
    canvas.draw()  # all but the animated artists
    background = canvas.copy_from_bbox(figure.bbox)
    moving = sorted(figure.findobj(Artist.get_animated), key=Artist.get_zorder)

    frames, steps = [], len(episodes.position_m)
    # An odd stride, or traffic that is sent every other step would always look the same.
    for step in range(0, steps, math.ceil(steps / MOST_FRAMES) | 1):
        canvas.restore_region(background)
        for show in panels:
            show(step)
        for artist in moving:
            figure.draw_artist(artist)
        frames.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))

    # One palette without dithering, so that a frame stores only what changed.
    sample = Image.fromarray(np.concatenate([np.asarray(frame) for frame in frames[::8]]))
    palette = sample.quantize(COLOURS_IN_GIF, Image.Quantize.MEDIANCUT)
    first, *others = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    with atomic_write(path) as file:
        first.save(file, "GIF", save_all=True, append_images=others, duration=FRAME_MS, loop=0)


def _arena(ax: Axes, setup: Setup, episodes: Episodes) -> Show:
    task, scenes, logs = setup.task, episodes.scenes, episodes.logs
    stations_m, handles = base_stations_m(setup), [draw_floor(ax, setup, episodes)]
    handles[0].set_animated(True)  # to lie over the links
    ax.set_title("Arena")
    in_metres: Any = {"units": "xy", "offset_transform": ax.transData, "animated": True}
    hazards = EllipseCollection([], [], 0, **in_metres, lw=0, zorder=1)
    robots = EllipseCollection([], [], 0, **in_metres, fc="white", ec=INK, lw=1.2, zorder=5)
    diameter_m = [max(2 * task.robot_radius_m, task.arena_m / 45)]
    robots.set(widths=diameter_m, heights=diameter_m)
    rays = LineCollection([], cmap=QUALITY, lw=1.8, zorder=2, animated=True)
    piles = [
        LineCollection([], color=colour_of(episodes, name), lw=4, zorder=6, animated=True) for name in logs
    ]
    for collection in (hazards, robots, rays, *piles):
        ax.add_collection(collection, autolim=False)
    goals = ax.plot([], [], "+", color=GREY, ms=5, zorder=1, animated=True, label="goal")[0]
    clock = ax.text(1, 1.02, "", ha="right", transform=ax.transAxes, animated=True)
    handles += [*ax.plot([], [], "o", mfc="white", mec=INK, label="robot"), goals]
    if scenes.disc_radius_m.size:
        for colour, label in ((RED, "hazard"), (ORANGE, "reported")):
            handles += ax.plot([], [], "o", color=colour, alpha=0.35, ms=11, mew=0, label=label)
    for name in logs:
        handles += ax.plot([], [], "|", color=colour_of(episodes, name), ms=11, mew=4, label=f"{name} queue")
    ax.figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), handletextpad=0.1)
    if logs:
        sinr_db = next(iter(logs.values())).sinr_db
        low_db, high_db = np.percentile(sinr_db, [2, 70])
        rays.set(array=[], clim=(min(low_db, high_db - LEAST_SPAN_DB), high_db))
        ax.figure.colorbar(rays, ax=ax, shrink=0.6, pad=0.01, extend="both", label="the link's SNR (dB)")
    pile_m = np.array([0, 0.1 * task.arena_m / _longest_queue(episodes)])  # one message's height

    def show(step: int) -> None:
        position_m, hazard_m = episodes.position_m[step], 2 * scenes.disc_radius_m[step]
        clock.set_text(f"{(step + 1) * task.control_step_ms / 1000:.1f} s")
        robots.set_offsets(position_m)
        goals.set_data(*scenes.goal_m[step].T)
        colours = [to_rgba(ORANGE if known else RED, 0.35) for known in scenes.disc_known[step]]
        hazards.set(offsets=scenes.disc_m[step], widths=hazard_m, heights=hazard_m, facecolor=colours)
        if logs:
            ends_m = np.stack([stations_m[episodes.cells[step]], position_m], 1)
            rays.set(segments=ends_m, array=sinr_db[step])
        for column, (pile, log) in enumerate(zip(piles, logs.values(), strict=True)):
            foot_m = position_m + np.array([diameter_m[0] / 2 + (column + 0.7) * task.arena_m / 65, 0])
            pile.set(segments=np.stack([foot_m, foot_m + log.queue_len[step, :, None] * pile_m], 1))

    return show


def _longest_queue(episodes: Episodes) -> int:
    return max([4, *(int(log.queue_len.max()) for log in episodes.logs.values())])


def _queues(ax: Axes, episodes: Episodes) -> Show:
    logs, robots = episodes.logs, episodes.position_m.shape[1]
    width = 0.8 / len(logs)
    starts = {name: np.arange(robots) - 0.4 + column * width for column, name in enumerate(logs)}
    bars = {
        name: ax.stairs(
            np.zeros(2 * robots - 1),
            np.stack([start, start + width], 1).ravel(),
            fill=True,
            color=colour_of(episodes, name),
            lw=0,
            animated=True,
        )
        for name, start in starts.items()
    }
    ax.set(title="Messages waiting", xlabel="robot", ylim=(0, 1.05 * _longest_queue(episodes)))
    ax.set_xlim(-0.6, robots - 0.4)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))

    def show(step: int) -> None:
        for name, log in logs.items():
            bars[name].set_data(np.insert(log.queue_len[step], range(1, robots), 0))  # gaps between bars

    return show


def _age(ax: Axes, setup: Setup, episodes: Episodes) -> Show:
    time_s = np.arange(1, len(episodes.position_m) + 1) * setup.task.control_step_ms / 1000
    lines = {}
    for name, log in episodes.logs.items():
        aoi_s, style = log.aoi_s[:, 0], {"color": colour_of(episodes, name), "animated": True}
        for ages_s, width in ((aoi_s.max(1), 0.8), (np.median(aoi_s, 1), 2.2)):
            lines[ax.plot(time_s, ages_s, lw=width, **style)[0]] = ages_s  # type: ignore[arg-type]
    handles = [ax.plot([], [], color=INK, lw=width)[0] for width in (0.8, 2.2)]
    ax.legend(handles, ["worst robot", "median"], loc="upper left", ncols=2, borderaxespad=0)
    ax.set(title="Age of information (s)", xlabel="time (s)", xlim=(0, time_s[-1]))
    ax.set_ylim(0, 1.15 * ax.get_ylim()[1])

    def show(step: int) -> None:
        for line, ages_s in lines.items():
            line.set_data(time_s[: step + 1], ages_s[: step + 1])

    return show
