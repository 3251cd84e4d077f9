"""A report in words and tables, for the terminal and the page alike."""

import math
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from net_core._tools.assess.evidence import QUANTILES

Row: TypeAlias = dict[str, Any]
NONE = "-"
CAUSES = {
    "request": "a request",
    "queue": "the queue",
    "retransmissions": "retransmissions",
    "handover": "a handover or outage",
    "server": "the server",
    "latency": "the last block and latency",
    "link": "the link",
    "range": "being out of range",
}


def percent(share: float | None, rounding: Callable[[float], float] = round) -> str:
    """With two digits of what it lacks, so that only a whole is 100%."""
    if share is None:
        return NONE
    if share in (0, 1):
        return f"{share:.0%}"
    digits = max(math.ceil(-math.log10(100 * (1 - share)) - 1e-9) + 1, 1)
    return f"{rounding(round(share * 10 ** (digits + 2), 6)) / 10**digits:.{digits}f}%"


def target(row: Row) -> str:
    return f"{100 * row['on_time_target']:.10g}% within {row['deadline_ms']:g} ms"


def interval(row: Row) -> str:
    if row["on_time"] is None:
        return NONE
    return f"{percent(row['on_time_low'], math.floor)[:-1]} to {percent(row['on_time_high'], math.ceil)}"


def quantile(row: Row, name: str) -> str:
    if row[name] is not None:
        return figure(row[name])
    return "never" if row["delivered"] is not None and row["delivered"] < QUANTILES[name] else NONE


def shown(value: float | None, form: str) -> str:
    return NONE if value is None else format(value, form)


def figure(value: float | None) -> str:
    return shown(value, ",.0f" if value and value >= 999 else ".3g")


def robots(sizes: list[int]) -> str:
    *first, last = map(str, sizes)
    return f"{', '.join(first)} and {last} robots" if first else f"{last} robot{'s' * (last != '1')}"


def rows_of(report: Row, config: Row) -> list[Row]:
    return [row for row in report["results"] if row["config"] == config["name"]]


def sizes_that(config: Row, verdict: str) -> list[int]:
    return [size["robots"] for size in config["sizes"] if size["verdict"] == verdict]


def at_level(config: Row) -> str:
    """Unless its name says so."""
    return "" if config["name"].endswith(config["level"]) else f"at {config['level']}"


def headline(config: Row) -> str:
    if (largest := config["largest_fleet"]) is None:
        unsure = sizes_that(config, "undecided") or not config["sizes"]
        return (
            "No fleet is shown to meet every target"
            if unsure
            else "No fleet that was tried meets every target"
        )
    more = ", the most that were tried" * (
        len(config["sizes"]) > 1 and largest == config["sizes"][-1]["robots"]
    )
    return f"Every target is met with {robots([largest])}{more}"


def waited_for(row: Row) -> str:
    causes = row["causes"]
    shares = sorted(causes["share"].items(), key=lambda item: -item[1])
    parts = ", ".join(f"{CAUSES[name]} {share:.0%}" for name, share in shares if share >= 0.005)
    return f"{parts} (in a sample of {causes['messages']:,})"


def findings(report: Row, config: Row) -> Iterator[str]:
    """Where and why each stream first falls short, and what is still open."""
    rows, undecided = rows_of(report, config), sizes_that(config, "undecided")
    first: dict[str, Row] = {}
    for row in (row for row in rows if row["verdict"] == "missed"):
        if first.setdefault(row["stream"], row) is row:
            size, reached = robots([row["robots"]]), percent(row["on_time"])
            yield f"With {size}, {row['stream']} needs {target(row)} and gets {reached}."
            if row["causes"]:
                yield f"Its late messages waited longest for: {waited_for(row)}."
    if undecided and any(row["verdict"] for row in rows):
        yield f"With {robots(undecided)} it is undecided: more episodes may tell."


def method(report: Row) -> str:
    settings = report["settings"]
    total = sum(row["messages"] for row in report["results"])
    if "routes" not in settings:
        return (
            f"{total:,} messages of your own run, without each episode's first {settings['warm_up_s']:g} s."
        )
    routes, (x0, x1, y0, y1) = settings["routes"], (round(x, 1) for x in settings["area_m"])
    if routes["kind"] == "file":
        where = f"On the {routes['routes']:,} routes of {routes['file']}"
    else:
        where = (
            f"Random waypoints at {routes['speed_mps']:g} m/s, {routes['height_m']:g} m high, "
            f"over x = {x0:g} to {x1:g} m and y = {y0:g} to {y1:g} m"
        )
    ending = {"budget": "until the budget ended", "decided": "until all was decided", "episodes": "as asked"}
    return (
        f"{where}. {total:,} messages, in episodes of {settings['episode_s']:g} s after "
        f"{settings['warm_up_s']:g} s of warm-up, took {settings['elapsed_s']:.0f} s "
        f"on {settings['device']}, {ending[settings['stopped']]}."
    )


_COLUMNS: dict[str, Callable[[Row], str]] = {
    "robots": lambda row: str(row["robots"]),
    "stream": lambda row: row["stream"],
    "target": lambda row: row["verdict"] or NONE,
    "on time": lambda row: percent(row["on_time"]),
    "95% interval": interval,
    "p50 ms": lambda row: quantile(row, "p50_ms"),
    "p99": lambda row: quantile(row, "p99_ms"),
    "p99.9": lambda row: quantile(row, "p99.9_ms"),
    "Mbit/s": lambda row: figure(row["goodput_mbps"]),
    "air": lambda row: shown(row["air_use"], ".0%"),
    "edge": lambda row: shown(row["edge_use"], ".0%"),
}


def terminal(report: Row) -> str:
    lines = []
    for config in report["configs"]:
        rows = rows_of(report, config)
        columns = [[name, *map(cell, rows)] for name, cell in _COLUMNS.items()]
        aligned = [
            [
                f"{x:{'<' if column[0] in ('stream', 'target') else '>'}{max(map(len, column))}}"
                for x in column
            ]
            for column in columns
            if set(column[1:]) != {NONE}
        ]
        lines += [f"{config['name']} {at_level(config)}".strip(), *config["assumed"], ""]
        lines += ["  ".join(cells).rstrip() for cells in zip(*aligned, strict=True)]
        lines += ["", f"{headline(config)}.", *findings(report, config), ""]
    printable = (
        "".join(x if x.isprintable() else "?" for x in line)
        for line in (*lines, *textwrap.wrap(method(report), 100))
    )
    return "\n".join(printable)
