"""A measured network, for the level TRACE."""

import hashlib
import inspect
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from net_core._config.checks import shown, suggestion
from net_core._config.logs.files import joined, read_files
from net_core._config.logs.samples import (
    DEFAULT_INTERVAL_S,
    MAX_DELAY_MS,
    MAX_RATE_MBPS,
    MAX_SAMPLES,
    MIN_INTERVAL_S,
)
from net_core._config.setting import Check, Settings, setting

MAX_DURATION_S = 30 * 86_400


def _series(low: float, high: float, dtype: type, losses: bool = False) -> Check:
    def check(name: str, value: Any) -> np.ndarray:
        if isinstance(value, str | os.PathLike):
            raise ValueError(f"{name} is {shown(value)}, expected numbers: Trace.load reads a file")
        try:
            given = np.atleast_1d(value)
        except (ValueError, TypeError, RuntimeError) as error:
            raise ValueError(f"{name} is no array of one shape: {error}") from error
        if given.dtype.kind not in "fiu" or given.ndim != 1 or not 1 <= given.size <= MAX_SAMPLES:
            raise ValueError(
                f"{name} has shape {list(given.shape)} and dtype {given.dtype}, expected a number or 1 to "
                f"{MAX_SAMPLES:,} of them"
            )
        values = np.ma.filled(given.astype(np.float64), np.nan)
        lost = ~(values < np.inf) & losses
        if (odd := np.flatnonzero(~((values >= low) & (values <= high) | lost))).size:
            raise ValueError(
                f"{name}[{odd[0]}] is {values[odd[0]]}, expected a number from {low:,g} to {high:,.0f}"
                + ", or NaN or inf for a loss" * losses
            )
        return np.where(lost, np.inf, values + 0.0).astype(dtype)

    return check


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Trace(Settings):
    """N samples of a network, each of which holds until the next. After the last they loop.

    Each field takes an array [N], or one number for all samples, and then holds a read-only array [N].

    Attributes:
        interval_s: How long each sample lasts.
        delay_ms: The one-way delay of a message that leaves then. NaN or inf loses it, and is kept as inf.
        rate_mbps: What each robot can send, and receive. None is no limit.
        dl_rate_mbps: What it can receive, if that differs.
    """

    interval_s: np.ndarray = setting(DEFAULT_INTERVAL_S, _series(MIN_INTERVAL_S, MAX_DURATION_S, np.float64))
    delay_ms: np.ndarray = setting(0.0, _series(0, MAX_DELAY_MS, np.float32, losses=True))
    rate_mbps: np.ndarray | None = setting(None, _series(0, MAX_RATE_MBPS, np.float32))
    dl_rate_mbps: np.ndarray | None = setting(None, _series(0, MAX_RATE_MBPS, np.float32))

    def __post_init__(self) -> None:
        super().__post_init__()
        sizes = {name: len(values) for name, values in self._series().items()}
        if len({*sizes.values()} - {1}) > 1:
            raise ValueError(f"Trace has series of the lengths {sizes}, expected one length, or numbers")
        for name, values in self._series().items():
            values = np.broadcast_to(values, max(sizes.values())).copy()
            values.flags.writeable = False
            object.__setattr__(self, name, values)
        if (duration_s := self.interval_s.sum()) > MAX_DURATION_S:
            raise ValueError(
                f"the Trace lasts {duration_s:,.0f} s, expected at most {MAX_DURATION_S:,} (30 days)"
            )

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *more: str | os.PathLike[str],
        interval_s: float | None = None,
        halve: bool | None = None,
        delay_column: str | None = None,
        time_column: str | None = None,
        delay_unit: str | None = None,
        time_unit: str | None = None,
        decimal: str | None = None,
    ) -> Self:
        """Read a ping log, a CSV of delays, iperf3's JSON or a Mahimahi trace, of up to 64 MiB.

        A file that is empty, ambiguous or impossible raises a ValueError with the line and the cause.

        Args:
            path: The file. Its content tells its format.
            more: Further files: in all, one of delays, and the uplink's capacity before the downlink's.
            interval_s: How long each probe lasts, lost or not. None takes the timestamps, or else 1.
            halve: Whether to halve the delays. None halves round trips: a ping log's, and those of a column
                with a name such as "rtt_ms".
            delay_column: In a CSV, its name, where the names leave a doubt.
            time_column: The same for the time.
            delay_unit: "s", "ms", "us" or "ns", where the column's name has none.
            time_unit: The same for the time, or "min" or "days".
            decimal: "." or ",", where the numbers leave a doubt.
        """
        read = read_files(
            (path, *more),
            interval_s,
            halve,
            delay_column=delay_column,
            time_column=time_column,
            delay_unit=delay_unit,
            time_unit=time_unit,
            decimal=decimal,
        )
        return cls(**joined(read))

    def _series(self) -> dict[str, np.ndarray]:
        return {spec.name: x for spec in fields(self) if (x := getattr(self, spec.name)) is not None}

    @cached_property
    def _key(self) -> tuple:
        return tuple((name, hashlib.sha256(x.data).digest()) for name, x in self._series().items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trace) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"<Trace of {len(self.interval_s):,} samples in {self.interval_s.sum():g} s>"

    def _split(self, reads: Collection[str], downlink: bool) -> tuple[Self, list[str]]:
        return self, []


def quantiles(values: np.ndarray, interval_s: np.ndarray, shares: Sequence[float] | np.ndarray) -> np.ndarray:
    """The values that a series stays at or below for these shares of its time."""
    order = values.argsort()
    elapsed_s = interval_s[order].cumsum()
    return values[order[np.searchsorted(elapsed_s, np.multiply(shares, elapsed_s[-1] * (1 - 1e-12)))]]


def trace_in_toml(value: Any, folder: Path) -> Any:
    """A TOML file may name logs: `trace = "ping.log"`, or a table with `file` and `Trace.load`'s options.

    The table's other keys replace fields of the result. Any other value is returned as it is.
    """
    if isinstance(value, list) or (isinstance(value, str) and value.lower() != "none"):
        value = {"file": value}
    if not isinstance(value, Mapping) or "file" not in value:
        return value
    given = dict(value)
    names = given.pop("file")
    names = names if isinstance(names, list) else [names]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"trace.file is {shown(value['file'])}, expected a file's name or a list of them")
    keywords = [x.name for x in inspect.signature(Trace.load).parameters.values() if x.kind is x.KEYWORD_ONLY]
    known = [*keywords, *(spec.name for spec in fields(Trace))]
    if unknown := next((name for name in given if name not in known), None):
        raise ValueError(f"there is no setting {shown(f'trace.{unknown}')}{suggestion(unknown, known)}")
    options = {name: given.pop(name) for name in keywords if name in given}
    try:
        return replace(Trace.load(*(folder / name for name in names), **options), **given)
    except OSError as error:
        raise ValueError(f"the trace cannot be read: {error}") from None
