"""Trains all seeds of one task and level in one JAX program, which costs a GPU little more than one seed."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
from mujoco import mjx

from evidence.plan import Training
from fleet_envs._learn import brax_ppo
from fleet_envs._learn.plan import make_plan
from fleet_envs._learn.policy import save_policy
from fleet_envs.mjx import MJXFleetEnv, wrap_for_training


class KinematicEnv(MJXFleetEnv):
    """Its robots move as the kinematic simulator's do, so that only the network differs in an evaluation."""

    def _move(self, data: mjx.Data, ctrl: jax.Array) -> mjx.Data:
        return data.replace(qpos=data.qpos + self.dt * ctrl, time=data.time + self.dt)


def train(budget: Training, task_id: str, level: str, folders: list[Path]) -> None:
    """Leave the last policy of seed i in `folders[i]`. The learner and keys are `fleet-envs train`'s."""
    fleets = wrap_for_training(KinematicEnv(task_id, level=level))
    plan = make_plan(fleets.task, budget.steps, budget.envs)
    trainers = [brax_ppo.Trainer(fleets, plan, seed) for seed in range(len(folders))]

    def whole_run(learner: brax_ppo.Learner, fleet_keys: jax.Array, key: jax.Array) -> brax_ppo.Learner:
        state = brax_ppo._strongly_typed(trainers[0]._env.reset(fleet_keys))
        return trainers[0]._round(learner, state, key)[0]

    def start(seed: int) -> tuple[Any, ...]:
        fleet_keys = brax_ppo.fleet_keys(plan.envs, fleets.task.num_robots, seed)
        round_key = jax.random.split(brax_ppo._process_keys(seed, 0)[0])[0]
        return trainers[seed].learner, fleet_keys, jax.random.split(round_key, len(fleet_keys))

    starts = jax.tree.map(lambda *leaves: np.stack(leaves), *map(start, range(len(folders))))
    over_shards = jax.vmap(whole_run, (None, 0, 0), axis_name=brax_ppo._DEVICES)
    learners = jax.device_get(jax.jit(jax.vmap(over_shards))(*starts))
    for seed, (trainer, folder) in enumerate(zip(trainers, folders, strict=True)):
        trainer.learner = jax.tree.map(lambda leaf, seed=seed: leaf[seed, 0], learners)
        folder.mkdir(parents=True, exist_ok=True)
        save_policy(trainer.policy(), folder)
