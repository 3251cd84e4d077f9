"""What the adapters ask of a batched fleet task."""

from __future__ import annotations  # Box takes a parameter only in recent Gymnasium

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import torch
from gymnasium.spaces import Box


class Fleet(Protocol):
    """E independent environments of R like robots, in torch. It has no time limit and never resets itself.

    Attributes:
        robot_observation_space, robot_action_space: One robot's, of shapes (O,) and (A,), in float32.
        dt: The control period in seconds.
        capturable: Whether a CUDA graph may record `step` and `reset`: they update their state in place,
            never sync, and launch the same kernels each time.
    """

    num_envs: int
    num_robots: int
    device: torch.device
    robot_observation_space: Box[Any]
    robot_action_space: Box[Any]
    dt: float
    capturable: bool

    def seed(self, seeds: Mapping[int, int]) -> None:
        """Give these environments 64-bit seeds, which alone decide the episodes from their next reset on."""

    def reset(self, mask: torch.Tensor) -> None:
        """Start the next episode where `mask` [E] is true."""

    def step(self, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, dict[str, torch.Tensor]]:
        """Apply `action` [E, R, A]. Returns new tensors: reward [E, R], terminated [E], infos [E, ...]."""

    def observe(self) -> torch.Tensor:
        """The observation [E, R, O] in a new tensor. It has no effect."""

    def render(self, env: int) -> np.ndarray:
        """One environment as an image [height, width, 3] of uint8."""
