"""The tasks with a downlink, on the kinematic simulator."""

import numpy as np
import pytest
import torch

from fleet_envs import KinematicFleet, make_task
from fleet_envs.tasks import _crossing as crossing
from fleet_envs.tasks import _geometry as geometry
from fleet_envs.tasks import _remote_control as remote_control
from fleet_envs.tasks import _warned_hazard as warned_hazard
from fleet_envs.tasks._arrays import leaves, map_state
from fleet_envs.tasks._network import fit_config, network_config
from net_core import DelayConfig, Inbox, Mailboxes, NRConfig, presets

MODERATE_RATES = {"Hazard-v1": 0.2, "RemoteControl-v0": 0.4, "Crossing-v0": 0.4}  # messages per step
R = 16
every_task = pytest.mark.parametrize("task_id", MODERATE_RATES)


def scripted(fleet, rate=None):
    action = fleet.task.scripted_policy(fleet.observe())
    if rate is not None:
        action[..., 2] = 2 * rate**0.5 - 1
    return action


@torch.inference_mode()
def headlines(task_id, level, rates=(None,), envs=12):
    """[rates, envs]: the scripted policy with each sending rate, from the same starts."""
    fleet = KinematicFleet(task_id, envs * len(rates), level=level)
    fleet.seed({env: env % envs for env in range(fleet.num_envs)})
    fleet.reset(fleet.net.env_mask(None))
    task, total = fleet.task, 0
    for _ in range(task.episode_steps):
        action = scripted(fleet)
        for rows, rate in zip(action.split(envs), rates, strict=True):
            if rate is not None:
                rows[..., 2] = 2 * rate**0.5 - 1
        total += task.headline.of(fleet.step(action)[2])
    return total.view(-1, envs) / task.episode_steps


@every_task
def test_the_network_decides_the_outcome(task_id):
    sign = 1 if make_task(task_id).headline.higher_is_better else -1
    (oracle,), (nocomm,) = headlines(task_id, "ORACLE"), headlines(task_id, "NOCOMM")
    l2, moderate, most = headlines(task_id, "L2", (None, MODERATE_RATES[task_id], 1.0))
    assert sign * (oracle - nocomm).mean() >= 0.3 * oracle.mean() > 0
    for better, worse, standard_errors in ((oracle, l2, 1), (l2, nocomm, 5), (moderate, most, 5)):
        gain = sign * (better - worse)
        assert gain.mean() > standard_errors * gain.std() / len(gain) ** 0.5


@every_task
def test_off_is_oracle(task_id):
    off, oracle = (KinematicFleet(task_id, 3, level=level) for level in ("off", "ORACLE"))
    for action in torch.rand(40, 3, R, 3, generator=torch.Generator().manual_seed(0)) * 2 - 1:
        torch.testing.assert_close(off.step(action), oracle.step(action), rtol=0, atol=0)
        assert torch.equal(off.observe(), oracle.observe())


@every_task
@pytest.mark.parametrize(("level", "heard"), [("NOCOMM", False), ("ORACLE", True)])
def test_only_messages_tell_of_a_robot(task_id, level, heard):
    """Robot 1 is moved. Robot 0 stands out of its reach; at the edge, robot 1's own controller listens."""
    listener = 1 if task_id == "RemoteControl-v0" else 0
    seen, idle = [], torch.tensor([0.0, 0.0, 1.0]).repeat(1, R, 1)
    for place_m in ((14.0, 10.0), (7.0, 10.0)):
        fleet = KinematicFleet(task_id, level=level)
        fleet.position_m[0] = torch.tensor([(10.0, 10.0), place_m, *[(22.0, 22.0)] * (R - 2)])
        if task_id == "Hazard-v1":
            fleet.task_state.hazard_m[0] = torch.tensor([14.0, 11.0])
        for _ in range(5):
            fleet.step(idle)
        seen.append(fleet.observe()[0, listener])
    assert torch.equal(*seen) != heard


