"""The tasks' Gymnasium ids."""

import gymnasium

from fleet_envs.tasks._registry import TASKS, TaskName, task_class


def register_task(task_id: TaskName) -> str:
    """Give a task a Gymnasium id, for `gymnasium.make` and `make_vec`, and return that: "fleet_envs/ID".

    `task_id` is as in `make_task`. The time limit is the task's `episode_steps`.
    """
    kind = task_class(task_id)
    gym_id = f"fleet_envs/{kind.id}"
    gymnasium.registry.pop(gym_id, None)  # a notebook defines its class again and again
    gymnasium.register(
        gym_id,
        # Stored `EnvSpec`s hold these entry points by name.
        entry_point="fleet_envs._gym:TaskEnv",
        vector_entry_point="fleet_envs._gym:vector_env",
        max_episode_steps=kind.episode_steps,
        kwargs={"task_id": task_id},
    )
    return gym_id


def register_shipped() -> None:
    for task_id in TASKS:
        register_task(task_id)
