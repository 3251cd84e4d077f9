"""The tasks as Gymnasium and PettingZoo environments, on the kinematic simulator."""

from typing import TYPE_CHECKING, Any

from gymnasium.vector import AutoresetMode

from fleet_envs._kinematic import KinematicFleet
from net_gym import FleetEnv, FleetVectorEnv

if TYPE_CHECKING:
    from net_gym.pettingzoo import FleetParallelEnv


class TaskEnv(FleetEnv):
    """What `gymnasium.make` builds, before it adds the time limit. `options` are `KinematicFleet`'s."""

    def __init__(self, task_id: str, render_mode: str | None = None, **options: Any) -> None:
        super().__init__(KinematicFleet(task_id, 1, **options), render_mode=render_mode)


def vector_env(
    task_id: str,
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
    return FleetVectorEnv(
        KinematicFleet(task_id, num_envs, **options),
        max_episode_steps=max_episode_steps,
        autoreset_mode=autoreset_mode,
        as_tensors=as_tensors,
        cuda_graph=cuda_graph,
        render_mode=render_mode,
    )


def parallel_env(
    task_id: str = "Hazard-v0",
    *,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    **options: Any,
) -> "FleetParallelEnv":
    """A task as a PettingZoo `ParallelEnv` with one agent for each robot. Needs `pettingzoo`.

    `max_episode_steps` defaults to the task's own, and `options` are `KinematicFleet`'s.
    """
    from net_gym.pettingzoo import FleetParallelEnv

    fleet = KinematicFleet(task_id, 1, **options)
    steps = fleet.task.episode_steps if max_episode_steps is None else max_episode_steps
    return FleetParallelEnv(fleet, max_episode_steps=steps, render_mode=render_mode)
