"""Whole episodes of a policy in MJX."""

import itertools
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fleet_envs._learn.plan import HIDDEN_SIZES
from fleet_envs._learn.policy import Policy
from fleet_envs._results.episodes import Episodes, OnSteps, Recorder, Snapshot, snapshot
from fleet_envs._results.setup import Setup
from fleet_envs.mjx._env import FleetState, MJXFleetEnv

MOST_SCAN_STEPS = 50  # the messages' delays of one scan wait on the device, mostly as NaN


class Evaluator:
    """Plays every policy from the same starts and channels. `env` must record.

    The weights are an argument of the compiled scan, so one compilation serves all trained policies and the
    scripted one.
    """

    def __init__(self, env: MJXFleetEnv, setup: Setup) -> None:
        self._env, self._setup, task, num_envs = env, setup, env.task, setup.episodes
        self._length = max(n for n in range(1, MOST_SCAN_STEPS + 1) if task.episode_steps % n == 0)
        sizes = itertools.pairwise((task.robot_observation_size, *HIDDEN_SIZES, task.robot_action_size))
        self._no_layers = tuple((np.zeros(s, np.float32), np.zeros(s[1], np.float32)) for s in sizes)

        @jax.jit
        def reset(seed: jax.Array) -> FleetState:
            # Folded in, so that a training run with the same seed does not meet these episodes.
            keys = jax.random.split(jax.random.fold_in(jax.random.PRNGKey(seed), 2**31 - 1), num_envs)
            return jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), jax.vmap(env.reset)(keys))  # none weak

        self._first = reset(setup.seed)
        self._scan = jax.jit(
            lambda state, *rest: jax.lax.scan(partial(self._step, *rest), state, length=self._length)
        )

    def __call__(self, policy: Policy | None, on_steps: OnSteps) -> Episodes:
        state, network = self._first, self._env.network
        recorder = Recorder(self._setup.episodes, self._setup.prefixes)
        layers = self._no_layers if policy is None else policy.layers
        scripted = np.full(self._env.task.robot_action_size, policy is None)  # by action
        scripted[-1] = policy is None or policy.scripted_send is not None
        for _ in range(self._env.task.episode_steps // self._length):
            state, steps = self._scan(state, layers, scripted)
            recorder.add(jax.device_get(steps))
            on_steps(self._length)
        recorder.end_batch({} if network is None else network.counters(jax.device_get(state.network)))
        return recorder.episodes()

    def _step(
        self, layers: Any, scripted: jax.Array, state: FleetState, _: None
    ) -> tuple[FleetState, Snapshot]:
        task, count = self._env.task, self._setup.episodes
        obs = learnt = state.obs.reshape(count, task.num_robots, -1)
        for weight, bias in layers:
            learnt = jnp.tanh(jnp.matmul(learnt, weight, precision="highest") + bias)
        action = jnp.where(scripted, task.scripted_policy(obs), learnt)
        if self._setup.send is not None:
            action = action.at[..., -1].set(self._setup.send)
        state = jax.vmap(self._env.step)(state, action.reshape(count, -1))
        position_m = state.data.qpos.reshape(count, -1, 2)
        kept = state.task, position_m, state.reward, state.metrics, state.network_outputs
        return state, snapshot(task, self._setup.prefixes, *kept)
