"""The output of ping on Linux, BusyBox, macOS and Windows.

jc and pingparsing are not used, since both misread common logs without an error. jc finds no delays if the
header has a timestamp, and no replies from Windows. pingparsing finds none without the closing statistics,
and drops Windows's timeouts. Neither tells a reply's line.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from net_core._config.checks import shown
from net_core._config.logs.samples import (
    DEFAULT_INTERVAL_S,
    HALF_DAY_S,
    TIME_OF_DAY,
    Samples,
    at_line,
    check_count,
    check_delay,
    check_times,
    counted,
    from_probes,
    intervals_of,
    seconds_of_day,
)

_WRAP = 2**16
_HEAD_LINES = 100
_SEQUENCE = re.compile(r"\b(?:icmp_[sr]eq[= ]|seq=)(\d{1,10})")
_DELAY = re.compile(r"(?<=\S)([=<])(-?\d{1,20}(?:[.,]\d{1,20})?) ?ms\b")  # after "time", in any language
_HEADER = re.compile(r"\bPING6?[ (](?!transmit)|\bPinging ")
_SIGNS = re.compile(r"(?:TTL|ttl)=\d|Reply from |:[\da-f%]+ ?: \w+[=<]\d+ ?ms\s*$|(?:PING|Pinging).* bytes")
_EPOCH = re.compile(r"\s*(?:\[(\d{1,10}(?:[.,]\d+)?)\]|(\d{10}(?:[.,]\d+)?)\b)")
_WINDOWS_STATISTICS = re.compile(r" = |:$|^Control-|^#")


class _Reply(NamedTuple):
    probe: int
    line: int
    delay_ms: float


def is_ping(lines: Sequence[str]) -> bool:
    return any(_SEQUENCE.search(line) or _SIGNS.search(line) for line in lines[:_HEAD_LINES])


def read_ping(lines: Sequence[str], interval_s: float | None) -> Samples:
    numbered, oddities = any(map(_SEQUENCE.search, lines)), Counter[str]()
    replies = sorted(_by_sequence(lines, oddities) if numbered else _by_line(lines))
    if not replies:
        last = max(number for number, line in enumerate(lines, 1) if line.strip())
        raise at_line(last, "the ping log ends without one reply that has a time")
    probes = np.array([reply.probe for reply in replies]) - replies[0].probe
    delay_ms = np.full(probes[-1] + 1, np.inf)
    delay_ms[probes] = [reply.delay_ms for reply in replies]
    timed_s = None if interval_s else _timed(lines, replies, numbered)
    lasts_s = interval_s or DEFAULT_INTERVAL_S if timed_s is None else timed_s
    samples = from_probes("ping log" if numbered else "Windows ping log", lasts_s, delay_ms, True)
    if timed_s is None and interval_s is None:
        samples.notes.append(f"no timestamps, so each probe lasts {lasts_s:g} s: interval_s changes that")
    samples.notes += counted(oddities["duplicate"], "duplicate", "duplicates", "left out")
    samples.notes += counted(oddities["late"], "late reply", "late replies", "put back in order")
    return samples


def _delay(number: int, line: str) -> float | None:
    if not (match := _DELAY.search(line)):
        return None
    delay_ms = float(match[2].replace(",", "."))
    return check_delay(number, f"{match[2]} ms", delay_ms / 2 if match[1] == "<" else delay_ms)


def _one_run(lines: Sequence[str]) -> Iterator[tuple[int, str, float | None]]:
    """Each line with its number, and its delay if it is a reply."""
    replied, second_header = False, None
    for number, line in enumerate(lines, 1):
        delay_ms = _delay(number, line)
        if delay_ms is None and replied and _HEADER.search(line):
            second_header = second_header or number
        if delay_ms is not None and second_header:
            raise at_line(second_header, "a second run of ping begins. Keep one run in each file")
        replied |= delay_ms is not None
        yield number, line, delay_ms


def _by_sequence(lines: Sequence[str], oddities: Counter[str]) -> Iterator[_Reply]:
    """A probe is lost unless some line answers it, so timeouts and errors only keep the count."""
    answered: set[int] = set()
    first = newest = previous = None
    for number, line, delay_ms in _one_run(lines):
        if not (match := _SEQUENCE.search(line)):
            continue
        sequence = int(match[1])
        if first is None or newest is None:
            first = newest = sequence
        ahead = (sequence - newest + _WRAP // 2) % _WRAP - _WRAP // 2
        probe, newest = newest + ahead, newest + max(ahead, 0)
        check_count(number, newest - first + 1)
        if delay_ms is None:
            if "ttl=" in line.lower() and any(map(str.strip, lines[number:])):  # the last may be cut off
                raise at_line(
                    number, f"the reply {shown(line)} has no time in ms, as with `ping -s` below 16"
                )
        elif "DUP" in line or probe == previous:
            oddities["duplicate"] += 1
        elif -ahead > delay_ms + 100 or (probe in answered and (sequence <= 1 or ahead < -10)):
            raise at_line(  # probes are at least 1 ms apart, so that reply cannot be so late
                number,
                f"the sequence number falls from {newest % _WRAP} to {sequence}, as after a new start or "
                f"{_WRAP // 2:,} silent probes. Split the file there",
            )
        elif probe in answered:
            oddities["duplicate"] += 1
        else:
            oddities["late"] += ahead < 0
            answered.add(previous := probe)
            yield _Reply(probe, number, delay_ms)


def _by_line(lines: Sequence[str]) -> Iterator[_Reply]:
    """Windows numbers nothing, but ends each probe with a reply, or with a sentence on its failure."""
    probe, strange = 0, None
    for number, line, delay_ms in _one_run(lines):
        line = line.strip()
        if delay_ms is not None:
            if strange:
                cause = "is neither a reply nor a failure such as 'Request timed out.'"
                raise at_line(strange, f"{shown(lines[strange - 1])} {cause}")
            yield _Reply(probe, number, delay_ms)
            probe += 1
        elif probe and line and not _WINDOWS_STATISTICS.search(line):
            strange = strange or (None if line.endswith((".", "。")) else number)
            probe += 1


def _stamp_s(line: str) -> float:
    if epoch := _EPOCH.match(line):
        return float((epoch[1] or epoch[2]).replace(",", "."))
    clock = TIME_OF_DAY.search(line)
    return seconds_of_day(clock) if clock else np.nan


def _timed(lines: Sequence[str], replies: Sequence[_Reply], numbered: bool) -> np.ndarray | float | None:
    """How long each probe lasts by the timestamps, which tell when the replies came. None without any."""
    probes, numbers, delay_ms = (np.array(column) for column in zip(*replies, strict=True))
    stamps_s = np.array([_stamp_s(lines[number - 1]) for number in numbers])
    if len(replies) < 2 or np.isnan(stamps_s).all():
        return None
    if np.isnan(stamps_s).any():
        cause = "this reply has no timestamp, and others have. Pass interval_s to ignore them"
        raise at_line(numbers[np.isnan(stamps_s)][0], cause)
    if not _EPOCH.match(lines[numbers[0] - 1]):
        stamps_s = np.unwrap(stamps_s, period=HALF_DAY_S)
    coarse, counts = (stamps_s % 1 == 0).all(), np.diff(probes)
    sent_s = stamps_s - stamps_s[0] - (0 if coarse and not numbered else delay_ms / 1000)
    gaps_s = np.diff(sent_s)
    check_times(numbers[1:].tolist(), np.where(gaps_s > 0, gaps_s / counts, gaps_s), slack_s=1)
    if (gaps_s < 0).any() or (coarse and numbered):  # the stamps are rougher than ping's own rhythm
        if sent_s[-1] <= 0:
            raise at_line(numbers[-1], "time has not moved since the first probe. Pass interval_s")
        return float((sent_s[-1] - sent_s[0]) / (probes[-1] - probes[0]))
    spans_s, counts = intervals_of(sent_s), np.append(counts, 1)
    # A reply before a gap lasts as long as others do, and the lost probes share the rest.
    usual_s = np.median((spans_s / counts)[counts == counts.min()])
    own_s = np.where(counts == 1, spans_s, np.minimum(spans_s / counts, usual_s))
    lasts_s = np.repeat((spans_s - own_s) / np.maximum(counts - 1, 1), counts)
    lasts_s[probes - probes[0]] = own_s
    return lasts_s
