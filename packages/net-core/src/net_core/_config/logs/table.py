"""A CSV file of times and delays."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from net_core._config.checks import shown, suggestion
from net_core._config.logs.cells import (
    NUMBER,
    UNIT_OF,
    UNITS_S,
    Cell,
    clock_times_s,
    decimal_mark,
    number,
    unit_in,
    words,
)
from net_core._config.logs.samples import (
    DEFAULT_INTERVAL_S,
    Samples,
    at_line,
    check_delay,
    check_times,
    counted,
    from_probes,
    intervals_of,
)

_ROUND_TRIP = {"rtt", "ping", "roundtrip", "round", "response"}
_DELAY = {"delay", "latency", "owd", *_ROUND_TRIP}
_TIME = {"time", "timestamp", "datetime", "date", "t", "ts", "stamp", "elapsed", "epoch"}
_LOST = {"", "-", "*", "nan", "inf", "na", "n/a", "#n/a", "null", "none", "lost", "timeout", "timed out"}
_MAX_TITLE_LINES = 100


class TableOptions(NamedTuple):
    delay_column: str | None = None
    time_column: str | None = None
    delay_unit: str | None = None
    time_unit: str | None = None
    decimal: str | None = None


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> Cell:
        return Cell(self.line, self.cells[column] if column < len(self.cells) else "")


class _Table(NamedTuple):
    header: _Row
    delimiter: str
    rows: list[_Row]


def read_table(lines: Sequence[str], interval_s: float | None, options: TableOptions) -> Samples:
    header, delimiter, rows = _table(lines, options)
    delay_at = _column(header, "delay", options.delay_column, _delay_columns(header.cells))
    time_at = None if interval_s else _time_column(header, delay_at, options)
    delays = [row.cell(delay_at) for row in rows]
    times = [] if time_at is None else [row.cell(time_at) for row in rows]
    are_numbers = bool(times and NUMBER.fullmatch(times[0].text))
    decimal = options.decimal or decimal_mark(delays + times * are_numbers, delimiter)

    name = header.cells[delay_at]
    delay_ms = np.array(
        [*_delays_ms(delays, name, _unit(header, delay_at, "delay", options.delay_unit), decimal)]
    )
    if np.isinf(delay_ms).all():
        raise at_line(rows[-1].line, f"the column {shown(name)} ends without one delay")
    lasts_s: np.ndarray | float = interval_s or DEFAULT_INTERVAL_S
    notes = [f"delays from the column {shown(name)}"]
    if time_at is not None:
        unit = _unit(header, time_at, "time", options.time_unit)
        times_s = _times_s(times, unit, decimal) if are_numbers else clock_times_s(times)
        notes[0] += f", times from {shown(header.cells[time_at])}"
        if len(rows) > 1:
            check_times([row.line for row in rows[1:]], np.diff(times_s))
            lasts_s = intervals_of(times_s)
    elif interval_s is None:
        notes.append(f"no times, so each row lasts {lasts_s:g} s: interval_s changes that")
    named = set(words(name))
    round_trip = bool(named & _ROUND_TRIP) and not named & {"one", "oneway"}
    samples = from_probes("table of delays", lasts_s, delay_ms, round_trip)
    outside = len(delay_ms) - len(samples.interval_s)
    samples.notes = notes + counted(
        outside, "loss", "losses", "before the first delay or after the last left out"
    )
    return samples


def _rows(lines: Sequence[str], start: int, delimiter: str, strict: bool = False) -> Iterator[_Row]:
    reader = csv.reader(islice(lines, start, None), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = start + 1  # on which the next row begins
    try:
        for cells in reader:
            if line == start + 1 or not lines[line - 1].startswith("# "):
                yield _Row(line, [unicodedata.normalize("NFKC", cell).strip() for cell in cells])
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise at_line(line, f"its quotes do not pair up as in a CSV file ({error})") from None


def _delay_columns(names: Sequence[str]) -> list[int]:
    return [at for at, name in enumerate(names) if _DELAY & set(words(name))]


def _are_units(row: _Row) -> bool:
    found = [word for cell in row.cells for word in words(cell)]
    return any(word in UNIT_OF for word in found) and not any(word[0].isdigit() for word in found)


def _table(lines: Sequence[str], options: TableOptions) -> _Table:
    """The header is the first row that names a delay and has one below it. Titles may stand above."""
    named, numbers, head = None, None, lines[: 2 * _MAX_TITLE_LINES]
    for start, line in enumerate(lines[:_MAX_TITLE_LINES]):
        unquoted = re.sub(r'"[^"]*"', "", line).strip()
        delimiter = next((mark for mark in "\t;," if mark in unquoted), "\t")
        rows = (row for row in _rows(head, start, delimiter) if any(row.cells) or row.line == start + 1)
        header, below = next(rows), next(rows, None)
        columns = _delay_columns(header.cells)
        if options.delay_column is not None:
            columns += [
                at for at, name in enumerate(header.cells) if words(name) == words(options.delay_column)
            ]
        if numbers is None and below and any(header.cells) and any(map(NUMBER.fullmatch, below.cells)):
            numbers = header, delimiter
        if not columns or _has_values(header):
            continue
        if below is not None and _are_units(below):
            names = [f"{name} {below.cell(at).text}".strip() for at, name in enumerate(header.cells)]
            header, below = _Row(header.line, names), next(rows, None)
        named = header, delimiter, below
        if below is not None and _has_delay(below, columns):
            break
    if named is None:
        return _without_names(lines, numbers, options)
    header, delimiter, below = named
    if below is None:
        raise at_line(header.line, f"no delay follows the header {shown(lines[header.line - 1])}")
    return _Table(header, delimiter, _body(lines, header, below.line - 1, delimiter))


def _has_values(row: _Row) -> bool:
    return any(NUMBER.fullmatch(cell) or re.match(r"\d+[-/.:]\d", cell) for cell in row.cells)


def _has_delay(row: _Row, columns: list[int]) -> bool:
    """A number, or the mark of a loss in a row of numbers."""
    texts, dated = [row.cell(at).text for at in columns], _has_values(row)
    return any(NUMBER.fullmatch(text) or (text.lower() in _LOST and (text or dated)) for text in texts)


def _without_names(lines: Sequence[str], numbers: tuple[_Row, str] | None, options: TableOptions) -> _Table:
    if numbers is None:
        first = next(index for index, line in enumerate(lines) if line.strip())
        raise at_line(
            first + 1,
            f"{shown(lines[first])} begins no ping log, CSV of delays, JSON of `iperf3 -J` or Mahimahi trace",
        )
    row, delimiter = numbers
    if not _has_values(row):
        _column(row, "delay", options.delay_column, [])
    if len(row.cells) > 2 or options.delay_unit is None:
        raise at_line(
            row.line,
            "there is no header. Add one such as 'time_s,delay_ms', or pass delay_unit if the columns are "
            "the time and the delay",
        )
    header = _Row(row.line, ["time", "delay"][-len(row.cells) :])
    return _Table(header, delimiter, _body(lines, header, row.line - 1, delimiter))


def _body(lines: Sequence[str], header: _Row, start: int, delimiter: str) -> list[_Row]:
    rows: list[_Row] = []
    blank, width = None, len(header.cells)
    for row in _rows(lines, start, delimiter, strict=True):  # or an open quote would swallow the rest
        if not any(row.cells) and (width > 1 or not row.cells):
            blank = blank or row.line
            continue
        if blank and width == 1:
            raise at_line(blank, "it is empty, which may or may not be a loss. Remove it, or write 'lost'")
        if any(row.cells[width:]):
            cause = f"it has {len(row.cells)} cells, and the header {width}. Quote numbers that have commas"
            raise at_line(row.line, cause)
        rows.append(row)
    return rows


def _column(header: _Row, role: str, given: str | None, likely: list[int]) -> int:
    names = header.cells
    if given is not None:
        wanted = words(given)
        likely = [at for at, name in enumerate(names) if words(name) == wanted] or [
            at for at, name in enumerate(names) if words(name)[:-1] == wanted and unit_in(name)
        ]
        if not likely:
            cause = (
                f"{role}_column is {shown(given)}, expected one of {shown(names)}{suggestion(given, names)}"
            )
            raise at_line(header.line, cause)
    if len(likely) != 1:
        among = shown([names[at] for at in likely] or names)
        otherwise = ", or interval_s if there is none" * (role == "time" and not likely)
        raise at_line(header.line, f"which of {among} is the {role}? Pass {role}_column{otherwise}")
    return likely[0]


def _time_column(header: _Row, delay_at: int, options: TableOptions) -> int | None:
    others = {at: set(words(name)) for at, name in enumerate(header.cells) if name and at != delay_at}
    if not others and options.time_column is None and options.time_unit is None:
        return None
    likely = [
        at for at, named in others.items() if not named & _DELAY and (named & _TIME or named <= {*UNIT_OF})
    ]
    return _column(
        header, "time", options.time_column, [at for at in likely if others[at] != {"date"}] or likely
    )


def _unit(header: _Row, column: int, role: str, given: str | None) -> str | None:
    name = header.cells[column]
    unit = "min" if role == "time" and "min" in words(name) else unit_in(name)
    if given and unit and given != unit:
        raise at_line(header.line, f"{role}_unit is {given!r}, but the column is named {shown(name)}")
    return given or unit


def _delays_ms(cells: list[Cell], name: str, unit: str | None, decimal: str) -> Iterator[float]:
    for cell in cells:
        if cell.text.lower() in _LOST:
            yield math.inf
            continue
        if (found := number(cell, decimal)) is None:
            cause = f"the delay is {shown(cell.text)}, expected a number, or nothing for a lost probe"
            raise at_line(cell.line, cause)
        if (own := found[1] or unit) is None:
            remedy = f"Name the column like {shown(name + '_ms')}, or pass delay_unit"
            if "\N{REPLACEMENT CHARACTER}" in name:  # as a µ is, in a spreadsheet's plain CSV
                remedy = f"The name {shown(name)} is not in UTF-8: save it as CSV UTF-8, or pass delay_unit"
            raise at_line(cell.line, f"the delay {cell.text} has no unit. {remedy}")
        text = cell.text if found[1] else f"{cell.text} {own}"
        yield check_delay(cell.line, text, found[0] * UNITS_S[own] * 1000)


def _times_s(cells: list[Cell], unit: str | None, decimal: str) -> np.ndarray:
    times_s = []
    for cell in cells:
        if (found := number(cell, decimal)) is None or not math.isfinite(found[0]):
            raise at_line(cell.line, f"the time is {shown(cell.text)}, expected a number")
        # From 2001 to 2096, a Unix time shows its unit by its size.
        unit = unit or next((x for x in ("s", "ms", "us", "ns") if 1e9 < found[0] * UNITS_S[x] < 4e9), None)
        if (own := found[1] or unit) is None:
            remedy = "Name the column like 'time_s', or pass time_unit: a spreadsheet's dates count days"
            raise at_line(cell.line, f"the time {cell.text} has no unit. {remedy}")
        times_s.append(found[0] * UNITS_S[own])
    return np.array(times_s)
