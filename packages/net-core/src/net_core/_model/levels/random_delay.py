"""L0 and L0DR: each message draws a log-normal delay and a loss."""

import math

from net_core._config.config import NRConfig
from net_core._config.parameters import DelayConfig
from net_core._lanes import minimum, to_int, where
from net_core._lanes.maths import exp2
from net_core._model.channel.budget import budget_parameters
from net_core._model.direction import Direction, in_turn
from net_core._model.parameters import Parameter
from net_core._model.registry import Level
from net_core._model.traffic.queue import NEVER_US, Arrivals


def random_delay(direction: Direction) -> Arrivals:
    """A lost message keeps its place until it times out."""
    parameters = direction.parameters
    normal, _ = direction.key.fold("delay").normal_pair(0)
    delay_us = parameters["median_ms"] * 1000.0 * exp2(normal * parameters["log_sigma"] * math.log2(math.e))
    lost = direction.key.fold("loss").uniform(0) < parameters["loss"]
    arrival_us = to_int(minimum(delay_us + 0.5, float(NEVER_US)))
    direction.queue.dispatch(direction.offer, where(lost, NEVER_US, arrival_us), lost)
    return direction.settle(end_is_next=True)


def _level(name: str, summary: str, defaults: DelayConfig) -> Level:
    def parameters(config: NRConfig) -> list[Parameter]:
        return [
            *budget_parameters(config),
            Parameter.of(config.delay, "median_ms", defaults.median_ms, logarithmic=True),
            Parameter.of(config.delay, "log_sigma", defaults.log_sigma),
            Parameter.of(config.delay, "loss", defaults.loss),
        ]

    return Level(
        name=name,
        summary=summary,
        serve=in_turn(random_delay),
        explain="it draws each delay and loss at random, whatever the size or the load",
        settings=("radio", "delay"),
        parameters=parameters,
    )


L0 = _level(
    "L0", "A random delay and loss, whatever the load", DelayConfig(median_ms=5, log_sigma=0.5, loss=0)
)
L0DR = _level(
    "L0DR",
    "L0, with its parameters redrawn in every episode",
    DelayConfig(median_ms=(5, 1000), log_sigma=(0.2, 1.2), loss=(0, 0.2)),
)
