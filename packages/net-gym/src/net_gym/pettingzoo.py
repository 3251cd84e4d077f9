"""Any PettingZoo parallel environment on the network, and one fleet as such an environment.

This needs `pip install pettingzoo`.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box
from pettingzoo import ParallelEnv

from net_gym._arguments import seeds_by_env, to_numpy
from net_gym._episodes import first_row, flat_space, single
from net_gym._fleet import Fleet
from net_gym._parallel import ParallelNetworkWrapper

__all__ = ["FleetParallelEnv", "ParallelNetworkWrapper"]

ByAgent = dict[str, Any]


class FleetParallelEnv(ParallelEnv):
    """Each robot of a fleet with one environment is an agent: "robot_0", "robot_1", ...

    An agent has its own observation and reward, and a copy of the fleet's info. All finish together.
    """

    def __init__(
        self, fleet: Fleet, *, max_episode_steps: int | None = None, render_mode: str | None = None
    ) -> None:
        self._episodes = single(fleet, max_episode_steps, render_mode)
        self.fleet, self.render_mode = fleet, render_mode
        self.metadata = self._episodes.metadata | {"name": type(fleet).__name__, "is_parallelizable": True}
        self.possible_agents = [f"robot_{robot}" for robot in range(fleet.num_robots)]
        self.agents: list[str] = []
        self.observation_spaces = {
            agent: deepcopy(fleet.robot_observation_space) for agent in self.possible_agents
        }
        self.action_spaces = {agent: deepcopy(fleet.robot_action_space) for agent in self.possible_agents}
        self.state_space = flat_space(fleet.robot_observation_space, fleet.num_robots)

    def observation_space(self, agent: str) -> Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Box:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        self._episodes.start(np.ones(1, bool), seeds_by_env(seed, 1))
        self.agents = list(self.possible_agents)
        return self._by_agent(first_row(self.fleet.observe())), {agent: {} for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        agents, shape = self.agents, self.fleet.robot_action_space.shape
        if not agents:
            raise ResetNeeded("no agent is live: call reset before step")
        if odd := actions.keys() ^ set(agents):
            raise ValueError(f"actions and live agents differ in {sorted(map(str, odd))}, expected one each")
        rows = [to_numpy(actions[agent]) for agent in agents]
        for agent, row in zip(agents, rows, strict=True):
            if row.shape != shape:
                raise ValueError(f"actions[{agent!r}] has shape {row.shape}, expected {shape}")
        reward, *ends, info = self._episodes.step(self._episodes.checked(rows, (len(agents), *shape)))
        terminated, truncated = map(first_row, ends)
        if terminated or truncated:
            self.agents = []
        fleet_info = {name: first_row(value) for name, value in info.items()}
        return (
            self._by_agent(first_row(self.fleet.observe())),
            self._by_agent(reward[0].tolist()),
            dict.fromkeys(agents, terminated),
            dict.fromkeys(agents, truncated),
            {agent: deepcopy(fleet_info) for agent in agents},
        )

    def state(self) -> np.ndarray:
        """All observations end to end, for a central critic."""
        return first_row(self.fleet.observe().flatten(1))

    def render(self) -> np.ndarray | None:
        return None if self.render_mode is None else self.fleet.render(0)

    def _by_agent(self, rows: Any) -> ByAgent:
        return dict(zip(self.possible_agents, rows, strict=True))
