"""The torch wrapper with the real VMAS and rsl-rl, and without a host sync."""

import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.utils._python_dispatch import TorchDispatchMode

from net_core import DelayConfig, EdgeConfig, NRConfig, StreamConfig
from net_gym import TorchNetworkWrapper

E = 4
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def fixed(delay_ms, *streams):
    return NRConfig(delay=DelayConfig(median_ms=delay_ms, log_sigma=0), streams=streams)


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def vmas_env(scenario, device="cpu", **options):
    return pytest.importorskip("vmas").make_env(scenario, num_envs=E, device=device, seed=0, **options)


@pytest.mark.parametrize(
    ("scenario", "options"),
    [
        ("navigation", {"n_agents": 3}),
        ("simple_speaker_listener", {"dict_spaces": True, "terminated_truncated": True}),
        ("simple_tag", {"continuous_actions": False}),
    ],
)
def test_an_ideal_link_gives_the_unwrapped_rollout_of_vmas(scenario, options):
    def rollout(env):
        rows = [env.reset(seed=1)]
        for t in range(6):
            rows.append(env.step(env.get_random_actions())[:-1])
            rows += [env.reset_at(2)] if t == 3 else []
        return rows

    plain = rollout(vmas_env(scenario, **options))
    assert_same(rollout(TorchNetworkWrapper(vmas_env(scenario, **options), "ORACLE")), plain)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("continuous_actions", [True, False])
def test_unlike_agents_of_vmas_each_have_a_radio(continuous_actions, device):
    def positions(env):
        return 20 * torch.stack([agent.state.pos for agent in env.agents], 1)

    inner, twin = (
        vmas_env("simple_speaker_listener", device, continuous_actions=continuous_actions) for _ in "ab"
    )
    env = TorchNetworkWrapper(inner, "L0", fixed(35), position_fn=positions)
    assert env.net.config.control_step_ms == 100 and env.net.num_robots == 2
    env.reset(seed=1)
    true, waiting = twin.reset(seed=1), [torch.zeros_like(x) for x in twin.get_random_actions()]
    assert true[0].shape != true[1].shape
    for _ in range(5):
        action = twin.get_random_actions()
        seen, rewards, _, infos = env.step(action)
        assert_same(seen, true)
        (true, true_rewards, *_), waiting = twin.step(waiting), action
        assert_same(rewards, true_rewards)
    torch.testing.assert_close(infos[1]["network"]["obs_delay_s"].cpu(), torch.full((E,), 0.035))
    assert [bool(row.any()) for row in env.reset_at(2)[1]] == [True, True, False, True]


class Points:
    """Each of two agents should drive its point to the origin. It never syncs, and has Gymnasium's API."""

    step_dt, single_action_space = 0.02, spaces.Box(-1, 1, (2, 1))

    def __init__(self, device, num_envs=E, mode="SameStep"):
        self.metadata, self.num_envs, self.device = {"autoreset_mode": mode}, num_envs, device
        self.start = torch.linspace(-1, 1, 2 * num_envs).view(num_envs, 2, 1).to(device)
        self.x, self.steps = self.start.clone(), torch.zeros(num_envs, device=device)

    def reset(self, seed=None, env_ids=slice(None)):
        self.x[env_ids], self.steps[env_ids] = self.start[env_ids], 0
        return self.observe(self.x), {}

    def step(self, action):
        x, steps = self.x + 0.2 * action.clamp(-1, 1), self.steps + 1
        ended = steps >= 10
        restart = ended if self.metadata["autoreset_mode"] == "SameStep" else self.steps >= 10
        self.x, self.steps = torch.where(restart[:, None, None], self.start, x), steps * ~restart
        reward, ended = -x.abs().mean((1, 2)), ended & (steps == 10)
        return self.observe(self.x), reward, torch.zeros_like(ended), ended, {"final_obs": self.observe(x)}

    def observe(self, x):
        return {"policy": x.flatten(1), "joints": x.flatten(1), "critic": x.flatten(1)}


def everything(device):
    options = {"edge": EdgeConfig(latency_ms=1, workers=2), "action_chunk": 3, "default_action": [[0], [0]]}
    options |= {"other_robots": (0, 2), "distance_m": (10, 50), "other_bytes": ((1, 99), 8), "num_agents": 2}
    options |= {"observe_ages": "policy", "position_fn": lambda env: env.x.expand(E, 2, 2)}
    env = TorchNetworkWrapper(Points(device), "L0", fixed(15, StreamConfig("joints", priority=0)), **options)
    env.reset(seed=3)
    action = torch.linspace(-1, 1, E * 6).view(E, 6).to(device)
    env.step(action)  # the first launch loads the kernel
    return lambda: [env.step(action)[0] for _ in range(14)]


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_no_sync_on_a_gpu_and_the_same_results_as_on_the_cpu():
    run = everything("cuda")
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        rows = run()
        with pytest.raises(RuntimeError, match="synchronizing"):
            rows[0]["policy"].sum().item()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(rows, everything("cpu")(), check_device=False)


