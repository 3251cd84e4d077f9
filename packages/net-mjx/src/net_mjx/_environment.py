"""Reads what the wrapper needs from a Playground or a Brax environment."""

from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def period_ms(env: Any) -> float:
    if isinstance(env.dt, float):
        return 1000 * env.dt
    if np.ndim(env.dt):
        raise ValueError(f"env.dt has shape {np.shape(env.dt)}, expected one control period in seconds")
    return float(Fraction(1000 * float(env.dt)).limit_denominator(1000))  # Brax's float32 0.04 is 40 ms


def first_state_shapes(env: Any) -> Any:
    """The shapes that `env.reset` returns. Raises if they are those of a batch."""
    key = jax.random.PRNGKey(0)
    try:
        state = jax.eval_shape(env.reset, key)
    except (TypeError, ValueError):
        if not _takes(env, key[None]):
            raise
    else:
        if not np.shape(state.reward):
            return state
    raise ValueError(
        f"env is a {type(env).__name__} that steps a batch, expected one environment. Put NetworkWrapper "
        "inside the training wrapper: wrap_for_brax_training(NetworkWrapper(env))"
    )


def _takes(env: Any, keys: jax.Array) -> bool:
    try:
        jax.eval_shape(env.reset, keys)
    except (TypeError, ValueError):
        return False
    return True


def progress(state: Any) -> jax.Array:
    """What an autoreset puts back: Playground's clock, or the joints of Brax, which has no clock."""
    if hasattr(state, "pipeline_state"):
        return jnp.concatenate([state.pipeline_state.q, state.pipeline_state.qd])
    return state.data.time


def has_restarted(state: Any, first: jax.Array, last: jax.Array) -> jax.Array:
    """Whether an autoreset has replaced `last`, the `progress` of the last step, with the `first`."""
    now = progress(state)
    if hasattr(state, "pipeline_state"):  # a body at rest also stays at its first
        return (now == first).all() & (now != last).any()
    return now == first
