"""Reads routes from a CSV file with the columns robot, time_s, x_m, y_m and, if it likes, z_m."""

import csv
import math
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from net_core._config.checks import shown
from net_core._config.parameters import MAX_COORDINATE_M
from net_core._runtime.schema import MAX_ROBOTS
from net_core._tools.assess.routes import Recorded

MAX_FILE_BYTES = 2**26
MAX_SAMPLES = 2**22  # of all routes together, once they are at even times
MAX_SPEED_MPS = 100.0
INTERVAL_S = 0.1
_HEADER_LINES = 50
_COLUMNS = {
    "robot": ("robot", "robotid", "robotname", "vehicle", "vehicleid", "id", "name"),
    "time_s": ("times", "time", "ts", "t", "timestamp"),
    "x_m": ("xm", "x"),
    "y_m": ("ym", "y"),
    "z_m": ("zm", "z"),
}
_EXPECTED = "expected the columns robot, time_s, x_m and y_m, and perhaps z_m"


def read_routes(path: str | os.PathLike[str], height_m: float) -> Recorded:
    """`height_m` stands in for z_m. Before its first row and after its last, a robot stands still."""
    with Path(path).open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    try:
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it has over {MAX_FILE_BYTES:,} bytes: keep fewer rows")
        by_robot: dict[str, list[list[float]]] = {}
        for name, row in _rows(re.split(r"\r\n|\r|\n", data.decode("utf-8-sig")), height_m):
            by_robot.setdefault(name, []).append(row)
            if len(by_robot) > MAX_ROBOTS:
                raise ValueError(f"it names over {MAX_ROBOTS:,} robots")
        if not by_robot:
            raise ValueError("it has no rows below its header")
        lone = [(name, rows[0][0]) for name, rows in by_robot.items() if len(rows) == 1]
        if 0 < len(lone) < len(by_robot):  # a slip in a name, or a row of totals
            name, line = lone[0]
            raise ValueError(
                f"only line {line} names {shown(name)}. If it is a parked robot, give it two rows"
            )
        routes = [_in_order(name, np.array(rows)) for name, rows in by_robot.items()]
        return Recorded(Path(path).name, list(by_robot), *_at_even_times(routes))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: it is not UTF-8 text (at byte {error.start}): save it as UTF-8") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def _header(lines: list[str]) -> tuple[int, str, dict[str, int]]:
    """Its line's index, the delimiter and the columns' places. Titles may stand above it."""
    for index, line in enumerate(lines[:_HEADER_LINES]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            words = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            found = {name: [x for x in spellings if x in words] for name, spellings in _COLUMNS.items()}
            if all(found[name] for name in list(_COLUMNS)[:4]):
                if twice := [name for name, hits in found.items() if hits and words.count(hits[0]) > 1]:
                    raise ValueError(f"line {index + 1} has two columns for {twice[0]}")
                return index, delimiter, {name: words.index(hits[0]) for name, hits in found.items() if hits}
    raise ValueError(f"it begins with {shown(next(filter(None, lines), ''))}, {_EXPECTED}")


def _rows(lines: list[str], height_m: float) -> Iterator[tuple[str, list[float]]]:
    """Each as its robot and (line, time, x, y, z)."""
    first, delimiter, columns = _header(lines)
    reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True)
    header, marks = next(reader), set()
    for cells in reader:
        line = first + reader.line_num
        if cells == header or not "".join(cells).strip() or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        if len(cells) <= max(columns.values()) or any(cell.strip() for cell in cells[len(header) :]):
            raise ValueError(f"line {line} has {len(cells)} cells, but the header has {len(header)}")
        name, *texts = (" ".join(cells[place].split()) for place in columns.values())
        if not name:
            raise ValueError(f"line {line} names no robot")
        if delimiter == ";":  # which spreadsheets take where the comma is the decimal mark
            marks |= {mark for text in texts for mark in ".," if mark in text and ":" not in text}
            if len(marks) > 1:
                raise ValueError(f"by line {line}, numbers have both '.' and ',': keep only a decimal mark")
            texts = [text.replace(",", ".") for text in texts]
        values = [_number(line, *pair) for pair in zip(list(columns)[1:], texts, strict=True)]
        yield name, [line, *values, height_m][:5]


def _number(line: int, column: str, text: str) -> float:
    limit = math.inf if column == "time_s" else MAX_COORDINATE_M
    try:
        if column == "time_s" and ":" in text:
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if abs(value := float(text.replace("\N{MINUS SIGN}", "-"))) < limit:
            return value
    except ValueError:
        pass
    form = "seconds, or a time like 2026-03-01 08:00:00.5" if column == "time_s" else "metres below 10⁶"
    raise ValueError(f"in line {line}, {column} is {shown(text)}, expected {form}, with '.' for decimals")


def _in_order(name: str, rows: np.ndarray) -> np.ndarray:
    """[n, 4] by time."""
    rows = rows[np.argsort(rows[:, 1], kind="stable")]
    gaps_s, moves_m = np.diff(rows[:, 1]), np.linalg.norm(np.diff(rows[:, 2:], axis=0), axis=1)
    if len(jumps := np.flatnonzero(moves_m > MAX_SPEED_MPS * gaps_s)):
        at = jumps[0]
        raise ValueError(
            f"from line {rows[at, 0]:.0f} to {rows[at + 1, 0]:.0f}, robot {shown(name)} moves "
            f"{moves_m[at]:g} m in {gaps_s[at]:g} s, expected at most {MAX_SPEED_MPS:g} m/s. "
            "Are the units metres and seconds?"
        )
    return rows[:, 1:]


def _at_even_times(routes: list[np.ndarray]) -> tuple[np.ndarray, float]:
    start_s = min(route[0, 0] for route in routes)
    span_s = max(max(route[-1, 0] for route in routes) - start_s, INTERVAL_S)
    most = MAX_SAMPLES // len(routes) - 1
    if span_s > most:  # a sample each second is the least that follows a route
        raise ValueError(
            f"its times span {span_s:,.0f} s, expected at most {most:,} s for {len(routes):,} robots. "
            "Are they in seconds?"
        )
    times_s = np.linspace(0, span_s, min(math.ceil(span_s / INTERVAL_S - 1e-6), most) + 1)
    poses_m = [[np.interp(times_s, x[:, 0] - start_s, x[:, axis]) for axis in (1, 2, 3)] for x in routes]
    return np.array(poses_m, np.float32).transpose(0, 2, 1).copy(), float(times_s[1])
