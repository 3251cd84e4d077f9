"""Hazard-v0 in real Isaac Lab. All tests share one fleet size, because Warp compiles for each."""

import json
import shutil
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

from fleet_envs import load_policy
from fleet_envs._cli import main
from fleet_envs._cli.simulators import open_simulator
from fleet_envs._learn.checkpoint import load_checkpoint
from fleet_envs._learn.plan import make_plan
from fleet_envs._results.run_folder import last_checkpoint
from fleet_envs._results.setup import Setup
from net_core import NetModule, NRConfig, RadioConfig

pytestmark = pytest.mark.skipif(find_spec("isaaclab") is None, reason="needs Isaac Lab")

E, R = 5, 3
RELEASED = Path(__file__).with_name("golden") / "0.1-isaac"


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


def train(options, out):
    main(["train", "--sim", "isaac", "--robots", str(R), *options.split(), "--out", str(out)])
    return json.loads((out / "curve.json").read_text())


def test_resuming_loses_nothing(tmp_path):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    train(f"--envs {E} --steps 100 --evals 0", tmp_path / "first")
    train(f"--steps 100 --evals 0 --resume {tmp_path / 'first'}", cut)
    with open_simulator(setup := Setup(sim="isaac", robots=R), make_plan(setup.task, 200, E, 2)) as simulator:
        expected = simulator.train()
    np.testing.assert_equal(load_policy(cut).layers, expected.layers)

    shutil.copytree(cut, whole)
    for name in ("checkpoints/0000000200.npz", "curve.json", "policy.json"):  # as if killed in its round
        (cut / name).unlink()
    main(["train", "--resume", str(cut)])
    np.testing.assert_equal(last_checkpoint(cut).arrays, last_checkpoint(whole).arrays)


def test_a_run_of_the_first_release_goes_on(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        train(f"--envs {E} --level L1 --resume {RELEASED}", tmp_path)
    assert "has level 'L2-legacy', but this run has 'L1'" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())

    curve = train(f"--envs {E} --steps 50 --evals 0 --resume {RELEASED}", tmp_path)["curve"]
    assert [row["env_steps"] for row in curve] == [100, 150]
    old, new = (torch.load(folder / "checkpoint.pt", weights_only=True) for folder in (RELEASED, tmp_path))
    assert (new.keys(), new["infos"], new["iter"]) == (old.keys(), old["infos"], old["iter"] + 1)
    start = load_checkpoint(tmp_path / "checkpoints" / "0000000100.npz").arrays
    parts = {part: old[f"{part}_state_dict"] for part in ("actor", "critic")}
    parts |= {f"adam.{i}": moments for i, moments in old["optimizer_state_dict"]["state"].items()}
    expected = {f"{part}/{name}": x.numpy() for part, tensors in parts.items() for name, x in tensors.items()}
    np.testing.assert_equal(start, expected)


def test_the_command_learns(tmp_path):
    report = train("--envs 16 --steps 4800 --evals 1", tmp_path)
    start, end = report["curve"]
    assert end["return"] - start["return"] > 0.25 * report["scripted_return"] > 20
    fates = json.loads((tmp_path / "summary.json").read_text())["messages"]
    assert fates.pop("offered") == sum(fates.values()) > 0
