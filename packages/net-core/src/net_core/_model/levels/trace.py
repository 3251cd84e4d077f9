"""TRACE: each robot replays a measured capacity, delay and loss, from its own random place."""

import math
from typing import NamedTuple

import numpy as np

from net_core._config.config import NRConfig, step_us, timeout_steps
from net_core._config.trace import Trace, quantiles
from net_core._lanes import Array, Value, minimum, shift_right, to_float, to_int, where
from net_core._model.channel.budget import Budget
from net_core._model.direction import Direction, in_turn
from net_core._model.levels.bottleneck import Rate, send_at_rate
from net_core._model.registry import InFlight, Level
from net_core._model.step import Step
from net_core._model.traffic.stream import Stream

_LOST = -1
_LONGEST_US = 2**29  # of one sample. Longer ones are cut up
_SHARE_BITS = 30
_LEAST_BYTES_PER_US, _UNLIMITED_BYTES_PER_US = 1e-12, 1e12


class _Tables(NamedTuple):
    """A trace's samples, with equal neighbours merged.

    Attributes:
        start_share: How much of the trace lies before each, in units of 2^-30.
        bytes_per_us: By direction.
        samples: How many there are.
        most_changes: The samples that can begin in one step.
    """

    length_us: Array
    start_share: Array
    delay_us: Array
    bytes_per_us: dict[str, Array]
    samples: Value
    most_changes: int


def _trace_of(config: NRConfig) -> Trace:
    if config.trace is None:
        raise ValueError(
            'level TRACE needs a measurement: pass NRConfig(trace=Trace.load("ping.log")), or write '
            'trace = "ping.log" in the TOML config'
        )
    return config.trace


def _tables(step: Step) -> _Tables:
    k, trace = step.k, _trace_of(step.config)
    up_mbps = np.full_like(trace.delay_ms, np.inf) if trace.rate_mbps is None else trace.rate_mbps
    series = np.stack(
        [trace.delay_ms, up_mbps, up_mbps if trace.dl_rate_mbps is None else trace.dl_rate_mbps]
    )
    firsts = np.flatnonzero(np.append(True, (series[:, 1:] != series[:, :-1]).any(0)))
    edges_us = np.append(0, trace.interval_s.cumsum() * 1e6).round().astype(np.int64)
    total_us = edges_us[-1] if len(firsts) > 1 else _LONGEST_US
    starts_us = np.union1d(edges_us[firsts], np.arange(0, total_us, _LONGEST_US))
    delay_ms, *rates_mbps = series[:, firsts[np.searchsorted(edges_us[firsts], starts_us, "right") - 1]]
    length_us = np.diff(starts_us, append=total_us)

    def table(name: str, values: np.ndarray, dtype: type) -> Array:
        return k.table(f"trace.{name}", values, dtype, resizable=True)

    return _Tables(
        table("length_us", length_us, int),
        table("start_share", starts_us / total_us * 2**_SHARE_BITS, int),
        table("delay_us", np.where(np.isinf(delay_ms), _LOST, np.round(delay_ms * np.float64(1000))), int),
        {
            name: table(name, np.clip(rate_mbps / 8, _LEAST_BYTES_PER_US, _UNLIMITED_BYTES_PER_US), float)
            for name, rate_mbps in zip(step.directions, rates_mbps, strict=False)
        },
        k.number(len(length_us)),
        math.ceil(step_us(step.config) / max(int(length_us.min()), 1)) + 1,
    )


class _Place:
    """Where a robot is in the trace. Each direction walks on its own, from one start at one pace."""

    def __init__(self, direction: Direction, tables: _Tables) -> None:
        self._k, self._tables, self._name = direction.k, tables, direction.name
        self._sample = self._k.field("trace_sample")
        self._end_us = self._k.field("trace_sample_end_us")  # from the step's start
        for _ in self._k.when(self._k.fresh):
            self._draw_start(direction)

    def _draw_start(self, direction: Direction) -> None:
        """Uniform in time: a sample by its length, and an instant within it."""
        k, tables = self._k, self._tables
        key = direction.episode_key.fold("trace").fold(k.visible_index)
        share, stride = shift_right(key.bits(0), 32 - _SHARE_BITS), k.var(1 << 22)
        for _ in k.loop(23):  # bisection
            later = self._sample + stride
            self._sample.set(later, (later < tables.samples) & (tables.start_share[later] <= share))
            stride.set(stride >> 1)
        self._end_us.set(to_int(key.uniform(1) * to_float(tables.length_us[self._sample])) + 1)

    def _walk_to(self, now_us: Value) -> None:
        k, tables = self._k, self._tables
        for _ in k.loop_while(lambda _: self._end_us <= now_us, k.number(tables.most_changes)):
            self._sample.set(where(self._sample + 1 < tables.samples, self._sample + 1, 0))
            self._end_us.add(tables.length_us[self._sample])

    def rate(self, now_us: Value) -> Rate:
        self._walk_to(now_us)
        return Rate(self._tables.bytes_per_us[self._name][self._sample], self._end_us.now)

    def fate(self, stream: Stream, place: Value, at_us: Value) -> tuple[Value, Value]:
        """A message takes the delay of the sample in which it leaves. A lost one ends there."""
        delay_us = self._tables.delay_us[self._sample]
        lost = delay_us == _LOST
        return to_int(minimum(at_us, to_float(self._end_us)) + 0.5) + where(lost, 0, delay_us), lost

    def end_step(self, length_us: Value) -> None:
        self._walk_to(length_us)
        self._end_us.add(-length_us)


def replay(step: Step, budget: Budget) -> None:
    """Every trace takes one path, a link of no limit being a very fast one, so that all share a kernel."""
    tables = _tables(step)

    def serve(direction: Direction) -> None:
        place = _Place(direction, tables)
        send_at_rate(direction, place.rate, place.fate, tables.most_changes)
        place.end_step(direction.clock.length_us)
        direction.settle(end_is_next=True)

    in_turn(serve)(step, budget)


def _in_flight(config: NRConfig) -> InFlight:
    """Whole runs of messages are slow together, so the most is what all but 0.1% of the time needs."""
    trace = _trace_of(config)
    delay_ms = np.where(np.isinf(trace.delay_ms), 0, trace.delay_ms)
    steps = np.minimum(delay_ms // config.control_step_ms, timeout_steps(config) - 1)
    return InFlight(*map(float, quantiles(steps, trace.interval_s, [0.5, 0.999])))


TRACE = Level(
    name="TRACE",
    summary="A measured network, replayed from a ping log or a capacity trace",
    serve=replay,
    explain="it takes each delay and loss from the trace, and only the trace's capacity makes a message wait",
    settings=("radio", "trace"),
    in_flight=_in_flight,
)
