"""Whole episodes of a policy in MJX."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fleet_envs._episodes import Episodes
from fleet_envs.mjx._env import FleetState, MJXFleetEnv


class Evaluator:
    """Plays every policy from the same starts and channels. `env` must record.

    Policies act on NumPy arrays outside the compiled step, so one compilation serves them all.
    """

    def __init__(self, env: MJXFleetEnv, num_envs: int, seed: int) -> None:
        self._env = env
        # Folded in, so that a training run with the same seed does not meet these episodes.
        keys = jax.random.split(jax.random.fold_in(jax.random.PRNGKey(seed), 2**31 - 1), num_envs)
        self._first = jax.jit(jax.vmap(env.reset))(keys)
        self._step = jax.jit(jax.vmap(env.step))

    def __call__(
        self, policy: Callable[[np.ndarray], np.ndarray], on_step: Callable[[], Any] = lambda: None
    ) -> Episodes:
        task, network = self._env.task, self._env.network
        state: FleetState = self._first
        obs = np.asarray(state.obs)
        num_envs = len(obs)
        returns = np.zeros(num_envs)
        positions_m, task_states, delays_s, aoi_s = [], [], [], []
        for _ in range(task.episode_steps):
            action = policy(obs.reshape(num_envs, task.num_robots, -1))
            state = self._step(state, action.reshape(num_envs, -1))
            obs, reward, qpos, task_state = jax.device_get(
                (state.obs, state.reward, state.data.qpos, state.task)
            )
            returns += reward
            positions_m.append(qpos[0].reshape(-1, 2).copy())
            task_states.append(jax.tree.map(lambda leaf: leaf[0].copy(), task_state))
            if state.network_outputs is not None:
                delay_s = np.asarray(state.network_outputs["msg_delay_s"])
                delays_s.append(delay_s[~np.isnan(delay_s)])
                aoi_s.append(np.asarray(state.network_outputs["aoi_s"]))
            on_step()

        counters = None
        if network is not None and state.network is not None:
            counts = network.counters(state.network)
            fates = "offered", "delivered", "refused", "expired", "lost", "queued"
            counters = {fate: int(np.asarray(counts[fate]).sum()) for fate in fates}
        return Episodes(
            returns=returns,
            position_m=np.stack(positions_m),
            task_states=jax.tree.map(lambda *leaves: np.stack(leaves), *task_states),
            delays_s=np.concatenate(delays_s) if delays_s else None,
            aoi_s=np.stack(aoi_s) if aoi_s else None,
            counters=counters,
        )
