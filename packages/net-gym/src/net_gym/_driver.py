"""A link with its state and its network, for the wrappers that keep theirs."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from net_core import Link, NetModule
from net_gym._arguments import Seeds
from net_wire import Version, check_protocol

PROTOCOL = Version(1, 0)

Span = float | tuple[float, float]
WholeSpan = int | tuple[int, int]
Address = str | os.PathLike[str]


class Driver:
    """One cell for each environment, in NumPy arrays, or in tensors on a `device`.

    The network's step covers the same time as the environment's. It carries the observation and the action
    of the step's start. The other arguments are those of `Link`.
    """

    def __init__(
        self,
        level: str,
        config: Any,
        num_envs: int,
        obs: Any,
        action: Any,
        *,
        device: torch.device | None = None,
        backend: str = "auto",
        server: Address | None = None,
        **options: Any,
    ) -> None:
        for name in ("obs_bytes", "action_bytes"):
            if np.array_equal(options.get(name, 1), 0):
                raise ValueError(f"{name} is 0, so nothing would ever arrive: expected at least 1")
        xp, options = (np, options) if device is None else (torch, options | {"device": device})
        self.link = link = Link(xp, level, config, (num_envs,), obs, action, **options)
        shape = link.level, num_envs, link.num_robots
        self.net = NetModule(*shape, device or "cpu", link.config, backend, messages=True, server=server)
        check_protocol("net-gym", PROTOCOL)
        check_protocol("net-gym", PROTOCOL, "net-core", self.net.engine.protocol)
        self._watch = link.watch() if device is None else None
        self._outputs = self.net.blank_outputs()
        self._views = self._output_views()
        self._state = link.init()
        self._held: Any = None

    @property
    def held(self) -> Any:
        """What the receivers have, for the methods of `link`."""
        if self._held is None:
            self._held = self.link.read(self._state)
        return self._held

    def _output_views(self) -> Mapping[str, Any]:
        return (
            self._outputs if self._watch is None else {name: x.numpy() for name, x in self._outputs.items()}
        )

    def __setstate__(self, saved: dict[str, Any]) -> None:
        """In a deep copy, the views have become arrays of their own."""
        vars(self).update(saved)
        self._views = self._output_views()

    def reset(self, mask: Any, seeds: Seeds | None = None) -> None:
        """Start an episode where `mask` [E] is true. An environment with a seed draws as it would alone."""
        state = self.link.reset(self._state, mask)
        self.net.reset_mask(mask if self._watch is None else torch.from_numpy(mask.copy()))
        if seeds:
            envs, words = list(seeds), np.zeros((self.net.num_envs, 3), np.uint32)
            words[envs, :2] = [(seed % 2**32, seed >> 32) for seed in seeds.values()]
            self.net.reset(envs, seed=0)
            self.net.state["env"][envs, :3] = torch.from_numpy(words[envs].view(np.int32)).to(self.net.device)
            seeded = np.isin(np.arange(len(words)), envs), (words[:, 0] ^ words[:, 1]).view(np.int32)
            state = self.link.reset(
                state, *(x if self._watch else torch.from_numpy(x).to(mask.device) for x in seeded)
            )
        if self._watch is not None:
            self._watch.reset(mask)
        self._state, self._held = state, None

    def open_step(self, obs: Any, action: Any, position_m: Any = None, active: Any = None) -> Any:
        """Check the step's values, and return the action that the robots apply. Advances nothing."""
        posts, inputs = self.link.post(self.held, obs, action, position_m, active)
        if self._watch is not None:
            inputs = {name: torch.from_numpy(x) for name, x in inputs.items()}
        if position_m is not None:  # the rest are the link's own
            inputs = self.net.engine.checked(inputs)
        self._open = posts, inputs, active
        return self.link.act(self.held, action)

    def close_step(self) -> None:
        """Run the network over the step that the environment has just taken."""
        if self.link.instant:
            return
        posts, inputs, active = self._open
        self.net.engine.launch(self.net.state, inputs, self._outputs)
        self._state, self._held = self.link.deliver(self.held, posts, self._views), None
        if self._watch is not None:
            self._watch.add(self._views, active)


def checked_position_fn(position_fn: Any) -> Callable[[Any], Any] | None:
    if position_fn is not None and not callable(position_fn):
        raise TypeError(f"position_fn is {position_fn!r}, expected a function of the environment")
    return position_fn


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Of each array in nested dicts and lists."""
    if isinstance(value, Mapping):
        return {key: mapped(function, part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [mapped(function, part) for part in value]
    return None if value is None else function(value)
