"""A fleet with time limits, seeds and checked actions: what its three adapters share."""

from typing import Any

import numpy as np
import torch
from gymnasium import Env
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box
from gymnasium.vector import VectorEnv

from net_gym._arguments import Seeds, check_count, to_numpy, with_first_seeds
from net_gym._fleet import Fleet

Tensors = dict[str, torch.Tensor]


class Episodes:
    """Counts each environment's steps. All state changes in place, so a CUDA graph can record it.

    Attributes:
        ended: [E], whether the episode is over and has not been reset.
    """

    def __init__(self, fleet: Fleet, max_episode_steps: int | None, render_mode: str | None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode is {render_mode!r}, expected None or 'rgb_array'")
        self.fleet = fleet
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 1 / fleet.dt}
        self._limit = (
            2**62 if max_episode_steps is None else check_count("max_episode_steps", max_episode_steps, 1)
        )
        self.started = np.zeros(fleet.num_envs, bool)
        with torch.inference_mode(False):
            self._steps = torch.zeros(fleet.num_envs, dtype=torch.int64, device=fleet.device)
            self.ended = torch.zeros_like(self._steps, dtype=torch.bool)

    def start(self, chosen: np.ndarray, seeds: Seeds, owner: Env | VectorEnv | None = None) -> None:
        """`restart`, from the host and with seeds. A first episode without one takes that of `owner`."""
        if seeds := with_first_seeds(seeds, chosen, self.started, owner):
            self.fleet.seed(seeds)
        self.restart(torch.tensor(chosen, device=self.fleet.device))
        self.started |= chosen

    def restart(self, mask: torch.Tensor) -> None:
        self.fleet.reset(mask)
        self._steps.masked_fill_(mask, 0)
        self.ended.logical_and_(~mask)

    def checked(self, action: Any, shape: tuple[int, ...]) -> torch.Tensor:
        """An action of this shape as [E, R, A] on the device. Values are checked where that needs no sync."""
        if not self.started.all():
            raise ResetNeeded("call reset before step")
        if not isinstance(action, torch.Tensor):
            action = torch.from_numpy(np.array(action, np.float32))
        if action.shape != shape:
            raise ValueError(f"action has shape {tuple(action.shape)}, expected {shape}")
        if action.is_cpu and not action.isfinite().all():
            raise ValueError(f"action has {to_numpy(action[~action.isfinite()])[0]}, expected finite values")
        fleet = self.fleet
        return action.detach().to(fleet.device, torch.float32).reshape(fleet.num_envs, fleet.num_robots, -1)

    def step(self, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, Tensors]:
        """Reward [E, R], terminated and truncated [E], and the fleet's infos."""
        reward, terminated, info = self.fleet.step(action)
        truncated = self._steps.add_(1) >= self._limit
        self.ended.copy_(terminated | truncated)
        return reward, terminated, truncated, info


def single(fleet: Fleet, max_episode_steps: int | None, render_mode: str | None) -> Episodes:
    if fleet.num_envs != 1:
        raise ValueError(
            f"fleet has {fleet.num_envs} environments, expected 1: use FleetVectorEnv for a batch"
        )
    return Episodes(fleet, max_episode_steps, render_mode)


def flat_space(robot_space: Box, num_robots: int) -> Box:
    """The robots' vectors end to end."""
    return Box(np.tile(robot_space.low, num_robots), np.tile(robot_space.high, num_robots))


def first_row(tensor: torch.Tensor) -> Any:
    """The first environment's value, as a Python number or a NumPy array of its own."""
    return tensor[0].item() if tensor.dim() == 1 else to_numpy(tensor[0]).copy()
