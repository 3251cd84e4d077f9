import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from net_gym import FleetEnv, FleetVectorEnv

E, R, LIMIT = 4, 3, 5


class Cliff:
    """Robots walk from a start that depends on seed and episode. The episode fails when one passes 2."""

    num_robots, device, dt, capturable = R, torch.device("cpu"), 0.1, False
    robot_observation_space, robot_action_space = Box(-9, 9, (2,)), Box(-1, 1, (2,))

    def __init__(self, num_envs):
        self.num_envs, self.x, self.count = num_envs, torch.zeros(num_envs, R, 2), torch.zeros(num_envs)

    def seed(self, seeds):
        self.count[list(seeds)] = torch.tensor([seed % 100 for seed in seeds.values()]).float()

    def reset(self, mask):
        self.count += mask
        self.x[mask] = (self.count[mask] % 7 / 7).view(-1, 1, 1)

    def step(self, action):
        self.x += action
        return self.x.sum(-1), (self.x > 2).flatten(1).any(1), {"past": (self.x > 1).sum((1, 2))}

    def observe(self):
        return self.x.clone()


def actions(steps):
    return np.random.default_rng(0).uniform(-0.8, 0.8, (steps, E, 2 * R)).astype(np.float32)


def vector(mode, **options):
    env = FleetVectorEnv(Cliff(E), max_episode_steps=LIMIT, autoreset_mode=mode, **options)
    env.reset(seed=3)
    return env


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_mode_matches_sync_vector_env_through_failures_and_time_limits(mode):
    env = vector(mode)
    sync = SyncVectorEnv([lambda: FleetEnv(Cliff(1), max_episode_steps=LIMIT)] * E, autoreset_mode=mode)
    assert data_equivalence(*(x.reset(seed=[9, 2, 5, 5]) for x in (env, sync)), exact=True)
    ends = set()
    for action in actions(40):
        got = env.step(action)
        assert data_equivalence(got, sync.step(action), exact=True)
        ends |= set(zip(got[2].tolist(), got[3].tolist(), strict=True))
        if mode is AutoresetMode.DISABLED and (mask := got[2] | got[3]).any():
            assert data_equivalence(*(x.reset(options={"reset_mask": mask}) for x in (env, sync)), exact=True)
    assert {(True, False), (False, True)} <= ends


@pytest.mark.parametrize("mode", AutoresetMode)
def test_tensors_equal_numpy_and_both_take_actions_with_gradients(mode):
    arrays, tensors = vector(mode), vector(mode, as_tensors=True)
    for action in torch.tensor(actions(20), requires_grad=True):
        (*expected, info), (*got, dense) = arrays.step(action), tensors.step(action)
        for tensor, array in zip(got, expected, strict=True):
            np.testing.assert_array_equal(tensor.numpy(), array)
        np.testing.assert_array_equal(dense["past"] * dense["_past"], info.get("past", 0))
        for env in np.flatnonzero(info.get("_final_obs", [])):
            assert dense["_final_obs"][env]
            np.testing.assert_array_equal(dense["final_obs"][env], info["final_obs"][env])
        if mode is AutoresetMode.DISABLED:
            masks = {arrays: expected[2] | expected[3], tensors: got[2] | got[3]}
            np.testing.assert_array_equal(
                *(env.reset(options={"reset_mask": m})[0] for env, m in masks.items())
            )


def test_rejected_calls_change_nothing():
    env, twin = vector("NextStep"), vector("NextStep")
    for call, message in (
        (lambda: env.step(np.zeros((E, R, 2))), r"has shape \(4, 3, 2\), expected \(4, 6\)"),
        (lambda: env.step(np.full((E, 2 * R), np.nan)), "action has nan"),
        (lambda: env.reset(seed=[1, 2, 3, -4]), "seed is -4"),
        (lambda: env.reset(options={"reset_mask": np.ones(E)}), "expected 4 booleans"),
        (lambda: env.reset(options={"reset_mask": torch.ones(2).bool()}), "expected 4 booleans"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert all(data_equivalence(env.step(action), twin.step(action), exact=True) for action in actions(10))


def test_a_step_that_needs_a_reset_is_refused():
    with pytest.raises(ResetNeeded):
        FleetEnv(Cliff(1)).step(np.zeros(2 * R))
    env = vector("Disabled")
    env.step(np.full((E, 2 * R), 3))
    with pytest.raises(ResetNeeded, match="reset_mask"):
        env.step(np.zeros((E, 2 * R)))
    with pytest.raises(ValueError, match="use FleetVectorEnv"):
        FleetEnv(Cliff(E))


def test_pettingzoo_agents_terminate_together():
    pytest.importorskip("pettingzoo")
    from net_gym.pettingzoo import FleetParallelEnv

    env = FleetParallelEnv(Cliff(1), max_episode_steps=LIMIT)
    env.reset(seed=6)
    with pytest.raises(ValueError, match="robot_2"):
        env.step({"robot_0": np.zeros(2), "robot_1": np.zeros(2)})
    _, rewards, terminated, truncated, _ = env.step({f"robot_{r}": np.full(2, 2.0 * r) for r in range(R)})
    assert rewards == {"robot_0": 0, "robot_1": 4, "robot_2": 8}
    assert all(terminated.values()) and not any(truncated.values()) and env.agents == []
