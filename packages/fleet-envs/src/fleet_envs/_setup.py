"""What to simulate and how to train, in terms that no simulator owns."""

import math
from dataclasses import dataclass

import numpy as np

from fleet_envs._network_config import network_config
from fleet_envs._tasks import make_task
from fleet_envs._tasks.protocol import Task
from net_core import NRConfig

EVALUATION, TRAINING, EXPLORATION = range(3)  # the streams that one seed splits into
HIDDEN_SIZES = (64, 64)
MINIBATCHES, EPOCHS, CLIPPING, MAX_GRAD_NORM = 16, 4, 0.2, 1.0


@dataclass(frozen=True, kw_only=True)
class Setup:
    """A task in a simulator, with its network.

    Attributes:
        config: None for the task's own settings.
        impl: MJX's implementation.
        episodes: The episodes in an evaluation.
        send: In an evaluation, every robot's last action, whatever the policy says.
        seed: Decides the evaluation's starts and channels, and everything in training.
    """

    task_id: str = "Hazard-v0"
    robots: int = 16
    level: str = "L2-legacy"
    config: NRConfig | None = None
    backend: str = "auto"
    sim: str = "mjx"
    impl: str = "jax"
    episodes: int = 16
    send: float | None = None
    seed: int = 0

    @property
    def task(self) -> Task:
        return make_task(self.task_id, self.robots)

    @property
    def network(self) -> NRConfig:
        return network_config(self.task, self.level, self.config)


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


def make_plan(task: Task, steps: int, envs: int, rounds: int = 1, learning: Learning | None = None) -> Plan:
    """At least `steps` environment steps, rounded up so that every round has the same number of updates."""
    learning = learning or Learning(discount=task.discount or Learning.discount)
    updates = math.ceil(steps / (rounds * envs * learning.unroll_steps))
    return Plan(envs=envs, rounds=rounds, round_updates=updates, learning=learning)


def derived_seed(*words: int) -> int:
    return int(np.random.SeedSequence(words).generate_state(1)[0])
