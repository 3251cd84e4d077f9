"""Each simulator as the commands see it. Nothing heavy is imported until one is opened."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from fleet_envs._checkpoint import Checkpoint
from fleet_envs._episodes import Episodes
from fleet_envs._policy import Policy
from fleet_envs._requirements import check_installed
from fleet_envs._setup import Plan, Setup

_CLASSES = {
    "mjx": ("fleet_envs.mjx._simulator", "MJXSimulator"),
    "kinematic": ("fleet_envs._torch.kinematic", "KinematicSimulator"),
    "isaac": ("fleet_envs.isaac._simulator", "IsaacSimulator"),
}


@dataclass(frozen=True)
class Round:
    """The learner at the start of training, or after a round."""

    policy: Policy
    checkpoint: Checkpoint
    losses: dict[str, float]


OnRound = Callable[[Round], Any]
OnSteps = Callable[[int], Any]


def ignore(_: Any) -> None:
    pass


class Simulator(Protocol):
    """One `Setup`, ready to evaluate, and to train if it was opened with a `Plan`.

    Attributes:
        title: The simulator and its device, in words.
        facts: The same for the summary, with the network's "backend".
        evaluation_steps: The steps that an evaluation reports to `on_steps`.
    """

    title: str
    facts: dict[str, Any]
    evaluation_steps: int

    def evaluate(self, policy: Policy | None, on_steps: OnSteps = ignore) -> Episodes:
        """Play a policy, or the scripted one, always from the same starts and channels."""

    def restore(self, checkpoint: Checkpoint) -> None:
        """Make `train` go on from a checkpoint, or raise ValueError if it does not fit."""

    def train(self, on_round: OnRound = ignore) -> Policy:
        """Follow the plan. The first of the processes calls `on_round`, at the start and after each round."""

    def export(self, folder: Path) -> None:
        """During `on_round`, write the files that only this simulator has."""

    def close(self) -> None: ...


@contextmanager
def open_simulator(setup: Setup, plan: Plan | None = None) -> Iterator[Simulator]:
    check_installed(setup.sim, setup.impl, training=plan is not None)
    module, name = _CLASSES[setup.sim]
    with closing(getattr(import_module(module), name)(setup, plan)) as simulator:
        yield simulator
