"""A batch of fleets as a native Gymnasium vector environment."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from net_core import NetModule
from net_gym._arguments import check_autoreset_mode, check_mask, reset_mask, seeds_by_env, to_numpy
from net_gym._episodes import Episodes, Tensors, flat_space
from net_gym._fleet import Fleet
from net_gym._info import Info

_INFO = "info."


class FleetVectorEnv(VectorEnv):
    """A batched fleet with the results of a `SyncVectorEnv` of `FleetEnv`s, seed for seed.

    Args:
        fleet: The task.
        max_episode_steps: The time limit, which arrives as `truncated`.
        autoreset_mode: Any of Gymnasium's three.
        as_tensors: Return tensors on the fleet's device, with no host sync in `step` or in a `reset` whose
            `reset_mask` is such a tensor. Infos then always have all keys, `final_obs` is one tensor, and
            only the rows that the "_" masks mark count.
        cuda_graph: Replay each step as one CUDA graph if the fleet allows it. False launches op by op.
        render_mode: None or "rgb_array".
    """

    def __init__(
        self,
        fleet: Fleet,
        *,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        as_tensors: bool = False,
        cuda_graph: bool = True,
        render_mode: str | None = None,
    ) -> None:
        self._mode, self._as_tensors = check_autoreset_mode(autoreset_mode), as_tensors
        self._episodes = Episodes(fleet, max_episode_steps, render_mode)
        self.fleet, self.num_envs, self.dt, self.render_mode = fleet, fleet.num_envs, fleet.dt, render_mode
        self.metadata = self._episodes.metadata | {"autoreset_mode": self._mode, "torch": as_tensors}
        self.single_observation_space = flat_space(fleet.robot_observation_space, fleet.num_robots)
        self.single_action_space = flat_space(fleet.robot_action_space, fleet.num_robots)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._advance: Callable[[torch.Tensor], Tensors] = self._transition
        if cuda_graph and fleet.capturable and fleet.device.type == "cuda":
            self._advance = self._captured()

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        mask = (options or {}).get("reset_mask")
        if isinstance(mask, torch.Tensor) and seed is None and self._episodes.started.all():
            check_mask(mask.shape, mask.dtype is torch.bool, self.num_envs)
            self._episodes.restart(mask.to(self.fleet.device))
        else:
            seeds = seeds_by_env(seed, self.num_envs)
            self._episodes.start(reset_mask(options, self.num_envs), seeds, self)
            super().reset(seed=seeds.get(0))
        obs = self.fleet.observe().flatten(1)
        return obs if self._as_tensors else to_numpy(obs), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        action, ended = self._episodes.checked(actions, self.action_space.shape or ()), self._episodes.ended
        can_look = ended.is_cpu or not self._as_tensors
        if self._mode is AutoresetMode.DISABLED and can_look and ended.any():
            raise ResetNeeded(
                "an episode has ended: call reset(options={'reset_mask': terminated | truncated})"
            )
        out: dict[str, Any] = self._advance(action)
        if not self._as_tensors:
            out = {name: to_numpy(tensor) for name, tensor in out.items()}
            out["reward"] = out["reward"].astype(float)
        return out["obs"], out["reward"], out["terminated"], out["truncated"], self._info(out)

    def render(self) -> Any:
        return None if self.render_mode is None else tuple(map(self.fleet.render, range(self.num_envs)))

    def _transition(self, action: torch.Tensor) -> Tensors:
        """One step and its autoreset, without a branch on any value."""
        episodes, fleet = self._episodes, self.fleet
        was_over = episodes.ended.clone()
        reward, terminated, truncated, info = episodes.step(action)
        out = {"reward": reward.mean(1), "terminated": terminated, "truncated": truncated}
        out |= {_INFO + name: value for name, value in (info | {"robot_reward": reward}).items()}
        stepped = torch.ones_like(was_over)
        if self._mode is AutoresetMode.NEXT_STEP:  # the reset erases the step that these should not take
            episodes.restart(was_over)
            out = {name: _zero_rows(value, was_over) for name, value in out.items()}
            stepped = ~was_over
        elif self._mode is AutoresetMode.SAME_STEP:
            out |= {"final_obs": fleet.observe().flatten(1), "ended": terminated | truncated}
            episodes.restart(out["ended"])
            stepped = ~out["ended"]
        return out | {"obs": fleet.observe().flatten(1), "stepped": stepped}

    def _captured(self) -> Callable[[torch.Tensor], Tensors]:
        """`_transition` as a CUDA graph. Its warm-up does no harm, since the first `reset` seeds anew."""
        fleet, graph = self.fleet, torch.cuda.CUDAGraph()
        with torch.inference_mode(False), torch.cuda.device(fleet.device):
            shape = fleet.num_envs, fleet.num_robots, *fleet.robot_action_space.shape
            held_action = torch.zeros(shape, dtype=torch.float32, device=fleet.device)
            self._episodes.start(np.ones(self.num_envs, bool), {})
            self._transition(held_action)
            self._episodes.started[:] = False
            with torch.cuda.graph(graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
                held = self._transition(held_action)

        net = getattr(fleet, "net", None)

        def replay(action: torch.Tensor) -> Tensors:
            if isinstance(net, NetModule) and net.engine.recording:  # which a graph would pass by
                return self._transition(action)
            with torch.cuda.device(fleet.device):
                held_action.copy_(action)
                graph.replay()
                return {name: tensor.clone() for name, tensor in held.items()}

        return replay

    def _info(self, out: dict[str, Any]) -> Info:
        values = {name.removeprefix(_INFO): value for name, value in out.items() if name.startswith(_INFO)}
        info = self._masked(values, out["stepped"])
        if self._mode is AutoresetMode.SAME_STEP and (self._as_tensors or out["ended"].any()):
            ended, final_obs = out["ended"], out["final_obs"]
            if not self._as_tensors:
                final_obs = np.full(self.num_envs, None)
                for env in np.flatnonzero(ended):
                    final_obs[env] = out["final_obs"][env].copy()
            info |= {"final_obs": final_obs, "final_info": self._masked(values, ended)}
            info |= {"_final_obs": ended, "_final_info": ended}
        return info

    def _masked(self, values: dict[str, Any], rows: Any) -> Info:
        """`values` beside their masks. As NumPy, it is what Gymnasium would collect from `rows`."""
        if not self._as_tensors:
            if not rows.any():
                return {}
            collected = {}
            for name, value in values.items():
                collected[name] = value.astype(type(value[0].item())) if value.ndim == 1 else value.copy()
                collected[name][~rows] = 0
            values = collected
        return values | {f"_{name}": rows for name in values}


def _zero_rows(tensor: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return tensor.masked_fill(rows.view(-1, *[1] * (tensor.dim() - 1)), 0)
