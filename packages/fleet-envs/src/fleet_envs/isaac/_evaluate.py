"""Whole episodes of a policy in Isaac Lab."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from fleet_envs._episodes import Episodes
from fleet_envs.isaac._env import IsaacFleetEnv

EVALUATION, TRAINING = range(2)
FATES = ("offered", "delivered", "refused", "expired", "lost", "queued")


def derived_seed(*words: int) -> int:
    return int(np.random.SeedSequence(words).generate_state(1)[0])


@torch.inference_mode()  # as rsl-rl steps the same environment
def evaluate(
    env: IsaacFleetEnv,
    policy: Callable[[torch.Tensor], torch.Tensor],
    num_episodes: int,
    seed: int,
    on_step: Callable[[], Any] = lambda: None,
) -> Episodes:
    """Play every policy from the same starts and channels. `env` needs the per-message outputs.

    A process has only one simulation, so this borrows the training environment: it puts the network back as
    it was, and leaves the rest to be reset.
    """
    task, network = env.task, env.net.state_dict()
    returns, positions_m, task_states, delays_s, aoi_s = [], [], [], [], []
    counters: Counter[str] = Counter()
    for first in range(0, num_episodes, env.num_envs):
        used = slice(min(env.num_envs, num_episodes - first))
        obs, _ = env.reset(seed=derived_seed(seed, EVALUATION, first))
        env.episode_length_buf -= 1  # so that no reset wipes the last step's results
        total, ages_s = torch.zeros(env.num_envs, dtype=torch.float64, device=env.device), []
        for _ in range(task.episode_steps):
            action = policy(obs["policy"].view(env.num_envs, task.num_robots, -1))
            obs, reward, *_ = env.step(action.flatten(1))
            total += reward
            delay_s = env.net.outputs["msg_delay_s"][used]
            delays_s.append(delay_s[~delay_s.isnan()])
            ages_s.append(env.net.outputs["aoi_s"][used])
            if not first:
                positions_m.append(env.position_m[0, :, :2].clone())
                task_states.append([leaf[0].clone() for leaf in env.task_state])
            on_step()
        returns.append(total[used])
        aoi_s.append(torch.stack(ages_s))
        counts = env.net.module.counters()
        counters.update({fate: int(counts[fate][used].sum()) for fate in FATES if fate in counts})
    env.net.load_state_dict(network)

    networked = env.cfg.network.level != "off"
    leaves = (torch.stack(leaf).numpy(force=True) for leaf in zip(*task_states, strict=True))
    return Episodes(
        returns=torch.cat(returns).numpy(force=True),
        position_m=torch.stack(positions_m).numpy(force=True),
        task_states=type(env.task_state)(*leaves),
        delays_s=torch.cat(delays_s).numpy(force=True) if networked else None,
        aoi_s=torch.cat(aoi_s, 1).numpy(force=True) if networked else None,
        counters=dict(counters) if networked else None,
    )
