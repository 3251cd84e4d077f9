"""The PettingZoo wrapper on stock environments. `test_wrappers.py` has what it shares with the others."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from pettingzoo.butterfly import knights_archers_zombies_v11
from pettingzoo.test import parallel_api_test, parallel_seed_test
from wrapped import Clocks

from net_core import DelayConfig, EdgeConfig, NRConfig
from net_gym.pettingzoo import ParallelNetworkWrapper

JITTERY = NRConfig(delay=DelayConfig(median_ms=80, log_sigma=1, loss=0.2))
DELAYED = NRConfig(delay=DelayConfig(median_ms=35, log_sigma=0))
STOCK = {
    "speaker_listener": lambda: simple_speaker_listener_v4.parallel_env(continuous_actions=True),
    "spread": simple_spread_v4.parallel_env,
    "zombies": lambda: knights_archers_zombies_v11.parallel_env(max_cycles=25),
}


@pytest.mark.filterwarnings("error::UserWarning:pettingzoo.test")
@pytest.mark.parametrize("name", STOCK)
@pytest.mark.parametrize("options", [{}, {"on_board": True}, {"action_chunk": 3}], ids=str)
def test_pettingzoos_own_tests_pass_and_observations_lie_in_their_spaces(name, options):
    def make():
        more = {"control_step_ms": 100, "observe_ages": True, "other_robots": (0, 1)}
        return ParallelNetworkWrapper(STOCK[name](), "L0", JITTERY, **options, **more)

    parallel_api_test(make(), 30)
    parallel_seed_test(make, 5)
    env = make()
    for obs, *_ in rollout(env, 8):
        assert all(value in env.observation_space(agent) for agent, value in obs.items())


def rollout(env, steps):
    rows = [env.reset(seed=1)]
    for number, agent in enumerate(env.agents):
        env.action_space(agent).seed(number)
    for _ in range(steps):
        rows.append(env.step({agent: env.action_space(agent).sample() for agent in env.agents}))
    return rows


@pytest.mark.parametrize("name", ["speaker_listener", "spread"])
def test_an_ideal_link_gives_the_unwrapped_rollout(name):
    plain = [row[:-1] for row in rollout(STOCK[name](), 25)]
    served, on_board = (
        rollout(ParallelNetworkWrapper(STOCK[name](), "ORACLE", on_board=x), 25) for x in (False, True)
    )
    assert data_equivalence([row[:-1] for row in served], plain, exact=True)
    for (seen, *_), (true, *_) in zip(on_board, plain, strict=True):
        expected = {a: {"own": true[a], "others": tuple(true[b] for b in true if b != a)} for a in true}
        assert data_equivalence(seen, expected, exact=True)


def test_unlike_agents_each_get_their_own_values_late():
    env, twin = (
        ParallelNetworkWrapper(STOCK["speaker_listener"](), "L0", DELAYED),
        STOCK["speaker_listener"](),
    )
    env.reset(seed=1)
    true = twin.reset(seed=1)[0]
    waiting = {agent: np.zeros(env.action_space(agent).shape, np.float32) for agent in env.agents}
    for _ in range(10):
        actions = {agent: env.action_space(agent).sample() for agent in env.agents}
        seen, rewards, *_ = env.step(actions)
        assert data_equivalence(seen, true, exact=True)
        (true, true_rewards, *_), waiting = twin.step(waiting), actions
        assert rewards == true_rewards


def test_on_board_an_agent_has_its_own_at_once_and_the_others_by_way_of_the_server():
    env = ParallelNetworkWrapper(STOCK["speaker_listener"](), "L0", DELAYED, on_board=True, observe_ages=True)
    seen, true = rollout(env, 10), rollout(STOCK["speaker_listener"](), 10)
    for t in range(11):
        for agent, other in (env.possible_agents, env.possible_agents[::-1]):
            obs = seen[t][0][agent]
            np.testing.assert_array_equal(obs["own"], true[t][0][agent])
            np.testing.assert_array_equal(obs["others"][0], true[t - 2][0][other] * (t >= 2))  # up, then down
            np.testing.assert_allclose(obs["network"], [[0.1 * min(t, 2), t < 2]])
    np.testing.assert_allclose(seen[-1][4]["speaker_0"]["network"]["peer_delay_s"], [0.135], 1e-6)


class Leaving(Clocks):
    """The first agent's episode has 4 steps."""

    def __init__(self):
        super().__init__(100, 3)
        self._clocks["robot_0"]._steps = 4

    def step(self, actions):
        assert actions.keys() == set(self.agents)
        results = super().step(actions)
        self.agents = [agent for agent in self.agents if not results[3][agent]]
        return results


@pytest.mark.parametrize("on_board", [False, True])
def test_an_agent_that_leaves_falls_silent(on_board):
    env = ParallelNetworkWrapper(Leaving(), "L0", DELAYED, on_board=on_board)
    obs = rollout(env, 12)[-1][0]
    counts = env.net.counters()
    assert list(obs) == ["robot_1", "robot_2"] and counts["offered"].tolist() == [[4, 12, 12]]
    assert counts["dl_offered"].tolist() == [[2, 10, 10] if on_board else [4, 12, 12]]
    if on_board:
        assert [other["joints"].item() for other in obs["robot_1"]["others"]] == [4, 9]


def test_agents_compete_for_one_cell_from_their_own_positions():
    def ages_s(agents, **options):
        env = ParallelNetworkWrapper(Clocks(100, agents), "L2-legacy", distance_m=10, **options)
        return [info["network"]["obs_age_s"] for info in rollout(env, 30)[-1][4].values()]

    def far(env):
        return {"robot_0": (10, 0), "robot_1": (3000, 0, 1)}

    assert max(ages_s(2, obs_bytes=8000)) < 0.1 < min(ages_s(16, obs_bytes=8000))
    near_s, far_s = ages_s(2, position_fn=far)
    assert near_s < 0.1 < far_s
    small_s, large_s = ages_s(2, obs_bytes={"robot_0": 10, "robot_1": 200_000})
    assert small_s < 0.1 < large_s


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ParallelNetworkWrapper(simple_spread_v4.env()), "aec_to_parallel"),
        (lambda: ParallelNetworkWrapper(STOCK["zombies"]()), "pass control_step_ms="),
        (
            lambda: ParallelNetworkWrapper(Leaving(), on_board=True, edge=EdgeConfig()),
            "edge is for a policy on a",
        ),
        (lambda: ParallelNetworkWrapper(Leaving(), obs_bytes={"robot_0": 9}), "differ in.*robot_1"),
        (
            lambda: rollout(ParallelNetworkWrapper(Leaving(), "L0", position_fn=lambda _: {}), 1),
            "each live agent",
        ),
        (
            lambda: (env := ParallelNetworkWrapper(Leaving(), "L0"), env.reset(), env.step({})),
            "none for.*robot_0",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
