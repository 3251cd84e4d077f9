"""Where a stream's messages come from: the caller, or its own rate."""

import math
import zlib
from collections.abc import Callable
from typing import Protocol

from net_core._config.config import MAX_MESSAGE_BYTES, NRConfig
from net_core._config.parameters import ends
from net_core._config.setting import span
from net_core._config.streams import MIN_RATE_HZ, StreamConfig
from net_core._lanes import Num, Value, clip, maximum, minimum, to_float, to_int, where
from net_core._lanes.maths import log2
from net_core._model.clock import microseconds
from net_core._model.parameters import Parameter
from net_core._model.step import Step
from net_core._model.traffic.message import NEVER_US, Offer, Stamp

_SIZE, _TIMING, _FIRST = range(3)  # a message's draws


class Source(Protocol):
    """Makes messages within a step. `due_us` is each robot's next instant, or `NEVER_US`."""

    @property
    def due_us(self) -> Value: ...
    def take(self) -> Offer: ...
    def close(self) -> None: ...


def stream_parameters(config: NRConfig) -> list[Parameter]:
    parameters = []
    for stream in config.streams:
        room = config.stream(stream.name).queue_depth or 1
        most_hz = round(room * 1000 / (config.control_step_ms + stream.jitter_ms), 3)
        for name, value, check in (
            ("size_bytes", stream.size_bytes, span(1, MAX_MESSAGE_BYTES)),
            ("rate_hz", stream.rate_hz, span(MIN_RATE_HZ, max(most_hz, *ends(stream.rate_hz or 0)))),
        ):
            parameters += [Parameter(f"{stream.name}/{name}", value, check)] * (value is not None)
    return parameters


def unnamed_offer(step: Step, prefix: str) -> Offer:
    k = step.k
    sizes = k.table("class_bytes", (0, *step.config.msg_sizes), int, resizable=True)
    class_bytes = sizes[k.input(f"{prefix}send", 0)]
    given_bytes = k.input(f"{prefix}send_bytes", 0)
    size_bytes = where(k.visible(step.healthy), where(given_bytes > 0, given_bytes, class_bytes), 0)
    return Offer(size_bytes > 0, size_bytes, Stamp.of(step.clock.step), k.input(f"{prefix}tag", -1))


class Sizes:
    """Gives each message of a named stream its size. Draws go by a message's number, and not by the step.

    Attributes:
        number: The next message's, in a stream that draws anything.
    """

    def __init__(self, step: Step, settings: StreamConfig) -> None:
        k, prefix = step.k, f"{settings.name}/"
        self._k, self._settings = k, settings
        self._key = step.episode_key.fold("streams").fold(k.visible_index)
        self._origin = k.number(zlib.crc32(settings.name.encode()) >> 1)
        self._varies = settings.size_spread > 0 or settings.key_frame_every is not None
        self._draws = self._varies or settings.jitter_ms > 0 or settings.arrivals == "poisson"
        self.number = k.field("message_number") if self._draws else k.var(0)
        size_bytes = to_float(k.input(prefix + "send_bytes", 0))
        self._is_given = k.given(prefix + "send_bytes")
        if settings.size_bytes is not None:
            sends = k.input(prefix + "send", step.ports.inputs[prefix + "send"].blank)
            own_bytes = where(sends, step.parameters[prefix + "size_bytes"], 0.0)
            size_bytes = where(self._is_given, size_bytes, own_bytes)
        self._mean_bytes = where(k.visible(step.healthy), size_bytes, 0.0)
        self.add_headers(lambda size_bytes: size_bytes)

    def add_headers(self, on_air: Callable[[Value], Value]) -> None:
        """To the offers from now on."""
        self._on_air, self._even_bytes = on_air, on_air(self._rounded(self._mean_bytes))

    def draw(self, number: Num, purpose: int) -> Value:
        return self._key.uniform(self._origin + (number * 3 + purpose))

    def _rounded(self, size_bytes: Value) -> Value:
        size_bytes = where(self._is_given, self._mean_bytes, size_bytes + 0.5)
        return where(self._mean_bytes > 0.0, to_int(clip(size_bytes, 1.0, float(MAX_MESSAGE_BYTES))), 0)

    def _varied_bytes(self) -> Value:
        k, settings, size_bytes = self._k, self._settings, self._mean_bytes
        if settings.size_spread > 0:
            size_bytes *= (self.draw(self.number, _SIZE) * 2.0 - 1.0) * k.number(settings.size_spread) + 1.0
        if settings.key_frame_every is not None:
            every, ratio = settings.key_frame_every, settings.key_frame_ratio
            usual, first = every / (every - 1 + ratio), to_int(self.draw(0, _FIRST) * k.number(float(every)))
            is_key = self.number % k.number(every) == first
            size_bytes *= where(is_key, k.number(usual * ratio), k.number(usual))
        return self._on_air(self._rounded(size_bytes))

    def offer(self, stamp: Stamp, captured_us: Num, at_us: Value | int, counts_silence: bool = True) -> Offer:
        size_bytes = self._varied_bytes() if self._varies else self._even_bytes
        if self._draws:
            self.number.set((self.number + 1) & (2**31 - 1), counts_silence or size_bytes > 0)
        return Offer(size_bytes > 0, size_bytes, stamp, captured_us, at_us)


class Rate:
    """The `Source` of a stream that sends by itself. Its clock runs on while a robot is silent."""

    def __init__(self, step: Step, settings: StreamConfig, sizes: Sizes) -> None:
        k = self._k = step.k
        self._clock, self._sizes, self._is_poisson = step.clock, sizes, settings.arrivals == "poisson"
        self._period_us = 1e6 / step.parameters[f"{settings.name}/rate_hz"]
        self._jitter_us = minimum(k.number(float(microseconds(settings.jitter_ms))), self._period_us)
        self._has_jitter, self._whole_period_us = settings.jitter_ms > 0, to_int(self._period_us + 0.5)
        phase_us = to_int(sizes.draw(1, _FIRST) * self._period_us)
        first_us = self._gap_us(0) if self._is_poisson else phase_us + self._late_us(0)
        self.latest_first_us = phase_us + to_int(self._jitter_us)
        self.due_us = k.field("due_us", where(k.visible(k.lift(True, bool)), first_us, NEVER_US))
        # After a rise of the rate, do not wait out the old gap. An exponential one is at most 17 periods.
        longest_us = minimum(self._period_us * (17.0 if self._is_poisson else 2.0), NEVER_US / 2)
        self.due_us.set(minimum(self.due_us, to_int(longest_us) + 1), self.due_us != NEVER_US)

    def _late_us(self, number: Num) -> Value | int:
        return to_int(self._sizes.draw(number, _TIMING) * self._jitter_us) if self._has_jitter else 0

    def _gap_us(self, number: Num) -> Value:
        """Before the message with that number."""
        if self._is_poisson:
            periods = log2(1.0 - self._sizes.draw(number, _TIMING)) * -math.log(2)
            return to_int(clip(periods * self._period_us + 0.5, 0.0, NEVER_US / 2))
        return maximum(self._whole_period_us + self._late_us(number) - self._late_us(number - 1), 0)

    def take(self) -> Offer:
        at_us = maximum(self.due_us, 0)
        offer = self._sizes.offer(Stamp.of(self._clock.step), at_us, at_us)
        self.due_us.add(self._gap_us(self._sizes.number))
        return offer

    def close(self) -> None:
        self.due_us.add(-self._clock.length_us, self.due_us != NEVER_US)
