"""mjlab's cartpole behind the torch wrapper. `hatch run mjlab:test` has an environment for it."""

from dataclasses import asdict

import pytest
import torch

from net_core import DelayConfig, EdgeConfig, NRConfig
from net_gym import TorchNetworkWrapper

envs, rl, registry = (pytest.importorskip(f"mjlab.{name}") for name in ("envs", "rl", "tasks.registry"))
TASK, E = "Mjlab-Cartpole-Balance", 4


def cartpole():
    cfg = registry.load_env_cfg(TASK)
    cfg.scene.num_envs, cfg.episode_length_s, cfg.seed = E, 0.5, 0
    return envs.ManagerBasedRlEnv(cfg, device="cpu")


def rollout(env):
    rows = [env.reset(seed=1)[0]]
    for action in torch.rand(25, E, 1, generator=torch.Generator().manual_seed(0)):
        rows.append(env.step(action)[0])
    return {key: torch.stack([row[key] for row in rows]) for key in rows[0]}


def test_an_ideal_link_gives_the_unwrapped_rollout_and_a_slow_one_delays_only_the_actor():
    env = cartpole()
    plain = rollout(env)
    torch.testing.assert_close(rollout(TorchNetworkWrapper(env, "ORACLE")), plain, rtol=0, atol=0)
    env.cfg.observations["actor"].enable_corruption = False
    slow = TorchNetworkWrapper(env, "L0", NRConfig(delay=DelayConfig(median_ms=70, log_sigma=0)))
    seen = rollout(slow)
    assert slow.net.config.control_step_ms == 50
    torch.testing.assert_close(seen["actor"][2:10], seen["critic"][:8], rtol=0, atol=0)
    assert not seen["actor"][10:12].any() and seen["actor"][12].any()  # an episode has 10 steps


def test_rsl_rl_trains_through_an_edge_with_chunks(tmp_path):
    options = {"edge": EdgeConfig(latency_ms=10), "action_chunk": 4, "other_robots": (0, 3)}
    env = TorchNetworkWrapper(rl.RslRlVecEnvWrapper(cartpole()), "L2", observe_ages="actor", **options)
    agent = asdict(registry.load_rl_cfg(TASK)) | {"logger": "tensorboard", "num_steps_per_env": 16}
    runner = rl.MjlabOnPolicyRunner(env, agent, str(tmp_path), "cpu")
    before = [x.clone() for x in runner.alg.actor.parameters()]
    runner.learn(2, init_at_random_ep_len=True)
    assert not any(map(torch.equal, before, runner.alg.actor.parameters()))
    assert runner.get_inference_policy()(env.get_observations()).shape == (E, 4)
    assert env.net.counters()["action/delivered"].any()
