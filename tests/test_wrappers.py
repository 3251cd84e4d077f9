"""One behaviour under every wrapper and the Isaac Lab layer, against timelines worked out in advance."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from wrapped import PLAYERS, STEP_S, WRAPPERS, play

from net_core import DelayConfig, EdgeConfig, NRConfig, StreamConfig

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
T = np.arange(30)
JOINTS, CAMERA = StreamConfig("joints", priority=0), StreamConfig("camera", rate_hz=12.5)
everywhere, in_wrappers = (pytest.mark.parametrize("kind", kinds) for kinds in (PLAYERS, WRAPPERS))


def fixed(delay_ms, *streams):
    return NRConfig(delay=DelayConfig(median_ms=delay_ms, log_sigma=0), streams=streams)


def lagged(kind, steps, lag):
    """What the clock showed `lag` steps ago. Isaac Lab holds the episode's first value, and the rest zero."""
    return np.maximum(steps + 1 - lag, kind == "isaac")


@everywhere
def test_an_ideal_link_gives_the_unwrapped_rollout(kind):
    seen = play(kind, "ORACLE", episode_steps=7)
    assert_array_equal(seen["camera"], T % 7 + 1)
    assert_array_equal(seen["applied"], 100 * (T + 1))
    assert not any(seen[f"{side}_{key}"].any() for side in ("obs", "action") for key in ("age_s", "empty"))


@everywhere
def test_35_ms_cost_two_steps_each_way_and_nothing_crosses_a_reset(kind):
    seen = play(kind, "L0", fixed(35), episode_steps=12)
    assert_array_equal(seen["joints"], lagged(kind, T % 12, 2))
    assert_array_equal(seen["applied"], 100 * (T - 1) * (T % 12 >= 2))
    assert_array_equal(seen["obs_empty"][:11], T[:11] == 0)
    assert_allclose([seen["obs_delay_s"][5], seen["action_age_s"][5]], [0.035, 0.04], 1e-6)


@everywhere
def test_entries_travel_on_their_own_streams_and_a_chunk_starts_at_its_observations_capture(kind):
    seen = play(kind, "L0", fixed(35, JOINTS, CAMERA), action_chunk=6)
    assert_array_equal(seen["joints"], lagged(kind, T, 2))
    frames = np.unique(seen["camera"][8:])
    assert set(np.diff(frames)) == {4}  # 12.5 Hz
    # A frame is taken within the step whose value it has, and is 35 to 135 ms old while it is the newest.
    age_s = seen["camera/age_s"][7:-1]
    assert_array_equal(seen["camera"][8:], T[8:] + 1 - np.ceil(age_s / STEP_S - 1e-4))
    assert age_s.min() >= 0.035 and age_s.max() < 0.135
    # The policy's step t - 2 saw the joints of step t - 4, so entry 4 of its chunk is for step t.
    assert_array_equal(seen["applied"][4:], 100 * (T[4:] - 1) + 4)
    assert_allclose([seen["joints/age_s"][9], seen["round_trip_s"][9]], [0.04, 0.075], 1e-5)
    assert not seen["chunk_dry"].any()


@everywhere
def test_a_round_trip_of_12_ms_through_an_edge_costs_one_step(kind):
    seen = play(kind, "L0", fixed(1, JOINTS), edge=EdgeConfig(latency_ms=10, workers=2), episode_steps=20)
    assert_array_equal(seen["camera"], T % 20 + 1)  # the request, undelayed
    assert_array_equal(seen["joints"], lagged(kind, T % 20, 1))  # as the server last received them
    assert_array_equal(seen["applied"], 100 * T * (T % 20 > 0))
    assert_allclose(seen["round_trip_s"][:19], 0.012, 1e-4)


