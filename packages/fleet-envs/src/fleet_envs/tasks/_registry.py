"""Tasks by name: our versioned ids, those of installed packages, and `module:Class`.

A change in a task's results takes a new version.
"""

import os
import sys
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeAlias

from fleet_envs.tasks._blame import blamed
from fleet_envs.tasks._checks import check_name, check_whole, spelt, suggestion
from fleet_envs.tasks._crossing import Crossing
from fleet_envs.tasks._hazard import Hazard
from fleet_envs.tasks._protocol import Task
from fleet_envs.tasks._remote_control import RemoteControl
from fleet_envs.tasks._warned_hazard import WarnedHazard

TASKS: dict[str, type[Task]] = {kind.id: kind for kind in (Hazard, WarnedHazard, RemoteControl, Crossing)}
ENTRY_POINTS = "fleet_envs.tasks"
MAX_ROBOTS = 1024

TaskName: TypeAlias = str | type[Task]


def make_task(task_id: TaskName, num_robots: int = 16) -> Task:
    """The task's rules as pure array functions, for a simulator to drive.

    Args:
        task_id: An id, a subclass of `Task`, or "module:Class", which is also sought in the current folder.
        num_robots: R.

    Raises:
        ValueError: There is no such task, or a trial step shows a mistake in it.
    """
    kind = task_class(task_id)
    num_robots = check_whole("num_robots", num_robots, 1, MAX_ROBOTS)
    with blamed(f"{kind.__name__}({num_robots})"):
        task = kind(num_robots)
    if kind not in TASKS.values():
        from fleet_envs.tasks._trial import Trial  # which brings torch

        Trial(task).play(1)
    return task


def task_class(name: TaskName) -> type[Task]:
    if not isinstance(name, str):
        return _checked(name, repr(name))
    if names_module(name):
        return _imported(name)
    if (shipped := spelt(name, TASKS)) in TASKS:
        return TASKS[shipped]
    try:
        name = check_name("task", name, task_ids())
    except ValueError as error:
        raise ValueError(f"{error} Give a task of your own as module:Class.") from None
    entry = _installed()[name]
    with blamed(f"loading {entry.value} for the task {name}"):
        found = entry.load()
    if (kind := _checked(found, entry.value)).id != name:
        raise ValueError(
            f"{entry.value} has id {kind.id!r}, but its entry point is {name!r}; make them equal"
        )
    return kind


def task_ids() -> list[str]:
    """Ours and the installed ones. This imports none of them."""
    return list(dict.fromkeys([*TASKS, *sorted(_installed())]))


def names_module(name: str) -> bool:
    """Whether looking the name up would import what it says. A name from a file must never do that."""
    return ":" in name


def _installed() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=ENTRY_POINTS)}


def _imported(name: str) -> type[Task]:
    module_name, _, path = name.rpartition(":")
    if not path or module_name[:1] in ("", ".") or module_name.endswith(".py") or os.sep in module_name:
        raise ValueError(
            f"the task is {name!r}; expected module:Class, such as own_task:Patrol for own_task.py in the "
            "current folder, or examples.own_task:Patrol for examples/own_task.py"
        )
    sys.path.insert(0, folder := os.getcwd())  # as under `python -m`, which an installed command lacks
    invalidate_caches()
    try:
        with blamed(f"importing {module_name}"):
            try:
                module = import_module(module_name)
            except ModuleNotFoundError as error:
                if not f"{module_name}.".startswith(f"{error.name}."):  # one that it imports in turn
                    raise
                module = None
    finally:
        sys.path.remove(folder)
    if module is None:
        raise ValueError(f"there is no module {module_name}, in {folder} or among the installed packages")
    try:
        return _checked(reduce(getattr, path.split("."), module), name)
    except AttributeError:
        tasks = [key for key, value in vars(module).items() if _is_task(value)]
        hint = suggestion(path, tasks) or f" Its tasks are: {', '.join(tasks) or 'none'}."
        raise ValueError(f"{getattr(module, '__file__', None) or module_name} has no {path}.{hint}") from None


def _is_task(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Task) and value is not Task


def _checked(kind: Any, name: str) -> type[Task]:
    if not _is_task(kind):
        raise ValueError(f"{name} is not a task; expected a subclass of fleet_envs.tasks.Task, or its name")
    if TASKS.get(spelt(kind.id, TASKS), kind) is not kind:
        raise ValueError(f"{name} has id {kind.id!r}, which is taken by a task of fleet-envs; choose another")
    return kind
