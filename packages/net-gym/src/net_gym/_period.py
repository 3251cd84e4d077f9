"""Finds an environment's control period."""

from numbers import Real
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

# In seconds. `render_fps` is no guide: board games have one too. MPE and VMAS keep `dt` in their `world`.
_NAMES = "dt", "tau"


def period_ms(env: Any, given_ms: float | None, *first: str) -> float | None:
    """The caller's, or else the environment's own, if it has one. The names `first` are tried first."""
    if given_ms is not None:
        return given_ms
    base = getattr(env, "unwrapped", env)
    for name in (*first, *_NAMES):
        if isinstance(env, gymnasium.Env):
            values = [env.get_wrapper_attr(name)] if env.has_wrapper_attr(name) else []
        elif isinstance(base, SyncVectorEnv | AsyncVectorEnv):
            values = list(base.get_attr(name)) if all(base.call("has_wrapper_attr", name)) else []
        else:
            values = [getattr(base, name, getattr(getattr(base, "world", None), name, None))]
        if values and all(isinstance(value, Real) and value == values[0] for value in values):
            return 1000 * float(values[0])
    return None
