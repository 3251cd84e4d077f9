"""The hazard task in MJX with each level, beside isaac-net's: a jitted scan of the wrapped environment."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

from measure import Report, interleave
from scans import rollouts

# isort: split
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
