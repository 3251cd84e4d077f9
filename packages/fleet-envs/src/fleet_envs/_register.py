"""Gymnasium ids for the tasks, such as "fleet_envs/Hazard-v0"."""

import gymnasium

from fleet_envs._tasks import TASKS, make_task


def register_tasks() -> None:
    for task_id in TASKS:
        gymnasium.register(
            f"fleet_envs/{task_id}",
            entry_point="fleet_envs._gym:TaskEnv",
            vector_entry_point="fleet_envs._gym:vector_env",
            max_episode_steps=make_task(task_id).episode_steps,
            kwargs={"task_id": task_id},
        )
