"""Puts the agents of a PettingZoo parallel environment in one cell."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.error import ResetNeeded
from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

from net_core import EdgeConfig, NetModule, NRConfig
from net_gym._arguments import seeds_by_env, to_numpy, with_first_seeds
from net_gym._driver import Address, Driver, Span, WholeSpan, checked_position_fn, mapped
from net_gym._period import period_ms
from net_gym._spaces import Codec, chunked, space_with_ages, with_ages

ByAgent = dict[Any, Any]


class ParallelNetworkWrapper(BaseParallelWrapper):
    """Gives each of `possible_agents` a radio in one shared cell. An agent that is not live is silent.

    Each agent's observations go up to a server and its actions come down, as in `NetworkWrapper`, which
    describes the other arguments. Its report is `infos[agent]["network"]`. `state()` is the trainer's.

    Args:
        env: A `ParallelEnv`. Its agents may differ in their spaces.
        control_step_ms: None takes the `dt` of the environment, or of its `world`.
        position_fn: Each live agent's position [2 or 3] in metres, in a dict, from `env` before each step.
        obs_bytes, action_bytes, default_action: One for all, or a dict with each agent's.
        on_board: The policies run on the robots, so actions apply at once. An observation becomes a Dict of
            "own", undelayed, and "others", a Tuple of the other agents' observations as the network has
            delivered them, in the order of `possible_agents`. `observe_ages` adds "network": for each of
            those, its age in seconds and whether nothing has arrived yet.
    """

    def __init__(
        self,
        env: ParallelEnv,
        level: str = "L2",
        config: NRConfig | Mapping[str, Any] | None = None,
        *,
        control_step_ms: float | None = None,
        distance_m: Span = 30.0,
        position_fn: Callable[[Any], Mapping[Any, Any]] | None = None,
        other_robots: WholeSpan = 0,
        other_bytes: tuple[WholeSpan, WholeSpan] | None = None,
        obs_bytes: int | Mapping[Any, int] | None = None,
        action_bytes: int | Mapping[Any, int] | None = None,
        default_action: Any = None,
        observe_ages: bool | str = False,
        keep_info: bool = False,
        obs_streams: str | Mapping[Any, str | None] | None = None,
        action_stream: str | None = None,
        edge: EdgeConfig | Mapping[str, Any] | None = None,
        action_chunk: int | None = None,
        on_board: bool = False,
        server: Address | None = None,
    ) -> None:
        if not isinstance(env, ParallelEnv):
            raise TypeError(
                f"env is a {type(env).__name__}, expected a PettingZoo ParallelEnv. Build it with "
                "parallel_env(), or convert it with pettingzoo.utils.aec_to_parallel"
            )
        if not getattr(env, "possible_agents", None):
            raise ValueError("env has no possible_agents, expected every agent that can need a radio")
        super().__init__(env)
        self._names = names = list(env.possible_agents)
        self._position_fn, self._on_board = checked_position_fn(position_fn), on_board
        self._ages_at = observe_ages if isinstance(observe_ages, str) else bool(observe_ages)
        self._obs_codecs = [Codec(f"obs[{name!r}]", env.observation_space(name)) for name in names]
        self._action_codecs = [Codec(f"actions[{name!r}]", env.action_space(name)) for name in names]
        if default_action is not None:
            by_agent = isinstance(default_action, Mapping) and default_action.keys() & set(names)
            each = self._each("default_action", default_action) if by_agent else [default_action] * len(names)
            default_action = [codec.pack(one) for codec, one in zip(self._action_codecs, each, strict=True)]
        self._driver = Driver(
            level,
            config,
            1,
            [codec.blank for codec in self._obs_codecs],
            [codec.blank for codec in self._action_codecs],
            step_ms=period_ms(env, control_step_ms),
            distance_m=distance_m,
            other_robots=other_robots,
            other_bytes=other_bytes,
            obs_bytes=self._each("obs_bytes", obs_bytes),
            action_bytes=self._each("action_bytes", action_bytes),
            default_action=default_action,
            observe_ages=bool(observe_ages),
            obs_streams=obs_streams,
            action_stream=action_stream,
            edge=edge,
            action_chunk=action_chunk,
            on_board=on_board,
            server=server,
        )
        self._link, self._action_axes = (
            self._driver.link,
            () if action_chunk is None else (int(action_chunk),),
        )
        self.observation_spaces = {name: self._seen_space(name) for name in names}
        self.action_spaces = {name: chunked(env.action_space(name), action_chunk) for name in names}
        self._keeps_info = keep_info or on_board or self._link.instant
        self._started = np.zeros(1, bool)

    def _each(self, what: str, value: Any) -> Any:
        """A dict by agent as a list."""
        if not isinstance(value, Mapping):
            return value
        if odd := value.keys() ^ set(self._names):
            raise ValueError(
                f"{what} and possible_agents differ in {sorted(map(str, odd))}, expected one each"
            )
        return [value[name] for name in self._names]

    def _seen_space(self, agent: Any) -> Space:
        own = self.env.observation_space(agent)
        if not self._on_board:
            return space_with_ages(own, self._link.num_ages, self._ages_at) if self._ages_at else own
        others = spaces.Tuple([self.env.observation_space(name) for name in self._names if name != agent])
        parts: list[tuple[str, Space]] = [("own", own), ("others", others)]
        if isinstance(self._ages_at, str):
            raise ValueError(f"observe_ages is {self._ages_at!r}, expected True or False with on_board")
        if self._ages_at:
            high = np.tile(np.array([np.finfo(np.float32).max, 1], np.float32), (len(others), 1))
            parts.append(("network", spaces.Box(np.zeros_like(high), high)))
        return spaces.Dict(parts)

    @property
    def net(self) -> NetModule:
        """The network, for its `config`, `counters` and `randomize`. Its first robots are the agents."""
        return self._driver.net

    def close(self) -> None:
        self.net.close()
        super().close()

    def observation_space(self, agent: Any) -> Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: Any) -> Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[ByAgent, ByAgent]:
        chosen = np.ones(1, bool)
        seeds = with_first_seeds(seeds_by_env(seed, 1), chosen, self._started, None)
        obs, infos = self.env.reset(seed=seed, options=options)
        self._driver.reset(chosen, seeds)
        self._started |= chosen
        self._obs = [mapped(lambda array: array[None], codec.blank) for codec in self._obs_codecs]
        self._position_m = np.zeros((1, len(self._names), 3))
        return self._as_seen(obs, infos, {})

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self._started[0]:
            raise ResetNeeded("call reset before step")
        live = set(self.env.agents)
        if missing := live - actions.keys():
            raise ValueError(
                f"actions has none for {sorted(map(str, missing))}, expected one for each live agent"
            )
        sent = [
            mapped(lambda array: array[None], codec.pack(actions[name], self._action_axes))
            if name in live
            else None
            for name, codec in zip(self._names, self._action_codecs, strict=True)
        ]
        active = np.array([[name in live for name in self._names]])
        position_m = self._positions(live)
        applied = self._driver.open_step(self._obs, sent, position_m, active)
        obs, rewards, terminated, truncated, infos = self.env.step(
            {
                name: codec.unpack(_first_row(action))
                for name, codec, action in zip(self._names, self._action_codecs, applied, strict=True)
                if name in live
            }
        )
        self._driver.close_step()
        self._position_m = self._position_m if position_m is None else position_m
        ended = {name: done or truncated.get(name) for name, done in terminated.items()}
        obs, infos = self._as_seen(obs, infos, ended)
        return obs, rewards, terminated, truncated, infos

    def _positions(self, live: set) -> np.ndarray | None:
        """[1, A, 3]. An agent that has left stays where it was, while its last messages drain."""
        if self._position_fn is None:
            return None
        given, position_m = self._position_fn(self.env), self._position_m.copy()
        if not isinstance(given, Mapping) or live - given.keys():
            raise ValueError(
                f"position_fn returned {given!r}, expected a dict with each live agent's position"
            )
        for agent, name in enumerate(self._names):
            if name in live:
                if (own_m := to_numpy(given[name])).shape not in ((2,), (3,)):
                    raise ValueError(
                        f"position_fn returned shape {own_m.shape} for {name!r}, expected (2,) or (3,)"
                    )
                position_m[0, agent] = np.append(own_m, 0)[:3]
        return position_m

    def _as_seen(self, obs: ByAgent, infos: ByAgent, ended: ByAgent) -> tuple[ByAgent, ByAgent]:
        """Keys that are no agent's pass as they are."""
        link, held, codecs = self._link, self._driver.held, self._obs_codecs
        present = [(agent, name) for agent, name in enumerate(self._names) if name in obs]
        for agent, name in present:
            self._obs[agent] = mapped(lambda array: array[None], codecs[agent].pack(obs[name]))
        seen = link.peers(held, self._obs) if self._on_board else link.observe(held, self._obs)
        ages, report = link.ages(held)[0] if self._ages_at else None, link.report(held)
        obs, infos = dict(obs), dict(infos)
        for agent, name in present:
            if self._on_board:
                pairs = zip(codecs[:agent] + codecs[agent + 1 :], seen[agent], strict=True)
                obs[name] = {
                    "own": obs[name],
                    "others": tuple(codec.unpack(_first_row(x)) for codec, x in pairs),
                }
                obs[name] |= {} if ages is None else {"network": ages[agent]}
            else:
                obs[name] = obs[name] if link.instant else codecs[agent].unpack(_first_row(seen[agent]))
                if ages is not None:
                    obs[name] = with_ages(
                        self.env.observation_space(name), obs[name], ages[agent], self._ages_at
                    )
            own = {
                key: x[0, agent].item() if x.ndim == 2 else x[0, agent].copy() for key, x in report.items()
            }
            infos[name] = {
                **(infos.get(name, {}) if self._keeps_info or ended.get(name) else {}),
                "network": own,
            }
        return obs, infos


def _first_row(value: Any) -> Any:
    return mapped(lambda array: np.array(array[0]), value)
