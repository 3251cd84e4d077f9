"""The robots of a wrapped environment's cell: where they stand, and what they send."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from net_core._api.link.layout import Arrays, cast
from net_core._api.link.routing import Routes, prefix
from net_core._api.mail.payloads import Array
from net_core._config.checks import check_items, check_span, check_whole
from net_core._config.config import MAX_MESSAGE_BYTES, NRConfig
from net_core._config.parameters import MAX_COORDINATE_M, ends
from net_core._config.streams import StreamConfig

MAX_ROBOTS = 1024
_GOLDEN = -0x61C88647  # 2³² over the golden ratio, as an int32
_DISTANCES = 3  # the draws of the count and of the two sizes come first


class Load(NamedTuple):
    """What goes on one route.

    Attributes:
        size_bytes: Each agent's message [A]. None where the stream sizes its own.
        side: Which of `other_bytes` the other robots send. None if they send as the agents do.
    """

    size_bytes: np.ndarray | None
    side: int | None = None


class Drawn(NamedTuple):
    """An episode's value of each option that is a range, or None: distances [..., R], the rest [..., 1]."""

    distance_m: Array = None
    other_robots: Array = None
    other_bytes: tuple[Array, Array] = (None, None)


class Crowd:
    """The checked options. Each is a (low, high) range, whose ends may be equal."""

    def __init__(self, agents: int, distance_m: Any, other_robots: Any, other_bytes: Any) -> None:
        self.agents = agents
        self.distance_m = ends(check_span("distance_m", _plain(distance_m), 0, MAX_COORDINATE_M))
        self.other_robots = _whole_span("other_robots", other_robots, MAX_ROBOTS - agents)
        self.other_bytes = None
        if other_bytes is not None:
            sides = check_items("other_bytes", _plain(other_bytes), "(bytes up, bytes down)", 2, 2)
            self.other_bytes = [_whole_span("other_bytes", side, MAX_MESSAGE_BYTES) for side in sides]
        self.num_robots = agents + self.other_robots[1]
        spans = self.distance_m, self.other_robots, *(self.other_bytes or ())
        self.varies = any(low != high for low, high in spans)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _whole_span(name: str, value: Any, most: int) -> tuple[int, int]:
    value = _plain(value)
    span = check_span(name, value, 0, most) if isinstance(value, tuple | list) else value
    low, high = (check_whole(name, end, 0, most) for end in ends(span))
    return low, high


def plan_loads(
    config: NRConfig,
    routes: Routes,
    crowd: Crowd,
    payload_bytes: Mapping[str, np.ndarray],
    given_bytes: tuple[Any, Any],
) -> tuple[NRConfig, dict[str, Load]]:
    """The config with a size for every stream, and each route's load.

    Args:
        payload_bytes: Of the arrays on each route that has any, [A].
        given_bytes: `obs_bytes` and `action_bytes`.
    """
    streams = {stream.name: stream for stream in config.streams}
    sizes, sides = dict(payload_bytes), {}
    for side, (route, name) in enumerate(((routes.rest, "obs_bytes"), (routes.action, "action_bytes"))):
        if given_bytes[side] is not None:
            if route in streams and streams[route].size_bytes is not None:
                raise ValueError(f"{name} is given, but stream {route!r} has size_bytes: keep one of the two")
            if route not in sizes and route not in streams:
                raise ValueError(
                    f"{name} would be ignored, since every entry has a stream: set its size_bytes"
                )
            sizes[route] = _agents_bytes(name, given_bytes[side], crowd.agents)
        if crowd.other_bytes is not None:
            sides[route] = side
    silent = np.zeros(crowd.agents, int)
    loads = {route: Load(sizes.get(route, silent), sides.get(route)) for route in ("uplink", "downlink")}
    for name, stream in streams.items():
        streams[name], loads[name] = _stream_load(stream, sizes.get(name), sides.get(name))
    for route, load in loads.items():
        if load.size_bytes is not None:
            check_whole(f"the size of a message on {route!r}", load.size_bytes.max(), 0, MAX_MESSAGE_BYTES)
    return replace(config, streams=tuple(streams.values())), loads


def _agents_bytes(name: str, value: Any, agents: int) -> np.ndarray:
    value = _plain(value)
    each = value if isinstance(value, tuple | list) else [value] * agents
    each = check_items(name, each, f"a size, or one for each of {agents} agents", agents, agents)
    return np.array([check_whole(name, size, 0, MAX_MESSAGE_BYTES) for size in each])


