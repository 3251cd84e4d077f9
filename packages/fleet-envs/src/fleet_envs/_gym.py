"""The tasks as Gymnasium and PettingZoo environments, on the kinematic simulator.

A stored `EnvSpec` names this module, `TaskEnv` and `vector_env`, so they stay where they are.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from fleet_envs._kinematic.fleet import KinematicFleet
from fleet_envs.tasks._registry import TaskName
from net_core import NRConfig, config_from_dict, config_to_dict
from net_gym import FleetEnv, FleetVectorEnv

if TYPE_CHECKING:
    from net_gym.pettingzoo import FleetParallelEnv


class _PlainSpec:
    """Keeps the arguments in `spec` as JSON would give them back, so that a data set can store it."""

    _spec: EnvSpec | None = None

    @property
    def spec(self) -> EnvSpec | None:
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        self._spec = spec and replace(spec, kwargs=json.loads(json.dumps(spec.kwargs, default=_plain)))


def _plain(value: Any) -> Any:
    if isinstance(value, NRConfig):
        return config_to_dict(value)
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    if isinstance(value, AutoresetMode):
        return value.value
    return str(value) if isinstance(value, torch.device | PurePath) else value.tolist()


def _fleet(task_id: TaskName, num_envs: int, config: Any = None, **options: Any) -> KinematicFleet:
    config = config_from_dict(config) if isinstance(config, Mapping) else config
    return KinematicFleet(task_id, num_envs, config=config, **options)


class TaskEnv(_PlainSpec, FleetEnv):
    """What `gymnasium.make` builds, before it adds the time limit. `options` are `KinematicFleet`'s."""

    def __init__(self, task_id: TaskName, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(_fleet(task_id, 1, **options), render_mode=render_mode)


class TaskVectorEnv(_PlainSpec, FleetVectorEnv):
    pass


def vector_env(
    task_id: TaskName,
    num_envs: int,
    *,
    max_episode_steps: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    as_tensors: bool = False,
    cuda_graph: bool = True,
    render_mode: str | None = None,
    **options: Any,
) -> FleetVectorEnv:
    """What `gymnasium.make_vec` builds."""
    return TaskVectorEnv(
        _fleet(task_id, num_envs, **options),
        max_episode_steps=max_episode_steps,
        autoreset_mode=autoreset_mode,
        as_tensors=as_tensors,
        cuda_graph=cuda_graph,
        render_mode=render_mode,
    )


def parallel_env(
    task_id: TaskName = "Hazard-v0",
    *,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    **options: Any,
) -> "FleetParallelEnv":
    """A task as a PettingZoo `ParallelEnv` with one agent for each robot. Needs `pettingzoo`.

    `max_episode_steps` defaults to the task's own, and `options` are `KinematicFleet`'s.
    """
    from net_gym.pettingzoo import FleetParallelEnv

    fleet = _fleet(task_id, 1, **options)
    steps = fleet.task.episode_steps if max_episode_steps is None else max_episode_steps
    return FleetParallelEnv(fleet, max_episode_steps=steps, render_mode=render_mode)
