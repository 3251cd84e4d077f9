import gymnasium
import numpy as np
import pytest

from net_gym import NetworkWrapper, from_gym

gym = pytest.importorskip("gym")
pytest.importorskip("shimmy")


class FourTuple(gym.Env):
    """Counts its actions. It fails at 3, and its time limit is 4 steps, reported as Gym 0.21's does."""

    observation_space, action_space, dt = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2), 0.05

    def reset(self):
        self.total, self.steps = 0, 0
        return np.zeros(1, np.float32)

    def step(self, action):
        self.total, self.steps = self.total + action, self.steps + 1
        info = {"TimeLimit.truncated": self.total < 3} if self.steps == 4 else {}
        return np.array([self.total], np.float32), 1.0, self.total == 3 or self.steps == 4, info


@pytest.mark.parametrize(("action", "end"), [(1, (True, False)), (0, (False, True))])
def test_a_four_tuple_environments_time_limit_arrives_as_truncated(action, end):
    env = NetworkWrapper(from_gym(legacy := FourTuple()), "L0")
    env.reset(seed=7)
    assert [env.step(action)[2:4] for _ in range(4)] == [(False, False)] * 3 + [end]
    assert legacy.np_random.random() == np.random.default_rng(7).random()
    assert env.net.config.control_step_ms == 50


@pytest.mark.parametrize("by_id", [True, False])
def test_gym_026_gives_gymnasiums_rollout(by_id):
    legacy = from_gym("CartPole-v1", max_episode_steps=5) if by_id else from_gym(gym.make("CartPole-v1", 5))
    env, twin = (NetworkWrapper(x, "L0") for x in (legacy, gymnasium.make("CartPole-v1", 5)))
    env.reset(seed=0)
    twin.reset(seed=0)
    for t in range(5):
        got, expected = env.step(t % 2), twin.step(t % 2)
        np.testing.assert_array_equal(got[0], expected[0])
    assert got[1:4] == (1.0, False, True) and env.spec is None


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match=r"expected a gym\.Env"):
        from_gym(gymnasium.make("CartPole-v1"))
    with pytest.raises(ValueError, match="only be given with an id"):
        from_gym(FourTuple(), max_episode_steps=3)
