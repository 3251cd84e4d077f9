"""Brax PPO on a fleet, with one policy shared by all robots."""

import functools
import math
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from brax.training.agents.ppo import networks
from brax.training.agents.ppo import train as ppo

from fleet_envs._policy import Policy
from fleet_envs._tasks.protocol import Task
from fleet_envs.mjx._compat import device_put_replicated
from fleet_envs.mjx._env import MJXFleetEnv
from fleet_envs.mjx._wrappers import RobotsAsEnvs, wrap_for_training

UNROLL_STEPS = 10
MINIBATCHES = 16
HYPERPARAMETERS = {
    "learning_rate": 2e-3,
    "discounting": 0.95,
    "gae_lambda": 0.8,
    "entropy_cost": 1e-2,
    "clipping_epsilon": 0.2,
    "num_updates_per_batch": 4,
    "max_grad_norm": 1.0,
    "normalize_observations": True,
    # A feature that is constant in training, such as the SNR at level "off", must not explode elsewhere.
    "normalize_observations_std_eps": 1e-2,
}
network_factory = functools.partial(
    networks.make_ppo_networks,
    policy_hidden_layer_sizes=(64, 64),
    value_hidden_layer_sizes=(64, 64),
    activation=jnp.tanh,
)


def planned_steps(env_steps: int, num_envs: int, rounds: int) -> int:
    """`env_steps`, rounded up so that every round has the same whole number of updates."""
    quantum = rounds * num_envs * UNROLL_STEPS
    return math.ceil(env_steps / quantum) * quantum


# JAX 0.9's own function names its mesh axis otherwise, so Brax would compile the whole epoch twice.
@patch.object(jax, "device_put_replicated", device_put_replicated)
def train(
    env: MJXFleetEnv,
    *,
    env_steps: int,
    num_envs: int,
    rounds: int,
    seed: int,
    on_policy: Callable[[int, Policy], None],
) -> None:
    """Train on one device, calling `on_policy(env_steps, policy)` at the start and after each round."""
    robots = env.task.num_robots
    minibatches = math.gcd(num_envs * robots, MINIBATCHES)
    ppo.train(
        RobotsAsEnvs(wrap_for_training(env)),
        wrap_env=False,
        num_timesteps=env_steps * robots,
        num_envs=num_envs * robots,
        episode_length=env.task.episode_steps,
        unroll_length=UNROLL_STEPS,
        num_minibatches=minibatches,
        batch_size=num_envs * robots // minibatches,
        network_factory=network_factory,
        max_devices_per_host=1,
        seed=seed,
        num_evals=rounds + 1,
        num_eval_envs=robots,
        run_evals=False,
        policy_params_fn=lambda steps, _, params: on_policy(steps // robots, export_policy(env.task, params)),
        **HYPERPARAMETERS,
    )


def export_policy(task: Task, params: Any) -> Policy:
    """Brax's deterministic policy, with the observation's normalisation folded into the first layer."""
    normalizer, dense = params[0], params[1]["params"]
    weights = [np.array(dense[f"hidden_{i}"]["kernel"]) for i in range(len(dense))]
    biases = [np.array(dense[f"hidden_{i}"]["bias"]) for i in range(len(dense))]
    weights[0] /= np.asarray(normalizer.std)[:, None]
    biases[0] -= np.asarray(normalizer.mean) @ weights[0]
    means = slice(task.robot_action_size)  # the other outputs are the exploration noise's scale
    weights[-1], biases[-1] = weights[-1][:, means], biases[-1][means]
    return Policy(task.id, tuple(zip(weights, biases, strict=True)))
