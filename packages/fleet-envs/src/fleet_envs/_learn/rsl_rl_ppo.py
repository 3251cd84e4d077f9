"""rsl-rl PPO on fleets in torch, with one policy shared by all robots."""

import io
import math
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from fleet_envs._learn.checkpoint import Checkpoint
from fleet_envs._learn.fleets import Fleets, world
from fleet_envs._learn.plan import (
    CLIPPING,
    EPOCHS,
    EXPLORATION,
    HIDDEN_SIZES,
    MAX_GRAD_NORM,
    MINIBATCHES,
    TRAINING,
    OnRound,
    Plan,
    Round,
    derived_seed,
)
from fleet_envs._learn.policy import Policy, folded_policy

LEARNER = "rsl-rl"


class RobotsAsEnvs(VecEnv):
    """E fleets as E × R environments of one robot each, which pass their actions through tanh."""

    def __init__(self, fleets: Fleets, unwrapped: Any) -> None:
        self._fleets, self._robots, self.unwrapped = fleets, fleets.task.num_robots, unwrapped
        self.num_envs, self.num_actions = fleets.num_envs * self._robots, fleets.task.robot_action_size
        self.cfg: dict[str, Any] = {}
        self.device, self.max_episode_length = fleets.network.device, fleets.task.episode_steps

    def get_observations(self) -> TensorDict:
        return TensorDict({"policy": self._fleets.observe().reshape(self.num_envs, -1)}, [self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        reward, terminated, truncated = self._fleets.step(actions.tanh().unflatten(0, (-1, self._robots)))
        done, truncated = (x.repeat_interleave(self._robots) for x in (terminated | truncated, truncated))
        return self.get_observations(), reward.flatten(), done.long(), {"time_outs": truncated}


class _Runner(OnPolicyRunner):
    """Joins the process group that exists. rsl-rl would open one itself, and only NCCL's."""

    def _configure_multi_gpu(self) -> None:
        self.gpu_global_rank, self.gpu_world_size = rank, size = world()
        self.gpu_local_rank, self.is_distributed = torch.device(self.device).index or 0, size > 1
        ranks = {"global_rank": rank, "local_rank": self.gpu_local_rank, "world_size": size}
        self.cfg["multi_gpu"] = ranks if self.is_distributed else None


class Trainer:
    """Trains in rounds. Each starts new episodes, so a checkpoint between two loses nothing.

    Args:
        algorithm: The name of rsl-rl's PPO, or of a subclass.
        unwrapped: What that subclass takes for the environment.
    """

    def __init__(
        self, fleets: Fleets, plan: Plan, seed: int, algorithm: str = "PPO", unwrapped: Any = None
    ) -> None:
        self._fleets, self._plan, self._seed, self.env_steps = fleets, plan, seed, 0
        self._losses: dict[str, float] = {}
        self.start_round()
        robots, learning = RobotsAsEnvs(fleets, unwrapped), plan.learning
        model = {
            "class_name": "MLPModel",
            "hidden_dims": list(HIDDEN_SIZES),
            "activation": "tanh",
            "obs_normalization": True,
        }
        settings = {
            "num_steps_per_env": learning.unroll_steps,
            "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
            "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": 1.0}},
            "critic": model,
            "algorithm": {
                "class_name": algorithm,
                "learning_rate": learning.learning_rate,
                "schedule": "fixed",
                "gamma": learning.discount,
                "lam": learning.gae_lambda,
                "entropy_coef": learning.entropy_cost,
                "clip_param": CLIPPING,
                "num_learning_epochs": EPOCHS,
                "num_mini_batches": math.gcd(robots.num_envs, MINIBATCHES),
                "max_grad_norm": MAX_GRAD_NORM,
                "use_clipped_value_loss": False,
            },
        }
        torch.manual_seed(seed)
        with redirect_stdout(io.StringIO()):  # rsl-rl describes itself at length
            self.runner = _Runner(robots, settings, device=str(robots.device))
        self.runner.logger.log = lambda *, loss_dict, **_: self._losses.update(loss_dict)

    def start_round(self) -> None:
        """New episodes with staggered ends, decided by the seed, the progress and the fleets' ids."""
        fleets, seed = self._fleets, derived_seed(self._seed, TRAINING, self.env_steps)
        first_steps = np.random.default_rng(seed).integers(fleets.task.episode_steps, size=self._plan.envs)
        with torch.inference_mode():
            fleets.restart(seed, torch.from_numpy(first_steps[fleets.offset :][: fleets.num_envs]))
        torch.manual_seed(derived_seed(self._seed, EXPLORATION, self.env_steps, fleets.offset))

    def train(self, on_round: OnRound) -> Policy:
        runner, plan = self.runner, self._plan
        on_round(Round(self.policy(), self.checkpoint(), {}))
        for _ in range(plan.rounds):
            self.start_round()
            with redirect_stdout(io.StringIO()):
                runner.learn(plan.round_updates)
            runner.current_learning_iteration += 1  # rsl-rl leaves it at the last one's index
            self.env_steps += plan.round_steps
            on_round(Round(self.policy(), self.checkpoint(), dict(self._losses)))
        return self.policy()

    def checkpoint(self) -> Checkpoint:
        """Both networks with their normalisers, and Adam's moments."""
        algorithm = self.runner.alg
        parts = {"actor": algorithm.actor.state_dict(), "critic": algorithm.critic.state_dict()}
        parts |= {f"adam.{i}": moments for i, moments in algorithm.optimizer.state_dict()["state"].items()}
        arrays = {
            f"{part}/{name}": tensor.numpy(force=True).copy()
            for part, tensors in parts.items()
            for name, tensor in tensors.items()
        }
        return Checkpoint(self._fleets.task.id, LEARNER, self.env_steps, arrays)

    def restore(self, checkpoint: Checkpoint) -> None:
        checkpoint.check_fits(self._fleets.task.id, LEARNER, self.checkpoint().arrays)
        parts: dict[str, dict[str, torch.Tensor]] = {}
        for key, array in checkpoint.arrays.items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = torch.tensor(array)
        algorithm = self.runner.alg
        algorithm.actor.load_state_dict(parts.pop("actor"))
        algorithm.critic.load_state_dict(parts.pop("critic"))
        moments = {int(part.removeprefix("adam.")): tensors for part, tensors in parts.items()}
        algorithm.optimizer.load_state_dict(algorithm.optimizer.state_dict() | {"state": moments})
        self.env_steps = checkpoint.env_steps
        self.runner.current_learning_iteration = self.env_steps // self._plan.update_steps

    @torch.no_grad()
    def policy(self) -> Policy:
        """The deterministic policy."""
        actor = self.runner.alg.get_policy()
        normalizer = actor.obs_normalizer
        linear = [layer for layer in actor.mlp if isinstance(layer, torch.nn.Linear)]
        layers = [(x.weight.T.numpy(force=True), x.bias.numpy(force=True)) for x in linear]
        mean, std = normalizer.mean.numpy(force=True), normalizer.std.numpy(force=True)
        return folded_policy(self._fleets.task.id, layers, mean, std**2, std + normalizer.eps)
