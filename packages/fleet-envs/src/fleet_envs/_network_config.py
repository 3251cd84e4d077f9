"""The network settings of a task."""

from fleet_envs._names import check_name
from fleet_envs._tasks.protocol import Task
from net_core import LEVELS, NRConfig, RadioConfig


def network_config(task: Task, level: str, config: NRConfig | None) -> NRConfig:
    """The task's own settings, or the user's if they fit the task."""
    check_name("level", level, LEVELS)
    if config is None:
        radio = RadioConfig(gnb_position_m=task.gnb_position_m)
        own = NRConfig(msg_sizes=task.msg_sizes, control_step_ms=task.control_step_ms, radio=radio)
        return own.for_level(level)
    if config.control_step_ms != task.control_step_ms:
        raise ValueError(
            f"config.control_step_ms is {config.control_step_ms}; {task.id} needs {task.control_step_ms}"
        )
    if len(config.msg_sizes) != len(task.msg_sizes):
        raise ValueError(
            f"config.msg_sizes is {config.msg_sizes}; {task.id} needs {len(task.msg_sizes)} sizes"
        )
    return config
