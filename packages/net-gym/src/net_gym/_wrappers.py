"""Wrappers that put the network between an environment and its policy."""

import os
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from net_core import EdgeConfig, NetModule, NRConfig
from net_gym._arguments import reset_mask, seeds_by_env, to_numpy, to_plain
from net_gym._driver import Address, Span, WholeSpan
from net_gym._info import Info, only_rows
from net_gym._kinds import own_autoreset_mode, refuse_device_arrays, refuse_pettingzoo
from net_gym._period import period_ms
from net_gym._spaced import SpacedLink
from net_gym._spaces import chunked


class NetworkWrapper(gymnasium.Wrapper, RecordConstructorArgs):
    """Runs the policy on a server: observations go up the network, and actions come down.

    Each is used from the first control step after it arrives. Until then it is the value of its space that
    is nearest to zero. Rewards and the ends of episodes are the trainer's, and are not delayed.
    `info["network"]` has `obs_age_s`, `obs_delay_s` and `obs_empty`, and the same for `action`.

    Args:
        env: Its spaces are arrays or discrete, or Dicts and Tuples of those.
        level: One of `net_core.LEVELS`, or "TRACE". "ORACLE" and "off" give the unwrapped rollout.
        config: An `NRConfig` or a dict of its settings. Its control period is set, and its downlink
            switched on.
        control_step_ms: The time that one step stands for. None takes the environment's `dt` or `tau`.
        distance_m: From the base station, or a site's first. From a (low, high) range, each robot draws its
            own in every episode.
        position_fn: The robot's own position [2 or 3] in metres, from `env`, before each step.
        other_robots: How many more robots share the cell, or a range. They send the same streams.
        other_bytes: Their `obs_bytes` and `action_bytes`, each a number or a range. None for the robot's.
        obs_bytes, action_bytes: The sizes on air, but for entries with a stream of their own. None for the
            arrays' own.
        default_action: Applied in each step without a fresh action, or past a chunk's end. None holds the
            last one.
        observe_ages: Add the observation's age, the age of the robot's action when it was captured, and
            `obs_empty`, then the age of each further stream with entries. A float vector grows by these, a
            Dict gains "network", and any other observation becomes a Dict of "obs" and "network". The key of
            a Dict's float vector adds them to that.
        keep_info: Pass on the environment's own `info` in every step, and not only in an episode's last. It
            is not delayed, and may reveal the state.
        obs_streams: By key of a dict observation: its stream in `config`, or None to keep it off the network.
            An entry that is left out takes the uplink stream of its own name, or else travels with the rest.
            One name is for the whole observation.
        action_stream: The downlink stream of the actions.
        edge: The server that runs the policy. The policy sees the request's entries undelayed, and its
            answer takes effect when that observation's round trip ends, or never.
        action_chunk: H. An action is then H actions, for the steps from its observation's capture on.
        server: As in `NetModule`: the address of a simulator or testbed that is then the network.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        level: str = "L2",
        config: NRConfig | Mapping[str, Any] | None = None,
        *,
        control_step_ms: float | None = None,
        distance_m: Span = 30.0,
        position_fn: Callable[[Any], Any] | None = None,
        other_robots: WholeSpan = 0,
        other_bytes: tuple[WholeSpan, WholeSpan] | None = None,
        obs_bytes: int | None = None,
        action_bytes: int | None = None,
        default_action: Any = None,
        observe_ages: bool | str = False,
        keep_info: bool = False,
        obs_streams: str | Mapping[Any, str | None] | None = None,
        action_stream: str | None = None,
        edge: EdgeConfig | Mapping[str, Any] | None = None,
        action_chunk: int | None = None,
        server: Address | None = None,
    ) -> None:
        refuse_pettingzoo(env)
        if not isinstance(env, gymnasium.Env):
            raise TypeError(
                f"env is a {type(env).__name__}, expected a gymnasium.Env. Use VectorNetworkWrapper for a "
                "vector environment, and from_gym(env) first for one of legacy Gym"
            )
        options: dict[str, Any] = {"distance_m": distance_m, "position_fn": position_fn}
        options |= {"other_robots": other_robots, "other_bytes": other_bytes, "observe_ages": observe_ages}
        options |= {"obs_bytes": obs_bytes, "action_bytes": action_bytes, "default_action": default_action}
        options |= {"obs_streams": obs_streams, "action_stream": action_stream}
        options |= {"edge": edge, "action_chunk": action_chunk, "server": server and os.fspath(server)}
        rest = {"level": level, "config": config, "control_step_ms": control_step_ms, "keep_info": keep_info}
        RecordConstructorArgs.__init__(self, **to_plain(rest | options))
        gymnasium.Wrapper.__init__(self, env)
        spaces = env.observation_space, env.action_space
        self._link = SpacedLink(
            (), *spaces, level, config, step_ms=period_ms(env, control_step_ms), **options
        )
        self.observation_space = self._link.observation_space
        if action_chunk is not None:
            self.action_space = chunked(env.action_space, action_chunk)
        self._keeps_info = keep_info or self._link.instant

    @property
    def net(self) -> NetModule:
        """The network, for its `config`, `counters` and `randomize`. Robot 0 is the environment's."""
        return self._link.net

    def close(self) -> None:
        self.net.close()
        super().close()

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        seeds = seeds_by_env(seed, 1)
        obs, info = self.env.reset(seed=seed, options=options)
        self._link.reset(np.ones(1, bool), seeds, self.env)
        return self._as_seen(obs, info, self._keeps_info)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        if not self._link.started[0]:
            raise ResetNeeded("call reset before step")
        obs, reward, terminated, truncated, info = self.env.step(self._link.open_step(self.env, action))
        self._link.close_step()
        obs, info = self._as_seen(obs, info, self._keeps_info or terminated or truncated)
        return obs, reward, terminated, truncated, info

    def _as_seen(self, obs: Any, info: Info, whole: bool) -> tuple[Any, Info]:
        self._link.capture(obs)
        report = {name: value.item() for name, value in self._link.report().items()}
        return self._link.observation(obs), (info if whole else {}) | {"network": report}


