import copy
import re
import subprocess
import sys
import warnings
from itertools import pairwise

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env, data_equivalence

from net_core import ChannelConfig, DelayConfig, NRConfig, RadioMap, SiteConfig, Trace
from net_gym import NetworkWrapper, VectorNetworkWrapper, from_gym

DELAYED = NRConfig(delay=DelayConfig(median_ms=35, log_sigma=0))
JITTERY = NRConfig(delay=DelayConfig(median_ms=40, log_sigma=1, loss=0.2))
NESTED = spaces.Dict(
    arm=spaces.Tuple([spaces.Box(1, 99, (2,) * rank) for rank in range(5)]),
    mode=spaces.Discrete(99, start=1),
    gears=spaces.MultiDiscrete([99, 99], start=[1, 1]),
    pixels=spaces.Box(0, 255, (4, 3, 2), np.uint8),
)


def filled(space, number):
    if isinstance(space, spaces.Dict):
        return {key: filled(part, number) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(filled(part, number) for part in space)
    array = np.full(space.shape, number, space.dtype)
    return array[()] if isinstance(space, spaces.Discrete) else array


class Clock(gymnasium.Env):
    """Shows its step number, from 1, in every field, and keeps the actions that it was given."""

    def __init__(self, space=None, dt=0.02):
        self.observation_space = self.action_space = space or spaces.Box(-1, 1, (1,))
        self.dt = dt

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.applied = []
        return filled(self.observation_space, 1), {"step": 0}

    def step(self, action):
        self.applied.append(action)
        return (
            filled(self.observation_space, len(self.applied) + 1),
            0.0,
            False,
            False,
            {"step": len(self.applied)},
        )


def rollout(env, steps=60, seed=0):
    env.action_space.seed(0)
    seen = [env.reset(seed=seed)]
    for _ in range(steps):
        seen.append(env.step(env.action_space.sample()))
        if seen[-1][2] or seen[-1][3]:
            seen.append(env.reset())
    return seen


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "HalfCheetah-v5"])
def test_an_ideal_link_gives_exactly_the_unwrapped_rollout(name):
    if name == "HalfCheetah-v5":
        pytest.importorskip("mujoco")
        pytest.importorskip("imageio")
    plain, wrapped = gymnasium.make(name), NetworkWrapper(gymnasium.make(name), "oracle", other_robots=2)
    seen = rollout(wrapped, 250)
    assert not any(any(result[-1].pop("network").values()) for result in seen)
    assert data_equivalence(seen, rollout(plain, 250), exact=True)


def test_a_fixed_delay_shifts_a_stock_rollout_both_ways():
    wrapped, plain = (
        NetworkWrapper(gymnasium.make("Pendulum-v1"), "L0", DELAYED),
        gymnasium.make("Pendulum-v1"),
    )
    wrapped.reset(seed=0)
    obs, waiting = plain.reset(seed=0)[0], np.zeros(1, np.float32)
    for action in np.random.default_rng(0).uniform(-2, 2, (30, 1)).astype(np.float32):
        seen, reward, *_ = wrapped.step(action)
        np.testing.assert_array_equal(seen, obs, strict=True)
        (obs, true_reward, *_), waiting = plain.step(waiting), action
        assert reward == true_reward


@pytest.mark.parametrize(("hz", "steps"), [(10, 1), (50, 2), (100, 4)])
def test_a_35_ms_link_reports_35_ms_and_delivers_at_the_first_step_after(hz, steps):
    env = NetworkWrapper(Clock(dt=1 / hz), "L0", DELAYED, observe_ages=True)
    env.reset(seed=0)
    for t in range(1, 10):
        obs, *_, info = env.step(np.array([t], np.float32))
        assert obs[0] == max(t + 1 - steps, 0) and env.unwrapped.applied[-1] == max(t - steps, 0)
        assert obs[3] == info["network"]["obs_empty"] == (t < steps)
    np.testing.assert_allclose(obs[1:3], steps / hz)
    for name in ("obs", "action"):
        assert info["network"][f"{name}_delay_s"] == pytest.approx(0.035)
        assert info["network"][f"{name}_age_s"] == pytest.approx(steps / hz)


def test_all_fields_share_one_capture_time_that_never_goes_back():
    env = NetworkWrapper(Clock(NESTED), "L0", JITTERY)
    assert env.reset(seed=0)[0] in NESTED
    captures = []
    for t in range(1, 60):
        obs, *_, info = env.step(filled(NESTED, t))
        if not info["network"]["obs_empty"]:
            assert data_equivalence(obs, filled(NESTED, obs["mode"]), exact=True)
            assert info["network"]["obs_age_s"] == pytest.approx(0.02 * (t + 1 - obs["mode"]))
            captures.append(obs["mode"])
    assert min(np.diff(captures)) == 0 and max(np.diff(captures)) > 1
    for action in env.unwrapped.applied[20:]:
        assert data_equivalence(action, filled(NESTED, action["mode"]), exact=True)


