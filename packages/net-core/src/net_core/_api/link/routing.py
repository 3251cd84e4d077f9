"""From a wrapper's options to the network's config, and to the route of each value.

A route is a stream's name, or "uplink" or "downlink" for the unnamed stream of that direction.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from net_core._api.depth import queue_depth_for
from net_core._config.checks import check_choice, shown
from net_core._config.config import MAX_QUEUE_DEPTH, NRConfig
from net_core._config.parameters import ends
from net_core._config.plain import config_from_dict
from net_core._config.streams import EdgeConfig, StreamConfig, named
from net_core._model.ports import PREFIXES
from net_core._model.registry import level_named


def prefix(route: str) -> str:
    """Of its ports and counters."""
    return PREFIXES.get(route, f"{route}/")


def with_period(config: Any, step_ms: float | None) -> NRConfig:
    """`config`, a dict or None too, for an environment that steps every `step_ms`, if that is known."""
    config = NRConfig() if config is None else config
    if isinstance(config, Mapping):
        is_set = "control_step_ms" in config
        config = config_from_dict(config if step_ms is None else {"control_step_ms": step_ms, **config})
    elif isinstance(config, NRConfig):
        is_set = config.control_step_ms != NRConfig.control_step_ms
    else:
        raise ValueError(f"config is {shown(config)}, expected an NRConfig or a dict of its settings")
    if step_ms is None and not is_set:
        raise ValueError(
            "the environment has no single attribute, such as `dt`, that gives its control period: "
            "pass control_step_ms=, the milliseconds that one step stands for"
        )
    timed = config if step_ms is None else replace(config, control_step_ms=step_ms)
    if is_set and not math.isclose(config.control_step_ms, timed.control_step_ms, rel_tol=1e-6):
        raise ValueError(
            f"config.control_step_ms is {config.control_step_ms:g}, but the environment steps every "
            f"{step_ms:.10g} ms. Leave it out of the config, and the control period is {step_ms:.10g} ms"
        )
    return config if is_set else timed


def with_edge(config: NRConfig, edge: Any, request: str | None = None, reply: str | None = None) -> NRConfig:
    """`config` with that server, which may be a dict.

    Where it names no request or reply, it takes the one given here, or else the stream "obs" or "action",
    which is added if it is new.
    """
    if edge is None:
        return config
    edge = EdgeConfig(**edge) if isinstance(edge, Mapping) else edge
    if not isinstance(edge, EdgeConfig):
        raise ValueError(f"edge is {shown(edge)}, expected an EdgeConfig or a dict of its settings")
    if config.edge is not None:
        raise ValueError("edge is given, but the config has one already: keep one of the two")
    known = {stream.name for stream in config.streams}
    streams = list(config.streams)
    request, reply = edge.request or request, edge.reply or reply
    if request is None and "obs" not in known:
        streams.append(StreamConfig("obs"))
    if reply is None and "action" not in known:
        streams.append(StreamConfig("action", direction="downlink"))
    edge = replace(edge, request=request or "obs", reply=reply or "action")
    return replace(config, streams=tuple(streams), edge=edge)


def deepened(level: str, config: NRConfig) -> NRConfig:
    """With room for the messages that are merely under way, in each queue whose depth is not given."""
    if config.queue_depth != NRConfig.queue_depth:
        return config
    depth = queue_depth_for(level, config)

    def deep(stream: StreamConfig) -> StreamConfig:
        if stream.queue_depth is not None or stream.rate_hz is None:
            return stream
        own = replace(config, timeout_ms=stream.timeout_ms or config.timeout_ms)
        steps = level_named(level).in_flight(own).most + 2  # with its first, and a late capture's last
        places = math.ceil(steps * ends(stream.rate_hz)[1] * config.control_step_ms / 1000)
        return replace(stream, queue_depth=min(places, MAX_QUEUE_DEPTH)) if places > depth else stream

    return replace(config, queue_depth=depth, streams=tuple(map(deep, config.streams)))


class Routes:
    """Where the observation's entries and the action travel.

    Attributes:
        request: The edge's, or None.
        rest: That of the entries that have no stream of their own.
        action: The action's.
    """

    def __init__(
        self, config: NRConfig, obs_streams: Any, action_stream: str | None, off_network: tuple[str, ...]
    ) -> None:
        self._off_network = off_network
        self._streams = {stream.name: stream for stream in config.streams}
        self.request, reply = (config.edge.request, config.edge.reply) if config.edge else (None, None)
        self.rest, self.action = self.request or "uplink", reply or "downlink"
        self._placed: dict[Hashable, str | None] = {}
        self._by_name = not isinstance(obs_streams, str)
        if isinstance(obs_streams, str):
            self.rest = self._checked("obs_streams", obs_streams, "uplink")
        elif isinstance(obs_streams, Mapping):
            for entry, name in obs_streams.items():
                what = f"obs_streams[{entry!r}]"
                self._placed[entry] = None if name is None else self._checked(what, name, "uplink")
        elif obs_streams is not None:
            raise ValueError(
                f"obs_streams is {shown(obs_streams)}, expected a stream's name, or a dict of them by entry"
            )
        if action_stream is not None:
            if reply not in (None, action_stream):
                raise ValueError(
                    f"action_stream is {action_stream!r}, but actions are the edge's reply, {reply!r}"
                )
            self.action = self._checked("action_stream", action_stream, "downlink")

    def _checked(self, what: str, name: Any, direction: str) -> str:
        if named(what, name, self._streams).direction != direction:
            raise ValueError(f"{what} is {name!r}, expected a stream with direction={direction!r}")
        return name

    def of(self, entry: Hashable) -> str | None:
        """An entry's route, or None if it stays off the network."""
        if entry in self._placed:
            return self._placed[entry]
        if isinstance(entry, str) and entry.startswith(self._off_network):
            return None
        namesake = self._streams.get(entry) if self._by_name and isinstance(entry, str) else None
        return namesake.name if namesake and namesake.direction == "uplink" else self.rest

    def check_entries(self, entries: Iterable[Hashable]) -> None:
        """Raise unless the observation has each entry that was given a stream."""
        entries = [entry for entry in dict.fromkeys(entries) if entry is not None]
        if self._placed and not entries:
            raise ValueError("obs_streams is a dict, but the observation is not: pass one stream's name")
        for entry in self._placed:
            check_choice("a key of obs_streams", entry, entries)

    def main(self, carrying: Iterable[str]) -> str | None:
        """The route whose capture counts as the observation's, among those that carry entries."""
        carrying = set(carrying)
        return self.request or next(
            (route for route in (self.rest, *self._streams) if route in carrying), None
        )
