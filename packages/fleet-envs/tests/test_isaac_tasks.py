"""A task with a downlink in real Isaac Lab, at the fleet size of test_isaac.py."""

from contextlib import closing
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from fleet_envs import KinematicFleet, make_task
from fleet_envs.tasks._network import fit_config
from net_core import NetModule, NRConfig, Trace, config_from_dict

pytestmark = pytest.mark.skipif(find_spec("isaaclab") is None, reason="needs Isaac Lab")

E, R = 5, 3


def test_the_defaults_are_the_tasks_unless_given():
    from fleet_envs.isaac import IsaacFleetEnvCfg
    from net_isaac import NetworkCfg

    cfg = IsaacFleetEnvCfg()
    assert (cfg.decimation, cfg.network.level, cfg.sim.dt, cfg.sim.render_interval) == (
        5,
        "L2-legacy",
        0.02,
        5,
    )
    cfg = IsaacFleetEnvCfg(task_id="RemoteControl-v0")
    assert (cfg.decimation, cfg.network.level) == (1, "L2")
    cfg = IsaacFleetEnvCfg(task_id="Crossing-v0", network=NetworkCfg(level="L2-legacy"))
    assert (cfg.decimation, cfg.network.level) == (5, "L2-legacy")


def check_against_the_kinematic_simulator(task_id, level, steps, counter="dl_delivered"):
    """A shard in Isaac Lab, beside a whole kinematic fleet with the same seeds."""
    from fleet_envs.isaac import IsaacFleetEnv, IsaacFleetEnvCfg

    cfg = IsaacFleetEnvCfg(task_id=task_id, num_robots=R, env_offset=2)
    cfg.scene.num_envs, cfg.sim.device, cfg.network.level = E, "cpu", level
    twin = KinematicFleet(task_id, E + 2, level=level, num_robots=R)
    twin.net = NetModule(level, E + 2, R, "cpu", twin.net.config, seed=0)
    with closing(IsaacFleetEnv(cfg)) as env:
        env.reset(seed=0)
        for _ in range(steps):
            action = twin.task.scripted_policy(twin.observe())
            obs, *_ = env.step(action[2:].flatten(1))
            reward = twin.step(action)[0]
            torch.testing.assert_close(env.robot_reward, reward[2:], atol=5e-3, rtol=0)
        torch.testing.assert_close(obs["policy"].view(E, R, -1), twin.observe()[2:], atol=5e-3, rtol=0)
        assert env.net.module.counters()[counter].any()


def test_a_shard_of_remote_control_follows_the_kinematic_simulator():
    check_against_the_kinematic_simulator("RemoteControl-v0", "L0DR", 25)


def test_mail_arrives_when_the_network_is_restored_in_mid_episode():
    from fleet_envs.isaac import IsaacFleetEnv, IsaacFleetEnvCfg

    cfg = IsaacFleetEnvCfg(task_id="RemoteControl-v0", num_robots=R)
    cfg.scene.num_envs, cfg.sim.device, cfg.network.level = E, "cpu", "L0"
    action = torch.ones(E, 3 * R)
    with closing(IsaacFleetEnv(cfg)) as env:
        env.reset(seed=0)
        for _ in range(7):
            env.step(action)
        saved = env.net.state_dict()
        env.reset(seed=0)
        env.net.load_state_dict(saved)
        for _ in range(3):
            env.step(action)
        commands = env.task_state.commands
        assert (env.net.steps == 10).all() and commands.fresh.any() and commands.payload.all()
        torch.testing.assert_close(0.02 * commands.age_steps, env.net.outputs["dl_aoi_s"])


def test_a_users_task_with_streams_and_an_edge_follows_the_kinematic_simulator(own_folder):
    check_against_the_kinematic_simulator("own_task:Patrol", "L0", 12, "sightings/delivered")


@pytest.mark.parametrize("level", ["WIFI", "TRACE"])
def test_the_tasks_settings_fit_a_level_with_settings_of_its_own(level):
    from fleet_envs.isaac._cfg import IsaacFleetEnvCfg, complete

    cfg, task = IsaacFleetEnvCfg(task_id="Crossing-v0", num_robots=R), make_task("Crossing-v0", R)
    trace = Trace(delay_ms=np.array([5.0, np.inf]), interval_s=0.1) if level == "TRACE" else None
    cfg.network.level, cfg.network.config = level, {"trace": trace}
    config = config_from_dict(complete(cfg, task).network.config)
    assert config == config.for_level(level) == fit_config(task, NRConfig(trace=trace))
