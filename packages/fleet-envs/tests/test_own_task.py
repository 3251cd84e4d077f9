"""A user's task on the kinematic simulator: its state, its streams and their payloads."""

import warnings
from dataclasses import replace

import gymnasium
import pytest
import torch
from array_api_compat import array_namespace
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

from fleet_envs import KinematicFleet, parallel_env, register_task
from fleet_envs.tasks import Command, Task
from net_core import DelayConfig, EdgeConfig, NRConfig, StreamConfig

E, R = 4, 3
SLOW = NRConfig(delay=DelayConfig(median_ms=150, log_sigma=0.8, loss=0.2))


class Clocks(Task):
    """Every payload is the number of its step, from 1, so it tells its own age."""

    episode_steps = 30
    streams = (
        StreamConfig("ask", size_bytes=100, rate_hz=7),
        StreamConfig("answer", direction="downlink"),
        StreamConfig("state"),
    )
    edge = EdgeConfig(request="ask", reply="answer", latency_ms=120)

    def spawn(self, uniform):
        zero = 0 * uniform[..., :1]
        return {"now": zero, "before": zero}, self.arena_m * uniform[..., :2]

    def act(self, state, position_m, action, uniform):
        state = {"now": state["now"] + 1, "before": state["now"]}
        payloads = dict.fromkeys(("ask", "answer", "state"), state["now"])
        return state, Command(0 * action, {"state": action[..., 0] >= 0}, payloads)

    def reward(self, state, start_m, end_m, net, uniform):
        return state, -net["answer/aoi_s"], {"age": -net["answer/aoi_s"]}

    def observe(self, state, position_m, net):
        xp = array_namespace(position_m)
        columns = [state["now"][..., 0], state["before"][..., 0]]
        for name in ("ask", "answer", "state"):
            columns += [net[f"{name}/payload"][..., 0], net[f"{name}/aoi_s"], 1.0 * net[f"{name}/empty"]]
        return xp.stack(columns, axis=-1)


def watch(fleet, steps, send=1.0):
    """[steps, E, R] of the step's number, and by stream of the payload, its age and whether it is empty."""
    seen = []
    for _ in range(steps):
        fleet.step(torch.full((E, R, 2), send))
        seen.append(fleet.observe())
    now, before, *columns = torch.stack(seen).unbind(-1)
    assert torch.equal(before, now - 1)
    return now, {name: columns[3 * i : 3 * i + 3] for i, name in enumerate(("ask", "answer", "state"))}


def assert_payloads_have_their_ages(now, streams):
    for name, (payload, aoi_s, empty) in streams.items():
        held = empty == 0
        assert held[-1].any() and torch.equal(held, payload > 0), name
        into_step_s = (0.1 * (now - payload + 1) - aoi_s)[held]  # where in its step it was captured
        assert into_step_s.min() > -1e-4 and into_step_s.max() < (1e-4 if name == "state" else 0.1001), name


def test_payloads_are_those_of_their_capture_steps_and_a_reply_has_its_requests():
    fleet = KinematicFleet(Clocks, E, level="L0", num_robots=R, config=SLOW)
    now, streams = watch(fleet, 40)
    assert_payloads_have_their_ages(now, streams)
    for name, (_, aoi_s, _) in streams.items():
        torch.testing.assert_close(aoi_s[-1], fleet.outputs[f"{name}/aoi_s"])
    _, aoi_s, empty = streams["answer"]
    assert aoi_s[empty == 0].min() > 0.12 and fleet.net.config.stream("answer").size_bytes == 4

    fleet.reset(torch.arange(E) == 1)
    blank = torch.tensor([0.0, 0, *[0, 0, 1] * 3])
    assert (fleet.observe() == blank).all(-1).all(-1).tolist() == [False, True, False, False]


def test_ages_stay_right_when_only_the_network_is_reset():
    fleet = KinematicFleet(Clocks, E, level="L0", num_robots=R, config=SLOW)
    watch(fleet, 9)
    fleet.net.reset([0, 2])
    now, streams = watch(fleet, 25)
    assert_payloads_have_their_ages(now, streams)
    assert (streams["state"][0][-1] > 20).all()