def test_no_operation_needs_the_host():
    class Names(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            indices = args[1] if func.overloadpacket.__name__ in ("index", "index_put_") else ()
            by_mask = any(x is not None and x.dtype is torch.bool for x in indices)
            names.append("nonzero" if by_mask else func.overloadpacket.__name__)
            return func(*args, **(kwargs or {}))

    run, names = everything("cpu"), []
    with Names():
        run()[0]["policy"].sum().item()
    assert [name for name in names if name in ("_local_scalar_dense", "nonzero", "lift_fresh")] == [
        "_local_scalar_dense"
    ]


@pytest.mark.parametrize(("mode", "blank_at"), [("SameStep", [9, 10]), ("NextStep", [10, 11])])
def test_the_network_restarts_with_the_episode_and_the_last_observation_is_the_servers(mode, blank_at):
    env = TorchNetworkWrapper(Points("cpu", mode=mode), "L0", fixed(35))
    with torch.inference_mode():
        results = [env.step(torch.ones(E, 2, 1)) for _ in range(7)]
    results += [env.step(torch.ones(E, 2, 1)) for _ in range(7)]
    assert [t for t, result in enumerate(results) if not result[0]["policy"].any()] == [0, *blank_at]
    if mode == "SameStep":
        assert_same(results[9][4]["final_obs"]["policy"], results[7][0]["critic"])
    seen, _ = copy.deepcopy(env).reset(env_ids=torch.tensor([1]))
    assert seen["policy"].any(1).tolist() == [True, False, True, True] and seen["critic"].all()


def test_the_spaces_follow_ages_and_chunks():
    class Spaced(Points):
        single_observation_space = observation_space = action_space = "its own"

    env = TorchNetworkWrapper(Spaced("cpu"), "L0", fixed(35), action_chunk=5, observe_ages=True, num_agents=2)
    assert env.action_space.shape == (E, 5, 2, 1) and env.single_observation_space["network"].shape == (2, 3)
    obs = env.step(torch.from_numpy(env.action_space.sample()))[0]
    assert {key: x.numpy() for key, x in obs.items()} in env.observation_space
    with pytest.raises(
        ValueError, match=r"action has shape \(4, 2, 1\), expected \(4, 5, 2, 1\) or \(4, 10\)"
    ):
        env.step(torch.ones(E, 2, 1))
    with pytest.raises(ValueError, match=r"obs\['policy'\] has shape \[2\].*among 3 agents"):
        TorchNetworkWrapper(Spaced("cpu"), "L0", num_agents=3)
    Spaced.observe = lambda self, x: np.asarray(x)
    with pytest.raises(TypeError, match="VectorNetworkWrapper"):
        TorchNetworkWrapper(Spaced("cpu"), "L0")


@pytest.mark.parametrize("device", DEVICES)
def test_rsl_rl_learns_over_the_network(device):
    runners, tensordict = pytest.importorskip("rsl_rl.runners"), pytest.importorskip("tensordict")

    class Learnable(Points):
        num_actions, cfg, max_episode_length, episode_length_buf = 2, (), 10, None

        def observe(self, x):
            return tensordict.TensorDict(super().observe(x), [self.num_envs])

        def get_observations(self):
            return self.observe(self.x)

        def step(self, action):
            obs, reward, _, ended, _ = super().step(action[..., None])
            return obs, reward, ended.long(), {"time_outs": ended}

    torch.manual_seed(0)
    options = {"action_chunk": 6, "observe_ages": "policy", "num_agents": 2, "other_robots": 2}
    env = TorchNetworkWrapper(Learnable(device, 128), "L0", fixed(15), **options)
    model = {"class_name": "MLPModel", "hidden_dims": [32]}
    agent = {
        "algorithm": {"class_name": "PPO", "learning_rate": 0.01, "schedule": "fixed", "num_mini_batches": 1},
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 0.5}},
        "critic": dict(model),
        "obs_groups": {"actor": ["policy"], "critic": ["critic"]},
        "num_steps_per_env": 10,
        "save_interval": 100,
    }
    runner = runners.OnPolicyRunner(env, agent, None, device)

    def cost():
        policy = runner.get_inference_policy(device)
        with torch.inference_mode():
            return -sum(env.step(policy(env.get_observations()))[1].mean().item() for _ in range(10))

    before = cost()
    runner.learn(12)
    assert cost() < 0.8 * before
