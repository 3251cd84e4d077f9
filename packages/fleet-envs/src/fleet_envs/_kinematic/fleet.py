"""A fleet task in torch, with robots that move at exactly the velocity they are told."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from fleet_envs._kinematic.render import render_arena
from fleet_envs.tasks._arrays import leaves, map_state
from fleet_envs.tasks._draws import Draws, check_env_offset, seed_words
from fleet_envs.tasks._mail import empty_mail, with_mail
from fleet_envs.tasks._network import network_config, task_level, traffic_prefixes
from fleet_envs.tasks._registry import TaskName, make_task
from fleet_envs.tasks._step import draw_count, finish_step, network_inputs, shaped, whole_scene
from net_core import NetModule, NRConfig

_MOST = np.finfo(np.float32).max  # the SNR feature has no bound of its own


class KinematicFleet:
    """E fleets of R robots and their network, as a `net_gym.Fleet`. Stepping and resetting never sync.

    Args:
        task_id: the task, as in `make_task`.
        num_envs: E.
        level: the network's level, by default the task's. At "off", every message arrives at once.
        num_robots: R.
        config: replaces the task's own network settings.
        device: where the tensors live.
        backend: the network's backend.
        messages: whether `outputs` has each message's delay.
        env_offset: makes these environments `env_offset` onward of a larger fleet, seed for seed.
        server: the address of a server of the protocol, which is then the network.

    Attributes:
        task: the rules, with `scripted_policy`.
        net: the `NetModule`, for its counters and `randomize`.
        position_m: [E, R, 2].
        task_state: the task's NamedTuple, with a leading [E]. It changes in place.
        outputs: the network's, from the last step that was not a CUDA graph's replay. None at "off".
    """

    def __init__(
        self,
        task_id: TaskName = "Hazard-v0",
        num_envs: int = 1,
        *,
        level: str | None = None,
        num_robots: int = 16,
        config: NRConfig | None = None,
        device: torch.device | str = "cpu",
        backend: str = "auto",
        messages: bool = False,
        env_offset: int = 0,
        server: str | os.PathLike[str] | None = None,
    ) -> None:
        self.task = task = make_task(task_id, num_robots)
        level = task_level(task, level)
        config = network_config(task, level, config)
        self.net = net = NetModule(
            level, num_envs, num_robots, device, config, backend, messages=messages, server=server
        )
        self._env_offset = check_env_offset(env_offset, net.num_envs)
        self.outputs: dict[str, torch.Tensor] | None = None
        self.num_envs, self.num_robots, self.device = net.num_envs, num_robots, net.device
        self.dt, self.capturable = task.control_step_ms / 1000, net.backend == "triton"
        self.robot_observation_space = Box(-_MOST, _MOST, (task.robot_observation_size,))
        self.robot_action_space = Box(-1.0, 1.0, (task.robot_action_size,))
        with torch.inference_mode(False):  # the state must stay writable in either mode
            counts = draw_count(task.spawn_draws), draw_count(task.step_draws)
            self._draws = Draws(net.num_envs, max(counts), net.device)
            self.task_state, self.position_m = map_state(_own_copy, self._spawn(net.env_mask(None)))
            mail = empty_mail(task, config, self.position_m)
            self._drawn_feats = f"{next(iter(traffic_prefixes(task, config).values()))}feats"
            read = {self._drawn_feats, *task._usage.observed} - with_mail({}, mail).keys()
            self._blank = mail, {name: x for name, x in net.blank_outputs().items() if name in read}
            self._mail, self._read = map_state(_own_copy, self._blank)
        self.seed({env: env for env in range(net.num_envs)})
        self.reset(net.env_mask(None))

    def seed(self, seeds: Mapping[int, int]) -> None:
        """By environment. Each then draws as a fleet of one with that seed plus `env_offset` would."""
        words = seed_words(seeds.values(), self._env_offset, self.device)
        self.net.reset(list(seeds), seed=0)
        envs = torch.tensor(list(seeds), dtype=torch.int64, device=self.device)
        self.net.state["env"][envs, :2] = words.view(torch.int32).view(-1, 2)
        self.net.state["env"][envs, 2] = 0  # the id: the seed alone tells environments apart
        self._draws.seed(envs, words)

    def reset(self, mask: torch.Tensor) -> None:
        self.net.reset_mask(mask)
        for home, new in zip(self._homes(), leaves((self._spawn(mask), self._blank)), strict=True):
            torch.where(mask.view(-1, *[1] * (home.dim() - 1)), new, home, out=home)

    @torch.no_grad()
    def step(self, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, dict[str, torch.Tensor]]:
        """Reward [E, R], terminated [E], and each reward term's mean over robots [E]."""
        task, start_m = self.task, self.position_m
        if action.shape != (shape := (self.num_envs, self.num_robots, task.robot_action_size)):
            raise ValueError(f"action has shape {tuple(action.shape)}; expected {shape}")
        uniform = shaped(self._draws.draw(draw_count(task.step_draws)), task.step_draws)
        state, command = task.act(self.task_state, start_m, action, uniform)
        end_m = start_m + self.dt * command.velocity_mps.nan_to_num()  # a robot that is told NaN stands still
        if self.net.level != "off":
            self.outputs = self.net.step(**network_inputs(task, command, end_m))
        outcome = finish_step(task, state, self._mail, command, start_m, end_m, self.outputs, uniform)
        read = {name: outcome.outputs[name] for name in self._read}
        _overwrite(self._homes(), leaves((outcome.state, end_m, outcome.mail, read)))
        return outcome.reward, outcome.diverged, outcome.terms

    def observe(self) -> torch.Tensor:
        observation = self.task.observe(self.task_state, self.position_m, with_mail(self._read, self._mail))
        return observation.clone() if _memory(observation) in map(_memory, self._homes()) else observation

    def render(self, env: int) -> np.ndarray:
        scene = whole_scene(self.task, self.task_state, self.position_m)
        shown = scene, self.position_m, self._read[self._drawn_feats][..., 0]
        scene, position_m, staleness = map_state(lambda x: x[env].numpy(force=True), shown)
        return render_arena(self.task, scene, position_m, staleness, self.net.config.gnb_centres_m())

    def _spawn(self, mask: torch.Tensor) -> tuple[Any, torch.Tensor]:
        draws = self.task.spawn_draws
        return self.task.spawn(shaped(self._draws.next_episode(mask, draw_count(draws)), draws))

    def _homes(self) -> list[torch.Tensor]:
        """All that lasts from step to step. It stays where it is, for CUDA graphs."""
        return leaves((self.task_state, self.position_m, self._mail, self._read))


def _own_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _overwrite(homes: list[torch.Tensor], values: list[torch.Tensor]) -> None:
    """A value may be a view of another home, as when a task keeps the step before's."""
    taken = set(map(_memory, homes))
    changes = [
        (home, new.clone() if _memory(new) in taken else new)
        for home, new in zip(homes, values, strict=True)
        if new is not home
    ]
    for home, new in changes:
        home.copy_(new)
