"""The scripted policies on each network, as on the task pages: `python benchmarks/scripted_tasks.py`."""

import torch

from fleet_envs import KinematicFleet

EPISODES = 32
MODERATE_RATES = {"Hazard-v1": 0.2, "RemoteControl-v0": 0.4, "Crossing-v0": 0.4}  # messages per step


@torch.inference_mode()
def row(task_id: str, level: str, rate: float | None) -> str:
    """The headline with its 95% interval, and each direction's median delay and share of drops."""
    fleet = KinematicFleet(task_id, EPISODES, level=level, messages=level == "L2")
    task, headlines = fleet.task, []
    delays_s: dict[str, list[torch.Tensor]] = {"": [], "dl_": []} if level == "L2" else {}
    for _ in range(task.episode_steps):
        action = task.scripted_policy(fleet.observe())
        if rate is not None:
            action[..., 2] = 2 * rate**0.5 - 1
        headlines.append(task.headline.of(fleet.step(action)[2]))
        for prefix, steps in delays_s.items():
            delay_s = (fleet.outputs or {})[f"{prefix}msg_delay_s"]
            steps.append(delay_s[~delay_s.isnan()])
    means, counts = torch.stack(headlines).mean(0), fleet.net.counters()
    half = 2.04 * means.std() / EPISODES**0.5  # Student's t for 32 episodes
    sending = "Scripted" if rate is None else f"{rate * 1000 / task.control_step_ms:g} Hz"
    cells = [level, sending, f"{means.mean():.2f} ± {half:.2f}"]
    for prefix, steps in delays_s.items():
        drops = sum(counts[prefix + fate].sum() for fate in ("refused", "expired", "lost"))
        cells.append(
            f"{1000 * torch.cat(steps).median():,.0f} ms, {drops / counts[prefix + 'offered'].sum():.0%}"
        )
    return "| " + " | ".join(cells + [""] * (5 - len(cells))) + " |"


if __name__ == "__main__":
    for task_id, moderate in MODERATE_RATES.items():
        print(task_id)
        for level, rate in (("ORACLE", None), ("L2", None), ("NOCOMM", None), ("L2", moderate), ("L2", 1.0)):
            print(row(task_id, level, rate), flush=True)