@every_task
def test_a_shard_equals_its_rows_of_a_larger_fleet(task_id):
    whole, shard = KinematicFleet(task_id, 5), KinematicFleet(task_id, 2, env_offset=3)
    for t in range(30):
        if t == 10:
            for fleet in (whole, shard):
                fleet.seed({env: 2**64 - 10 + env for env in range(fleet.num_envs)})
                fleet.reset(fleet.net.env_mask(None))
        action = scripted(whole)
        assert torch.equal(whole.step(action)[0][3:], shard.step(action[3:])[0])
        assert torch.equal(whole.observe()[3:], shard.observe())


@every_task
def test_the_arena_has_coverage(task_id):
    fleet = KinematicFleet(task_id, 200, level="ORACLE")
    fleet.position_m.copy_(fleet.task.arena_m * torch.cartesian_prod(*[torch.linspace(0, 1, 4)] * 2))
    fleet.step(torch.zeros(200, R, 3))
    assert fleet.outputs["sinr_db"].quantile(0.01, dim=0).min() > 0


@every_task
@pytest.mark.parametrize("robots", [1, 2, 33])
def test_any_fleet_gets_the_same_bounded_observation_even_from_bad_actions(task_id, robots):
    fleet = KinematicFleet(task_id, 2, level="off", num_robots=robots)
    for value in (0.7, torch.nan, torch.inf, -5.0, 1.0):
        start_m = fleet.position_m.clone()
        reward, _, terms = fleet.step(torch.full((2, robots, 3), value))
        torch.testing.assert_close(reward.mean(1), sum(terms.values()))
        assert geometry.norm(fleet.position_m - start_m).max() < 3.001 * fleet.dt
        obs = fleet.observe()
        assert obs.shape == (2, robots, fleet.task.robot_observation_size) and obs.abs().max() <= 1.3


def test_a_tasks_inbox_equals_the_mailboxes_when_messages_overtake_and_get_lost():
    delay = DelayConfig(median_ms=300, log_sigma=1, loss=0.2)
    task = make_task("Crossing-v0", 3)
    boxes = Mailboxes("L0", 4, 3, "cpu", fit_config(task, NRConfig(delay=delay)), uplink=torch.zeros(2))
    ours = Inbox.holding(torch.zeros(4, 3, 2), 10)
    for payload in torch.rand(60, 4, 3, 2, generator=torch.Generator().manual_seed(0)):
        outputs = boxes.step(payload, uplink=payload, uplink_bytes=100 * (payload[..., 0] < 0.6))
        ours, theirs = task.news(outputs).up.into(ours.post(payload)), boxes.read("uplink")
        assert torch.equal(ours.payload, theirs.payload)
        torch.testing.assert_close(0.1 * ours.age_steps, theirs.age_s)
    assert ours.payload.all()


@every_task
def test_resetting_only_the_network_changes_nothing_where_no_message_is_under_way(task_id):
    fleet, twin = (KinematicFleet(task_id, 3, level="ORACLE") for _ in range(2))
    for t in range(40):
        if t == 25:
            fleet.net.reset([1])
        for each in (fleet, twin):
            each.step(scripted(each, rate=0.4))
        assert torch.equal(fleet.observe(), twin.observe()), t


def test_nearest_sorts_and_pads():
    rng = np.random.default_rng(0)
    distance_m, rows = rng.random((5, 4, 6)), rng.random((5, 6, 2))
    distance_m[distance_m > 0.5] = np.inf
    got = geometry.nearest(distance_m, rows, 3)
    for env, robot in np.ndindex(5, 4):
        order = [i for i in np.argsort(distance_m[env, robot]) if distance_m[env, robot, i] < np.inf]
        np.testing.assert_array_equal(got[env, robot], [*rows[env, order], *np.zeros((3, 2))][:3])


