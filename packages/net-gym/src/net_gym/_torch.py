"""Puts the network between a batched torch environment and its policy, on the environment's own device."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from net_core import EdgeConfig, NetModule, NRConfig
from net_gym import _batched
from net_gym._arguments import seeds_by_env
from net_gym._driver import Address, Driver, Span, WholeSpan, checked_position_fn, mapped
from net_gym._kinds import refuse_pettingzoo
from net_gym._period import period_ms

_SPACES = "single_observation_space", "observation_space", "single_action_space", "action_space"


class TorchNetworkWrapper:
    """`NetworkWrapper` for E environments in tensors. It adds no host sync to a step, and keeps their API.

    That may be Gymnasium's, as in Isaac Lab and mjlab, rsl-rl's `VecEnv`, or that of VMAS. The wrapper asks
    for an observation when it is built, by `get_observations` or else by `reset`. Entries of a dict whose
    keys start with "critic", "privileged" or "teacher" stay off the network. The info passes whole, and gains
    "network", in tensors [E] or [E, A]. `NetworkWrapper` describes the other arguments.

    Args:
        control_step_ms: None takes the environment's `step_dt` or `dt`, or its `world`'s.
        num_agents: A, if axis 1 of every observation and action splits evenly among agents. A list, or a
            dict by the agents' names, has an agent for each of its values, which may differ in shape.
        position_fn: Positions [E, 2 or 3] in metres, or [E, A, 2 or 3], from `env` before each step.
        default_action: One environment's.
        autoreset_mode: When the environment restarts an episode that has ended. None takes that of its
            `metadata`, or else "SameStep", or "Disabled" if it has `reset_at`.
        backend, server: As in `NetModule`.
    """

    def __init__(
        self,
        env: Any,
        level: str = "L2",
        config: NRConfig | Mapping[str, Any] | None = None,
        *,
        control_step_ms: float | None = None,
        num_agents: int | None = None,
        distance_m: Span = 30.0,
        position_fn: Callable[[Any], torch.Tensor] | None = None,
        other_robots: WholeSpan = 0,
        other_bytes: tuple[WholeSpan, WholeSpan] | None = None,
        obs_bytes: int | list[int] | None = None,
        action_bytes: int | list[int] | None = None,
        default_action: Any = None,
        observe_ages: bool | str = False,
        obs_streams: str | Mapping[Any, str | None] | None = None,
        action_stream: str | None = None,
        edge: EdgeConfig | Mapping[str, Any] | None = None,
        action_chunk: int | None = None,
        autoreset_mode: AutoresetMode | str | None = None,
        backend: str = "auto",
        server: Address | None = None,
    ) -> None:
        refuse_pettingzoo(env)
        vars(self)["env"] = env
        self._position_fn, self._mode = (
            checked_position_fn(position_fn),
            _batched.autoreset_mode(env, autoreset_mode),
        )
        self._observe_ages, self._action_chunk = observe_ages, action_chunk
        with torch.inference_mode(False):  # the state must stay writable in either mode
            obs = _batched.first_observation(env)
            self._names, first = _batched.agent_names(env, obs), _batched.tensors_of(obs)[0]
            example = mapped(lambda x: torch.zeros_like(x[0]), self._listed(obs))
            self._blank = _batched.blank_action(_batched.action_space(env, self._names), first.device)
            if isinstance(example, list) and num_agents not in (None, len(example)):
                raise ValueError(f"num_agents is {num_agents}, but the observation has {len(example)}")
            self._driver = Driver(
                level,
                config,
                len(first),
                example,
                self._blank,
                device=first.device,
                backend=backend,
                server=server,
                step_ms=period_ms(env, control_step_ms, "step_dt"),
                num_agents=num_agents,
                distance_m=distance_m,
                other_robots=other_robots,
                other_bytes=other_bytes,
                obs_bytes=obs_bytes,
                action_bytes=action_bytes,
                default_action=None
                if default_action is None
                else _like(self._listed(default_action), self._blank),
                observe_ages=bool(observe_ages),
                obs_streams=obs_streams,
                action_stream=action_stream,
                edge=edge,
                action_chunk=action_chunk,
                off_network=("critic", "privileged", "teacher"),
            )
            self._link, everyone = self._driver.link, self.net.env_mask(None)
            if server is None:
                self._link.try_load(first.device, backend, moving=position_fn is not None)
            self._ended = ~everyone
            self._driver.reset(everyone, self._seeds(torch.initial_seed(), spread=True))
            self._seen = self._capture(obs)
            self._example = mapped(lambda x: x[0], self._seen)

    @property
    def net(self) -> NetModule:
        """The network, for its `config`, `counters` and `randomize`. Its first robots are the agents."""
        return self._driver.net

    @property
    def num_actions(self) -> int:
        """For rsl-rl: a chunk's actions lie end to end."""
        return self.env.num_actions * int(self._action_chunk or 1)

    def get_observations(self) -> Any:
        """What the policy has now."""
        return self._seen

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        """The environment's `reset`. A `seed` seeds the network too.

        Some environments alone are chosen by `env_ids`, or by "reset_mask" or "env_idx" among the `options`.
        """
        if args:
            raise TypeError("reset takes keywords alone, such as seed=0")
        options = kwargs.get("options") or {}
        ids = next(
            (
                x
                for x in (kwargs.get("env_ids"), *map(options.get, ("reset_mask", "env_idx")))
                if x is not None
            ),
            None,
        )
        mask, seeds = self.net.env_mask(ids), self._seeds(kwargs.get("seed"))
        if seeds and ids is not None:
            seeds = {env: seeds[env] for env in mask.nonzero()[:, 0].tolist() if env in seeds}
        _refuse_returns(kwargs)
        return self._restarted(self.env.reset(**kwargs), mask, seeds)

    def reset_at(self, index: int) -> Any:
        """VMAS's reset of one environment."""
        mask = self.net.env_mask(slice(index, index + 1))
        return self._restarted(self.env.reset_at(index), mask, {})

    def step(self, action: Any) -> Any:
        driver, link = self._driver, self._link
        position_m = None if self._position_fn is None else self._position_fn(self.env).detach()
        sent = self._listed(action)
        applied = driver.open_step(self._obs, mapped(torch.detach, self._unsqueezed(sent)), position_m)
        if link.instant and not self._action_chunk:  # with its gradient
            applied = sent
        result = self.env.step(self._named(applied))
        obs, _, *flags, info = result
        driver.close_step()
        ended = _batched.ended_rows(flags)
        if self._mode is AutoresetMode.SAME_STEP:
            if isinstance(info, Mapping) and "final_obs" in info:
                info = {**info, "final_obs": self._as_seen(info["final_obs"])}
            driver.reset(ended)
        elif self._mode is AutoresetMode.NEXT_STEP:
            driver.reset(self._ended)  # this was their reset, so what they just sent never was
            self._ended = ended
        self._seen = self._capture(obs)
        return type(result)((self._seen, result[1], *flags, self._with_report(info)))

    def _seeds(self, seed: Any, spread: bool = False) -> dict[int, int]:
        """`spread` keeps apart the processes of a run, whose seeds count up as the environments' do."""
        if spread:
            seed = int(np.random.default_rng(seed).integers(2**63))
        return seeds_by_env(seed, self.net.num_envs)

    def _restarted(self, result: Any, mask: torch.Tensor, seeds: dict[int, int]) -> Any:
        obs, info = _batched.split_reset(result)
        self._driver.reset(mask, seeds)
        self._ended = self._ended & ~mask
        self._seen = self._capture(obs)
        return self._seen if info is None else (self._seen, self._with_report(info))

    def _capture(self, obs: Any) -> Any:
        """Keep the robots' observation to send in the next step, and return the policy's."""
        self._obs = mapped(lambda x: x.detach().clone(), self._listed(obs))  # a simulator may refill its own
        return self._as_seen(obs)

    def _as_seen(self, obs: Any) -> Any:
        if self._link.instant and not self._observe_ages:
            return obs
        seen = self._link.observe(self._driver.held, self._listed(obs))
        if self._observe_ages:
            entry = self._observe_ages if isinstance(self._observe_ages, str) else None
            seen = self._link.with_ages(self._driver.held, seen, entry)
        if hasattr(obs, "batch_size"):  # a TensorDict
            return type(obs)(seen, batch_size=obs.batch_size, device=obs.device)
        return self._named(seen)

    def _with_report(self, info: Any) -> Any:
        """VMAS has an info for each agent."""
        report = self._link.report(self._driver.held)
        if isinstance(info, Mapping) and (self._names is None or set(info) != set(self._names)):
            return {**info, "network": report}
        own = [{name: x[:, agent] for name, x in report.items()} for agent in range(len(info))]
        return self._named([{**x, "network": ours} for x, ours in zip(self._listed(info), own, strict=True)])

    def _unsqueezed(self, action: Any) -> Any:
        """VMAS takes a discrete action as [E] or as [E, 1], and samples the latter."""
        if self._action_chunk or not isinstance(action, list) or len(action) != len(self._blank):
            return action
        pairs = zip(action, self._blank, strict=True)
        return [
            x[:, 0] if torch.is_tensor(x) and (x.shape[1:], blank.dim()) == ((1,), 0) else x
            for x, blank in pairs
        ]

    def _listed(self, value: Any) -> Any:
        """A value by agent as a list, and any other mapping as a dict: a TensorDict iterates over rows."""
        if self._names is not None and isinstance(value, Mapping):
            if missing := [name for name in self._names if name not in value]:
                raise ValueError(f"there is no value for {missing}, expected one for each agent")
            return [value[name] for name in self._names]
        if isinstance(value, Mapping):
            return dict(value.items())
        return list(value) if isinstance(value, tuple) else value

    def _named(self, value: Any) -> Any:
        return value if self._names is None else dict(zip(self._names, value, strict=True))

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self.env, name)
        if name not in _SPACES or not (self._action_chunk if "action" in name else self._observe_ages):
            return value
        if "action" in name:
            chunk = mapped(lambda x: x.expand(int(self._action_chunk or 1), *x.shape), self._blank)
        space = _batched.box_like(self._named(chunk) if "action" in name else self._example)
        is_batched = not name.startswith("single") and hasattr(self.env, f"single_{name}")
        return batch_space(space, self.net.num_envs) if is_batched else space

    def __setattr__(self, name: str, value: Any) -> None:
        """rsl-rl sets `episode_length_buf`."""
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            setattr(self.env, name, value)


def _like(value: Any, blank: Any) -> Any:
    """Numbers as tensors on the device of `blank`, which nests alike."""
    if isinstance(blank, torch.Tensor):
        return torch.as_tensor(value).to(blank.device)
    if isinstance(blank, Mapping):
        return {key: _like(part, blank[key]) for key, part in value.items()}
    if len(value) != len(blank):
        raise ValueError(
            f"default_action has {len(value)} values, expected one for each of {len(blank)} agents"
        )
    return list(map(_like, value, blank))


def _refuse_returns(kwargs: Mapping[str, Any]) -> None:
    if odd := [name for name in kwargs if name.startswith("return_")]:
        raise TypeError(f"reset takes no {odd[0]} here: it returns the observation as the policy has it")
