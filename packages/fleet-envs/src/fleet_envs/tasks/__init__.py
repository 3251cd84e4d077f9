"""The task protocol: pure array code that every simulator drives. `fleet_envs.make_task` gives a task."""

from fleet_envs.tasks._checker import check_task
from fleet_envs.tasks._protocol import Command, DelayRange, Headline, Scene, Task

__all__ = ["Command", "DelayRange", "Headline", "Scene", "Task", "check_task"]
