"""An `NRConfig` from plain settings.

A configclass writes to every dataclass that it holds, as do command-line overrides, so it cannot hold the
frozen `NRConfig` itself.
"""

import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from fractions import Fraction
from typing import Any, get_args, get_type_hints

from net_core import NRConfig


def build_config(settings: Mapping[str, Any], step_s: float, downlink: bool) -> NRConfig:
    """The config for an environment that steps every `step_s`. `downlink` switches that direction on."""
    step_ms = float(Fraction(step_s * 1000).limit_denominator(10**6))  # 3 × 0.1 s is 300 ms
    config = _build(NRConfig, {"control_step_ms": step_ms, **settings}, "NetworkCfg.config")
    if not math.isclose(config.control_step_ms, step_ms, rel_tol=1e-6):
        raise ValueError(
            f"control_step_ms is {config.control_step_ms:g}, but the environment steps every {step_ms:.10g} "
            f"ms (sim.dt × decimation). Set it to that, or give NetworkCfg.config a dict that leaves it out"
        )
    return replace(config, downlink=config.downlink or downlink)


def _build(group: Any, settings: Mapping[str, Any], path: str) -> Any:
    hints, names = get_type_hints(group), [field.name for field in fields(group)]
    values = {}
    for name, value in settings.items():
        if name not in names:
            raise ValueError(f"{path} has {name!r}, expected one of {', '.join(names)}")
        inner = next(filter(is_dataclass, (hints[name], *get_args(hints[name]))), None)
        values[name] = (
            _build(inner, value, f"{path}.{name}") if inner and isinstance(value, Mapping) else value
        )
    return group(**values)
