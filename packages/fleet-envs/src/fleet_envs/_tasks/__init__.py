"""The tasks by versioned id. A change in a task's results takes a new version."""

from collections.abc import Callable

from fleet_envs._names import check_name
from fleet_envs._tasks.crossing import Crossing
from fleet_envs._tasks.hazard import Hazard
from fleet_envs._tasks.protocol import Task
from fleet_envs._tasks.remote_control import RemoteControl
from fleet_envs._tasks.warned_hazard import WarnedHazard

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
    if isinstance(num_robots, bool) or not isinstance(num_robots, int) or not 1 <= num_robots <= MAX_ROBOTS:
        raise ValueError(f"num_robots is {num_robots!r}; expected an integer from 1 to {MAX_ROBOTS}")
    return TASKS[task_id](num_robots)
