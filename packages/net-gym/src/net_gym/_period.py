"""Finds an environment's control period."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from net_core import NRConfig, config_from_dict

_NAMES = "dt", "tau"  # in seconds. `render_fps` is no guide: board games have one too.


def own_period_ms(env: gymnasium.Env | VectorEnv) -> float | None:
    for name in _NAMES:
        base = env.unwrapped
        if isinstance(env, gymnasium.Env):
            values = [env.get_wrapper_attr(name)] if env.has_wrapper_attr(name) else []
        elif isinstance(base, SyncVectorEnv | AsyncVectorEnv):
            values = list(base.get_attr(name)) if all(base.call("has_wrapper_attr", name)) else []
        else:
            values = [getattr(base, name, None)]
        if values and all(isinstance(value, Real) and value == values[0] for value in values):
            return 1000 * float(values[0])
    return None


def link_config(env: gymnasium.Env | VectorEnv, config: Any, step_ms: float | None) -> NRConfig:
    """`config` with a downlink, and with the period that the caller gave or the environment has."""
    config = NRConfig() if config is None else config
    if isinstance(config, Mapping):
        config = config_from_dict(config)
    if not isinstance(config, NRConfig):
        raise ValueError(f"config is {config!r}, expected an NRConfig or a dict of its settings")
    configured_ms = None if config.control_step_ms == NRConfig.control_step_ms else config.control_step_ms
    if step_ms is None:
        step_ms = own_period_ms(env) or configured_ms
    if step_ms is None:
        raise ValueError(
            f"{env} has no single `dt` or `tau` that gives its control period: "
            "pass control_step_ms=, the milliseconds that one step stands for"
        )
    timed = replace(config, control_step_ms=step_ms, downlink=True)
    if configured_ms is not None and not math.isclose(configured_ms, step_ms):
        raise ValueError(
            f"config.control_step_ms is {configured_ms:g}, but the control period is {step_ms:g} ms: "
            "leave it out of the config, and pass control_step_ms= to override the environment's own"
        )
    return timed