@pytest.mark.parametrize("name", ["CartPole-v1", "Taxi-v4"])
def test_without_a_link_nothing_leaks_either_way(name):
    name = name if name in gymnasium.registry else "Taxi-v3"
    seen = []
    for seed in (0, 1):
        plain = gymnasium.make(name)
        options = {
            "control_step_ms": 20,
            "observe_ages": True,
            "position_fn": lambda env, s=seed: (9.0 * s, 0),
        }
        env = NetworkWrapper(gymnasium.make(name), "NOCOMM", **options)
        seen.append([env.reset(seed=seed)])
        plain.reset(seed=seed)
        for _ in range(6):
            obs, reward, *_, info = env.step(1)
            seen[-1].append((obs, info))
            assert reward == plain.step(0)[1]
        state = "state" if name == "CartPole-v1" else "s"
        np.testing.assert_array_equal(getattr(env.unwrapped, state), getattr(plain.unwrapped, state))
    assert data_equivalence(*seen, exact=True)


def test_the_environments_info_passes_only_on_request():
    for keep_info in (False, True):
        env = NetworkWrapper(Clock(), "L0", keep_info=keep_info)
        assert ("step" in env.reset()[1]) == ("step" in env.step(np.zeros(1))[4]) == keep_info


def test_an_episodes_last_info_passes_whole():
    env = NetworkWrapper(gymnasium.wrappers.TimeLimit(Clock(), 3), "L0")
    env.reset()
    assert [env.step(np.zeros(1))[4].get("step") for _ in range(3)] == [None, None, 3]


def test_a_default_action_fills_the_gaps_that_holding_would_bridge():
    applied = []
    for default_action in (None, np.array([-1.0])):
        env = NetworkWrapper(Clock(), "L0", JITTERY, default_action=default_action)
        env.reset(seed=0)
        for t in range(1, 40):
            env.step(np.array([t]))
        applied.append(np.concatenate(env.unwrapped.applied))
    held, filled_in = applied
    np.testing.assert_array_equal(filled_in, np.where(np.diff(held, prepend=0) > 0, held, -1))
    assert 5 < (filled_in == -1).sum() < 35


def mean_age_s(**options):
    env = NetworkWrapper(Clock(), "L2-legacy", **{"obs_bytes": 2000, "distance_m": 10} | options)
    return np.mean([result[-1]["network"]["obs_age_s"] for result in rollout(env)])


def test_distance_position_size_and_other_robots_age_the_observation():
    alone = mean_age_s()
    assert mean_age_s(distance_m=400) > 3 * alone
    assert mean_age_s(position_fn=lambda env: (0, 20.0 * len(env.applied))) > 3 * alone
    assert mean_age_s(obs_bytes=100_000) > 3 * alone
    assert mean_age_s(other_robots=40) > 3 * alone
    assert mean_age_s(other_robots=40, other_bytes=(0, 0)) == alone


def test_a_seed_reproduces_every_episode_and_episodes_differ():
    env = NetworkWrapper(gymnasium.wrappers.TimeLimit(Clock(), 20), "L0", JITTERY)
    first, other, again = (rollout(env, seed=seed) for seed in (1, 2, 1))
    assert data_equivalence(first, again, exact=True) and not data_equivalence(first, other)
    assert not data_equivalence(first[:21], first[21:42])


def test_np_random_seed_repeats_an_unseeded_episode():
    env = NetworkWrapper(gymnasium.make("Pendulum-v1"), "L0", JITTERY)
    first = rollout(env, seed=None)
    assert data_equivalence(first, rollout(env, seed=env.np_random_seed), exact=True)


def test_an_assigned_generator_decides_the_network_and_is_left_alone():
    envs = [NetworkWrapper(Clock(), "L0", JITTERY) for _ in range(2)]
    for env in envs:
        env.np_random = np.random.default_rng(5)
    assert data_equivalence(*(rollout(env, seed=None) for env in envs), exact=True)
    assert envs[0].np_random.random() == np.random.default_rng(5).random()


def through_json(env):
    return gymnasium.make(EnvSpec.from_json(env.spec.to_json()))


