"""Tells what kind of environment came, where its type or its `metadata` would mislead."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from net_gym._arguments import check_autoreset_mode


def refuse_pettingzoo(env: Any) -> None:
    if any(kind.__module__.partition(".")[0] == "pettingzoo" for kind in type(env).__mro__):
        raise TypeError(
            f"env is a {type(env).__name__} of PettingZoo, expected an environment with one agent. To give "
            "each agent a radio, use net_gym.pettingzoo.ParallelNetworkWrapper, or net_core.Mailboxes"
        )


def own_autoreset_mode(env: VectorEnv) -> AutoresetMode:
    """Before Gymnasium 1.4, `metadata` has the mode of the last batch that was built of the same class."""
    base = env.unwrapped
    stated = env.metadata.get("autoreset_mode")
    if stated == base.metadata.get("autoreset_mode"):  # or else a wrapper has changed it
        stated = getattr(base, "autoreset_mode", stated)
    return check_autoreset_mode(stated or AutoresetMode.NEXT_STEP)


def refuse_device_arrays(env: VectorEnv, obs: Any) -> None:
    """`metadata` still names torch or JAX under a wrapper that converts to NumPy, so `obs` decides."""
    if (env.metadata.get("torch") or env.metadata.get("jax")) and not _is_numpy(obs):
        raise TypeError(
            "env returns device arrays, expected NumPy: convert them, as Gymnasium's JaxToNumpy does, "
            "or use TorchNetworkWrapper or net_mjx.NetworkWrapper to stay on a device"
        )


def _is_numpy(obs: Any) -> bool:
    if isinstance(obs, dict | tuple):
        return all(map(_is_numpy, obs.values() if isinstance(obs, dict) else obs))
    return isinstance(obs, np.ndarray)