class VectorNetworkWrapper(VectorWrapper):
    """`NetworkWrapper` for a vector environment in any autoreset mode, with one engine for the whole batch.

    It takes the same arguments, and gives the results of a `SyncVectorEnv` of wrapped environments.
    `position_fn` gets the vector environment and returns [E, 2 or 3]. `default_action` is one environment's.
    """

    def __init__(
        self,
        env: VectorEnv,
        level: str = "L2",
        config: NRConfig | Mapping[str, Any] | None = None,
        *,
        control_step_ms: float | None = None,
        distance_m: Span = 30.0,
        position_fn: Callable[[Any], Any] | None = None,
        other_robots: WholeSpan = 0,
        other_bytes: tuple[WholeSpan, WholeSpan] | None = None,
        obs_bytes: int | None = None,
        action_bytes: int | None = None,
        default_action: Any = None,
        observe_ages: bool | str = False,
        keep_info: bool = False,
        obs_streams: str | Mapping[Any, str | None] | None = None,
        action_stream: str | None = None,
        edge: EdgeConfig | Mapping[str, Any] | None = None,
        action_chunk: int | None = None,
        server: Address | None = None,
    ) -> None:
        refuse_pettingzoo(env)
        if not isinstance(env, VectorEnv):
            raise TypeError(
                f"env is a {type(env).__name__}, expected a VectorEnv: use NetworkWrapper for one"
            )
        super().__init__(env)
        self._mode = own_autoreset_mode(env)
        metadata = {key: value for key, value in env.metadata.items() if key not in ("torch", "jax")}
        self.metadata = metadata | {"autoreset_mode": self._mode}
        self._link = SpacedLink(
            (env.num_envs,),
            env.single_observation_space,
            env.single_action_space,
            level,
            config,
            step_ms=period_ms(env, control_step_ms),
            distance_m=distance_m,
            position_fn=position_fn,
            other_robots=other_robots,
            other_bytes=other_bytes,
            obs_bytes=obs_bytes,
            action_bytes=action_bytes,
            default_action=default_action,
            observe_ages=observe_ages,
            obs_streams=obs_streams,
            action_stream=action_stream,
            edge=edge,
            action_chunk=action_chunk,
            server=server,
        )
        if action_chunk is not None:
            self.single_action_space = chunked(env.single_action_space, action_chunk)
            self.action_space = batch_space(self.single_action_space, env.num_envs)
        if observe_ages:
            self.single_observation_space = self._link.observation_space
            self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        self._keeps_info = keep_info or self._link.instant
        self._ended = np.zeros(env.num_envs, bool)

    @property
    def net(self) -> NetModule:
        """The network, for its `config`, `counters` and `randomize`. Robot 0 is each environment's."""
        return self._link.net

    def close(self, **kwargs: Any) -> None:
        self.net.close()
        super().close(**kwargs)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        seeds, chosen = seeds_by_env(seed, self.num_envs), reset_mask(options, self.num_envs)
        obs, info = self.env.reset(seed=seed, options=options)
        refuse_device_arrays(self.env, obs)
        self._link.reset(chosen, seeds, self.env)
        self._ended &= ~chosen
        self._link.capture(obs)
        return self._link.observation(obs), self._info(info if self._keeps_info else {}, chosen)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        link = self._link
        if not link.started.all():
            raise ResetNeeded("call reset before step")
        obs, rewards, terminated, truncated, info = self.env.step(link.open_step(self.env, actions))
        link.close_step()
        ended, final = to_numpy(terminated | truncated), {}
        if self._mode is AutoresetMode.SAME_STEP and ended.any():
            final = self._final(obs, info, ended)
            link.reset(ended, {}, self.env)
        elif self._mode is AutoresetMode.NEXT_STEP and self._ended.any():
            link.reset(self._ended, {}, self.env)  # this was their reset, so what they just sent never was
        self._ended = ended
        link.capture(obs)
        info = self._info(self._passed(info, ended), np.ones_like(ended)) | final
        return link.observation(obs), rewards, terminated, truncated, info

    def _passed(self, info: Info, ended: np.ndarray) -> Info:
        """The part of a step's `info` that cannot help the policy: that of the episodes that `ended`."""
        if self._keeps_info:
            return info
        if self._mode is AutoresetMode.SAME_STEP:  # these rows are the next episode's, but for the statistics
            info = {key: info[key] for key in ("episode", "_episode") if key in info}
        return only_rows(info, ended) if ended.any() else {}

    def _info(self, info: Info, rows: np.ndarray) -> Info:
        """`info` with the network's report for `rows`, in Gymnasium's masked form."""
        report = {}
        for name, values in self._link.report().items():
            report[name] = rows * values.astype({"b": bool, "i": int, "f": float}[values.dtype.kind])
            report[f"_{name}"] = rows.copy()
        return info | {"network": report, "_network": rows.copy()}

    def _final(self, obs: Any, info: Info, ended: np.ndarray) -> Info:
        """The last observation and info of the episodes that ended in this step."""
        link, final_obs = self._link, np.full(self.num_envs, None)
        space = self.env.single_observation_space
        rows = list(iterate(self.env.observation_space, obs))
        for env in np.flatnonzero(ended):
            rows[env] = info["final_obs"][env]
        last: Any = create_empty_array(space, self.num_envs)
        last = concatenate(space, rows, last)
        link.capture(last)
        seen = list(iterate(self.observation_space, link.observation(last)))
        for env in np.flatnonzero(ended):
            final_obs[env] = link.on_time(rows[env]) if link.instant else deepcopy(seen[env])
        final_info = self._info(info.get("final_info", {}), ended)
        return {
            "final_obs": final_obs,
            "_final_obs": ended.copy(),
            "final_info": final_info,
            "_final_info": ended.copy(),
        }
