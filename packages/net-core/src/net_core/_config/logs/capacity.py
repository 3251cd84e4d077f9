"""Capacity over time, from iperf3's JSON and from Mahimahi's traces."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from net_core._config.checks import shown
from net_core._config.logs.samples import MAX_RATE_MBPS, MAX_SAMPLES, Samples, at_line, counted

MAHIMAHI_BYTES = 1500
_DOCUMENT = re.compile(r"^[ \t]*\{", re.M)
_NOT_A_TIME = re.compile(r"^(?![ \t]*\d{0,10}[ \t]*$).*", re.M)
_SHORTEST_S = 0.001  # iperf3 logs such slivers at the end and after `-O`, and their rates mean nothing


def is_json(text: str) -> bool:
    return bool(_DOCUMENT.search(text))


def is_mahimahi(text: str) -> bool:
    return bool(re.match(r"\s*\d+[ \t]*(\n|$)", text))


def _line_of(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _documents(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each JSON object with its offset. iperf3's warnings may stand between them."""
    end = 0
    while match := _DOCUMENT.search(text, end):
        try:
            document, end = json.JSONDecoder().raw_decode(text, match.end() - 1)
        except json.JSONDecodeError as error:
            raise at_line(error.lineno, f"the JSON is damaged or cut off: {error.msg}") from None
        except RecursionError:
            raise at_line(_line_of(text, match.start()), "the JSON is nested too deeply") from None
        yield match.start(), document


def _report(text: str) -> dict[str, Any]:
    """The one test of a file, also from the events of `--json-stream`."""
    report: dict[str, Any] = {}
    for offset, document in _documents(text):
        event = document.get("event")
        if event == "interval":
            report.setdefault("intervals", []).append(document.get("data"))
        elif report.get("intervals") and (event == "start" or document.get("intervals")):
            raise at_line(_line_of(text, offset), "a second test begins. Keep one test in each file")
        elif event is not None:
            report[str(event)] = document.get("data")
        elif not report.get("intervals"):
            report = document
    return report


def read_iperf3(text: str) -> Samples:
    report = _report(text)
    try:
        return _capacities(text, report)
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise at_line(1, f"this is not the JSON that `iperf3 -J` writes: {error!r}") from None


def _capacities(text: str, report: dict[str, Any]) -> Samples:
    def fault(index: int, cause: str) -> ValueError:
        match = next(islice(re.finditer(r'"streams"\s*:', text), index, None), None)
        return at_line(_line_of(text, match.start()) if match else 1, cause)

    if not report.get("intervals"):
        cause = f"iperf3 failed: {shown(report['error'])}" if "error" in report else "it has no intervals"
        raise at_line(_line_of(text, max(text.find('"error"'), 0)), f"{cause}, so nothing was measured")
    start, intervals = report.get("start", {}), report["intervals"]
    test = start.get("test_start", {})
    on_server, udp = "accepted_connection" in start, test.get("protocol") == "UDP"
    rows: list[list[float]] = []
    for index, interval in enumerate(intervals):
        rates: dict[bool, float] = {}  # by whether they are from the server to the client
        total = interval["sum"]
        for stream in interval.get("streams") or [total]:
            sends = stream.get("sender", "jitter_ms" not in stream)
            if udp and sends:
                raise fault(
                    index,
                    "a UDP sender logs what it offered, not what arrived. Use the other end's JSON, or TCP",
                )
            down = sends == on_server and "sender" in stream
            rates[down] = rates.get(down, 0) + stream["bits_per_second"] / 1e6
        seconds = total["end"] - total["start"]
        if total.get("omitted") or 0 <= seconds < _SHORTEST_S:
            continue
        if not (rates and 0 < seconds <= 3600 and all(0 <= x <= MAX_RATE_MBPS for x in rates.values())):
            raise fault(index, f"{seconds:g} s at {[*rates.values()]} Mbit/s is an impossible interval")
        if rows and len(rates) + 1 != len(rows[0]):
            raise fault(index, "this interval has other directions than the first")
        rows.append([seconds, *(rates[down] for down in sorted(rates))])
    if not rows or not np.any(rows, axis=0).all():
        raise fault(len(intervals) - 1, "the test ends before any data got through")
    interval_s, *rates_mbps = np.array(rows, float).T
    notes = counted(
        len(intervals) - len(rows), "omitted or tiny interval", "omitted or tiny intervals", "left out"
    )
    if udp or test.get("target_bitrate"):
        notes.append("the sender's bitrate was limited, so the link may carry more")
    return Samples("iperf3 test", interval_s, rates_mbps=tuple(rates_mbps), notes=notes)


def read_mahimahi(text: str) -> Samples:
    """Each line is the millisecond by which one more packet can pass. The last one is the period."""

    def fault(index: int, cause: str) -> ValueError:
        match = next(islice(re.finditer(r"\d+", text), index, None))
        return at_line(_line_of(text, match.start()), cause)

    or_delays = "If these are delays, pass delay_unit"
    if odd := _NOT_A_TIME.search(text):
        cause = f"{shown(odd[0])} is no whole number of milliseconds, as in a Mahimahi trace. {or_delays}"
        raise at_line(_line_of(text, odd.start()), cause)
    times_ms = np.fromstring(text, np.int64, sep=" ")
    if (back := np.flatnonzero(np.diff(times_ms) < 0) + 1).size:
        before_ms, now_ms = times_ms[back[0] - 1 : back[0] + 1]
        raise fault(back[0], f"{now_ms} follows {before_ms}, but a Mahimahi trace never falls. {or_delays}")
    if not (period_ms := times_ms[-1]):
        raise fault(len(times_ms) - 1, "the Mahimahi trace ends at 0 ms, so it lasts no time")
    if period_ms > MAX_SAMPLES:
        index = int(np.searchsorted(times_ms, MAX_SAMPLES, "right"))
        raise fault(index, f"the Mahimahi trace runs past {MAX_SAMPLES:,} ms: cut it before this line")
    packets = np.bincount((times_ms - 1) % period_ms, minlength=period_ms)
    changes = np.flatnonzero(np.diff(packets, prepend=-1))
    rates_mbps = packets[changes] * (MAHIMAHI_BYTES * 8 / 1000)
    return Samples("Mahimahi trace", np.diff(changes, append=period_ms) / 1000, rates_mbps=(rates_mbps,))
