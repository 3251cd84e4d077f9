"""Batches of fleets that restart by themselves, for Brax's trainers."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from brax.envs.wrappers import training
from mujoco_playground import wrapper

from fleet_envs.mjx._env import FleetState, MJXFleetEnv


def wrap_for_training(
    env: MJXFleetEnv,
    episode_length: int | None = None,
    action_repeat: int = 1,
    randomization_fn: Callable[..., Any] | None = None,
) -> wrapper.Wrapper:
    """Batch `env`, limit its episodes and restart them from fresh poses. Fits Brax's `wrap_env_fn`.

    `reset` takes one key per environment. The step that ends an episode returns `done = 1`, with
    `info["truncation"] = 1` at the time limit, and the first observation of the next episode.
    `episode_length` defaults to the task's; the other arguments are Playground's.
    """
    if not isinstance(env, MJXFleetEnv):
        raise TypeError(f"env is a {type(env).__name__}; expected an MJXFleetEnv, with wrappers added after")
    if episode_length is None:
        episode_length = env.task.episode_steps
    for name, value in (("episode_length", episode_length), ("action_repeat", action_repeat)):
        if value < 1:
            raise ValueError(f"{name} is {value}; expected 1 or more")
    if randomization_fn is None:
        batched = training.VmapWrapper(env)
    else:
        batched = wrapper.BraxDomainRandomizationVmapWrapper(env, randomization_fn)
    return FreshStarts(training.EpisodeWrapper(batched, episode_length, action_repeat))


class FreshStarts(wrapper.Wrapper):
    """Autoreset that draws new starts, without a full `reset` and without erasing `info`."""

    def reset(self, rng: jax.Array) -> FleetState:
        return self.env.reset(jax.random.key_data(rng))  # Brax takes the batch shape from raw keys

    def step(self, state: FleetState, action: jax.Array) -> FleetState:
        info = jax.tree.map(lambda leaf: leaf, state.info)  # Brax's wrapper writes into nested dicts
        info["steps"] = jnp.where(state.done, 0.0, info["steps"])
        state = self.env.step(state.replace(info=info), action)
        return jax.vmap(self.unwrapped._restart_if_done)(state)
