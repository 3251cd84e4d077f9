"""What the simulators in torch share."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from fleet_envs._cli.simulators.base import ignore
from fleet_envs._learn.checkpoint import Checkpoint
from fleet_envs._learn.fleets import world
from fleet_envs._learn.plan import OnRound, Plan
from fleet_envs._learn.policy import Policy
from fleet_envs._results.episodes import Episodes, OnSteps
from fleet_envs._results.play_torch import WatchedFleets, play
from fleet_envs._results.setup import Setup

if TYPE_CHECKING:
    from fleet_envs._learn.rsl_rl_ppo import Trainer


class TorchSimulator(ABC):
    """A `Simulator` that evaluates on `fleets`, and trains with rsl-rl."""

    def __init__(self, name: str, setup: Setup, plan: Plan | None, fleets: WatchedFleets) -> None:
        self._setup, self._plan, self._fleets = setup, plan, fleets
        device = fleets.network.device
        device_name = "cpu" if device.type == "cpu" else torch.cuda.get_device_name(device)
        processes = world()[1]
        self.title = f"{name} on {device_name}" + f", {processes} processes" * (processes > 1)
        backend = None if fleets.network.level == "off" else fleets.network.backend
        self.facts: dict[str, Any] = {"backend": backend, "device": device_name}
        self.evaluation_steps = math.ceil(setup.episodes / fleets.num_envs) * fleets.task.episode_steps

    def evaluate(self, policy: Policy | None, on_steps: OnSteps = ignore) -> Episodes:
        return play(self._fleets, self._setup, policy, on_steps)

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
