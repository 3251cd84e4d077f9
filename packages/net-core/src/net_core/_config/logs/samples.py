"""What every reader returns, and the rules that probes share whatever their file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from net_core._config.checks import shown

MAX_SAMPLES = 2**21
MAX_DELAY_MS = 600_000
MAX_RATE_MBPS = 1e6
MIN_INTERVAL_S = 1e-6
DEFAULT_INTERVAL_S = 1.0
HALF_DAY_S = 43_200  # a time of day is known up to this, so 12-hour clocks need no AM or PM

TIME_OF_DAY = re.compile(r"(?<![\d:])(\d\d?):(\d\d):(\d\d(?:[.,]\d+)?)(?!\d|:\w)")


@dataclass
class Samples:
    """One file's series.

    Attributes:
        kind: The format, in words.
        interval_s: [N] how long each sample lasts.
        delay_ms: [N] as measured, and infinite for a lost probe.
        round_trip: Whether those are round trips.
        rates_mbps: [N] each: one for both directions, or the uplink's and the downlink's.
        notes: What the reader did about the file's oddities.
    """

    kind: str
    interval_s: np.ndarray
    delay_ms: np.ndarray | None = None
    round_trip: bool = False
    rates_mbps: tuple[np.ndarray, ...] = ()
    notes: list[str] = field(default_factory=list)


def at_line(number: int, cause: str) -> ValueError:
    return ValueError(f"line {number}: {cause}")


def check_count(line: int, samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise at_line(line, f"the trace grows past {MAX_SAMPLES:,} samples: cut the file before this line")


def check_delay(line: int, text: str, delay_ms: float) -> float:
    if not 0 <= delay_ms <= MAX_DELAY_MS:
        wrapped = 0 < 2**32 / 1000 - delay_ms < MAX_DELAY_MS  # a negative time, in unsigned microseconds
        raise at_line(
            line,
            f"the delay {shown(text)} is impossible, expected 0 to {MAX_DELAY_MS:,} ms. "
            f"{'The clock was set back during that probe: remove' if wrapped else 'Correct or remove'} it",
        )
    return delay_ms


def seconds_of_day(match: re.Match[str]) -> float:
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3].replace(",", "."))


def check_times(lines: Sequence[int], gaps_s: np.ndarray, slack_s: float = 0) -> None:
    """Raise where time runs back by over `slack_s`, or stands for long. Each gap ends at one of `lines`."""
    remedy = "or pass interval_s to ignore the timestamps"
    if (back := np.flatnonzero(gaps_s < -slack_s)).size:
        raise at_line(
            lines[back[0]], f"time runs backward by {-gaps_s[back[0]]:g} s. Put the file in order, {remedy}"
        )
    if not (gaps_s > 0).any():
        raise at_line(lines[-1], f"time has not moved since the first probe. Log finer times, {remedy}")
    usual_s = np.median(gaps_s[gaps_s > 0])
    if (long := np.flatnonzero(gaps_s > max(60, 100 * usual_s))).size:
        raise at_line(
            lines[long[0]],
            f"time jumps by {gaps_s[long[0]]:g} s, where probes are {usual_s:g} s apart. Split the file "
            f"there, {remedy}",
        )


def intervals_of(times_s: np.ndarray) -> np.ndarray:
    """How long each probe lasts, from times that never fall. Those with one timestamp share its time."""
    distinct_s, counts = np.unique(times_s, return_counts=True)
    gaps_s = np.diff(distinct_s)
    each_s = gaps_s / counts[:-1]
    return np.maximum(np.repeat(np.append(each_s, np.median(each_s)), counts), MIN_INTERVAL_S)


def from_probes(kind: str, interval_s: np.ndarray | float, delay_ms: np.ndarray, round_trip: bool) -> Samples:
    """From the first reply to the last."""
    replies = np.flatnonzero(np.isfinite(delay_ms))
    kept = slice(replies[0], replies[-1] + 1)
    return Samples(kind, np.broadcast_to(interval_s, delay_ms.shape)[kept], delay_ms[kept], round_trip)


def counted(count: int, one: str, several: str, text: str) -> list[str]:
    """A note, unless there is nothing to count."""
    return [f"{count:,} {one if count == 1 else several} {text}"] * (count > 0)