def test_a_spec_in_json_gives_the_same_environment():
    options = {"default_action": np.float32([0.3]), "other_robots": np.int64(1), "other_bytes": (9, 9)}
    env = NetworkWrapper(gymnasium.make("Pendulum-v1"), "L0", JITTERY, **options)
    twin = through_json(env)
    assert twin.spec == env.spec and data_equivalence(rollout(env), rollout(twin), exact=True)


def test_a_spec_in_json_holds_a_radio_map(monkeypatch):
    monkeypatch.setattr("net_core.Engine.compile", lambda self: None)  # nothing steps
    radio_map = RadioMap(gain_db=np.random.default_rng(0).uniform(-90, -60, (3, 4)), spacing_m=10)
    config = NRConfig(
        site=SiteConfig(gnb_positions_m=[(0, 0, 8)], channel=ChannelConfig(radio_map=radio_map))
    )
    env = NetworkWrapper(gymnasium.make("Pendulum-v1"), config=config)
    assert through_json(env).net.config == env.net.config


@pytest.mark.parametrize(("name", "direction"), [("obs_bytes", "uplink"), ("action_bytes", "downlink")])
@pytest.mark.parametrize("episode_steps", [10, 1000])
def test_a_lasting_overload_gives_one_warning_with_both_rates(name, direction, episode_steps):
    clock = gymnasium.wrappers.TimeLimit(Clock(), episode_steps)
    env = NetworkWrapper(clock, "L2-legacy", distance_m=5, **{name: 1_500_000})
    with pytest.warns(UserWarning, match=f"{direction} is overloaded.* offers 600 Mbit/s") as caught:
        seen = rollout(env, 600)
    assert len(caught) == 1 and caught[0].filename == __file__ and "keep_newest" in str(caught[0].message)
    if episode_steps > 600:  # against the arrivals that the first 5 s show, each of 12 Mbit
        delays_s = [result[-1]["network"][name.replace("bytes", "delay_s")] for result in seen[:251]]
        arrivals = sum(now != before for before, now in pairwise(delays_s))
        carried_mbps = float(re.search(r"carried (\S+) Mbit/s", str(caught[0].message))[1])
        assert arrivals > 0 and carried_mbps == pytest.approx(arrivals * 12 / 5, rel=0.05)


def away(first, last):
    return lambda env: (1e4 if first <= len(env.applied) < last else 10.0, 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("level", "options"),
    [
        ("L2-legacy", {"obs_bytes": 2000}),
        ("L2-legacy", {"position_fn": away(0, 175)}),
        ("L2-legacy", {"position_fn": away(350, 650)}),
        ("L2-legacy", {"obs_bytes": 100_000, "distance_m": 5, "config": {"queue_policy": "keep_newest"}}),
        ("L0", {"config": NRConfig(delay=DelayConfig(loss=0.9))}),
        ("TRACE", {"config": NRConfig(trace=Trace(interval_s=0.1, delay_ms=[1, np.inf, np.inf]))}),
        ("NOCOMM", {}),
    ],
)
def test_a_passing_overload_or_an_intended_loss_gives_no_warning(level, options):
    rollout(NetworkWrapper(Clock(), level, **options), 700)


def test_a_load_past_the_rate_limit_of_l0_gives_the_warning():
    env = NetworkWrapper(Clock(), "L0", NRConfig(delay=DelayConfig(rate_mbps=0.1)), obs_bytes=20_000)
    with pytest.warns(UserWarning, match="uplink is overloaded"):
        rollout(env, 700)


def test_a_trace_with_too_little_capacity_warns():
    env = NetworkWrapper(Clock(), "TRACE", NRConfig(trace=Trace(rate_mbps=0.1)), obs_bytes=20_000)
    with pytest.warns(UserWarning, match="uplink is overloaded"):
        rollout(env, 700)


def test_a_robot_out_of_range_is_told_so_and_not_of_an_overload():
    with pytest.warns(UserWarning, match="Nothing arrives at level 'WIFI'.*out of range") as caught:
        rollout(NetworkWrapper(Clock(), "WIFI", distance_m=80), 300)
    assert len(caught) == 1


@pytest.mark.filterwarnings("error")
def test_the_queue_grows_to_hold_a_long_delay_unless_it_is_given():
    config = NRConfig(delay=DelayConfig(median_ms=590, log_sigma=0))
    env = NetworkWrapper(Clock(), "L0", config)
    rollout(env, 100)
    counts = env.net.counters()
    assert counts["delivered"].any() and not counts["refused"].any() and not counts["dl_refused"].any()
    with pytest.warns(UserWarning, match="queue_depth is 8"):
        NetworkWrapper(Clock(), "L0", NRConfig(delay=config.delay, queue_depth=8))


