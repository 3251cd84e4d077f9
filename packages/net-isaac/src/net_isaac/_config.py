"""An `NRConfig` from plain settings.

A configclass writes to every dataclass that it holds, as do command-line overrides, so it cannot hold the
frozen `NRConfig` itself.
"""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from net_core import Link, NRConfig


def build_config(settings: Mapping[str, Any], step_s: float, downlink: bool, edge: Any = None) -> NRConfig:
    """The config for an environment that steps every `step_s`. `downlink` switches that direction on."""
    step_ms = float(Fraction(step_s * 1000).limit_denominator(10**6))  # 3 × 0.1 s is 300 ms
    config = Link.configure(settings, step_ms, edge)
    return replace(config, downlink=config.downlink or downlink)


def with_sizes(config: NRConfig) -> tuple[NRConfig, list[str]]:
    """The config with a stand-in for each size that channels will give later, and those streams' names."""
    unsized = [stream.name for stream in config.streams if stream.size_bytes is None]
    streams = tuple(replace(stream, size_bytes=stream.size_bytes or 1) for stream in config.streams)
    return replace(config, streams=streams), unsized
