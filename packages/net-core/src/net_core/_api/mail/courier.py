"""Carries payloads beside a network's messages. One pure source serves NumPy, torch and JAX arrays."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from net_core._api.mail.arrays import Arrays
from net_core._api.mail.box import Box, Post, State
from net_core._api.mail.checks import checked_example, checked_payload, checked_size, stream_input
from net_core._api.mail.payloads import Array, Leaves, Mail, Payload, unflatten
from net_core._api.mail.routes import PORT_PREFIXES, ROUTES, SIZE, Relay, RouteBox
from net_core._api.mail.streams import StreamBox
from net_core._config.checks import check_choice, shown
from net_core._config.config import NRConfig
from net_core._model.clock import STEP_MASK

Posts: TypeAlias = dict[str, Post]  # by box


class Courier:
    """The stateless logic under `Mailboxes`, for bridges that own the state and step the network.

    A step is `post`, the network's step with `messages=True`, then `deliver`. A payload waits in a slot for
    as long as the network lists its message, so memory follows the queues' depths and not the delay.

    A route is "uplink", "downlink", "peer" or the name of one of the config's streams.

    Args:
        xp: `numpy`, `torch` or `jax.numpy`.
        config: The network's, as `fitted` gives it.
        shape: (E, R) or (R,). If the network has more robots, these are its first R.
        examples: By route: one robot's payload, or None.
        hears: [R, K], the senders whose peer payloads each robot gets. None for all R.
        place: Keywords for array creation, such as `device`.
    """

    def __init__(
        self,
        xp: Any,
        config: NRConfig,
        shape: tuple[int, ...],
        examples: Mapping[str, Payload],
        hears: Any = None,
        **place: Any,
    ) -> None:
        self._arrays = arrays = Arrays(xp, shape, place)
        self._streams = tuple(stream.name for stream in config.streams)
        self._examples = {route: example for route, example in examples.items() if example is not None}
        if not self._examples:
            raise ValueError("no mailbox: give an example payload for uplink, downlink, peer or a stream")
        if hears is not None and "peer" not in self._examples:
            raise ValueError("hears is set, but there is no example payload for peer")
        self._boxes: dict[str, Box] = {}
        for route, example in self._examples.items():
            self._check_route(route)
            blanks = {path: arrays.of(leaf) for path, leaf in checked_example(route, example).items()}
            if route == "peer":
                relay = Relay(arrays, config, blanks, hears)
                self._boxes |= {"peer": relay.peers, "relay": relay}
            else:
                self._boxes[route] = (RouteBox if route in ROUTES else StreamBox)(
                    arrays, config, route, blanks
                )

    @staticmethod
    def by_route(config: NRConfig, streams: Mapping[str, Any] | None, **routes: Any) -> dict[str, Any]:
        """The keywords `uplink`, `downlink` and `peer` in one dict with `streams`, whose names it checks."""
        if streams is None:
            return routes
        if not isinstance(streams, Mapping):
            raise TypeError(f"streams is {shown(streams)}, expected a dict by the names of NRConfig.streams")
        for name in streams.keys() - {stream.name for stream in config.streams}:
            config.stream(name)
        return routes | dict(streams)

    @staticmethod
    def fitted(config: NRConfig, examples: Mapping[str, Payload]) -> NRConfig:
        """With the downlink on if a route needs it, and its example's bytes for a stream that has no size."""
        given = {route: example for route, example in examples.items() if example is not None}
        streams = tuple(
            replace(stream, size_bytes=max(_bytes(checked_example(stream.name, given[stream.name])), 1))
            if stream.size_bytes is None and stream.name in given
            else stream
            for stream in config.streams
        )
        downlink = config.downlink or "downlink" in given or "peer" in given
        return replace(config, streams=streams, downlink=downlink)

    def _state_bytes(self) -> int:
        """What the payloads take of the state."""
        return sum(box.payload_bytes for box in self._boxes.values())

    def init(self) -> State:
        """Empty mailboxes, as a flat dict of arrays."""
        state = {"step": self._arrays.full(self._arrays.shape[:-1], 0, self._arrays.xp.int32)}
        for box in self._boxes.values():
            state |= box.init()
        return state

    def reset(self, state: State, mask: Array) -> State:
        """Empty the environments where `mask`, [E] or [], is true."""
        after = state | {"step": self._arrays.xp.where(mask, 0, state["step"])}
        for box in self._boxes.values():
            after |= box.reset(state, mask)
        return after

    def post(
        self, state: State, payloads: Mapping[str, Payload], sizes: Mapping[str, Any]
    ) -> tuple[Posts, dict[str, Array]]:
        """Check this step's payloads and their bytes on air, both by route. Changes nothing.

        A stream's size may also be booleans, for who sends messages of its own size, and needs no payload.

        Returns:
            What `deliver` takes, and inputs for the network's step. Without a peer route, the former holds
            only views of the arguments, so refilled arrays need no new `post`.
        """
        arrays, posts = self._arrays, {}
        sizes = {route: size for route, size in sizes.items() if size is not None}
        for route, payload in payloads.items():
            if payload is None:
                if route in sizes and route in ROUTES:
                    raise ValueError(f"{route}_bytes is set, but there is no {route} payload")
                continue
            box = self._box(route)
            leaves = checked_payload(arrays, route, payload, box.blanks)
            if isinstance(box, StreamBox):
                posts[route] = Post(leaves)
                if box.sends_when_told:
                    sizes.setdefault(route, True)
                continue
            size = checked_size(arrays, f"{route}_bytes", sizes.get(route, _bytes(box.blanks)))
            name, leaves = ("relay", leaves | {SIZE: size}) if route == "peer" else (route, leaves)
            posts[name] = Post(
                {path: x[(*arrays.robots, None)] for path, x in leaves.items()}, size[..., None]
            )
        if isinstance(relay := self._boxes.get("relay"), Relay):
            posts["peer"] = relay.forwarded(state)
        return posts, self._inputs(posts, sizes)

    def deliver(self, state: State, posts: Posts, outputs: Mapping[str, Array]) -> State:
        """The state after the network's step. NumPy and torch write the waiting payloads in place."""
        after = state | {"step": (state["step"] + 1) & STEP_MASK}
        for name, box in self._boxes.items():
            after |= box.deliver(state, posts.get(name), outputs)
        return after

    def read(self, state: State, route: str) -> Mail:
        """The mail on one route, in new arrays."""
        leaves, *more = self._box(route).read(state)
        leaves = {path: self._shown(route, leaf) for path, leaf in leaves.items()}
        return Mail(unflatten(self._examples[route], leaves), *(self._shown(route, x) for x in more))

    def age_steps(self, state: State, route: str) -> Array:
        """The steps since the one that captured the mail began, or the episode while `empty`, as int32."""
        return self._shown(route, self._box(route).age_steps(state))

    def _inputs(self, posts: Posts, sizes: Mapping[str, Any]) -> dict[str, Array]:
        xp = self._arrays.xp
        inputs: dict[str, Array] = {}
        for box, post in posts.items():
            if box in PORT_PREFIXES:
                name, total = f"{PORT_PREFIXES[box]}send_bytes", post.size_bytes.sum(-1, dtype=xp.int32)
                if name in inputs:  # both share one message, and a negative size must still be a fault
                    total = xp.where((total < 0) | (inputs[name] < 0), -1, total + inputs[name])
                inputs[name] = total
        for route, size in sizes.items():
            if route not in ROUTES:
                self._check_route(route)
                inputs |= stream_input(self._arrays, route, size)
        return inputs

    def _shown(self, route: str, array: Array) -> Array:
        """Without the axis of senders where the server is the only one, or the only receiver."""
        return array[(*self._arrays.robots, 0)] if route in ("uplink", "downlink") else array

    def _check_route(self, route: str) -> None:
        check_choice("route", route, (*ROUTES, *self._streams))

    def _box(self, route: str) -> Box:
        if route not in self._examples:
            self._check_route(route)
            argument = f"{route}=example" if route in ROUTES else f"streams={{{route!r}: example}}"
            raise ValueError(f"there is no {route} mailbox: pass {argument} when building the mailboxes")
        return self._boxes[route]


def _bytes(leaves: Leaves) -> int:
    return sum(leaf.nbytes for leaf in leaves.values())