@pytest.mark.parametrize("wrap", [NetworkWrapper, VectorNetworkWrapper, from_gym])
def test_a_pettingzoo_environment_is_named_as_one(wrap):
    class Agents(pytest.importorskip("pettingzoo").ParallelEnv):
        pass

    with pytest.raises(TypeError, match=r"Agents of PettingZoo.*Mailboxes"):
        wrap(Agents())


def test_terminated_and_truncated_stay_distinct():
    env = NetworkWrapper(gymnasium.make("CartPole-v1", max_episode_steps=18), "L0")
    ends = {result[2:4] for result in rollout(env, 300) if len(result) == 5}
    assert {(True, False), (False, True)} <= ends


@pytest.mark.parametrize("observe_ages", [False, True])
@pytest.mark.parametrize("name", ["Pendulum-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_the_checker_adds_no_warning_to_those_of_any_wrapper(name, observe_ages):
    def complaints(env):
        with warnings.catch_warnings(record=True, action="always") as caught:
            check_env(env, skip_render_check=True)
        return [str(warning.message)[:25] for warning in caught]

    env = NetworkWrapper(gymnasium.make(name), "L2-legacy", control_step_ms=50, observe_ages=observe_ages)
    assert complaints(env) == complaints(gymnasium.make(name))


def test_actions_may_be_tensors_and_arrays_may_be_overwritten():
    env = NetworkWrapper(Clock(), "L0", DELAYED)
    env.reset(seed=0)
    action = torch.ones(1, requires_grad=True)
    for _ in range(4):
        obs = env.step(action)[0]
        seen, obs[:] = obs.copy(), 77
        action.data += 1
    assert seen == 3 and np.concatenate(env.unwrapped.applied).tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mode": 0}, r"action\['mode'\] is 0"),
        ({"gears": [1, 2, 3]}, r"action\['gears'\] has shape \(3,\), expected \(2,\)"),
        ({"arm": ()}, "expected a tuple of 5"),
        ({"leg": 1}, "expected a dict with the keys"),
        ({}, "poses"),
    ],
)
def test_a_rejected_step_changes_nothing(change, message):
    where = [0.0, 9.0]
    env, twin = (NetworkWrapper(Clock(NESTED), "L0", JITTERY, position_fn=lambda _: where) for _ in range(2))
    rollout(env, 5), rollout(twin, 5)
    where[0] = np.nan
    with pytest.raises(ValueError, match=message):
        env.step(filled(NESTED, 7) | change)
    where[0] = 0.0
    for t in range(1, 11):
        assert data_equivalence(env.step(filled(NESTED, t)), twin.step(filled(NESTED, t)), exact=True)
    assert data_equivalence(env.unwrapped.applied[5:], twin.unwrapped.applied[5:], exact=True)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Clock(spaces.Dict(note=spaces.Text(5))), {}, r"obs\['note'\] is Text.*TransformObservation"),
        (Clock(dt=None), {}, "pass control_step_ms="),
        (Clock(), {"config": NRConfig(control_step_ms=50)}, "the control period is 20 ms"),
        (Clock(), {"other_robots": -1}, "other_robots is -1"),
        (Clock(), {"obs_bytes": 0}, "obs_bytes is 0"),
        (Clock(), {"distance_m": np.nan}, "distance_m is nan"),
        (Clock(), {"default_action": [1, 2]}, "has shape"),
        (object(), {}, "from_gym"),
    ],
)
def test_bad_settings_get_an_error_that_says_what_to_do(env, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        NetworkWrapper(env, "L0", **options)


def test_the_control_period_is_the_environments_unless_given():
    def period_ms(env, **options):
        return NetworkWrapper(env, "L0", **options).net.config.control_step_ms

    assert [period_ms(gymnasium.make(name)) for name in ("CartPole-v1", "Pendulum-v1")] == [20, 50]
    assert period_ms(Clock(), control_step_ms=80) == 80
    assert period_ms(Clock(dt=None), config=NRConfig(control_step_ms=10)) == 10


def test_importing_loads_no_optional_package():
    code = "import sys, net_gym; assert not {'jax', 'gym', 'shimmy', 'pettingzoo'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_deep_copy_continues_alike_and_apart():
    env = NetworkWrapper(gymnasium.make("Pendulum-v1"), "L0", JITTERY)
    env.reset(seed=0)
    actions = np.linspace(-1, 1, 20, dtype=np.float32)[:, None]
    for action in actions:
        env.step(action)
    twin = copy.deepcopy(env)
    assert data_equivalence([env.step(x) for x in actions], [twin.step(x) for x in actions], exact=True)
