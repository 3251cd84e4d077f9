"""L0 and L0DR: each message draws a log-normal delay and a loss, behind an optional rate limit."""

import math
from dataclasses import asdict, replace
from functools import partial
from statistics import NormalDist

from net_core._config.config import NRConfig, timeout_steps
from net_core._config.parameters import DelayConfig, ends
from net_core._lanes import Value, maximum, minimum, to_float, to_int, where
from net_core._lanes.maths import exp2, sqrt
from net_core._model.channel.budget import budget_parameters
from net_core._model.direction import Direction, in_turn
from net_core._model.levels.bottleneck import Rate, send_at_rate
from net_core._model.parameters import Parameter
from net_core._model.registry import InFlight, Level
from net_core._model.traffic.message import NEVER_US
from net_core._model.traffic.stream import Stream

_LOG2_E = math.log2(math.e)
_LONG_AGO_US = -1e12


class Path:
    """Draws the fate of each message that leaves a robot in one direction.

    Its two memories are Markov processes in network time, so the sending rate does not change them.
    """

    def __init__(self, direction: Direction) -> None:
        k, config = direction.k, direction.config.delay
        self._key, self._parameters = direction.key, direction.parameters
        self._normal = None if config.correlation_ms is None else k.field("delay_normal", 0.0)
        self._was_lost = None if config.burst_ms is None else k.field("in_burst")
        self._last_us = None
        if self._normal is not None or self._was_lost is not None:
            self._last_us = k.field("last_departure_us", _LONG_AGO_US)  # from the step's start
        self._length_us = direction.clock.length_us

    def fate(self, stream: Stream, index: Value, at_us: Value, leaves: Value | bool) -> tuple[Value, Value]:
        """When a message ends, and whether it is lost. A lost one ends as it leaves.

        `index` tells it from the stream's others in this step.
        """
        parameters, key = self._parameters, self._key if stream.name is None else self._key.fold(stream.name)
        (normal, _), loss = key.fold("delay").normal_pair(index), parameters["loss"]
        draw = key.fold("loss").uniform(index)
        if self._last_us is not None:
            gap_ms = maximum((at_us - self._last_us) * 0.001, 0.0)
            self._last_us.set(at_us, leaves)
        if self._normal is not None:  # Ornstein-Uhlenbeck
            new = _forgotten(gap_ms, parameters["correlation_ms"])
            normal = (1.0 - new) * self._normal + sqrt(maximum(new * (2.0 - new), 1e-12)) * normal
            self._normal.set(normal, leaves)
        if self._was_lost is not None:  # Gilbert's two states
            new = _forgotten(gap_ms, parameters["burst_ms"] * (1.0 - loss))
            loss = where(self._was_lost != 0, 1.0 - (1.0 - loss) * new, loss * new)
            self._was_lost.set(to_int(draw < loss), leaves)
        delay_us = parameters["median_ms"] * 1000.0 * exp2(normal * parameters["log_sigma"] * _LOG2_E)
        lost = draw < loss
        return to_int(minimum(where(lost, 0.0, delay_us) + at_us + 0.5, float(NEVER_US))), lost

    def end_step(self) -> None:
        if self._last_us is not None:
            self._last_us.add(-to_float(self._length_us))


def _forgotten(gap_ms: Value, memory_ms: Value) -> Value:
    """1 - exp(-gap / memory), which is accurate for small ratios too, and 1 without memory."""
    ratio = where(memory_ms > 0.0, gap_ms / maximum(memory_ms, 1e-6), 100.0)
    return where(ratio < 0.02, ratio * (1.0 - 0.5 * ratio), 1.0 - exp2(ratio * -_LOG2_E))


def random_delay(direction: Direction) -> None:
    path = Path(direction)
    if direction.config.delay.rate_mbps is None:
        for stream, offer in direction.offers():
            at_us = to_float(direction.k.lift(offer.at_us, int))
            stream.queue.dispatch(offer, *path.fate(stream, stream.queue.offered, at_us, offer.made))
    else:
        rate = Rate(direction.parameters["rate_mbps"] * 0.125)
        send_at_rate(direction, lambda _: rate, partial(path.fate, leaves=True))
    path.end_step()
    direction.settle(end_is_next=True)


def _in_flight(config: NRConfig, median_ms: float, log_sigma: float) -> float:
    """The mean number of earlier messages that one meets, from a robot that sends in every step."""
    delay = NormalDist(math.log(median_ms), max(log_sigma, 1e-9))
    ages_ms = (age * config.control_step_ms for age in range(1, timeout_steps(config)))
    return sum(1 - delay.cdf(math.log(age_ms) - 1e-7) for age_ms in ages_ms)


def _level(name: str, summary: str, defaults: DelayConfig) -> Level:
    def settings(config: NRConfig) -> DelayConfig:
        return replace(defaults, **{key: x for key, x in asdict(config.delay).items() if x is not None})

    def parameters(config: NRConfig) -> list[Parameter]:
        delay = settings(config)
        names = [key for key, value in asdict(delay).items() if value is not None]
        own = [Parameter.of(delay, key, logarithmic=key == "median_ms") for key in names]
        return [*budget_parameters(config), *own]

    def in_flight(config: NRConfig) -> InFlight:
        delay = settings(config)
        medians_ms, sigmas = ends(delay.median_ms or 0), ends(delay.log_sigma or 0)
        usual = _in_flight(config, math.sqrt(math.prod(medians_ms)), sum(sigmas) / 2)
        if delay.correlation_ms:  # whole runs of messages are slow together
            most = _in_flight(config, medians_ms[1] * math.exp(3 * sigmas[1]), 0)
        else:  # a sum of independent trials, whose variance is less than its mean
            mean = max(_in_flight(config, medians_ms[1], sigma) for sigma in sigmas)
            most = mean + 3 * math.sqrt(mean) * (sigmas[1] > 0)
        return InFlight(usual, min(most, timeout_steps(config) - 1))

    return Level(
        name=name,
        summary=summary,
        serve=in_turn(random_delay),
        explain="it draws each delay and loss at random, and only a rate limit makes a message wait",
        settings=("radio", "delay"),
        parameters=parameters,
        in_flight=in_flight,
        revision=1,
    )


L0 = _level(
    "L0", "A random delay and loss, whatever the load", DelayConfig(median_ms=5, log_sigma=0.5, loss=0)
)
L0DR = _level(
    "L0DR",
    "L0, with its parameters redrawn in every episode",
    DelayConfig(median_ms=(5, 1000), log_sigma=(0.2, 1.2), loss=(0, 0.2)),
)
