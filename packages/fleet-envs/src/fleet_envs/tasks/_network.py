"""The network settings of a task."""

from dataclasses import replace

from fleet_envs.tasks._checks import check_name
from fleet_envs.tasks._protocol import Task
from net_core import DelayConfig, NRConfig, level_summaries


def task_level(task: Task, level: str | None) -> str:
    """The level as net_core spells it, or the task's own for None."""
    return task.default_level if level is None else check_name("level", level, level_summaries())


def network_config(task: Task, level: str, config: NRConfig | None) -> NRConfig:
    """The task's own settings, or the user's if they fit the task."""
    level = task_level(task, level)
    if config is None:
        own = fit_config(task, NRConfig())
        if level == "L0DR" and task.delay_range is not None:
            own = replace(own, delay=DelayConfig(**task.delay_range._asdict()))
        return own.for_level(level)
    if config.control_step_ms != task.control_step_ms:
        raise ValueError(
            f"config.control_step_ms is {config.control_step_ms}; {task.id} needs {task.control_step_ms}"
        )
    if len(config.msg_sizes) != len(task.msg_sizes):
        raise ValueError(
            f"config.msg_sizes is {config.msg_sizes}; {task.id} needs {len(task.msg_sizes)} sizes"
        )
    if task.downlink and not config.downlink:
        raise ValueError(f"config.downlink is False; {task.id} needs True")
    return config


def fit_config(task: Task, config: NRConfig) -> NRConfig:
    """`config`, such as a preset, with the task's traffic, and its base station unless there is a site."""
    return replace(
        config,
        msg_sizes=task.msg_sizes,
        control_step_ms=task.control_step_ms,
        timeout_ms=task.timeout_ms,
        downlink=task.downlink,
        radio=config.radio if config.site else replace(config.radio, gnb_position_m=task.gnb_position_m),
    )
