"""Observation and event terms for a manager-based environment."""

from collections.abc import Mapping
from typing import Any

import torch

from net_isaac._network import EnvIds
from net_isaac._scene import get_network

__all__ = ["network_features", "network_output", "randomize_network"]


def network_features(env: Any, downlink: bool = False) -> torch.Tensor:
    """Observation [E, 4 R]: each robot's scaled age, SINR and queue length, and whether a message arrived."""
    return network_output(env, "dl_feats" if downlink else "feats")


def network_output(env: Any, name: str) -> torch.Tensor:
    """Observation [E, n]: one of the network's outputs in its own unit, such as "aoi_s"."""
    return get_network(env).output(name).reshape(env.num_envs, -1).float()


def randomize_network(env: Any, env_ids: EnvIds, ranges: Mapping[str, Any]) -> None:
    """Event: draw these parameters anew for every episode, as in `NetModule.randomize`.

    `ranges` maps parameters to (low, high) ranges, to numbers, or to tensors [E] with a value for each
    environment. Keep those on the simulation's device: a curriculum can then change them in place.
    """
    get_network(env).module.randomize(env_ids, **ranges)
