"""The checker of a user's task."""

from importlib.util import find_spec

from fleet_envs.tasks._protocol import Task
from fleet_envs.tasks._registry import TaskName, make_task

MOST_STEPS = 100


def check_task(task_id: TaskName, num_robots: int = 16) -> None:
    """Raise a ValueError that names the task's mistakes, if it has any.

    It plays up to 100 steps of random actions, and looks at each result's shape, dtype and values. Then it
    calls each method again: unchanged, for one environment alone, on a device that the host cannot read, and
    traced by JAX if that is installed.

    Args:
        task_id: As in `make_task`.
        num_robots: R.
    """
    task = make_task(task_id, num_robots)
    check(task, min(task.episode_steps, MOST_STEPS), jax=find_spec("jax") is not None, strict=True)


def check(task: Task, steps: int, *, jax: bool, strict: bool) -> None:
    """Unless `strict`, this lets pass what may be meant, and what is merely slow."""
    from fleet_envs.tasks import _declarations, _replays, _trial  # which bring torch

    trial = _trial.Trial(type(task)(task.num_robots))
    trial.play(steps)
    replays = [_replays.again, _replays.alone] + [_replays.without_values] * strict + [_replays.in_jax] * jax
    found = [*_declarations.misspellings(task)] * strict
    found += _replays.mistakes(task, trial.calls.values(), replays)
    if found:
        raise ValueError("\n".join(found))
