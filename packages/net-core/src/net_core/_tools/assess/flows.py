"""What is asked of each stream, and where its messages show in an engine's outputs and counters."""

import math
from dataclasses import dataclass
from statistics import fmean

from net_core._config.config import NRConfig
from net_core._config.parameters import ends
from net_core._config.streams import StreamConfig
from net_core._model.ports import PREFIXES


@dataclass(frozen=True, kw_only=True)
class Flow:
    """A named stream, or the unnamed one of a direction.

    Attributes:
        route: The prefixes of all that its messages pass. For a reply: its request, the edge and itself.
        size_bytes: The mean, where the config knows it.
        interval_ms: The mean time between a robot's messages. Without a rate it is a control step.
        grace_steps: By how many steps after that of its capture a message on time has arrived.
    """

    name: str
    direction: str
    route: tuple[str, ...]
    size_bytes: float | None
    interval_ms: float
    deadline_ms: float | None
    target: float
    survival_ms: float | None
    grace_steps: int

    @property
    def prefix(self) -> str:
        return self.route[-1]

    @property
    def deadline_us(self) -> int:
        return round((self.deadline_ms or 0) * 1000)

    @property
    def bearable_misses(self) -> int | None:
        """How many messages in a row fit in the survival time."""
        return None if self.survival_ms is None else math.floor(self.survival_ms / self.interval_ms + 1e-6)


def named_flows(config: NRConfig, deadline_ms: float | None = None) -> list[Flow]:
    """`deadline_ms` is that of the streams that have none."""
    flows = []
    for stream in (config.stream(x.name) for x in config.streams):
        source, route = stream, (f"{stream.name}/",)
        if config.edge is not None and config.edge.request and stream.name == config.edge.reply:
            source = config.stream(config.edge.request)
            route = f"{source.name}/", "edge/", *route  # type: ignore[assignment]
        own_ms = stream.deadline_ms or deadline_ms
        flows.append(
            Flow(
                name=stream.name,
                direction=stream.direction,
                route=route,
                size_bytes=None if stream.size_bytes is None else fmean(ends(stream.size_bytes)),
                interval_ms=1000 / fmean(ends(source.rate_hz)) if source.rate_hz else config.control_step_ms,
                deadline_ms=own_ms,
                target=stream.on_time_target,
                survival_ms=stream.survival_ms,
                grace_steps=_grace_steps(config, own_ms, stream.timeout_ms or config.timeout_ms),
            )
        )
    return flows


def unnamed_flows(config: NRConfig, deadline_ms: float | None, size_bytes: float | None = None) -> list[Flow]:
    """Those of `send` and `dl_send`."""
    return [
        Flow(
            name=direction,
            direction=direction,
            route=(PREFIXES[direction],),
            size_bytes=size_bytes,
            interval_ms=config.control_step_ms,
            deadline_ms=deadline_ms,
            target=StreamConfig.on_time_target,
            survival_ms=None,
            grace_steps=_grace_steps(config, deadline_ms, config.timeout_ms),
        )
        for direction in ("uplink", "downlink")[: 1 + config.downlink]
    ]


def steps_in(seconds: float, config: NRConfig) -> int:
    return math.ceil(seconds * 1000 / config.control_step_ms - 1e-9)


def _grace_steps(config: NRConfig, deadline_ms: float | None, timeout_ms: float) -> int:
    return math.ceil(min(deadline_ms or 0, timeout_ms) / config.control_step_ms)