@everywhere
def test_the_robot_skips_a_chunks_past_and_takes_the_default_when_it_runs_dry(kind):
    config = fixed(1, replace(CAMERA, rate_hz=5))
    edge = EdgeConfig(request="camera", latency_ms=60, workers=2)
    seen = play(kind, "L0", config, edge=edge, action_chunk=8, default_action=[0.0], steps=50)
    applied = seen["applied"].astype(int)
    playing = np.flatnonzero(applied)
    captured, index = applied[playing] // 100 - 1, applied[playing] % 100
    assert_array_equal(captured + index, playing)  # every action is applied in the step that it is for
    assert set(np.diff(np.unique(captured))) == {10}  # answers to steps without a frame never come
    assert index[0] in (4, 5) and set(index) == set(range(index[0], 8))  # 62 ms, from within a step
    assert_array_equal(seen["chunk_dry"][playing[0] : -1], applied[playing[0] + 1 :] == 0)
    assert_allclose(seen["round_trip_s"][-1], 0.062, 1e-4)


@pytest.mark.parametrize("kind", ["gymnasium", "torch", "isaac"])
def test_a_dry_chunk_holds_its_last_action(kind):
    assert_array_equal(play(kind, "L0", fixed(35), action_chunk=3)["applied"][4:], 100 * (T[4:] - 1) + 2)


@pytest.mark.parametrize("kind", ["gymnasium", "torch", "isaac"])
def test_oracle_keeps_a_streams_rate_and_off_has_no_network_at_all(kind):
    config = NRConfig(streams=(CAMERA, JOINTS))
    seen = play(kind, "ORACLE", config, action_chunk=8)
    assert_array_equal(seen["joints"], T + 1)
    assert set(np.diff(np.unique(seen["camera"][5:]))) == {4}
    assert_array_equal(seen["applied"][5:], 100 * (T[5:] + 1) + T[5:] + 1 - seen["camera"][5:])
    seen = play(kind, "off", config, edge=EdgeConfig(request="camera"), action_chunk=8)
    assert_array_equal(seen["camera"], T + 1)
    assert_array_equal(seen["applied"], 100 * (T + 1))


@in_wrappers
def test_other_robots_send_the_same_streams_and_load_the_edge(kind):
    edge = EdgeConfig(latency_ms=1, workers=2)
    net = play(kind, "L0", fixed(1, JOINTS), edge=edge, other_robots=2, steps=10)["net"]
    for name in ("joints/offered", "obs/offered", "edge/delivered", "action/delivered"):
        assert (np.asarray(net.counters()[name]) == 10).all(), name
    assert not np.asarray(net.counters()["offered"]).any()
    assert [stream.size_bytes for stream in net.config.streams] == [4, 12, 4]


@in_wrappers
def test_ranges_are_drawn_anew_in_each_episode_and_follow_the_seed(kind):
    options = {"distance_m": (10, 50), "other_robots": (0, 2), "steps": 122, "episode_steps": 4}
    seen = play(kind, "L0", fixed(35), **options)
    distances_m, counts = (seen[key][:120].reshape(30, 4)[:, :3] for key in ("distance_m", "other_robots"))
    assert (distances_m == distances_m[:, :1]).all() and len(set(distances_m[:, 0])) == 30
    assert 10 <= distances_m.min() < 20 and 40 < distances_m.max() <= 50 and set(counts[:, 0]) == {0, 1, 2}
    offered, count = np.asarray(seen["net"].counters()["offered"])[-1, -2:], seen["other_robots"][-1]
    assert offered.tolist() == [2 * (other < count) for other in range(2)]
    if kind != "playground":  # whose keys are JAX's
        again, other = (play(kind, "L0", fixed(35), seed=seed, **options)["distance_m"] for seed in (0, 1))
        assert (again == seen["distance_m"]).all() and (other != again).all()


def test_the_wrappers_that_take_a_seed_give_the_same_episode():
    config = NRConfig(delay=DelayConfig(median_ms=40, log_sigma=1, loss=0.2))
    options = {
        "observe_ages": True,
        "default_action": [-1.0],
        "other_robots": (0, 2),
        "other_bytes": ((0, 99), 5),
    }
    expected = play("gymnasium", "L0", config, **options)
    assert len(set(expected["obs_age_s"])) > 2 and (expected["applied"] == -1).any()
    for kind, more in (("vector", {}), ("pettingzoo", {"agents": 1}), ("torch", {"agents": 1})):
        seen = play(kind, "L0", config, **options, **more)
        for key in expected.keys() - {"net"}:
            assert_array_equal(seen[key], expected[key], f"{kind}: {key}")


