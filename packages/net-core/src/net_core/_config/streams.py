"""A robot's streams of messages, and the edge server that answers one with another."""

import math
import re
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from net_core._config.checks import check_choice, shown
from net_core._config.parameters import ends
from net_core._config.setting import Settings, Span, choice, number, setting, span, whole

MAX_MESSAGE_BYTES = 2**24
MAX_QUEUE_DEPTH = 64
MAX_STREAMS = 8
DEFAULT_PRIORITY = 2
MIN_RATE_HZ = 0.01
_RESERVED = "edge", "uplink", "downlink", "peer", "relay", "none"  # routes of mailboxes, and None in TOML


def check_stream_name(name: str, value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w-]{0,39}", value):
        raise ValueError(f"{name} is {shown(value)}, expected 1 to 40 letters, digits, '_' or '-'")
    if value.lower() in _RESERVED:
        raise ValueError(f"{name} is {value!r}, which is reserved, as are {', '.join(_RESERVED)}")
    return value


@dataclass(frozen=True)
class StreamConfig(Settings):
    """One flow of messages from, or to, every robot, with a queue of its own.

    Attributes:
        name: The prefix of its outputs, counters and parameters, as in "camera/aoi_s".
        size_bytes: The mean size of a message. With None, the caller gives every size.
        rate_hz: How often it sends by itself, each robot at its own phase. With None, the caller says when.
        arrivals: "poisson" makes the gaps exponential.
        jitter_ms: A periodic message is late by up to this, evenly spread. At most one period.
        size_spread: Sizes vary evenly by up to this share, either way.
        key_frame_every, key_frame_ratio: Every so many messages, one is that many times as large as the rest.
        priority: From 0, which goes first, to 3. Within one priority, the oldest message goes first.
        queue_depth, queue_policy, timeout_ms: As in `NRConfig`. None takes its value.
        rlc: As in `StackConfig`. None takes its value.
        deadline_ms: The delay within which a message is on time. It adds the counter `on_time`.
        on_time_target: The share of messages that must be.
        survival_ms: For how long the application can bear missed messages (TS 22.104).
    """

    name: str = field(metadata=setting(None, check_stream_name).metadata)
    _: KW_ONLY
    direction: Literal["uplink", "downlink"] = setting("uplink", choice("uplink", "downlink"))
    size_bytes: Span | None = setting(None, span(1, MAX_MESSAGE_BYTES))
    rate_hz: Span | None = setting(None, span(MIN_RATE_HZ, 10_000))
    arrivals: Literal["periodic", "poisson"] = setting("periodic", choice("periodic", "poisson"))
    jitter_ms: float = setting(0.0, number(0, 100_000))
    size_spread: float = setting(0.0, number(0, 1))
    key_frame_every: int | None = setting(None, whole(2, 10_000))
    key_frame_ratio: float = setting(5.0, number(1, 100))
    priority: int = setting(DEFAULT_PRIORITY, whole(0, 3))
    queue_depth: int | None = setting(None, whole(1, MAX_QUEUE_DEPTH))
    queue_policy: Literal["fifo", "keep_newest"] | None = setting(None, choice("fifo", "keep_newest"))
    timeout_ms: float | None = setting(None, number(1, 600_000))
    rlc: Literal["acknowledged", "unacknowledged"] | None = setting(
        None, choice("acknowledged", "unacknowledged"), optional=True
    )
    deadline_ms: float | None = setting(None, number(0.001, 600_000))
    on_time_target: float = setting(0.999, number(0, 1))
    survival_ms: float | None = setting(None, number(0, 600_000))

    def __post_init__(self) -> None:
        check_stream_name("StreamConfig.name", self.name)
        try:
            super().__post_init__()
            self._check_together()
        except ValueError as error:
            raise ValueError(f"in stream {self.name!r}: {error}") from None

    def _check_together(self) -> None:
        if self.rate_hz is None:
            self._unread("without rate_hz", "arrivals", "jitter_ms")
        elif self.arrivals == "poisson":
            self._unread("with arrivals='poisson'", "jitter_ms")
        else:
            number(0, 1000 / ends(self.rate_hz)[1])("jitter_ms, within one period,", self.jitter_ms)
        if self.key_frame_every is None:
            self._unread("without key_frame_every", "key_frame_ratio")
        if self.deadline_ms is None:
            self._unread("without deadline_ms", "on_time_target", "survival_ms")

    def _check_fits(self, control_step_ms: float) -> None:
        """Once its depth is filled in. A message keeps its place to the end of its last step."""
        if self.rate_hz is None or self.queue_depth is None:
            return
        rate_hz = ends(self.rate_hz)[1]
        most = math.ceil(rate_hz * (control_step_ms + self.jitter_ms) / 1000 - 1e-6)
        if most > self.queue_depth:
            remedy = "Raise its queue_depth, or" if most <= MAX_QUEUE_DEPTH else "To go on,"
            raise ValueError(
                f"stream {self.name!r} sends up to {most} messages in a step of {control_step_ms:g} ms, but "
                f"its queue_depth is {self.queue_depth}. {remedy} lower rate_hz or control_step_ms"
            )


@dataclass(frozen=True, kw_only=True)
class EdgeConfig(Settings):
    """A server that all robots of an environment share. It answers each request with a reply to its sender.

    A free worker takes the oldest requests, up to `batch_size`, as soon as that many wait or the oldest has
    waited `max_wait_ms`. A batch of n takes `latency_ms + n * item_ms`.

    Attributes:
        request: The name of an uplink stream. Only a wrapper can do without it.
        reply: That of a downlink stream without a rate, likewise.
        queue_policy: With "keep_newest", a request takes the place of the one of its robot that still waits.
        queue_depth: The most requests of each robot that it holds. None takes that of `NRConfig`.
    """

    request: str | None = setting(None, check_stream_name)
    reply: str | None = setting(None, check_stream_name)
    latency_ms: Span = setting(10.0, span(0, 60_000))
    item_ms: Span = setting(0.0, span(0, 400))
    workers: int = setting(1, whole(1, 64))
    batch_size: int = setting(1, whole(1, 1024))
    max_wait_ms: Span = setting(0.0, span(0, 60_000))
    queue_policy: Literal["fifo", "keep_newest"] = setting("fifo", choice("fifo", "keep_newest"))
    queue_depth: int | None = setting(None, whole(1, MAX_QUEUE_DEPTH))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_size == 1:
            self._unread("with batch_size=1", "max_wait_ms")

    def _check_streams(self, streams: dict[str, StreamConfig]) -> None:
        for role, name, direction in (("request", self.request, "uplink"), ("reply", self.reply, "downlink")):
            stream = named(f"EdgeConfig.{role}", name, streams)
            if stream.direction != direction:
                raise ValueError(
                    f"EdgeConfig.{role} is {name!r}, whose direction is {stream.direction!r}, "
                    f"expected a stream with direction={direction!r}"
                )
        if stream.rate_hz is not None:
            raise ValueError(f"EdgeConfig.reply is {name!r}, which has a rate_hz, but the server sends it")


def named(what: str, name: Any, streams: dict[str, StreamConfig]) -> StreamConfig:
    if not streams:
        raise ValueError(f"{what} is {shown(name)}, expected a stream, but the config has none")
    return streams[check_choice(what, name, streams)]
