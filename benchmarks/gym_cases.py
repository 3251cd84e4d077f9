"""What NetworkWrapper adds to a step on the CPU, and how fast the Hazard-v0 vector environment steps."""

from measure import Report, Run, interleave, stepper

# isort: split
import gymnasium
import torch

import fleet_envs  # noqa: F401  (registers the ids)
from net_gym import NetworkWrapper

WRAPPER_CASES = [("L0", 0), ("L2-legacy", 0), ("L2", 0), ("L2", 15)]  # level, other robots
VECTOR_SIZES = {"cuda": [(256, 16), (4096, 16)], "cpu": [(256, 16)]}
ACTION_SETS = 8


def episodes(env: gymnasium.Env) -> Run:
    """Random actions, and a reset whenever an episode ends."""
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(ACTION_SETS)]
    env.reset(seed=0)

    def step(t: int) -> object:
        _, _, terminated, truncated, _ = env.step(actions[t % ACTION_SETS])
        return env.reset() if terminated or truncated else None

    return stepper(step, "cpu")


def run_wrapper_cases(report: Report) -> None:
    """CartPole steps at 50 Hz."""
    for level, others in WRAPPER_CASES:
        wrapped = NetworkWrapper(gymnasium.make("CartPole-v1"), level, other_robots=others)
        ms = interleave({"plain": episodes(gymnasium.make("CartPole-v1")), "wrapped": episodes(wrapped)})
        row = {"work": f"wrap {level}", "other_robots": others, "plain_ms": ms["plain"], "ms": ms["wrapped"]}
        report.add(**row, added_ms=ms["wrapped"] - ms["plain"])


def vector_steps(level: str, envs: int, robots: int, device: str, cuda_graph: bool) -> Run:
    """Random actions with next-step autoreset. On a GPU, a host sync in `step` is an error."""
    options = {"level": level, "num_robots": robots, "device": device, "cuda_graph": cuda_graph}
    env = gymnasium.make_vec("fleet_envs/Hazard-v0", envs, as_tensors=True, **options)
    generator = torch.Generator().manual_seed(0)
    actions = (
        (2 * torch.rand(ACTION_SETS, *env.action_space.shape, generator=generator) - 1).to(device).unbind()
    )
    env.reset(seed=0)
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
        env.step(actions[0])
        torch.cuda.set_sync_debug_mode("default")
    return stepper(lambda t: env.step(actions[t % ACTION_SETS]), device)


def run_vector_cases(report: Report, device: str) -> None:
    graphs = (True, False) if device == "cuda" else (False,)
    for envs, robots in VECTOR_SIZES[device]:
        for level in ("L2-legacy", "L2"):
            times_ms = interleave({str(on): vector_steps(level, envs, robots, device, on) for on in graphs})
            for on, ms in zip(graphs, times_ms.values(), strict=True):
                row = {"work": f"Hazard {level}", "envs": envs, "robots": robots, "cuda_graph": on, "ms": ms}
                report.add(**row, env_steps_per_s=round(1000 * envs / ms))


def run_gym_cases(report: Report, device: str) -> None:
    if device == "cpu":
        run_wrapper_cases(report)
    run_vector_cases(report, device)
