"""Fleets in torch as a learner steps them, and this process's share of them."""

from typing import Protocol

import torch

from fleet_envs.tasks._protocol import Task
from net_core import NetModule


class Fleets(Protocol):
    """E fleets that restart by themselves. Fleet i has the global id `offset + i`, which keys its draws."""

    task: Task
    network: NetModule
    num_envs: int
    offset: int

    def restart(self, seed: int, first_step: torch.Tensor) -> None:
        """Start every fleet anew. Its time limit counts on from `first_step` [E]."""

    def observe(self) -> torch.Tensor:
        """[E, R, robot_observation_size]."""

    def step(self, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Reward [E, R], terminated [E] and truncated [E], for `action` [E, R, robot_action_size]."""


def world() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    if not torch.distributed.is_initialized():
        return 0, 1
    return torch.distributed.get_rank(), torch.distributed.get_world_size()


def own_device() -> str:
    return f"cuda:{torch.cuda.current_device()}" if torch.cuda.is_available() else "cpu"


def own_share(envs: int) -> tuple[int, int]:
    """How many of `envs` fleets this process holds, and the id of its first."""
    rank, processes = world()
    return envs // processes, rank * (envs // processes)
