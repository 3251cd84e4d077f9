"""How to train, and what a round gives, in terms that no learner owns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fleet_envs._learn.checkpoint import Checkpoint
from fleet_envs._learn.policy import Policy
from fleet_envs.tasks._protocol import Task

EVALUATION, TRAINING, EXPLORATION = range(3)  # the streams that one seed splits into
HIDDEN_SIZES = (64, 64)
MINIBATCHES, EPOCHS, CLIPPING, MAX_GRAD_NORM = 16, 4, 0.2, 1.0


@dataclass(frozen=True, kw_only=True)
class Learning:
    """The settings of PPO that a run records. Brax and rsl-rl get the same."""

    unroll_steps: int = 10
    learning_rate: float = 2e-3
    entropy_cost: float = 1e-2
    discount: float = 0.95
    gae_lambda: float = 0.8


@dataclass(frozen=True, kw_only=True)
class Plan:
    """`rounds` rounds of `round_updates` updates each, on `envs` fleets over all devices."""

    envs: int
    rounds: int
    round_updates: int
    learning: Learning

    @property
    def update_steps(self) -> int:
        return self.learning.unroll_steps * self.envs

    @property
    def round_steps(self) -> int:
        return self.round_updates * self.update_steps


@dataclass(frozen=True)
class Round:
    """The learner at the start of training, or after a round."""

    policy: Policy
    checkpoint: Checkpoint
    losses: dict[str, float]


OnRound = Callable[[Round], Any]


def make_plan(task: Task, steps: int, envs: int, rounds: int = 1, learning: Learning | None = None) -> Plan:
    """At least `steps` environment steps, rounded up so that every round has the same number of updates."""
    learning = learning or Learning(discount=task.discount or Learning.discount)
    updates = math.ceil(steps / (rounds * envs * learning.unroll_steps))
    return Plan(envs=envs, rounds=rounds, round_updates=updates, learning=learning)


def derived_seed(*words: int) -> int:
    return int(np.random.SeedSequence(words).generate_state(1)[0])
