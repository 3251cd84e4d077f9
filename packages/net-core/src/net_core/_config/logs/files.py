"""From files to one series: which format each has, and how several are joined."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from net_core._config.checks import check_choice, check_name, check_number, shown
from net_core._config.logs.capacity import is_json, is_mahimahi, read_iperf3, read_mahimahi
from net_core._config.logs.cells import UNIT_OF, UNITS_S
from net_core._config.logs.ping import is_ping, read_ping
from net_core._config.logs.samples import MAX_SAMPLES, MIN_INTERVAL_S, Samples, at_line, check_count
from net_core._config.logs.table import TableOptions, read_table

MAX_FILE_BYTES = 2**26
MAX_LINE = 2**12  # characters, in a ping log or a table
_HEAD = 2**16  # the characters that decide a file's format
_COLOURS = re.compile(r"\x1b\[[\d;]*m")

Path = str | os.PathLike[str]


def read_files(
    paths: Sequence[Path], interval_s: float | None = None, halve: bool | None = None, **table: str | None
) -> list[Samples]:
    """Each file's samples, with one-way delays. The options are those of `Trace.load`."""
    if interval_s is not None:
        interval_s = check_number("interval_s", interval_s, MIN_INTERVAL_S, 3600)
    check_choice("halve", halve, (None, True, False))
    options = TableOptions(**{name: _checked(name, x) for name, x in table.items() if x is not None})
    if interval_s and (options.time_column or options.time_unit):
        raise ValueError(
            "interval_s takes the place of the times, so time_column and time_unit would be ignored"
        )
    read = []
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"the path is {shown(path)}, expected the name of a file")
        try:
            read.append(_read(path, interval_s, options))
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None

    given = {name for name, value in options._asdict().items() if value is not None}
    unread = set() if any(samples.kind.startswith("table") for samples in read) else given
    if all(samples.delay_ms is None for samples in read):
        unread |= {name for name, x in (("interval_s", interval_s), ("halve", halve)) if x is not None}
    if unread:
        raise ValueError(f"{', '.join(sorted(unread))} would be ignored for this {read[0].kind}")
    for samples in read:
        if samples.delay_ms is not None:
            halved = samples.round_trip if halve is None else halve
            samples.delay_ms = samples.delay_ms / (2 if halved else 1)
            samples.notes.append(
                "round trips, halved for each direction" if halved else "delays taken as one-way"
            )
    return read


def _checked(name: str, value: Any) -> str:
    if name.endswith("_unit"):
        return check_name(name, UNIT_OF.get(str(value).replace("µ", "μ"), value), UNITS_S)
    if name == "decimal":
        return check_choice(name, value, (".", ","))
    if not isinstance(value, str):
        raise ValueError(f"{name} is {shown(value)}, expected a column's name")
    return value


def _read(path: Path, interval_s: float | None, options: TableOptions) -> Samples:
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it has over {MAX_FILE_BYTES:,} bytes, which is the limit: cut it shorter")
    # Windows PowerShell redirects to UTF-16.
    text = _COLOURS.sub("", re.sub(r"\r+\n?", "\n", data.decode(json.detect_encoding(data), "replace")))
    if not text.strip():
        raise at_line(1, "the file is empty")
    head = text[:_HEAD]
    if "\0" in head:
        raise at_line(
            head.count("\n", 0, head.index("\0")) + 1, "it is not text. Unpack it, or save it as CSV"
        )
    if is_json(head):
        return read_iperf3(text)
    if is_mahimahi(head) and options.delay_unit is None:
        return read_mahimahi(text)
    check_count(MAX_SAMPLES + 1, text.count("\n"))
    lines = text.split("\n")
    if long := next((number for number, line in enumerate(lines, 1) if len(line) > MAX_LINE), None):
        raise at_line(long, f"it has over {MAX_LINE:,} characters, which no ping log or table of delays has")
    if is_ping(lines) and options.delay_column is None:
        return read_ping(lines, interval_s)
    return read_table(lines, interval_s, options)


def joined(read: Sequence[Samples]) -> dict[str, np.ndarray]:
    """The fields of a `Trace`. All files begin together, and a shorter one loops until the longest ends."""
    delays = [(samples, samples.delay_ms) for samples in read if samples.delay_ms is not None]
    rates = [(samples, rate_mbps) for samples in read for rate_mbps in samples.rates_mbps]
    if len(delays) > 1 or len(rates) > 2:
        raise ValueError(
            f"the files hold {len(delays)} series of delays and {len(rates)} of capacity, expected at most "
            "one of delays, then the uplink's capacity and the downlink's"
        )
    names = ["delay_ms"] * len(delays) + ["rate_mbps", "dl_rate_mbps"]
    series = dict(zip(names, delays + rates, strict=False))
    if len(read) == 1:
        return {"interval_s": read[0].interval_s} | {name: values for name, (_, values) in series.items()}
    ends = {
        name: np.cumsum(np.ceil(x.interval_s * 1e6 - 0.5), dtype=np.int64) for name, (x, _) in series.items()
    }
    total_us = max(ends_us[-1] for ends_us in ends.values())
    changing = [ends_us for ends_us in ends.values() if len(ends_us) > 1]
    if sum(len(ends_us) * (total_us / ends_us[-1]) for ends_us in changing) > 2 * MAX_SAMPLES:
        raise ValueError(f"together the files make over {MAX_SAMPLES:,} samples: cut the longest shorter")
    looped = [(np.arange(0, total_us, ends_us[-1])[:, None] + ends_us).ravel() for ends_us in changing]
    edges_us = np.unique(np.concatenate([[0, total_us], *looped]).clip(max=total_us))
    return {"interval_s": np.diff(edges_us) / 1e6} | {
        name: values[np.searchsorted(ends[name], edges_us[:-1] % ends[name][-1], "right")]
        for name, (_, values) in series.items()
    }
