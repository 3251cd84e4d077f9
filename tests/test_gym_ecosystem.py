"""The wrappers and the fleet tasks, with the libraries that people put around them."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import JaxToNumpy
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import fleet_envs  # noqa: F401
from net_core import DelayConfig, NRConfig
from net_gym import NetworkWrapper, VectorNetworkWrapper

TASK = "fleet_envs/Hazard-v1"


@pytest.mark.filterwarnings("error:The .*link is overloaded")
def test_stable_baselines3_trains_logs_and_evaluates():
    envs = make_vec_env("CartPole-v1", 2, wrapper_class=NetworkWrapper)
    model = PPO("MlpPolicy", envs, n_steps=320, n_epochs=1, seed=0, device="cpu").learn(640)
    lengths = [steps for monitor in envs.env_method("get_episode_lengths") for steps in monitor]
    assert lengths and sorted(episode["l"] for episode in model.ep_info_buffer) == sorted(lengths)
    returns, steps = evaluate_policy(model, envs, 4, return_episode_rewards=True)
    assert len(returns) == 4 and returns == steps  # CartPole pays 1 for each step


def test_a_monitor_outside_finds_its_keywords():
    lake = gymnasium.make("FrozenLake-v1", max_episode_steps=1, is_slippery=False)
    env = Monitor(NetworkWrapper(lake, "L0", control_step_ms=20), info_keywords=("prob",))
    env.reset(seed=0)
    assert env.step(0)[4]["episode"]["prob"] == 1


def test_a_jax_batch_works_once_it_is_converted():
    def make():
        return gymnasium.make_vec("phys2d/CartPole-v1", 2)

    config = NRConfig(delay=DelayConfig(median_ms=5, log_sigma=0))
    env = VectorNetworkWrapper(JaxToNumpy(make()), "L0", config, control_step_ms=20)
    env.reset(seed=0)
    np.testing.assert_array_equal(env.step(np.ones(2, int))[0], make().reset(seed=0)[0])
    assert "jax" not in env.metadata
    with pytest.raises(TypeError, match="JaxToNumpy"):
        VectorNetworkWrapper(make(), "L0", control_step_ms=20).reset(seed=0)


def rollout(env, seed):
    env.action_space.seed(0)
    return [env.reset(seed=seed), *(env.step(env.action_space.sample()) for _ in range(10))]


@pytest.mark.parametrize("make", [gymnasium.make, gymnasium.make_vec])
def test_np_random_seed_repeats_a_fleet_tasks_unseeded_episode(make):
    env = make(TASK, level="L0", num_robots=2, **{"num_envs": 3} if make is gymnasium.make_vec else {})
    first = rollout(env, None)
    assert data_equivalence(first, rollout(env, env.unwrapped.np_random_seed), exact=True)


@pytest.mark.parametrize(
    ("make", "options"),
    [(gymnasium.make, {}), (gymnasium.make_vec, {"num_envs": 3, "autoreset_mode": AutoresetMode.SAME_STEP})],
)
def test_a_fleet_tasks_spec_in_json_gives_the_same_environment(make, options):
    config = replace(
        gymnasium.make(TASK, level="L0", num_robots=2).unwrapped.fleet.net.config,
        delay=DelayConfig(median_ms=250),
    )
    env = make(TASK, level="L0", num_robots=2, config=config, device=torch.device("cpu"), **options)
    twin = make(EnvSpec.from_json(env.spec.to_json()))
    assert twin.unwrapped.fleet.net.config == config
    assert data_equivalence(rollout(env, 1), rollout(twin, 1), exact=True)
