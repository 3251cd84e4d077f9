"""What the simulators in torch share."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import torch

from fleet_envs._checkpoint import Checkpoint
from fleet_envs._episodes import Episodes, Recorder, Snapshot
from fleet_envs._policy import Policy
from fleet_envs._setup import EVALUATION, Plan, Setup, derived_seed
from fleet_envs._simulators import OnRound, OnSteps, ignore
from fleet_envs._tasks.protocol import Task
from net_core import NetModule

if TYPE_CHECKING:
    from fleet_envs._torch.ppo import Trainer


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

    def snapshot(self) -> Snapshot:
        """The last step, for a `Recorder`."""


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


class TorchSimulator(ABC):
    """A `Simulator` that evaluates on `fleets`, and trains with rsl-rl."""

    def __init__(self, name: str, setup: Setup, plan: Plan | None, fleets: Fleets) -> None:
        self._setup, self._plan, self._fleets = setup, plan, fleets
        device = fleets.network.device
        device_name = "cpu" if device.type == "cpu" else torch.cuda.get_device_name(device)
        processes = world()[1]
        self.title = f"{name} on {device_name}" + f", {processes} processes" * (processes > 1)
        backend = None if setup.level == "off" else fleets.network.backend
        self.facts: dict[str, Any] = {"backend": backend, "device": device_name}
        self.evaluation_steps = math.ceil(setup.episodes / fleets.num_envs) * fleets.task.episode_steps

    @torch.inference_mode()  # as rsl-rl may step the same fleets
    def evaluate(self, policy: Policy | None, on_steps: OnSteps = ignore) -> Episodes:
        fleets, task, episodes = self._fleets, self._fleets.task, self._setup.episodes
        act, recorder = policy or task.scripted_policy, Recorder(episodes)
        for first in range(0, episodes, fleets.num_envs):
            # From -1, so that no restart wipes the last step's results.
            fleets.restart(
                derived_seed(self._setup.seed, EVALUATION, first), torch.full((fleets.num_envs,), -1)
            )
            for _ in range(task.episode_steps):
                action = act(fleets.observe())
                if self._setup.send is not None:
                    action[..., -1] = self._setup.send
                fleets.step(action)
                recorder.add({name: x.numpy(force=True)[None] for name, x in fleets.snapshot().items()})
                on_steps(1)
            recorder.end_batch({name: n.numpy(force=True) for name, n in fleets.network.counters().items()})
        return recorder.episodes()

    @abstractmethod
    def _make_trainer(self, plan: Plan) -> "Trainer": ...

    @cached_property
    def trainer(self) -> "Trainer":
        assert self._plan is not None, "the simulator was opened without a plan"
        return self._make_trainer(self._plan)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.trainer.restore(checkpoint)

    def train(self, on_round: OnRound = ignore) -> Policy:
        return self.trainer.train(on_round if world()[0] == 0 else ignore)

    def export(self, folder: Path) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        pass