def test_a_warning_takes_a_frame_up_and_a_step_down_and_a_hazard_bogs_a_robot_down():
    fleet = KinematicFleet("Hazard-v1", level="off", num_robots=2)
    state = fleet.task_state
    state.hazard_m[0], state.hazard_age[0], state.credit[0] = 45.0, 50, 0.0
    state.hazard_m[0, 0], state.goal_m[0] = torch.tensor([10.0, 10.0]), torch.tensor([10.0, 40.0])
    fleet.position_m[0] = torch.tensor([[10.0, 7.6], [10.0, 10.5]])
    shown = []
    for send in (-1.0, 1.0, -1.0):
        fleet.step(torch.tensor([[[0.0, 0.0, send], [0.0, 0.0, -1.0]]]))
        shown.append(fleet.observe()[0, :, 3:7].tolist())
    assert not np.any(shown[:2])
    np.testing.assert_allclose(shown[2], [[1, 0, 1 - 0.9 / 5, 1], [-1, 0, 1 + 1 / 5, 1]], atol=1e-5)
    reward = fleet.step(torch.tensor([[[1.0, 0.0, -1.0]] * 2]))[0]
    bogged = 0.3 * warned_hazard.BOGGED_SHARE - warned_hazard.HAZARD_COST
    np.testing.assert_allclose(reward[0], [0.3, bogged], atol=1e-5)


def test_the_edge_reckons_exactly_without_drift_and_a_robot_stops_without_commands(monkeypatch):
    monkeypatch.setattr(remote_control, "DRIFT_MPS", 0.0)
    config = fit_config(make_task("RemoteControl-v0"), NRConfig(delay=DelayConfig(log_sigma=0)))
    fleet = KinematicFleet("RemoteControl-v0", level="L0", num_robots=2, config=config)
    for _ in range(30):
        expected_m = remote_control.ERROR_SCALE_M * fleet.observe()[..., :2]
        fleet.step(scripted(fleet, rate=0.2))
        torch.testing.assert_close(
            fleet.task_state.target_m - fleet.position_m, expected_m, atol=1e-3, rtol=0
        )
    fleet.net.randomize(loss=1.0)
    moved = []
    for _ in range(15):
        start_m = fleet.position_m.clone()
        fleet.step(scripted(fleet))
        moved.append(bool((fleet.position_m != start_m).any()))
    assert moved == [True] * 10 + [False] * 5


def test_a_crossing_robot_sees_where_a_neighbour_is_heading_and_crawls_beside_it():
    fleet = KinematicFleet("Crossing-v0", level="off", num_robots=2)
    fleet.position_m[0] = torch.tensor([[10.0, 10.0], [15.0, 10.0]])
    fleet.task_state.goal_m[0] = torch.tensor([[10.0, 23.0], [1.0, 10.0]])
    action = torch.tensor([[[0.0, 0.0, 1.0], [1.0, 0.0, 1.0]]])
    for _ in range(10):
        fleet.step(action)
    # 3 m to its right, moving to its left, as of two steps ago
    np.testing.assert_allclose(fleet.observe()[0, 0, 5:], [0, -1, 0.5, 0, 1, 2 / 6] + [0] * 18, atol=1e-4)
    for _ in range(9):
        reward = fleet.step(action)[0] + crossing.NEAR_MISS_COST
    np.testing.assert_allclose(reward[0], [0, 0.2 * crossing.CRAWL_SHARE], atol=1e-5)


@every_task
def test_numpy_gives_what_torch_does(task_id):
    fleet = KinematicFleet(task_id, 2)
    for _ in range(20):
        fleet.step(scripted(fleet))
    task, uniform = (
        fleet.task,
        torch.rand(2, fleet.task.step_draws, generator=torch.Generator().manual_seed(0)),
    )

    def step(convert):
        state, start_m = map_state(convert, fleet.task_state), convert(fleet.position_m)
        action = task.scripted_policy(task.observe(state, start_m, None))
        state, command = task.act(state, start_m, action, convert(uniform))
        news = task.news({name: convert(x) for name, x in fleet.outputs.items()})
        state, reward, _ = task.reward(state, start_m, start_m + command.velocity_mps, news, convert(uniform))
        return [np.asarray(x) for x in leaves((state, command, reward))]

    for got, expected in zip(step(torch.Tensor.numpy), step(torch.clone), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4, strict=True)


def test_settings_that_do_not_fit_are_refused():
    task = make_task("Crossing-v0")
    with pytest.raises(ValueError, match=r"config\.downlink is False; Crossing-v0 needs True"):
        network_config(task, "L2", presets.lena(msg_sizes=(100,)))
    for offset in (-1, 1.5, 2**31):
        with pytest.raises(ValueError, match=f"env_offset is {offset}; expected an integer from 0"):
            KinematicFleet(level="off", env_offset=offset)
