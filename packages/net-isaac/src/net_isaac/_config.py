"""An `NRConfig` from plain settings.

A configclass writes to every dataclass that it holds, as do command-line overrides, so it cannot hold the
frozen `NRConfig` itself.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from net_core import NRConfig, config_from_dict


def build_config(settings: Mapping[str, Any], step_s: float, downlink: bool) -> NRConfig:
    """The config for an environment that steps every `step_s`. `downlink` switches that direction on."""
    step_ms = float(Fraction(step_s * 1000).limit_denominator(10**6))  # 3 × 0.1 s is 300 ms
    config = config_from_dict({"control_step_ms": step_ms, **settings})
    if not math.isclose(config.control_step_ms, step_ms, rel_tol=1e-6):
        raise ValueError(
            f"control_step_ms is {config.control_step_ms:g}, but the environment steps every {step_ms:.10g} "
            f"ms (sim.dt × decimation). Set it to that, or give NetworkCfg.config a dict that leaves it out"
        )
    return replace(config, downlink=config.downlink or downlink)
