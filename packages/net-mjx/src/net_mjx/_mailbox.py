"""Mailboxes: a pure network that carries arrays."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from net_core import Courier, Mail, NRConfig
from net_mjx._bridge import Arrays
from net_mjx._network import Network

State = dict[str, Any]


class Mailboxes:
    """`net_core.Mailboxes` for one environment of R robots, as pure functions. Batch them with `vmap`.

    Args:
        level, num_robots, config, backend: As in `Network`. The downlink is switched on where needed.
            The level "off" is taken as "ORACLE".
        uplink, downlink, peer, hears, streams: As in `net_core.Mailboxes`.

    Attributes:
        net: The `Network`. Its state is `state["network"]`.
    """

    def __init__(
        self,
        level: str,
        num_robots: int,
        config: NRConfig | None = None,
        *,
        uplink: Any = None,
        downlink: Any = None,
        peer: Any = None,
        hears: Any = None,
        streams: Mapping[str, Any] | None = None,
        backend: str = "auto",
    ) -> None:
        level = "ORACLE" if str(level).lower() == "off" else level
        config = NRConfig() if config is None else config
        if isinstance(config, NRConfig):
            examples = Courier.by_route(config, streams, uplink=uplink, downlink=downlink, peer=peer)
            config = Courier.fitted(config, examples)
        self.net = Network(level, num_robots, config, backend=backend, messages=True)
        self._courier = Courier(jnp, config, (self.net.num_robots,), examples, hears)
        self._layout = _layout(jax.eval_shape(self._courier.init))

    def init(self, key: jax.Array | int, env_id: jax.Array | int = 0) -> State:
        """One environment's state before its first step. The arguments are those of `Network.init`."""
        return {
            "network": self.net.init(key, env_id),
            "mail": self._courier.init(),
            "reset": jnp.bool_(False),
        }

    def step(
        self,
        state: State,
        poses: Any,
        *,
        uplink: Any = None,
        downlink: Any = None,
        peer: Any = None,
        uplink_bytes: Any = None,
        downlink_bytes: Any = None,
        peer_bytes: Any = None,
        streams: Mapping[str, Any] | None = None,
        stream_bytes: Mapping[str, Any] | None = None,
        snr_db: Any = None,
        reset: Any = None,
    ) -> tuple[State, Arrays]:
        """The next state and the network's outputs.

        The arguments are those of `net_core.Mailboxes.step` without the environment axis.
        """
        self._check(state)
        if reset is not None:
            state = self.reset(state, reset)
        config = self.net.config
        payloads = Courier.by_route(config, streams, uplink=uplink, downlink=downlink, peer=peer)
        payloads = jax.lax.stop_gradient(jax.tree.map(jnp.asarray, payloads))
        sizes = Courier.by_route(
            config, stream_bytes, uplink=uplink_bytes, downlink=downlink_bytes, peer=peer_bytes
        )
        posts, inputs = self._courier.post(state["mail"], payloads, sizes)
        network, outputs = self.net.step(
            state["network"], poses, reset=state["reset"], snr_db=snr_db, **inputs
        )
        mail = self._courier.deliver(state["mail"], posts, outputs)
        return {"network": network, "mail": mail, "reset": jnp.zeros_like(state["reset"])}, outputs

    def read(self, state: State, route: str) -> Mail:
        """The mail on "uplink", "downlink" or a stream, [R], or on "peer", [R receivers, K senders]."""
        self._check(state)
        return self._courier.read(state["mail"], route)

    def age_steps(self, state: State, route: str) -> jax.Array:
        """As in `net_core.Mailboxes`."""
        self._check(state)
        return self._courier.age_steps(state["mail"], route)

    def reset(self, state: State, mask: Any = True) -> State:
        """If `mask` [] is true, empty the mailboxes, and start a new episode with the next step."""
        self._check(state)
        mask = jnp.asarray(mask)
        if mask.shape or mask.dtype != bool:
            raise ValueError(f"reset is {mask.dtype}{list(mask.shape)}, expected bool[]")
        return state | {"mail": self._courier.reset(state["mail"], mask), "reset": state["reset"] | mask}

    def randomize(self, state: State, mask: Any = True, **values: Any) -> State:
        """The state with new parameters if `mask` [] is true, as in `Network.randomize`. The mail stays."""
        self._check(state)
        return state | {"network": self.net.randomize(state["network"], mask, **values)}

    def _check(self, state: State) -> None:
        if not isinstance(state, dict) or _layout(state.get("mail", {})) != self._layout:
            raise ValueError(
                "state is not one environment's state of these mailboxes: "
                "pass what `init` or `step` returned, and use jax.vmap for a batch"
            )


def _layout(arrays: Arrays) -> dict[str, tuple]:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}
