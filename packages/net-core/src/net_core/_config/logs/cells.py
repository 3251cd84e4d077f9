"""Units, numbers and times, as the cells of a spreadsheet spell them."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from net_core._config.checks import shown
from net_core._config.logs.samples import HALF_DAY_S, TIME_OF_DAY, at_line, seconds_of_day

UNITS_S = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "days": 86_400.0}
_SPELLINGS = {
    "ns": "ns nsec nanos nanosecond nanoseconds",
    "us": "us μs usec μsec micros microsecond microseconds",
    "ms": "ms msec msecs millis millisecond milliseconds",
    "s": "s sec secs second seconds",
    "min": "minute minutes",  # "min" is as often a minimum
    "days": "days",
}
UNIT_OF = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}
NUMBER = re.compile(r"([-+]?[.,]?\d(?:[\d.,]|[ '’](?=\d{3}))*(?:e[-+]?\d{1,3})?) ?([^\W\d]*)", re.I)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[^\d{mark}]\d*)?") for mark in ".,"}
_OTHER = {".": ",", ",": "."}
_MINUTES = re.compile(r"(\d\d):(\d\d[.,]\d+)")  # how Excel saves a time with a fraction of a second


class Cell(NamedTuple):
    line: int
    text: str


def words(name: str) -> list[str]:
    """Those of "rttMs", "RTT (ms)" and "rtt_ms" are the same."""
    return re.findall(r"(?:[^\W_]|\ufffd)+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())


def unit_in(name: str) -> str | None:
    return next((UNIT_OF[word] for word in reversed(words(name)) if word in UNIT_OF), None)


def decimal_mark(cells: Iterable[Cell], delimiter: str) -> str:
    """The mark that some number shows to be the decimal one, or else the one that goes with `delimiter`."""
    certain: dict[str, Cell] = {}
    open_to_doubt: dict[str, Cell] = {}
    for cell in cells:
        if match := NUMBER.fullmatch(cell.text):
            for mark in (mark for mark in ".," if mark in match[1]):
                (open_to_doubt if _GROUPED[mark].fullmatch(match[1]) else certain).setdefault(mark, cell)
    if len(certain) == 2:
        first, second = sorted(certain.values())
        cause = f"{shown(second.text)} has another decimal mark than {shown(first.text)} in line {first.line}"
        raise at_line(second.line, cause)
    usual = "," if delimiter == ";" else "."
    if not certain and (cell := open_to_doubt.get(_OTHER[usual])):  # type: ignore[assignment]
        raise at_line(
            cell.line,
            f"in {shown(cell.text)}, {_OTHER[usual]!r} may mark decimals or thousands. "
            "Pass decimal, as '.' or ','",
        )
    return next(iter(certain), usual)


def number(cell: Cell, decimal: str) -> tuple[float, str | None] | None:
    """With the unit that the cell itself names. None if it holds no number."""
    match, thousands = NUMBER.fullmatch(cell.text), _OTHER[decimal]
    if not match or (thousands in match[1] and not _GROUPED[thousands].fullmatch(match[1])):
        return None
    try:
        value = float(re.sub(f"[ '’{thousands}]", "", match[1]).replace(",", "."))
        return value, UNIT_OF[match[2].lower()] if match[2] else None
    except (ValueError, KeyError):
        return None


def clock_times_s(cells: list[Cell]) -> np.ndarray:
    """Of a date that is not ISO 8601, only the time of day counts, so day and month cannot be confused."""

    def iso_s(text: str) -> float:
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

    def of_day_s(text: str) -> float:
        if not (match := TIME_OF_DAY.search(text)):
            raise ValueError(text)
        return seconds_of_day(match)

    def of_hour_s(text: str) -> float:
        if not (match := _MINUTES.fullmatch(text)):
            raise ValueError(text)
        return int(match[1]) * 60 + float(match[2].replace(",", "."))

    if re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?![\d.,]* ?[A-Ya-y])", cells[0].text):
        read, period_s = iso_s, None
    else:
        read, period_s = (of_hour_s, 3600) if _MINUTES.fullmatch(cells[0].text) else (of_day_s, HALF_DAY_S)
    times_s = []
    for line, text in cells:
        try:
            times_s.append(read(text))
        except ValueError:
            expected = (
                "a number, or a time with seconds" if not times_s else f"one like {shown(cells[0].text)}"
            )
            raise at_line(line, f"the time is {shown(text)}, expected {expected}") from None
    return np.array(times_s) if period_s is None else np.unwrap(times_s, period=period_s)
