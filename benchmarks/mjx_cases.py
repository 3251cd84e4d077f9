"""The hazard task in MJX with each level, beside isaac-net's: a jitted scan of the wrapped environment."""

from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import product
from typing import Any

from measure import Report, Run, interleave

# isort: split
import jax
from isaac_net.examples import mjx_fleet_env
from mujoco_playground import wrapper

from fleet_envs.mjx import MJXFleetEnv, wrap_for_training

EPISODE_STEPS = 300
PEER_LEVELS = ("off", "L0", "L2-legacy")


def ours(level: str, envs: int, robots: int, device: str) -> Any:
    return wrap_for_training(MJXFleetEnv(level=level, num_robots=robots), episode_length=EPISODE_STEPS)


def peer(level: str, envs: int, robots: int, device: str) -> Any:
    backend = "eager" if device == "cpu" else "graph" if level == "L0" else "triton"
    settings = {"impl": "jax", "device": device, "num_envs": envs, "num_robots": robots}
    env = mjx_fleet_env.MJXFleetEnv(config_overrides=settings | {"net_level": level, "net_backend": backend})
    return wrapper.wrap_for_brax_training(env, episode_length=EPISODE_STEPS)


def rollouts(env: Any, envs: int, scan_steps: int, compiler: Executor) -> Run:
    """Each of the result's steps is a scan of `scan_steps` control steps with random actions."""

    def body(state: Any, key: jax.Array) -> tuple[Any, None]:
        return env.step(state, jax.random.uniform(key, (envs, env.action_size), minval=-1.0)), None

    def scan(state: Any, key: jax.Array) -> Any:
        return jax.lax.scan(body, state, jax.random.split(key, scan_steps))[0]

    key, state = jax.random.PRNGKey(0), None
    keys = jax.random.split(key, envs)
    reset = jax.jit(env.reset).lower(keys)
    programs = [compiler.submit(x.compile) for x in (reset, jax.jit(scan).lower(reset.out_info, key))]

    def run(scans: int) -> None:
        nonlocal state
        state = programs[0].result()(keys) if state is None else state
        for _ in range(scans):
            state = programs[1].result()(state, key)
        jax.block_until_ready(state)

    return run


def run_mjx_cases(report: Report, device: str, levels: list[str], envs: list[int], robots: list[int]) -> None:
    scan_steps = 100 if device == "cuda" else 2
    for size in product(envs, robots):
        contenders = [(ours, level) for level in ("off", *levels)]
        contenders += [(peer, level) for level in PEER_LEVELS if level in ("off", *levels)]
        # isaac-net captures CUDA graphs when it is built, which must not overlap with XLA's compiling.
        built = {f"{side.__name__} {level}": side(level, *size, device) for side, level in contenders}
        with ThreadPoolExecutor() as compiler:
            runs = {name: rollouts(env, size[0], scan_steps, compiler) for name, env in built.items()}
        times_ms = {name: ms / scan_steps for name, ms in interleave(runs, rounds=3, warm_up_s=0.2).items()}
        for level in ("off", *levels):
            row: dict[str, Any] = {"work": f"MJX {level}", "envs": size[0], "robots": size[1]}
            for side, prefix in (("ours", ""), ("peer", "peer_")):
                ms = times_ms.get(f"{side} {level}")
                row |= {f"{prefix}ms": ms, f"{prefix}speed_kept": ms and times_ms[f"{side} off"] / ms}
            report.add(**row)
