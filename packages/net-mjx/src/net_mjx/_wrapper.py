"""Puts the network between a Playground or Brax environment and its policy."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from net_core import Courier, NRConfig, queue_depth_for
from net_mjx._bridge import Arrays
from net_mjx._environment import first_state_shapes, has_restarted, period_ms, progress
from net_mjx._network import Network
from net_mjx._overload import warn_if_overloaded

_KEY = "net_mjx"  # the wrapper's own state in `info`
_INSTANT = ("off", "ORACLE")
_MODELS = ("_mjx_model", "sys")  # which the domain randomisation of Playground, and of Brax, replaces


class NetworkWrapper:
    """A MuJoCo Playground or Brax environment whose policy runs on a server. Then wrap it for training.

    Observations go up and actions go down, and each is used from the first control step after it arrives.
    Until then it is zero. Entries of a dict observation that start with "privileged" are the critic's, and
    stay off the network. `info["network"]` has each direction's age, delay and "nothing yet" flag.

    Args:
        env: An `MjxEnv` or a `PipelineEnv`, without a batch. Its `dt` is the control period.
        level: One of `net_core.LEVELS`.
        config: None for the defaults. Its control period is set, and its downlink switched on.
        distance_m: From the base station, or a site's first, for all robots.
        position_fn: The robot's own position [2 or 3] in metres, from the environment's state.
        other_robots: How many more robots share the cell.
        other_bytes: What each of them sends and receives per step. None for as much as the robot.
        obs_bytes, action_bytes: The sizes on air. None for the arrays' own.
        default_action: Applied in each step without a fresh action. None holds the last one.
        backend: As in `Network`.
    """

    def __init__(
        self,
        env: Any,
        level: str = "L2",
        config: NRConfig | None = None,
        *,
        distance_m: float = 30.0,
        position_fn: Callable[[Any], jax.Array] | None = None,
        other_robots: int = 0,
        other_bytes: tuple[int, int] | None = None,
        obs_bytes: int | None = None,
        action_bytes: int | None = None,
        default_action: Any = None,
        backend: str = "auto",
    ) -> None:
        self.env, self._position_fn = env, position_fn
        obs = _sent(first_state_shapes(env).obs)
        config = _config(config, period_ms(env))
        if not isinstance(other_robots, int) or other_robots < 0:
            raise ValueError(f"other_robots is {other_robots!r}, expected a whole number, 0 or more")
        if not 0 <= distance_m < math.inf:
            raise ValueError(f"distance_m is {distance_m!r}, expected a finite distance, 0 or more")
        if other_bytes is not None and (np.shape(other_bytes) != (2,) or min(other_bytes) < 0):
            raise ValueError(f"other_bytes is {other_bytes!r}, expected (bytes up, bytes down)")
        if config.queue_depth == NRConfig.queue_depth:
            config = replace(config, queue_depth=queue_depth_for(level, config))
        self._net = Network(level, 1 + other_robots, config, backend=backend, messages=True)
        self._instant = self._net.level in _INSTANT
        angles = np.linspace(0, 2 * np.pi, 1 + other_robots, endpoint=False)
        ring_m = distance_m * np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1)
        self._poses = jnp.asarray(ring_m + config.gnb_centres_m()[0], jnp.float32)
        self._sizes, self._other_bytes = {"uplink": obs_bytes, "downlink": action_bytes}, other_bytes

        self._holds = default_action is None
        self._idle = jnp.zeros(env.action_size) if self._holds else jnp.asarray(default_action, float)
        if self._idle.shape != (env.action_size,):
            raise ValueError(f"default_action has shape {self._idle.shape}, expected ({env.action_size},)")
        examples = {"uplink": jax.tree.map(jnp.zeros_like, obs), "downlink": self._idle}
        self._courier = Courier(jnp, config, (1,), examples)
        if not self._instant:  # a robot that moves is tried at its best, beside the base station
            near_m = jnp.asarray(config.gnb_centres_m()[0], jnp.float32) + 1
            poses = self._poses if position_fn is None else self._poses.at[0].set(near_m)
            warn_if_overloaded(self._net, poses, self._post(self._courier.init(), examples)[1])

    @property
    def net(self) -> Network:
        """The network, for its `config` and `record`. Robot 0 is the environment's."""
        return self._net

    def reset(self, rng: jax.Array) -> Any:
        state = self.env.reset(rng)
        network = self._net.init(jax.random.fold_in(rng, 0x5A5A))
        own = {"network": network, "mail": self._courier.init(), "first": (progress(state), state.obs)}
        return self._as_seen(state, own)

    def step(self, state: Any, action: jax.Array) -> Any:
        own, courier = state.info[_KEY], self._courier
        # An autoreset restores the physics and `obs` but not `info`, so the physics tells of it.
        first, first_obs = own["first"]
        restarted = has_restarted(state, first, own["progress"])
        obs = jax.tree.map(lambda first, last: jnp.where(restarted, first, last), first_obs, own["obs"])
        mail = courier.reset(own["mail"], restarted)
        state = state.replace(obs=obs, info=dict(state.info))

        payloads = {"uplink": _sent(obs), "downlink": jnp.asarray(action, self._idle.dtype)}
        posts, sizes = self._post(mail, payloads)
        poses = self._poses
        if self._position_fn is not None:
            position_m = jnp.asarray(self._position_fn(state), jnp.float32)
            if position_m.shape not in ((2,), (3,)):
                raise ValueError(f"position_fn returned shape {position_m.shape}, expected (2,) or (3,)")
            poses = poses.at[0].set(jnp.pad(position_m, (0, 3 - len(position_m))))

        if not self._instant:
            arrived = courier.read(mail, "downlink")
            action = jnp.where(arrived.fresh[0] | self._holds, arrived.payload[0], self._idle)
            network, outputs = self._net.step(own["network"], poses, reset=restarted, **sizes)
            own = own | {"network": network, "mail": courier.deliver(mail, posts, outputs)}
        return self._as_seen(self.env.step(state, action), own)

    def _post(self, mail: Arrays, payloads: dict[str, Any]) -> tuple[Any, Arrays]:
        """The robot's posts, and all robots' sizes [R] as the network's inputs."""
        posts, sizes = self._courier.post(mail, jax.tree.map(lambda leaf: leaf[None], payloads), self._sizes)
        for side, name in enumerate(("send_bytes", "dl_send_bytes")):
            others = sizes[name][0] if self._other_bytes is None else self._other_bytes[side]
            sizes[name] = jnp.full(len(self._poses), others, jnp.int32).at[:1].set(sizes[name])
        return posts, sizes

    def _as_seen(self, state: Any, own: dict[str, Any]) -> Any:
        """The state with the server's observation in place of the robot's."""
        up, down = (self._courier.read(own["mail"], route) for route in ("uplink", "downlink"))
        report = {
            f"{name}_{field}": jnp.where(self._instant, False, getattr(mail, field)[0])
            for name, mail in (("obs", up), ("action", down))
            for field in ("age_s", "delay_s", "empty")
        }
        obs = state.obs
        if not self._instant:
            arrived = jax.tree.map(lambda leaf: leaf[0], up.payload)
            obs = {**obs, **arrived} if isinstance(obs, Mapping) else arrived
        own = own | {"obs": state.obs, "progress": progress(state)}
        return state.replace(obs=obs, info=state.info | {"network": report, _KEY: own})

    @property
    def unwrapped(self) -> "NetworkWrapper":
        """Itself: Playground's domain randomisation steps `unwrapped`, and would skip the network."""
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _MODELS:
            setattr(self.env.unwrapped, name, value)
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env.unwrapped if name in _MODELS else self.env, name)


def _sent(obs: Any) -> Any:
    if not isinstance(obs, Mapping):
        return obs
    return {key: value for key, value in obs.items() if not key.startswith("privileged")}


def _config(config: NRConfig | None, step_ms: float) -> NRConfig:
    config = NRConfig() if config is None else config
    if not isinstance(config, NRConfig):
        raise ValueError(f"config is {config!r}, expected an NRConfig")
    if config.control_step_ms != NRConfig.control_step_ms and not math.isclose(
        config.control_step_ms, step_ms
    ):
        raise ValueError(
            f"config.control_step_ms is {config.control_step_ms:g}, but the environment steps every "
            f"{step_ms:g} ms: leave it out"
        )
    return replace(config, control_step_ms=step_ms, downlink=True)
