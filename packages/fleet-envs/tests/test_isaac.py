"""Hazard-v0 in real Isaac Lab. All tests share one fleet size, because Warp compiles for each."""

import json
from contextlib import closing
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from fleet_envs import load_policy
from fleet_envs._cli import main
from net_core import NetModule, NRConfig, RadioConfig

pytestmark = pytest.mark.skipif(find_spec("isaaclab") is None, reason="needs Isaac Lab")

E, R = 5, 3


def fleet(level="L2-legacy"):
    from fleet_envs.isaac import IsaacFleetEnv, IsaacFleetEnvCfg

    cfg = IsaacFleetEnvCfg(num_robots=R, seed=4)
    cfg.scene.num_envs, cfg.sim.device, cfg.network.level = E, "cpu", level
    return closing(IsaacFleetEnv(cfg))


def place(env, position_m):
    pose = torch.tensor([0, 0, 0.5, 0, 0, 0, 1]).repeat(E, R, 1)
    pose[..., :2] = torch.tensor(position_m)
    env.scene["fleet"].write_body_link_pose_to_sim_index(body_poses=pose)


def test_the_task_and_the_network_equal_a_replay_through_staggered_resets():
    twin = NetModule("L2-legacy", E, R, "cpu", NRConfig(radio=RadioConfig(gnb_position_m=(0, 0, 6))), seed=4)
    with fleet() as env:
        obs, _ = env.reset()
        env.episode_length_buf += torch.tensor([0, 0, 280, 290, 295])
        env.task_state = env.task_state._replace(
            active=torch.ones(E, dtype=torch.bool), hazard_m=env.position_m[:, 0, :2]
        )
        starts, resets, warned = [env.position_m], 0, False
        for _ in range(25):
            state, start_m = env.task_state, env.position_m[..., :2]
            action = env.task.scripted_policy(obs["policy"].view(E, R, 12))
            obs, reward, terminated, truncated, _ = env.step(action.flatten(1))

            state, command = env.task.act(state, start_m, action, env._draws)
            end_m = env._end_m
            torch.testing.assert_close(end_m, start_m + 0.1 * command.velocity_mps, atol=1e-3, rtol=0)
            poses = torch.nn.functional.pad(end_m, (0, 1), value=0.5)
            out = twin.step(poses, command.send, command.tag, command.cur_tag)
            state, rewards, _ = env.task.reward(state, start_m, end_m, out["tag_delivered"], env._draws)
            expected = env.task.observe(state, end_m, out["feats"]).flatten(1)
            assert torch.equal(obs["policy"][~truncated], expected[~truncated])
            assert torch.equal(reward, rewards.mean(1)) and not terminated.any()
            assert not obs["policy"].view(E, R, 12)[truncated, :, 4:].any()
            twin.reset_mask(truncated)
            starts.append(env.position_m[truncated])
            resets, warned = resets + truncated.sum(), warned or state.known.any()
        assert resets == 3 and warned
        assert len(torch.cat(starts).unique(dim=0)) == E + 3


def test_robots_collide_and_a_diverged_fleet_restarts_alone():
    with fleet("off") as env:
        env.reset()
        place(env, [[70.0, 70.0], [72.0, 70.0], [10.0, 10.0]])
        action = torch.tensor([1.0, 0, -1, -1, 0, -1, 1, 0, -1]).repeat(E, 1)
        for _ in range(10):
            env.step(action)
        x_m = env.position_m[..., 0]
        assert ((x_m[:, 1] - x_m[:, 0] - 0.6).abs() < 0.15).all()  # without contact they would have crossed
        torch.testing.assert_close(x_m[:, 2], torch.full((E,), 13.0), atol=1e-3, rtol=0)

        with pytest.raises(ValueError, match=r"action has shape \(5, 3\)"):
            env.step(action[:, :3])
        spoilt = action.clone()
        spoilt[2, 0] = torch.nan
        for action_now, ends in ((spoilt, [2]), (action, [])):
            obs, reward, terminated, *_ = env.step(action_now)
            assert terminated.nonzero().flatten().tolist() == ends
            assert obs["policy"].isfinite().all() and reward.isfinite().all()


def test_the_saved_policy_is_the_one_rsl_rl_trained_and_resuming_loses_nothing(tmp_path):
    from fleet_envs.isaac._ppo import Trainer

    with fleet() as env:
        trainer = Trainer(env, seed=1)
        trainer.train(100)
        trainer.save(tmp_path / "checkpoint.pt")
        trainer.train(100)
        obs = trainer._runner.env.get_observations().clone()
        expected = trainer._runner.get_inference_policy()(obs).tanh()
        torch.testing.assert_close(trainer.policy()(obs["policy"]), expected, atol=1e-4, rtol=0)
    with fleet() as env:
        resumed = Trainer(env, seed=1)
        resumed.load(tmp_path / "checkpoint.pt")
        resumed.train(100)
        assert resumed.env_steps == 200
    np.testing.assert_equal(resumed.policy().layers, trainer.policy().layers)


def test_the_command_learns_and_resumes(tmp_path, capsys):
    def train(options, out):
        main(
            [
                "train",
                "--sim",
                "isaac",
                "--robots",
                str(R),
                "--evals",
                "1",
                *options.split(),
                "--out",
                str(out),
            ]
        )
        return json.loads((out / "curve.json").read_text())

    first = train("--envs 16 --steps 4800", tmp_path / "a")
    start, end = first["curve"]
    assert end["return"] - start["return"] > 0.25 * first["scripted_return"] > 20
    fates = json.loads((tmp_path / "a" / "summary.json").read_text())["messages"]
    assert fates.pop("offered") == sum(fates.values()) > 0

    with pytest.raises(SystemExit, match="2"):
        train(f"--envs 8 --resume {tmp_path / 'a'}", tmp_path / "b")
    assert "has envs 16, but this run has 8" in capsys.readouterr().err and not (tmp_path / "b").exists()

    again, further = train(f"--envs 16 --steps 160 --resume {tmp_path / 'a'}", tmp_path / "b")["curve"]
    assert (again["env_steps"], again["return"]) == (4800, end["return"])
    assert further["env_steps"] == 4960 and load_policy(tmp_path / "b").task_id == "Hazard-v0"
