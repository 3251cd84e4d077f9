"""The values that ride on a robot's messages."""

from collections.abc import Mapping
from typing import Any

import torch

from net_core import Link, NetModule
from net_isaac._traffic import Route, Tensors


class Group:
    """One link for all the channels of the same n robots. A value is [E, n, values], under its channel's key.

    Attributes:
        posted: By direction, what the next message will carry. A chunk is [E, H, n, values].
        first: Each episode's first values on the uplink, which the server has until something arrives.
        state: The link's.
    """

    def __init__(
        self, module: NetModule, robots: range, routes: Mapping[str, Route], chunk: int | None
    ) -> None:
        self.robots, self._module, self._routes, self._chunk = robots, module, routes, chunk
        self.posted: dict[str, Tensors] = {"uplink": {}, "downlink": {}}
        self.first: Tensors = {}
        self._obs_streams: dict[str, str] = {}
        self._action_route: str | None = None
        self._defaults: Tensors = {}

    def check(self, direction: str, route: str) -> None:
        if direction == "downlink" and self._action_route not in (None, route):
            raise ValueError(
                f"these robots' actions travel on {self._action_route!r}, expected one stream for all"
            )

    def add(self, direction: str, route: str, zeros: torch.Tensor, hold: bool) -> str:
        """Open a channel, and return its key."""
        key = str(len(self.posted[direction]))
        if direction == "uplink":
            self.posted[direction][key], self.first[key] = zeros, zeros.clone()
            self._obs_streams |= {} if route == direction else {key: route}
        else:
            self.posted[direction][key] = torch.stack([zeros] * self._chunk, 1) if self._chunk else zeros
            self._action_route = route
            self._defaults |= {} if hold else {key: zeros[0].clone()}
        up, down = self.posted.values()
        module = self._module
        self.link = Link(
            torch,
            module.level,
            module.config,
            (module.num_envs,),
            {key: torch.zeros_like(x[0]) for key, x in up.items()} or None,
            {key: x.new_zeros(x.shape[-2:]) for key, x in down.items()} or None,
            step_ms=module.config.control_step_ms,
            num_agents=len(self.robots),
            default_action=self._defaults or None,
            obs_streams=self._obs_streams,
            action_stream=None if self._action_route == "downlink" else self._action_route,
            action_chunk=self._chunk,
            first_robot=self.robots.start,
            device=module.device,
        )
        self.keep(self.link.init())
        return key

    def keep(self, state: Tensors) -> None:
        """Call it once the episodes' steps are counted."""
        due = {name: route.due() for name, route in self._routes.items() if route.period_steps > 1}
        self.state, self.held = state, self.link.read(state, due)

    def delivered(self, outputs: Mapping[str, torch.Tensor]) -> Tensors:
        """The state after a step. Values are always posted, and go only if the network lists a message."""
        posts, _ = self.link.post(self.held, *self.posted.values())
        return self.link.deliver(self.held, posts, outputs)

    def homes(self) -> dict[str, tuple[Tensors, str]]:
        """By saved name, the dict that holds each tensor, and its key there."""
        robots = f"{self.robots.start}:{self.robots.stop}"
        homes: dict[str, tuple[Tensors, str]] = {}
        directions = [direction for direction, posted in self.posted.items() if posted]
        for direction in directions:
            homes |= {
                f"{direction}/{robots}/posted/{key}": (self.posted[direction], key)
                for key in self.posted[direction]
            }
            homes[f"{direction}/{robots}/mail/step"] = self.state, "step"
        homes |= {f"uplink/{robots}/first/{key}": (self.first, key) for key in self.first}
        for name in self.state.keys() - {"step"}:
            direction = "downlink" if name.startswith("downlink.") else directions[0]
            homes[f"{direction}/{robots}/mail/{name}"] = self.state, name
        return homes


class Channel:
    """One value's way over the network; see `SceneNetwork.channel`.

    Args:
        place: Its group, direction and key. None for an entry of the edge's request, which passes at once.
        steps: Has under "steps" those of each episode so far, [E].
    """

    def __init__(
        self,
        shape: torch.Size,
        place: tuple[Group, str, str] | None,
        steps: Mapping[str, Any],
        chunk: int | None,
    ) -> None:
        self._shape, self._place, self._steps = shape, place, steps
        envs, *rest = shape
        self._shapes = (
            [tuple(shape)] if chunk is None else [(envs, chunk, *rest), (envs, chunk * shape[1:].numel())]
        )

    @torch.no_grad()
    def __call__(self, value: torch.Tensor) -> torch.Tensor:
        """Make `value` the one that the next step captures, and return what the receiver has now."""
        if value.shape not in self._shapes:
            expected = " or ".join(str(list(shape)) for shape in self._shapes)
            raise ValueError(f"the value has shape {list(value.shape)}, expected {expected}")
        if self._place is None:
            return value.clone()
        group, direction, key = self._place
        posted = group.posted[direction][key]
        posted.copy_(value.reshape(posted.shape))
        if direction == "downlink":
            received = group.link.act(group.held, {key: posted})
        else:
            group.first[key] = torch.where(
                (self._steps["steps"] == 0)[:, None, None], posted, group.first[key]
            )
            received = group.link.observe(group.held, {key: posted}, {key: group.first[key]})
        return received[key].reshape(self._shape).clone()
