"""The tasks by versioned id. A change in a task's results takes a new version."""

from collections.abc import Callable

import gymnasium

from fleet_envs.tasks._checks import check_name, check_whole
from fleet_envs.tasks._crossing import Crossing
from fleet_envs.tasks._hazard import Hazard
from fleet_envs.tasks._protocol import Task
from fleet_envs.tasks._remote_control import RemoteControl
from fleet_envs.tasks._warned_hazard import WarnedHazard

TASKS: dict[str, Callable[[int], Task]] = {
    Hazard.id: Hazard,
    WarnedHazard.id: WarnedHazard,
    RemoteControl.id: RemoteControl,
    Crossing.id: Crossing,
}
MAX_ROBOTS = 1024


def make_task(task_id: str, num_robots: int = 16) -> Task:
    """The task's rules as pure array functions, for a simulator to drive."""
    task_id = check_name("task", task_id, TASKS)
    return TASKS[task_id](check_whole("num_robots", num_robots, 1, MAX_ROBOTS))


def register_tasks() -> None:
    """Gymnasium ids, such as "fleet_envs/Hazard-v0". Stored `EnvSpec`s hold these entry points by name."""
    for task_id in TASKS:
        gymnasium.register(
            f"fleet_envs/{task_id}",
            entry_point="fleet_envs._gym:TaskEnv",
            vector_entry_point="fleet_envs._gym:vector_env",
            max_episode_steps=make_task(task_id).episode_steps,
            kwargs={"task_id": task_id},
        )
