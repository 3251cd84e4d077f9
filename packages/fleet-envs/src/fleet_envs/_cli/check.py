"""`fleet-envs check`: name the mistakes in a task."""

from argparse import Namespace
from importlib.util import find_spec

from fleet_envs._cli.table import format_table
from fleet_envs.tasks._checker import check_task
from fleet_envs.tasks._network import network_config
from fleet_envs.tasks._registry import make_task


def main(args: Namespace) -> None:
    check_task(args.task, args.robots)
    task = make_task(args.task, args.robots)
    streams = network_config(task, "ORACLE", None).streams
    libraries = "torch and JAX" if find_spec("jax") else "torch (JAX is not installed)"
    print(f"{task.id}, fleet of {task.num_robots}: no mistake found in {libraries}")
    rows = [
        ["observation", f"{task.robot_observation_size} numbers a robot"],
        ["action", f"{task.robot_action_size} numbers a robot"],
        ["reward terms", ", ".join(task.reward_terms)],
        ["episode", f"{task.episode_steps} steps of {task.control_step_ms:g} ms"],
    ]
    for stream in streams:
        blank = task._usage.payloads.get(stream.name)
        payload = "no payload" if blank is None else f"a payload of {blank.size} {blank.dtype}"
        rows.append([f"stream {stream.name}", f"{stream.direction}, {payload}"])
    print(format_table([["", *row] for row in rows]))
