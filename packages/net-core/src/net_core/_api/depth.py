"""How deep a queue must be for the messages that are merely under way."""

import math
from dataclasses import replace

from net_core._config.config import MAX_QUEUE_DEPTH, NRConfig, check_level
from net_core._config.parameters import ends
from net_core._model.registry import level_named
from net_core._storage.revisions import warn


def queue_depth_for(level: str, config: NRConfig) -> int:
    """A `queue_depth` at which the delay alone hardly ever has a message of every step refused.

    It is at least the config's own, and at most 64. Only the levels that draw their delays raise it.
    """
    model = level_named(level)
    check_level(model.name, config)
    places = math.ceil(model.in_flight(config).most - 1e-6) + 1
    return max(config.queue_depth, min(places, MAX_QUEUE_DEPTH))


def warn_if_shallow(level: str, config: NRConfig) -> None:
    """Warn if the messages under way would usually fill the queue."""
    usual = level_named(level).in_flight(config).usual
    if usual + 0.5 > config.queue_depth:
        depth = queue_depth_for(level, config)
        remedy = f"Set queue_depth={depth}" if usual < depth else "Send less often, or lower timeout_ms"
        warn(
            f"at {level}, a robot that sends in every step has about {usual:.0f} messages under way, but "
            f"queue_depth is {config.queue_depth}, so some will be refused. {remedy}",
            UserWarning,
        )
    for stream in map(config.stream, (stream.name for stream in config.streams if stream.rate_hz)):
        own = level_named(level).in_flight(replace(config, timeout_ms=stream.timeout_ms or 1)).usual
        places = (own + 1) * ends(stream.rate_hz or 0)[1] * config.control_step_ms / 1000
        if own >= 0.5 and places > (stream.queue_depth or 0):
            warn(
                f"at {level}, stream {stream.name!r} has about {places:.0f} messages under way, but its "
                f"queue_depth is {stream.queue_depth}, so some will be refused. Raise that, or lower rate_hz",
                UserWarning,
            )
