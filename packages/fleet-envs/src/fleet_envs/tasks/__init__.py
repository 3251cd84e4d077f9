"""The fleet tasks, as pure array code that every simulator drives. `fleet_envs.make_task` gives one."""

__all__: list[str] = []
