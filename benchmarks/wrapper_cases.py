"""The share of a Playground environment's speed that is left at L2, in a cell with other robots."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from measure import Report, Run, interleave, stepper
from scans import rollouts

# isort: split
import jax
import torch
from mujoco_playground import registry, wrapper

from net_core import NetModule
from net_mjx import NetworkWrapper

TASKS = "CheetahRun", "CartpoleBalance"  # the slower to compile goes first
OTHER_ROBOTS, DISTANCE_M = 15, 30.0
SIZES = {"cuda": (4096, 100), "cpu": (16, 4)}  # environments, and steps in a scan


def kernel_alone(env: NetworkWrapper, envs: int, device: str) -> Run:
    """The wrapper's network under the same load, without XLA's kernels around it."""
    robots = env.net.num_robots
    net = NetModule("L2", envs, robots, device, env.net.config, messages=True)
    angles = torch.arange(robots, device=device) * (2 * torch.pi / robots)
    inputs = {"poses": (DISTANCE_M * torch.stack([angles.cos(), angles.sin()], 1)).repeat(envs, 1, 1)}
    for name, floats in (("send_bytes", env.observation_size), ("dl_send_bytes", env.action_size)):
        inputs[name] = torch.full((envs, robots), 4 * floats, dtype=torch.int32, device=device)
    outputs = net.blank_outputs()
    return stepper(lambda _: net.engine.launch(net.state, inputs, outputs), device)


def run_wrapper_cases(report: Report, device: str) -> None:
    envs, scan_steps = SIZES[device]
    stock = {task: registry.load(task, config_overrides={"impl": "jax"}) for task in TASKS}
    for env in stock.values():
        env.reset = jax.jit(env.reset)  # so that it is traced once
    with ThreadPoolExecutor() as compiler:

        def run(env: Any) -> Run:
            return rollouts(wrapper.wrap_for_brax_training(env), envs, scan_steps, compiler)

        plain = {task: run(env) for task, env in stock.items()}
        options: dict[str, Any] = {"other_robots": OTHER_ROBOTS, "distance_m": DISTANCE_M}
        linked = {task: NetworkWrapper(env, "L2", **options) for task, env in stock.items()}
        wrapped = {task: run(env) for task, env in linked.items()}
    for task in TASKS:
        runs = {
            "plain": plain[task],
            "wrapped": wrapped[task],
            "kernel": kernel_alone(linked[task], envs, device),
        }
        ms = interleave(runs, rounds=3, warm_up_s=0.3)
        row = {"work": task, "envs": envs, "other_robots": OTHER_ROBOTS}
        row |= {
            "plain_ms": ms["plain"] / scan_steps,
            "ms": ms["wrapped"] / scan_steps,
            "kernel_ms": ms["kernel"],
        }
        report.add(**row, speed_kept=ms["plain"] / ms["wrapped"])
