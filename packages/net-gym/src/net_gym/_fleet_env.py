"""One fleet as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from net_gym._arguments import seeds_by_env
from net_gym._episodes import first_row, flat_space, single
from net_gym._fleet import Fleet


class FleetEnv(gymnasium.Env):
    """One agent drives all robots of a fleet with one environment.

    Observations and actions are flat, robot by robot. The reward is the mean of `info["robot_reward"]`.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self, fleet: Fleet, *, max_episode_steps: int | None = None, render_mode: str | None = None
    ) -> None:
        self._episodes = single(fleet, max_episode_steps, render_mode)
        self.fleet, self.dt = fleet, fleet.dt
        self.metadata, self.render_mode = self._episodes.metadata, render_mode
        self.observation_space = flat_space(fleet.robot_observation_space, fleet.num_robots)
        self.action_space = flat_space(fleet.robot_action_space, fleet.num_robots)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._episodes.start(np.ones(1, bool), seeds_by_env(seed, 1), self)
        return first_row(self.fleet.observe().flatten(1)), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action = self._episodes.checked(action, self.action_space.shape or ())
        reward, terminated, truncated, info = self._episodes.step(action)
        obs = first_row(self.fleet.observe().flatten(1))
        info = {name: first_row(value) for name, value in (info | {"robot_reward": reward}).items()}
        return obs, first_row(reward.mean(1)), first_row(terminated), first_row(truncated), info

    def render(self) -> Any:
        return None if self.render_mode is None else self.fleet.render(0)
