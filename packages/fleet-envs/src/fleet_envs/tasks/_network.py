"""The network settings of a task."""

from dataclasses import replace

from fleet_envs.tasks._checks import check_name
from fleet_envs.tasks._protocol import Task
from net_core import DelayConfig, NRConfig, level_summaries

GNB_HEIGHT_M = 6.0


def task_level(task: Task, level: str | None) -> str:
    """The level that the task's network runs at, as net_core spells it. None asks for the task's own."""
    level = check_name("level", task.default_level if level is None else level, level_summaries())
    return "ORACLE" if level == "off" and not task._off_skips_network else level


def network_config(task: Task, level: str, config: NRConfig | None) -> NRConfig:
    """The task's own settings, or the user's if they fit the task. They get the streams that they lack."""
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
    if task.msg_sizes and len(config.msg_sizes) != len(task.msg_sizes):
        raise ValueError(
            f"config.msg_sizes is {config.msg_sizes}; {task.id} needs {len(task.msg_sizes)} sizes"
        )
    config = _with_streams(task, config)
    if task.downlink and not config.downlink:
        raise ValueError(f"config.downlink is False; {task.id} needs True")
    return config


def fit_config(task: Task, config: NRConfig) -> NRConfig:
    """`config`, such as a preset, with the task's traffic, and its base station unless there is a site."""
    gnb_m = task.gnb_position_m or (task.arena_m / 2, task.arena_m / 2, GNB_HEIGHT_M)
    config = replace(
        config,
        msg_sizes=task.msg_sizes or config.msg_sizes,
        control_step_ms=task.control_step_ms,
        timeout_ms=task.timeout_ms,
        downlink=uses_downlink(task),
        radio=config.radio if config.site else replace(config.radio, gnb_position_m=gnb_m),
    )
    return _with_streams(task, config)


def uses_downlink(task: Task) -> bool:
    return task.downlink or any(stream.direction == "downlink" for stream in task.streams)


def traffic_prefixes(task: Task, config: NRConfig) -> dict[str, str]:
    """Each direction and stream that has traffic, with the start of its outputs' and counters' names."""
    unnamed = {"uplink": "", "downlink": "dl_"} if config.downlink else {"uplink": ""}
    if config.streams and not task.downlink:  # then only a stream has turned the downlink on
        unnamed.pop("downlink", None)
    named = {stream.name: f"{stream.name}/" for stream in config.streams}
    return unnamed | named if task._usage.unnamed or not named else named


def _with_streams(task: Task, config: NRConfig) -> NRConfig:
    """A config may add streams, and change the settings of the task's. Those that it leaves out are kept."""
    if not task.streams:
        return config
    directions = {stream.name: stream.direction for stream in config.streams}
    for own in task.streams:
        if (direction := directions.get(own.name, own.direction)) != own.direction:
            raise ValueError(
                f"the config's stream {own.name!r} is {direction}; {task.id} needs {own.direction}"
            )
    streams = *config.streams, *(own for own in task.streams if own.name not in directions)
    edge = config.edge or task.edge
    if task.edge and edge and (edge.request, edge.reply) != (task.edge.request, task.edge.reply):
        raise ValueError(
            f"config.edge answers {edge.request!r} on {edge.reply!r}; {task.id} needs {task.edge.request!r} "
            f"and {task.edge.reply!r}"
        )
    sizes = {name: blank.nbytes for name, blank in task._usage.payloads.items()}
    sized = (x if x.size_bytes is not None else replace(x, size_bytes=sizes.get(x.name)) for x in streams)
    return replace(config, streams=tuple(sized), edge=edge)