def test_off_is_oracle_and_a_silent_stream_stays_empty():
    fleet = KinematicFleet(Clocks, E, level="off", num_robots=R)
    assert watch(fleet, 5, send=-1.0)[1]["state"][2].all()
    now, streams = watch(fleet, 5)
    assert torch.equal(streams["state"][0], now) and fleet.net.level == "ORACLE"


def test_a_config_may_add_or_change_streams_and_keeps_the_rest_of_the_tasks():
    other, changed = StreamConfig("other", size_bytes=9, rate_hz=1), replace(Clocks.streams[0], priority=3)
    given = NRConfig(streams=(other, changed))
    config = KinematicFleet(Clocks, level="ORACLE", config=given, backend="reference").net.config
    assert [x.name for x in config.streams] == ["other", *(x.name for x in Clocks.streams)]
    assert config.streams[1].priority == 3 and config.edge == Clocks.edge
    with pytest.raises(ValueError, match="stream 'answer' is uplink; Clocks needs downlink"):
        KinematicFleet(Clocks, config=NRConfig(streams=(StreamConfig("answer"),)))


def test_mjx_carries_the_payloads_and_none_outlives_its_episode():
    pytest.importorskip("mujoco_playground")
    import jax

    from fleet_envs.mjx import MJXFleetEnv, wrap_for_training

    env = wrap_for_training(MJXFleetEnv(Clocks, level="L0", num_robots=R, config=SLOW))

    def step(state, _):
        state = env.step(state, jax.numpy.ones((E, 2 * R)))
        return state, state.obs.reshape(E, R, -1)

    run = jax.jit(lambda keys: jax.lax.scan(step, env.reset(keys), length=55)[1])
    now, _, *columns = torch.tensor(run(jax.random.split(jax.random.key(0), E)).tolist()).unbind(-1)
    assert not now[29].any() and (now[30] == 1).all() and columns[5][30].all()
    streams = {name: columns[3 * i : 3 * i + 3] for i, name in enumerate(("ask", "answer", "state"))}
    assert_payloads_have_their_ages(now, streams)


def test_the_physics_takes_any_control_period():
    pytest.importorskip("mujoco_playground")
    from fleet_envs.mjx import MJXFleetEnv

    for step_ms, substeps in ((5, 1), (1000 / 30, 2), (50, 3)):
        kind = type("Quick", (Clocks,), {"control_step_ms": step_ms})
        env = MJXFleetEnv(kind, level="ORACLE", num_robots=1, backend="reference")
        assert env.n_substeps == substeps
        assert substeps * env.mj_model.opt.timestep == pytest.approx(step_ms / 1000)


def test_the_example_is_short_and_the_network_decides_its_outcome(own_folder):
    assert len((own_folder / "own_task.py").read_text().splitlines()) < 100
    distance_m = {}
    for level in ("ORACLE", "NOCOMM"):
        fleet = KinematicFleet("own_task:Patrol", E, level=level, num_robots=R, backend="reference")
        steps = [fleet.step(fleet.task.scripted_policy(fleet.observe()))[2] for _ in range(40)]
        distance_m[level] = fleet.task.headline.of(steps[-1]).mean()
    assert distance_m["ORACLE"] < 1 and distance_m["NOCOMM"] > 3


def test_a_task_has_gymnasium_and_pettingzoo_forms(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "fleet_envs/Clocks", None)  # so that it is removed again
    options = {"level": "L0", "num_robots": R, "config": SLOW}
    env = gymnasium.make(register_task(Clocks), render_mode="rgb_array", **options)
    with warnings.catch_warnings(action="error"):
        check_env(env.unwrapped)
    assert env.spec.max_episode_steps == 30
    again = gymnasium.make(EnvSpec.from_json(env.spec.to_json()))
    assert type(again.unwrapped.fleet.task) is Clocks

    batch = gymnasium.make_vec(register_task(Clocks), E, **options)
    batch.reset(seed=0)
    assert [batch.step(batch.action_space.sample())[3].all() for _ in range(30)] == [False] * 29 + [True]
    pytest.importorskip("pettingzoo.test").parallel_api_test(parallel_env(Clocks, **options))