@pytest.mark.parametrize("kind", ["gymnasium", "playground"])
def test_observed_ages_and_a_chunks_start_ride_with_the_payloads(kind):
    seen = play(kind, "L0", fixed(35), action_chunk=6, observe_ages="camera", default_action=[-1.0])
    assert_array_equal(seen["joints"], lagged(kind, T, 2))
    assert_array_equal(seen["camera"], T < 2)  # now its last number is `obs_empty`
    assert_array_equal(seen["applied"], [-1, -1, 102, 203, *(100 * (T[4:] - 1) + 4)])
    assert_allclose(seen["round_trip_s"][-1], 0.075, 1e-5)


def test_a_fast_streams_queue_grows_to_hold_a_long_delay():
    net = play("gymnasium", "L0", fixed(250, replace(JOINTS, rate_hz=150), CAMERA), action_chunk=6)["net"]
    assert net.counters()["joints/delivered"].all() and not net.counters()["joints/refused"].any()


DOWN = StreamConfig("commands", direction="downlink", size_bytes=9)


@in_wrappers
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"obs_streams": {"camera": "joint"}}, r"obs_streams\['camera'\] is 'joint'.*Did you mean 'joints'"),
        ({"obs_streams": {"camara": "joints"}}, "a key of obs_streams is 'camara'"),
        ({"obs_streams": "commands"}, "expected a stream with direction='uplink'"),
        ({"action_stream": "joints"}, "expected a stream with direction='downlink'"),
        ({"action_stream": "commands", "action_bytes": 5}, "stream 'commands' has size_bytes"),
        ({"obs_streams": {"camera": "joints"}, "obs_bytes": 5}, "obs_bytes would be ignored"),
        ({"obs_streams": {"camera": "joints"}, "edge": {}}, "stream 'obs' has no size_bytes"),
        ({"edge": EdgeConfig(reply="joints")}, "EdgeConfig.reply is 'joints'"),
        ({"edge": {}, "obs_streams": "joint"}, "EdgeConfig.request is 'joint'.*Did you mean 'joints'"),
        ({"edge": 40}, "expected an EdgeConfig"),
        ({"action_chunk": 0}, "action_chunk is 0"),
        ({"distance_m": (50, 10)}, "low end first"),
        ({"other_robots": (0, 2.5)}, "other_robots is 2.5"),
        ({"other_bytes": 100}, r"expected \(bytes up, bytes down\)"),
        ({"observe_ages": "lidar"}, "observe_ages is 'lidar'"),
    ],
)
def test_a_bad_option_is_refused_by_name(kind, options, message, monkeypatch):
    monkeypatch.setattr("net_core.Engine.compile", lambda self: None)  # nothing steps
    with pytest.raises(ValueError, match=message):
        PLAYERS[kind](10, "L0", fixed(1, JOINTS, DOWN), **options)


@in_wrappers
def test_an_edge_that_cannot_keep_up_gives_a_warning(kind):
    with pytest.warns(UserWarning, match="edge server is overloaded.* answers at most 40,") as caught:
        PLAYERS[kind](10, "L0", fixed(1, JOINTS), edge=EdgeConfig(latency_ms=50, workers=2))
    assert [warning.filename.endswith("wrapped.py") for warning in caught] == [True]


@pytest.mark.parametrize("kind", ["pettingzoo", "torch"])
def test_a_stream_that_the_link_cannot_carry_is_named(kind):
    config = fixed(1, replace(JOINTS, size_bytes=20_000))
    config = replace(config, delay=replace(config.delay, rate_mbps=1))
    with pytest.warns(UserWarning, match="stream 'joints', with messages of 20,000 bytes, offers 8 Mbit/s"):
        play(kind, "L0", config, steps=260 if kind == "pettingzoo" else 1)
