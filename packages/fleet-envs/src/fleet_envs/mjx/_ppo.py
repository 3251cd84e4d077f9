"""Brax PPO on fleets, with one policy shared by all robots, over all of JAX's devices."""

import functools
import math
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from brax.training.acme import running_statistics
from brax.training.agents.ppo import networks
from brax.training.agents.ppo import train as ppo
from mujoco_playground import State

from fleet_envs import _setup
from fleet_envs._checkpoint import Checkpoint
from fleet_envs._policy import Policy, folded_policy
from fleet_envs._setup import TRAINING, Plan, derived_seed
from fleet_envs._simulators import OnRound, Round
from fleet_envs._tasks.protocol import Task
from fleet_envs.mjx._compat import device_put_replicated, pmap
from fleet_envs.mjx._env import MJXFleetEnv
from fleet_envs.mjx._wrappers import RobotsAsEnvs, wrap_for_training

LEARNER = "brax"
STD_EPS = 1e-2  # so that a feature which hardly varies in training does not explode elsewhere
network_factory = functools.partial(
    networks.make_ppo_networks,
    policy_hidden_layer_sizes=_setup.HIDDEN_SIZES,
    value_hidden_layer_sizes=_setup.HIDDEN_SIZES,
    activation=jnp.tanh,
)


class _NoEvaluation:
    """Brax compiles its evaluation environment's reset even if it never evaluates."""

    def reset(self, rng: jax.Array) -> State:
        return State(None, rng, jnp.zeros(1), jnp.zeros(1), {}, {})


def local_devices(envs: int) -> int:
    """The most of this process's devices that can share its part of `envs` fleets evenly."""
    share = envs // jax.process_count()
    return max(count for count in range(1, jax.local_device_count() + 1) if share % count == 0)


def training_env(env: MJXFleetEnv, envs: int, seed: int) -> RobotsAsEnvs:
    """The fleets with the keys that Brax would give them in one process, however they are spread."""
    first_process = jax.random.fold_in(jax.random.split(jax.random.PRNGKey(seed))[1], 0)
    robot_keys = jax.random.split(jax.random.split(first_process, 3)[1], envs * env.task.num_robots)
    return RobotsAsEnvs(wrap_for_training(env), np.asarray(robot_keys)[:: env.task.num_robots])


# JAX 0.9's own function names its mesh axis otherwise, so Brax would compile the whole epoch twice.
@patch.multiple(jax, device_put_replicated=device_put_replicated, pmap=pmap)
def train(env: MJXFleetEnv, plan: Plan, seed: int, start: Checkpoint | None, on_round: OnRound) -> Policy:
    """Brax keeps Adam's moments to itself, so after `start` they begin at zero."""
    task, learning, devices = env.task, plan.learning, local_devices(plan.envs)
    robots = plan.envs * task.num_robots
    minibatches = math.gcd(robots // (devices * jax.process_count()), _setup.MINIBATCHES)
    first_steps = 0 if start is None else start.env_steps
    if first_steps:
        seed = derived_seed(seed, TRAINING, first_steps) // 2
    latest = None

    def on_params(robot_steps: int, _: Any, params: Any) -> None:
        nonlocal latest
        latest = jax.device_get(params)
        if robot_steps == 0 and jax.process_index() == 0:
            on_metrics(0, {})

    def on_metrics(robot_steps: int, metrics: dict[str, Any]) -> None:
        losses = {
            name.removeprefix("training/").removesuffix("_loss"): float(value)
            for name, value in metrics.items()
            if name.endswith("_loss")
        }
        steps = first_steps + robot_steps // task.num_robots
        on_round(
            Round(export_policy(task, latest), Checkpoint(task.id, LEARNER, steps, _named(latest)), losses)
        )

    _, params, _ = ppo.train(
        training_env(env, plan.envs, seed),
        wrap_env=False,
        num_timesteps=plan.rounds * plan.round_steps * task.num_robots,
        num_envs=robots,
        episode_length=task.episode_steps,
        network_factory=network_factory,
        max_devices_per_host=devices,
        seed=seed,
        restore_params=None if start is None else restored_params(task, start),
        num_evals=plan.rounds + 1,
        eval_env=_NoEvaluation(),
        run_evals=False,
        policy_params_fn=on_params,
        progress_fn=on_metrics,
        unroll_length=learning.unroll_steps,
        num_minibatches=minibatches,
        batch_size=robots // minibatches,
        num_updates_per_batch=_setup.EPOCHS,
        learning_rate=learning.learning_rate,
        discounting=learning.discount,
        gae_lambda=learning.gae_lambda,
        entropy_cost=learning.entropy_cost,
        clipping_epsilon=_setup.CLIPPING,
        max_grad_norm=_setup.MAX_GRAD_NORM,
        normalize_observations=True,
        normalize_observations_std_eps=STD_EPS,
    )
    if not plan.rounds:  # then Brax calls nothing back
        on_params(0, None, params)
    return export_policy(task, params)


def _named(params: Any) -> dict[str, Any]:
    parts = dict(zip(("normalizer", "policy", "value"), params, strict=True))
    leaves = jax.tree.leaves_with_path(parts)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}


def restored_params(task: Task, checkpoint: Checkpoint) -> Any:
    """Brax's normaliser, policy and value network."""

    def fresh() -> Any:
        made = network_factory(task.robot_observation_size, task.robot_action_size)
        normalizer = running_statistics.init_state(jnp.zeros(task.robot_observation_size), std_eps=STD_EPS)
        return normalizer, *(net.init(jax.random.key(0)) for net in (made.policy_network, made.value_network))

    like = jax.eval_shape(fresh)
    named = _named(like)
    checkpoint.check_fits(task.id, LEARNER, named)
    arrays = {name: checkpoint.arrays[name].astype(leaf.dtype) for name, leaf in named.items()}
    return jax.tree.unflatten(jax.tree.structure(like), arrays.values())


def export_policy(task: Task, params: Any) -> Policy:
    """Brax's deterministic policy."""
    normalizer, dense = jax.device_get((params[0], params[1]["params"]))
    layers = [(dense[f"hidden_{i}"]["kernel"], dense[f"hidden_{i}"]["bias"]) for i in range(len(dense))]
    means = slice(task.robot_action_size)  # the other outputs are the exploration noise's scale
    layers[-1] = layers[-1][0][:, means], layers[-1][1][means]
    count = int(normalizer.count)
    variance = normalizer.summed_variance / count if count else np.ones_like(normalizer.std)
    return folded_policy(task.id, layers, normalizer.mean, variance, normalizer.std)