def _stream_load(
    stream: StreamConfig, sizes: np.ndarray | None, side: int | None
) -> tuple[StreamConfig, Load]:
    if stream.size_bytes is not None:
        sizes = None
    elif sizes is None:
        raise ValueError(
            f"stream {stream.name!r} has no size_bytes, and carries nothing that would give it one. Put "
            "an entry on it with obs_streams, or name the edge's stream with EdgeConfig(request=...)"
        )
    else:
        stream = replace(stream, size_bytes=int(sizes.max()))
    if side is None and (sizes is None or sizes.min() == sizes.max()):
        return stream, Load(None)
    if isinstance(stream.size_bytes, tuple) or stream.size_spread or stream.key_frame_every:
        cause = "the agents' sizes differ" if side is None else "other_bytes is given"
        raise ValueError(f"stream {stream.name!r} varies its size, which would be ignored since {cause}")
    return stream, Load(np.array([round(stream.size_bytes or 0)]) if sizes is None else sizes, side)


class Cell:
    """The network's inputs for A agents, and for the other robots, which come after them."""

    def __init__(self, arrays: Arrays, config: NRConfig, crowd: Crowd, loads: Mapping[str, Load]) -> None:
        self._arrays, self._crowd = arrays, crowd
        shape = *arrays.shape[:-1], crowd.num_robots
        robots = np.arange(crowd.num_robots, dtype=np.int32)
        angles = np.linspace(0, 2 * np.pi, len(robots), endpoint=False)
        outward, centre_m = (
            np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1),
            config.gnb_centres_m()[0],
        )
        self._outward, self._centre_m = (
            arrays.constant(np.array(x, np.float32)) for x in (outward, centre_m)
        )
        self._poses = arrays.constant(np.float32(crowd.distance_m[0] * outward + centre_m), (*shape, 3))
        self._among_others = arrays.constant(robots - np.int32(crowd.agents))  # negative for an agent
        self._salts = arrays.constant(
            np.arange(1, _DISTANCES + len(robots) + 1, dtype=np.int32) * np.int32(_GOLDEN)
        )
        self._offers: dict[str, Array] = {}
        self._sides: dict[str, int] = {}
        for route, load in loads.items():
            if load.size_bytes is None:
                self._offers[f"{prefix(route)}send"] = arrays.constant(True, shape)
                continue
            name, row = f"{prefix(route)}send_bytes", np.resize(load.size_bytes, len(robots)).astype(np.int32)
            if load.side is not None and crowd.other_bytes is not None:
                row[crowd.agents :], self._sides[name] = crowd.other_bytes[load.side][0], load.side
            self._offers[name] = arrays.constant(row, shape)

    def draw(self, key: Array) -> Drawn:
        """From the episode's `key` [..., 1]."""
        crowd, xp = self._crowd, self._arrays.xp
        shares = cast(mixed(key ^ self._salts) & 0xFFFFFF, xp.float32) * 2.0**-24

        def whole(draw: int, low: int, high: int) -> Array:
            if low == high:
                return None
            return (cast(shares[..., draw : draw + 1] * (high - low + 1), xp.int32) + low).clip(low, high)

        near_m, far_m = crowd.distance_m
        up, down = crowd.other_bytes or ((0, 0), (0, 0))
        return Drawn(
            None if near_m == far_m else shares[..., _DISTANCES:] * (far_m - near_m) + near_m,
            whole(0, *crowd.other_robots),
            (whole(1, *up), whole(2, *down)),
        )

    def inputs(
        self,
        drawn: Drawn,
        position_m: Array = None,
        active: Array = None,
        own: Mapping[str, Array] | None = None,
    ) -> dict[str, Array]:
        """One step's.

        Args:
            position_m: The agents', [..., A, 2 or 3].
            active: [..., A], whether each agent sends and is sent to.
            own: Inputs [..., A] that replace the agents' own.
        """
        xp, agents, offers = self._arrays.xp, self._crowd.agents, dict(self._offers)
        poses = self._poses
        if drawn.distance_m is not None:
            poses = drawn.distance_m[..., None] * self._outward + self._centre_m
        if position_m is not None:
            position_m = self._arrays.padded(cast(position_m, xp.float32), 3)
            poses = xp.concatenate([position_m, poses[..., agents:, :]], -2)
        for name, side in self._sides.items():
            if drawn.other_bytes[side] is not None:
                offers[name] = xp.where(self._among_others < 0, offers[name], drawn.other_bytes[side])
        for name, sizes in (own or {}).items():
            offers[name] = xp.concatenate([sizes, offers[name][..., agents:]], -1)
        present = None if drawn.other_robots is None else self._among_others < drawn.other_robots
        if active is not None:
            others = xp.ones_like(poses[..., 0], dtype=bool) if present is None else present
            present = xp.concatenate([active, others[..., agents:]], -1)
        if present is not None:
            offers = {name: offer * present for name, offer in offers.items()}
        return {"poses": poses, **offers}


def mixed(words: Array) -> Array:
    """MurmurHash3's finaliser, on int32: each bit of a word changes half of those of the result."""
    words = (words ^ ((words >> 16) & 0xFFFF)) * -0x7A143595
    words = (words ^ ((words >> 13) & 0x7FFFF)) * -0x3D4D51CB
    return words ^ ((words >> 16) & 0xFFFF)


def next_key(key: Array) -> Array:
    return mixed(key + _GOLDEN)
