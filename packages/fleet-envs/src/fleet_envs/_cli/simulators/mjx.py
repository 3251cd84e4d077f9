"""MJX with Brax, for the commands."""

from functools import cached_property
from pathlib import Path

import jax

from fleet_envs._cli.simulators.base import ignore
from fleet_envs._learn.brax_ppo import Trainer, local_devices
from fleet_envs._learn.checkpoint import Checkpoint
from fleet_envs._learn.plan import OnRound, Plan
from fleet_envs._learn.policy import Policy
from fleet_envs._results.episodes import Episodes, OnSteps
from fleet_envs._results.play_mjx import Evaluator
from fleet_envs._results.setup import Setup
from fleet_envs.mjx._env import MJXFleetEnv
from fleet_envs.mjx._wrappers import wrap_for_training


class MJXSimulator:
    """A `Simulator`. Evaluation and training each compile when they are first used."""

    def __init__(self, setup: Setup, plan: Plan | None) -> None:
        self._setup, self._plan = setup, plan
        self._env = self._make_env(record=plan is None)
        device = jax.local_devices()[0].device_kind
        devices = 1 if plan is None else local_devices(plan.envs) * jax.process_count()
        self.title = f"MJX ({setup.impl}) on {device}" + f", {devices} devices" * (devices > 1)
        backend = None if self._env.network is None else self._env.network.backend_name
        self.facts = {"backend": backend, "device": device, "jax": jax.__version__}
        self.evaluation_steps = self._env.task.episode_steps

    def _make_env(self, *, record: bool) -> MJXFleetEnv:
        setup = self._setup
        return MJXFleetEnv(
            setup.task_id,
            level=setup.level,
            num_robots=setup.robots,
            config=None if setup.network_level == "off" else setup.config,
            backend=setup.backend,
            impl=setup.impl,
            record=record,
        )

    @cached_property
    def _evaluator(self) -> Evaluator:
        env = self._env if self._plan is None else self._make_env(record=True)
        return Evaluator(env, self._setup)

    def evaluate(self, policy: Policy | None, on_steps: OnSteps = ignore) -> Episodes:
        return self._evaluator(policy, on_steps)

    @cached_property
    def trainer(self) -> Trainer:
        assert self._plan is not None, "the simulator was opened without a plan"
        return Trainer(wrap_for_training(self._env), self._plan, self._setup.seed)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.trainer.restore(checkpoint)

    def train(self, on_round: OnRound = ignore) -> Policy:
        return self.trainer.train(on_round if jax.process_index() == 0 else ignore)

    def export(self, folder: Path) -> None:
        pass

    def close(self) -> None:
        pass
