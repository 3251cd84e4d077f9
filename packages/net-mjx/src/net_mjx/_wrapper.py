"""Puts the network between a Playground or Brax environment and its policy."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from net_core import EdgeConfig, Link, NRConfig
from net_mjx._bridge import torch_device
from net_mjx._environment import first_state_shapes, has_restarted, period_ms, progress
from net_mjx._network import Network

_KEY = "net_mjx"  # the wrapper's own state in `info`
_MODELS = ("_mjx_model", "sys")  # which the domain randomisation of Playground, and of Brax, replaces

WholeSpan = int | tuple[int, int]


class NetworkWrapper:
    """A MuJoCo Playground or Brax environment whose policy runs on a server. Then wrap it for training.

    Observations go up and actions go down, and each is used from the first control step after it arrives.
    Until then it is zero. Entries of a dict observation that start with "privileged" are the critic's, and
    stay off the network. `info["network"]` has each direction's age, delay and "nothing yet" flag.

    Args:
        env: An `MjxEnv` or a `PipelineEnv`, without a batch.
        level: One of `net_core.LEVELS`, or "TRACE".
        config: An `NRConfig` or a dict of its settings. Its control period is set, and its downlink
            switched on.
        control_step_ms: The time that one step stands for. None takes the environment's `dt`.
        num_agents: A, if the first axis of every observation, and of the action, splits evenly among agents
            that have a radio each. `info["network"]` then has arrays [A].
        distance_m: From the base station, or a site's first. From a (low, high) range, each robot draws its
            own in every episode.
        position_fn: The robot's position [2 or 3] in metres, or [A, 2 or 3], from the environment's state.
        other_robots: How many more robots share the cell, or a range. They send the same streams.
        other_bytes: Their `obs_bytes` and `action_bytes`, each a number or a range. None for the robot's.
        obs_bytes, action_bytes: The sizes on air, but for entries with a stream of their own. None for the
            arrays' own.
        default_action: Applied in each step without a fresh action, or past a chunk's end. None holds the
            last one.
        observe_ages: Add the observation's age, the age of the robot's action when it was captured, and
            `obs_empty`, then the age of each further stream with entries. A vector grows by these, and a dict
            gains "network". The key of a dict's vector, such as "state", adds them to that.
        obs_streams: By key of a dict observation: its stream in `config`, or None to keep it off the network.
            An entry that is left out takes the uplink stream of its own name, or else travels with the rest.
            One name is for the whole observation.
        action_stream: The downlink stream of the actions.
        edge: The server that runs the policy. The policy sees the request's entries undelayed, and its
            answer takes effect when that observation's round trip ends, or never.
        action_chunk: H. An action is then H actions end to end, for the steps from its observation's
            capture on.
        backend: As in `Network`.
    """

    def __init__(
        self,
        env: Any,
        level: str = "L2",
        config: NRConfig | Mapping[str, Any] | None = None,
        *,
        control_step_ms: float | None = None,
        num_agents: int | None = None,
        distance_m: float | tuple[float, float] = 30.0,
        position_fn: Callable[[Any], jax.Array] | None = None,
        other_robots: WholeSpan = 0,
        other_bytes: tuple[WholeSpan, WholeSpan] | None = None,
        obs_bytes: int | None = None,
        action_bytes: int | None = None,
        default_action: Any = None,
        observe_ages: bool | str = False,
        obs_streams: str | Mapping[Any, str | None] | None = None,
        action_stream: str | None = None,
        edge: EdgeConfig | Mapping[str, Any] | None = None,
        action_chunk: int | None = None,
        backend: str = "auto",
    ) -> None:
        self.env, self._position_fn, self._observe_ages = env, position_fn, observe_ages
        obs = jax.tree.map(jnp.zeros_like, first_state_shapes(env).obs)
        if default_action is not None:
            default_action = jnp.asarray(default_action, float)
            if default_action.shape != (env.action_size,):
                raise ValueError(
                    f"default_action has shape {default_action.shape}, expected ({env.action_size},)"
                )
        self._link = link = Link(
            jnp,
            level,
            config,
            (),
            obs,
            jnp.zeros(env.action_size),
            step_ms=period_ms(env) if control_step_ms is None else control_step_ms,
            num_agents=num_agents,
            distance_m=distance_m,
            other_robots=other_robots,
            other_bytes=other_bytes,
            obs_bytes=obs_bytes,
            action_bytes=action_bytes,
            default_action=default_action,
            observe_ages=bool(observe_ages),
            obs_streams=obs_streams,
            action_stream=action_stream,
            edge=edge,
            action_chunk=action_chunk,
            off_network=("privileged",),
        )
        self._net = Network(link.level, link.num_robots, link.config, backend=backend, messages=True)
        link.try_load(torch_device(jax.local_devices()[0]), backend, moving=position_fn is not None)
        self.action_size = env.action_size * int(action_chunk or 1)
        self._fixed = link.post(link.read(link.init()), obs, jnp.zeros(self.action_size))[1]
        if observe_ages:
            seen = jax.eval_shape(lambda: self._seen(link.read(link.init()), obs))
            self.observation_size = (
                jax.tree.map(jnp.shape, seen) if isinstance(seen, Mapping) else seen.shape[-1]
            )

    @property
    def net(self) -> Network:
        """The network, for its `config` and `record`. Its first robots are the environment's."""
        return self._net

    def reset(self, rng: jax.Array) -> Any:
        state, key = self.env.reset(rng), jax.random.fold_in(rng, 0x5A5A)
        seed = jax.random.bits(jax.random.fold_in(key, 1), (), jnp.uint32).view(jnp.int32)
        link = self._link.reset(self._link.init(), jnp.bool_(True), seed)
        own = {"network": self._net.init(key), "link": link, "first": (progress(state), state.obs)}
        return self._as_seen(state, own | {"inputs": self._fixed})

    def step(self, state: Any, action: jax.Array) -> Any:
        own, link, action = state.info[_KEY], self._link, jnp.asarray(action)
        # An autoreset restores the physics and `obs` but not `info`, so the physics tells of it.
        first, first_obs = own["first"]
        restarted = has_restarted(state, first, own["progress"])
        obs = jax.tree.map(lambda first, last: jnp.where(restarted, first, last), first_obs, own["obs"])
        held = link.read(link.reset(own["link"], restarted))
        state = state.replace(obs=obs, info=dict(state.info))

        position_m = None if self._position_fn is None else jnp.asarray(self._position_fn(state))
        posts, inputs = link.post(held, obs, action, position_m)
        own = own | {"link": held.state}
        if not link.instant:
            # An input that never changes comes from the state, or XLA would broadcast it in every step.
            inputs = {
                name: own["inputs"][name] if x is self._fixed[name] else x for name, x in inputs.items()
            }
            network, outputs = self._net.step(own["network"], reset=restarted, **inputs)
            own |= {"network": network, "link": link.deliver(held, posts, outputs)}
        return self._as_seen(self.env.step(state, link.act(held, action)), own)

    def _seen(self, held: Any, obs: Any) -> Any:
        obs = self._link.observe(held, obs)
        if not self._observe_ages:
            return obs
        return self._link.with_ages(
            held, obs, self._observe_ages if isinstance(self._observe_ages, str) else None
        )

    def _as_seen(self, state: Any, own: dict[str, Any]) -> Any:
        """The state with the policy's observation in place of the robot's."""
        held, own = self._link.read(own["link"]), own | {"obs": state.obs, "progress": progress(state)}
        info = state.info | {"network": self._link.report(held), _KEY: own}
        return state.replace(obs=self._seen(held, state.obs), info=info)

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
