"""The routes that ride on `send` and `dl_send`, where a robot has one message in a step each way.

A peer's payload goes up to the "relay" box at the server, and down from there in the next step.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from net_core._api.mail.arrays import Arrays
from net_core._api.mail.box import FREE, Box, Post, State
from net_core._api.mail.checks import checked_hears
from net_core._api.mail.payloads import Array, Leaves
from net_core._config.config import NRConfig, timeout_steps
from net_core._model.clock import STEP_MASK

ROUTES = "uplink", "downlink", "peer"
PORT_PREFIXES = {"uplink": "", "relay": "", "downlink": "dl_", "peer": "dl_"}  # by box
SIZE = " bytes"  # the leaf that tells the relay a payload's size on air


class RouteBox(Box):
    """Mailboxes [..., R, K]. A slot is one message, which has a payload from each of K senders, or none."""

    def __init__(self, arrays: Arrays, config: NRConfig, name: str, blanks: Leaves, senders: int = 1) -> None:
        slots, step_s = min(config.queue_depth, timeout_steps(config)) + 1, config.control_step_ms / 1000
        super().__init__(arrays, f"{name}.", blanks, (*arrays.shape, senders), slots, step_s)
        self._ports, self._relayed = PORT_PREFIXES[name], name == "peer"

    def deliver(self, state: State, post: Post | None, outputs: Mapping[str, Array]) -> State:
        xp, prefix, step = self.arrays.xp, self.prefix, state["step"][..., None, None]
        cap, stored = state[f"{prefix}cap"], {}
        if post is not None:
            free = cap.argmin(-1)[..., None]
            values = {f"store{path}": leaf for path, leaf in post.leaves.items()}
            values["born"] = xp.where(post.size_bytes > 0, post.born if self._relayed else step, -1)
            stored, cap = self._put(state, free, values), xp.where(self._slots == free, step, cap)
            state = state | stored

        msg_cap, msg_delay_s = (
            self._listed(outputs, self._ports + name)[..., None, :] for name in ("msg_cap", "msg_delay_s")
        )
        # Each slot's delay if it arrived now, -1 while it waits, or -2 once the network has dropped it.
        fate = xp.where(msg_delay_s >= 0, msg_delay_s, -1.0)
        fate = xp.amax(xp.where(cap[..., None] == msg_cap, fate, -2.0), -1)  # [..., R, S]
        born = state[f"{prefix}born"]
        arrived = (fate >= 0)[..., None, :] & (born >= 0)  # [..., R, K, S]
        ages = xp.where(arrived, (step[..., None] - born) & STEP_MASK, STEP_MASK)
        slot = ages.argmin(-1)
        payload, message = (*self._grid, slot), (*self._grid[:-1], slot)
        fresh = ages[payload] < ((step - state[f"{prefix}captured"]) & STEP_MASK)

        captured, delay_s = born[payload], fate[message]
        if self._relayed:
            delay_s = delay_s + self._seconds((cap[message] - captured) & STEP_MASK)
        held = self._take(state, slot, fresh, captured=captured, delay_s=delay_s)
        return stored | held | {f"{prefix}cap": xp.where(fate == -1, cap, FREE)}


class Relay(RouteBox):
    """The server's box for what robots send to their peers.

    Attributes:
        peers: The box of those who hear them.
    """

    def __init__(self, arrays: Arrays, config: NRConfig, blanks: Leaves, hears: Any) -> None:
        super().__init__(arrays, config, "relay", blanks | {SIZE: arrays.of(np.zeros((), np.int32))})
        num_robots = arrays.shape[-1]
        hears = checked_hears(hears, num_robots)
        self._hears = (*arrays.robots[:-1], arrays.of(hears))
        self._is_other = arrays.of(hears != np.arange(num_robots)[:, None])
        self.peers = RouteBox(arrays, config, "peer", blanks, hears.shape[1])

    def forwarded(self, state: State) -> Post:
        """What arrived in the last step, as each of those who hear it is to get it."""

        def heard(field: str) -> Array:
            """From [..., R senders, 1, *rest] to [..., R receivers, K, *rest]."""
            return state[self.prefix + field][(*self.arrays.robots, 0)][self._hears]

        leaves = {path: heard(f"held{path}") for path in self.blanks}
        size_bytes = self.arrays.xp.where(heard("fresh") & self._is_other, leaves.pop(SIZE), 0)
        return Post(leaves, size_bytes, heard("captured"))
