"""What the commands ask of a simulator."""

from pathlib import Path
from typing import Any, Protocol

from fleet_envs._learn.checkpoint import Checkpoint
from fleet_envs._learn.plan import OnRound
from fleet_envs._learn.policy import Policy
from fleet_envs._results.episodes import Episodes, OnSteps


def ignore(_: Any) -> None:
    pass


class Simulator(Protocol):
    """One `Setup`, ready to evaluate, and to train if it was opened with a `Plan`.

    Attributes:
        title: The simulator and its device, in words.
        facts: The same for the summary, with the network's "backend" and its model's "revision".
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
