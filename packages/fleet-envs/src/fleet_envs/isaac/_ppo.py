"""rsl-rl PPO on a fleet, with one policy shared by all robots."""

import math
from pathlib import Path
from typing import Any

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from fleet_envs._policy import Policy
from fleet_envs.isaac._env import IsaacFleetEnv
from fleet_envs.isaac._evaluate import TRAINING, derived_seed
from net_isaac import load_checkpoint

FORMAT_VERSION = 1
UNROLL_STEPS = 10
MINIBATCHES = 16
MODEL = {"class_name": "MLPModel", "hidden_dims": [64, 64], "activation": "tanh", "obs_normalization": True}
ALGORITHM = {
    "class_name": "net_isaac:NetworkPPO",
    "learning_rate": 2e-3,
    "schedule": "fixed",
    "gamma": 0.95,
    "lam": 0.8,
    "entropy_coef": 0.01,
    "clip_param": 0.2,
    "num_learning_epochs": 4,
    "max_grad_norm": 1.0,
    "use_clipped_value_loss": False,
}


class RobotsAsEnvs(VecEnv):
    """E fleets as E × R environments of one robot each, which pass their actions through tanh."""

    def __init__(self, env: IsaacFleetEnv) -> None:
        self.unwrapped, self.cfg, self.device = env, env.cfg, env.device
        self.num_envs, self.num_actions = env.num_envs * env.task.num_robots, env.task.robot_action_size
        self.max_episode_length = env.max_episode_length

    def get_observations(self) -> TensorDict:
        return TensorDict(
            {"policy": self.unwrapped.obs_buf["policy"].view(self.num_envs, -1)}, [self.num_envs]
        )

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        env = self.unwrapped
        _, _, terminated, truncated, extras = env.step(actions.tanh().view(env.num_envs, -1))
        done, truncated = (
            x.repeat_interleave(env.task.num_robots) for x in (terminated | truncated, truncated)
        )
        return (
            self.get_observations(),
            env.robot_reward.flatten(),
            done.long(),
            extras | {"time_outs": truncated},
        )


class Trainer:
    """Trains in rounds. Each starts new episodes, so a checkpoint between two loses nothing."""

    def __init__(self, env: IsaacFleetEnv, seed: int) -> None:
        self._env, self._seed = env, seed
        env.reset(seed=seed)
        robots = RobotsAsEnvs(env)
        settings = {
            "num_steps_per_env": UNROLL_STEPS,
            "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
            "actor": MODEL | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 1.0}},
            "critic": dict(MODEL),
            "algorithm": ALGORITHM | {"num_mini_batches": math.gcd(robots.num_envs, MINIBATCHES)},
        }
        self._runner = OnPolicyRunner(robots, settings, device=env.device)
        self._identity = {
            "format_version": FORMAT_VERSION,
            "task": env.task.id,
            "level": env.cfg.network.level,
            "robots": env.task.num_robots,
            "envs": env.num_envs,
        }

    @property
    def env_steps(self) -> int:
        return self._runner.current_learning_iteration * UNROLL_STEPS * self._env.num_envs

    def train(self, env_steps: int) -> None:
        """One round, of a whole number of updates."""
        env, runner = self._env, self._runner
        done, updates = runner.current_learning_iteration, env_steps // (UNROLL_STEPS * env.num_envs)
        with torch.inference_mode():
            env._generator.manual_seed(env.seed(derived_seed(self._seed, TRAINING, done)))
            env.reset()  # without a seed, so that the network goes on to channels it has not yet drawn
            env.episode_length_buf.random_(env.max_episode_length)
        runner.learn(updates)
        runner.current_learning_iteration = done + updates  # rsl-rl leaves it at the last one's index

    def save(self, path: Path) -> None:
        """An interruption leaves the previous checkpoint readable."""
        partial = path.with_stem("partial")
        self._runner.save(str(partial), self._identity)
        partial.replace(path)

    def load(self, path: Path) -> None:
        saved = load_checkpoint(self._runner, path, load_cfg={})
        if not isinstance(saved, dict) or "format_version" not in saved:
            raise ValueError(f"{path} was not written by `fleet-envs train`")
        for name, value in self._identity.items():
            if saved.get(name) != value:
                raise ValueError(f"{path} has {name} {saved.get(name)!r}, but this run has {value!r}")
        load_checkpoint(self._runner, path)

    @torch.no_grad()
    def policy(self) -> Policy:
        """The deterministic policy, with the observation's normalisation folded into the first layer."""
        actor = self._runner.alg.get_policy()
        normalizer = actor.obs_normalizer
        layers = [(x.weight.T.clone(), x.bias.clone()) for x in actor.mlp if isinstance(x, torch.nn.Linear)]
        weight, bias = layers[0]
        weight /= (normalizer.std + normalizer.eps)[:, None]
        bias -= normalizer.mean @ weight
        return Policy(self._env.task.id, tuple((w.numpy(force=True), b.numpy(force=True)) for w, b in layers))
