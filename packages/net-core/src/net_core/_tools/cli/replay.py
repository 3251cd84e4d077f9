"""Rerun a recording, say where it first differs, plot it, or explain a message's delay.

The exit status is 1 if it differs.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from net_core._api.playback import Playback
from net_core._config.checks import check_number, check_whole
from net_core._config.config import NRConfig
from net_core._config.streams import named
from net_core._config.toml import load_config
from net_core._model.registry import REGISTERED
from net_core._storage.revisions import RevisionWarning
from net_core._tools.cli._picture import check_picture, save_picture
from net_core._tools.explain.account import story
from net_core._tools.explain.difference import first_difference
from net_core._tools.explain.journey import Sender, Slowest, follow
from net_core._tools.explain.round_trip import follow_round_trip, round_trip_story
from net_core._tools.explain.series import Rerun, Series, delay_quantile_s
from net_wire import FormatError


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, help="the recording")
    add("--level", help=f"rerun at this level (the recording's): {', '.join(REGISTERED)}")
    add("--config", type=Path, help="a TOML file of the settings to change")
    add("--device", default="cpu", help="where to run (%(default)s)")
    add("--backend", default="auto", help="the backend (%(default)s: the device's fastest)")
    add("--plot", type=Path, help="draw delay, age of information and load into this .png, .svg or .pdf")
    add("--robot", type=int, help="explain the delay of one of this robot's messages")
    add("--env", type=int, help="that robot's environment (0)")
    add("--step", type=int, help="the step of the recording that captured the message (the slowest one's)")
    add("--downlink", action="store_true", help="explain a message to the robot")
    add("--stream", help="explain a message of this stream, or for the edge's replies a whole round trip")
    add("--offset-ms", type=float, help="of several messages in --step, the one captured nearest to this (0)")


def run(args: argparse.Namespace) -> int:
    def playback(level: str | None = None, config: NRConfig | None = None) -> Playback:
        with warnings.catch_warnings(action="ignore", category=RevisionWarning):  # the report says it
            return Playback(args.file, level, config, args.device, args.backend, messages=True)

    if args.plot:
        check_picture("--plot", args.plot)
    config = None
    if args.config:  # which may bring what the level cannot do without
        recorded = playback().engine
        config = load_config(args.config, base=recorded.config.for_level(args.level or recorded.level))
    chosen = playback(args.level, config)
    sender, header, level = _sender(args, chosen), chosen.recording.header, chosen.engine.level
    reruns = {level: Rerun(chosen)}
    if not chosen._as_recorded:
        changed = f"{level} with {args.config.name}" if args.config else level
        own = f"{header.level} {'with the recorded settings' if chosen._older else 'as recorded'}"
        reruns = {own: Rerun(playback()), changed: Rerun(chosen)}
    slowest = Slowest(chosen, sender) if sender else None

    steps, compared, difference, damage = 0, False, None, None
    try:
        for results in zip(*reruns.values(), strict=True):
            (step, original), (_, outputs) = results[0], results[-1]
            expected = step.outputs or ({} if chosen._as_recorded else original)
            compared |= bool(expected)
            if not difference and (found := first_difference(expected, outputs)):
                difference = f"First difference in step {steps}, {found}."
            if slowest:
                slowest.see(steps, step, outputs)
            steps += 1
    except FormatError as error:  # the steps before it are still worth a report
        damage = error

    shape = f"{steps:,} steps of {header.num_envs:,} environments with {header.num_robots:,} robots"
    print(f"{args.file}: {shape}, at {header.level}.")
    if chosen.recording.complete is False:
        print("Its writer did not close it: these are its whole steps.")
    if steps:
        print(
            difference or ("Every output has the same bits." if compared else "It has no outputs to compare.")
        )
        if chosen._older:
            print(_revision_note(chosen, differs=difference is not None))
        for label, rerun in reruns.items():
            print(*(f"{label}, {line}" for line in _summaries(rerun)), sep="\n")
    try:
        if damage:
            raise damage
        if sender and slowest:
            asked = args.step, 1000 * (args.offset_ms or 0)
            capture, offset_us = (slowest.step, slowest.offset_us) if args.step is None else asked
            _explain(chosen, sender, capture, offset_us, steps)
    finally:  # last, so that no number is lost to it
        if steps and args.plot:
            from net_core._tools.explain.picture import draw

            save_picture(draw(reruns, f"{args.file.name}: {shape}"), args.plot, dpi=110)
            print(f"Drew {args.plot}.")
    return int(difference is not None)


def _revision_note(playback: Playback, differs: bool) -> str:
    header = playback.recording.header
    writer = f", by net-core {header.version}" if header.version else ""
    note = (
        f"It was recorded with revision {header.revision} of {header.level}{writer}, "
        f"and this release has revision {REGISTERED[header.level].revision}"
    )
    return note + (": that is the cause of the difference." if differs and playback._as_recorded else ".")


def _sender(args: argparse.Namespace, playback: Playback) -> Sender | None:
    engine = playback.engine
    if args.offset_ms is not None:
        check_number("--offset-ms", args.offset_ms, 0, engine.config.control_step_ms)
        if args.step is None or args.stream is None:
            raise ValueError(
                "--offset-ms chooses among the messages of one --step and --stream, and needs both"
            )
    if args.robot is None:
        if args.env is not None or args.step is not None or args.downlink or args.stream is not None:
            raise ValueError(
                "--env, --step, --downlink and --stream choose a message to explain, and need --robot"
            )
        return None
    if REGISTERED[engine.level].serve is None:
        raise ValueError(f"level {engine.level!r} carries no messages to explain: pass another --level")
    if args.downlink and not engine.config.downlink:
        raise ValueError("--downlink needs a recording with a downlink")
    env = check_whole("--env", args.env or 0, 0, engine.num_envs - 1)
    robot = check_whole("--robot", args.robot, 0, engine.num_robots - 1)
    if args.stream is None:
        return Sender(env, robot, "downlink" if args.downlink else "uplink")
    stream = named("--stream", args.stream, {stream.name: stream for stream in engine.config.streams})
    if args.downlink and stream.direction != "downlink":
        raise ValueError(f"--stream {stream.name} goes up: leave out --downlink")
    return Sender(env, robot, stream.direction, stream.name)


def _summaries(rerun: Rerun) -> Iterator[str]:
    flows, engine = rerun.flows(), rerun.engine
    for name, series in (rerun.by_direction | rerun.by_stream).items():
        parts = _deliveries(series) if name in flows else []
        if "airtime_s" in series and (available_s := series["available_s"].sum()):
            shares = np.ravel(series["airtime_s"].sum(0) / available_s)
            parts.append(f"{' / '.join(f'{share:.1%}' for share in shares)} of the carrier granted")
        if parts:
            yield f"{name}: {', '.join(parts)}"
    if engine.config.edge is not None and "busy_s" in (edge := rerun.edge):
        answered, dropped = edge["delivered"].sum(), edge["refused"].sum() + edge["expired"].sum()
        had_s = (
            edge.steps * engine.config.control_step_ms / 1000 * engine.num_envs * engine.config.edge.workers
        )
        started = edge["started"].sum()
        wait = f"mean wait {1000 * edge['wait_s'].sum() / started:.1f} ms, " if started else ""
        busy = f"workers {min(edge['busy_s'].sum() / had_s, 1):.1%} busy"  # a batch counts whole as it starts
        yield f"edge: {answered:,.0f} answered, {dropped:,.0f} dropped, {wait}{busy}"


def _deliveries(series: Series) -> list[str]:
    delays = series["delays"].sum(0)
    parts = [f"{delays.sum():,.0f} delivered"]
    if delays.any():
        median, high = (1000 * delay_quantile_s(delays, share) for share in (0.5, 0.95))
        parts.append(f"delay {median:.1f} ms (median) and {high:.1f} ms (95th percentile)")
    return [*parts, f"mean age {1000 * series['aoi_s'].sum() / series.steps:.1f} ms"]


def _explain(playback: Playback, sender: Sender, capture: int | None, offset_us: float, steps: int) -> None:
    level, config = playback.engine.level, playback.engine.config
    is_reply = config.edge is not None and sender.stream == config.edge.reply
    what = "round trip" if is_reply else f"{sender.stream or sender.direction} message"
    whose = f"{what} of robot {sender.robot} in environment {sender.env}"
    streams = ", ".join(stream.name for stream in config.streams if sender.stream is None)
    hint = f" For one of {streams}, pass --stream." if streams else ""
    if capture is None or not steps:
        print(f"\nNo {whose} was captured and delivered. Choose one that was not with --step.{hint}")
        return
    check_whole("--step", capture, 0, steps - 1)
    if is_reply and (trip := follow_round_trip(playback, sender, capture, offset_us)):
        journey, lines = trip.request, round_trip_story(trip, level, config)
    elif not is_reply and (found := follow(playback, sender, capture, offset_us)):
        journey, lines = found, story(found, level, config, sender.direction == "uplink")
    else:
        raise ValueError(f"step {capture} has no {whose}{hint and '.'}{hint}")
    instant = f", {journey.captured_us / 1000:.3f} ms into it" if journey.captured_us else ""
    print(f"\nThe {whose} from step {capture}{instant}, at {level}:", *lines, sep="\n")
