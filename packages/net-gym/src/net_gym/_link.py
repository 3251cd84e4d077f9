"""The network between a batch of robots and their policy, in NumPy."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from gymnasium import Env, Space
from gymnasium.vector import VectorEnv

from net_core import Courier, NetModule, NRConfig, queue_depth_for
from net_gym._arguments import Seeds, check_count, to_numpy, with_first_seeds
from net_gym._overload import OverloadWatch
from net_gym._spaces import Codec, Leaves, space_with_ages, with_ages
from net_wire import Version, check_protocol

PROTOCOL = Version(1, 0)
_ACTION_AGE = "action_age_s"  # rides up with each observation


class Link:
    """One cell for each environment. Robot 0 is the environment's; the others only load the cell.

    The network's step covers the same time as the environment's. It carries the observation and the
    action of the step's start, so what arrives is of use from the next step on. A link without delay is
    the exception: it hands both over at once. `NetworkWrapper` describes the options.

    Args:
        batch: The leading axes of the environment's values: () or (E,).

    Attributes:
        instant: Whether the level has no delay.
    """

    def __init__(
        self,
        batch: tuple[int, ...],
        observation_space: Space,
        action_space: Space,
        level: str,
        config: NRConfig,
        *,
        distance_m: float,
        position_fn: Callable[[Any], Any] | None,
        other_robots: int,
        other_bytes: tuple[int, int] | None,
        obs_bytes: int | None,
        action_bytes: int | None,
        default_action: Any,
        observe_ages: bool,
    ) -> None:
        self._batch, self._position_fn, self._observe_ages = batch, position_fn, observe_ages
        self._plain_space = observation_space
        self._obs_codec, self._action_codec = Codec("obs", observation_space), Codec("action", action_space)
        self.observation_space = space_with_ages(observation_space) if observe_ages else observation_space
        self._default: Leaves | None = None
        if default_action is not None:
            leaves, blank = self._action_codec.pack(default_action), self._action_codec.blank
            self._default = {path: leaf.astype(blank[path].dtype) for path, leaf in leaves.items()}
        if not isinstance(distance_m, float | Real) or not 0 <= float(distance_m) < math.inf:
            raise ValueError(f"distance_m is {distance_m!r}, expected a finite distance, 0 or more")
        if position_fn is not None and not callable(position_fn):
            raise TypeError(f"position_fn is {position_fn!r}, expected a function of the environment")
        if other_bytes is not None and np.shape(other_bytes) != (2,):
            raise ValueError(f"other_bytes is {other_bytes!r}, expected (bytes up, bytes down)")

        envs, robots = math.prod(batch), 1 + check_count("other_robots", other_robots, 0)
        if config.queue_depth == NRConfig.queue_depth:
            config = replace(config, queue_depth=queue_depth_for(level, config))
        self.net = NetModule(level, envs, robots, "cpu", config, messages=True)
        check_protocol("net-gym", PROTOCOL)
        check_protocol("net-gym", PROTOCOL, "net-core", self.net.engine.protocol)
        self.instant = self.net.engine.level in ("off", "ORACLE")

        angles = np.linspace(0, 2 * np.pi, robots, endpoint=False)
        ring_m = distance_m * np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1)
        poses = np.tile((ring_m + config.gnb_centres_m()[0]).astype(np.float32), (envs, 1, 1))
        self._inputs = {"poses": torch.from_numpy(poses)}
        self._own_bytes = {}
        sides = ("uplink", "", "obs_bytes", obs_bytes), ("downlink", "dl_", "action_bytes", action_bytes)
        for side, (route, prefix, name, size) in enumerate(sides):
            if size is None:
                size = sum(leaf.nbytes for leaf in (self._obs_codec, self._action_codec)[side].blank.values())
            others = size if other_bytes is None else check_count("other_bytes", other_bytes[side], 0)
            row = np.array([check_count(name, size, 1), *[others] * (robots - 1)])
            self.net.engine.check_values(f"{prefix}send_bytes", row)
            sizes = np.tile(row.astype(np.int32), (envs, 1))
            self._inputs[f"{prefix}send_bytes"] = torch.from_numpy(sizes)
            self._own_bytes[route] = sizes[:, :1]
        self.net.engine.checked(self._inputs)
        self._outputs = self.net.blank_outputs()
        self._overload = OverloadWatch(self.net, [int(sizes[0, 0]) for sizes in self._own_bytes.values()])

        uplink = self._obs_codec.blank | ({_ACTION_AGE: np.zeros((), np.float32)} if observe_ages else {})
        examples = {"uplink": uplink, "downlink": self._default or self._action_codec.blank}
        self._courier = Courier(np, config, (envs, 1), examples)
        self._state, self.started = self._courier.init(), np.zeros(envs, bool)
        self._outgoing = {route: self._courier.read(self._state, route).payload for route in examples}
        self._make_views()
        self._read()

    def _make_views(self) -> None:
        self._poses = self._inputs["poses"].numpy()
        self._output_views = {name: tensor.numpy() for name, tensor in self._outputs.items()}
        self._posts, _ = self._courier.post(self._state, self._outgoing, self._own_bytes)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        """In a deep copy, the views have become arrays of their own."""
        vars(self).update(saved)
        self._make_views()

    def reset(self, chosen: np.ndarray, seeds: Seeds, env: Env | VectorEnv) -> None:
        """Start an episode in the `chosen` environments [E]. One with a seed draws as it would alone."""
        self.net.reset_mask(torch.from_numpy(chosen.copy()))
        if seeds := with_first_seeds(seeds, chosen, self.started, env):
            self.net.reset(list(seeds), seed=0)
            words = np.array([(seed % 2**32, seed >> 32, 0) for seed in seeds.values()], np.uint32)
            self.net.state["env"][list(seeds), :3] = torch.from_numpy(words.view(np.int32))
        self.started |= chosen
        self._overload.reset(chosen)
        self._state = self._courier.reset(self._state, chosen)
        self._read()

    def capture(self, obs: Any) -> None:
        """Take the robot's observation, to send in the next step."""
        self._write("uplink", self._obs_codec.pack(obs, self._batch))

    def open_step(self, env: Any, action: Any) -> Any:
        """Take the policy's action, and return the one that the robot applies. Advances nothing."""
        leaves = self._action_codec.pack(action, self._batch)
        self._write("downlink", leaves)
        if self._position_fn is not None:
            position_m = to_numpy(self._position_fn(env))
            if position_m.shape not in (shapes := [(*self._batch, 2), (*self._batch, 3)]):
                raise ValueError(f"position_fn returned shape {position_m.shape}, expected one of {shapes}")
            self.net.engine.check_values("poses", position_m)
            self._poses[:, 0] = 0
            self._poses[:, 0, : position_m.shape[-1]] = position_m
        if self.instant:
            return self._action_codec.unpack(leaves)
        leaves = self._down.payload
        if self._default is not None:
            fresh = self._down.fresh
            leaves = {
                path: np.where(fresh.reshape(fresh.shape + (1,) * idle.ndim), leaves[path], idle)
                for path, idle in self._default.items()
            }
        return self._action_codec.unpack(self._from_boxes(leaves))

    def close_step(self) -> None:
        """Run the network over the step that the environment has just taken."""
        if self.instant:
            return
        if self._observe_ages:
            self._outgoing["uplink"][_ACTION_AGE][:] = self._down.age_s
        self.net.engine.launch(self.net.state, self._inputs, self._outputs)  # the inputs are checked
        self._state = self._courier.deliver(self._state, self._posts, self._output_views)
        self._read()
        self._overload.add(self._output_views)

    def observation(self, true_obs: Any) -> Any:
        """What the server holds, while the robot sees `true_obs`."""
        if self.instant:
            return self.on_time(true_obs, self._batch)
        leaves = self._from_boxes(self._up.payload)
        obs = self._obs_codec.unpack(leaves)
        if not self._observe_ages:
            return obs
        ages = np.stack([self._up.age_s, self._up.payload[_ACTION_AGE], self._up.empty], -1)
        return with_ages(self._plain_space, obs, ages.reshape(*self._batch, 3))

    def on_time(self, obs: Any, batch: tuple[int, ...] = ()) -> Any:
        """An observation that had no delay, as a value of `observation_space`."""
        return (
            with_ages(self._plain_space, obs, np.zeros((*batch, 3), np.float32))
            if self._observe_ages
            else obs
        )

    def report(self) -> dict[str, np.ndarray]:
        """The age, delay and "nothing yet" flag of the server's observation and of the robot's action."""
        report = {}
        for name, mail in (("obs", self._up), ("action", self._down)):
            report[f"{name}_age_s"], report[f"{name}_delay_s"] = mail.age_s, mail.delay_s
            report[f"{name}_empty"] = mail.empty & (not self.instant)
        return self._from_boxes(report)

    def _read(self) -> None:
        self._up, self._down = (self._courier.read(self._state, route) for route in ("uplink", "downlink"))

    def _write(self, route: str, leaves: Leaves) -> None:
        for path, leaf in leaves.items():
            self._outgoing[route][path][:, 0] = leaf

    def _from_boxes(self, leaves: Leaves) -> Leaves:
        """Copies of [E, 1, ...] as [*batch, ...]."""
        return {path: (leaf[:, 0] if self._batch else leaf[0, 0]).copy() for path, leaf in leaves.items()}
