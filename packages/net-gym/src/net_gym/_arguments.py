"""Reads what callers pass to constructors, `reset` and `step`."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict
from numbers import Integral
from typing import Any

import numpy as np
import torch
from gymnasium import Env
from gymnasium.vector import AutoresetMode, VectorEnv

from net_core import EdgeConfig, NRConfig, config_to_dict

Seeds = dict[int, int]  # by environment


def to_numpy(value: Any) -> np.ndarray:
    """Also for a tensor that is on a GPU or carries a gradient."""
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)


def to_plain(value: Any) -> Any:
    """An argument as JSON would give it back, for an `EnvSpec`."""
    if isinstance(value, NRConfig):
        is_timed, value = value.control_step_ms != NRConfig.control_step_ms, config_to_dict(value)
        if not is_timed:  # in a dict, any period is one that the environment must have
            del value["control_step_ms"]
    if isinstance(value, EdgeConfig):
        value = asdict(value)
    if isinstance(value, Mapping):
        return {key: to_plain(part) for key, part in value.items()}
    if isinstance(value, tuple | list):
        return [to_plain(part) for part in value]
    return value.tolist() if hasattr(value, "tolist") else value


def check_count(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} is {value!r}, expected a whole number, {least} or more")
    return int(value)


def seeds_by_env(seed: Any, num_envs: int) -> Seeds:
    """As in `SyncVectorEnv`: None, a list, or a number that counts up over the environments."""
    if seed is None:
        return {}
    seeds = range(check_count("seed", seed, 0), seed + num_envs) if np.ndim(seed) == 0 else seed
    if len(seeds) != num_envs:
        raise ValueError(f"seed has {len(seeds)} entries, expected one for each of {num_envs} environments")
    return {env: check_count("seed", one, 0) % 2**64 for env, one in enumerate(seeds) if one is not None}


def with_first_seeds(
    seeds: Seeds, chosen: np.ndarray, started: np.ndarray, owner: Env | VectorEnv | None
) -> Seeds:
    """The seeds of the `chosen` environments.

    One that has none and has never `started` takes its `owner`'s `np_random_seed`, so that a reset with
    that seed repeats its first episode. Without an owner, it takes a random one.
    """
    if new := [env for env in np.flatnonzero(chosen & ~started).tolist() if env not in seeds]:
        own = seeds_by_env(_own_seed(owner), len(chosen))
        seeds = seeds | {env: own[env] for env in new}
    return {env: seed for env, seed in seeds.items() if chosen[env]}


def _own_seed(owner: Any) -> int | list[int]:
    def known(seed: int, generator: np.random.Generator) -> int:
        """A generator that was assigned has the seed -1. Its copy is drawn from, to leave it as it is."""
        return seed if seed >= 0 else int(deepcopy(generator).integers(2**63))

    if owner is None:
        return known(-1, np.random.default_rng())
    seed, generator = owner.np_random_seed, owner.np_random
    return known(seed, generator) if np.ndim(seed) == 0 else list(map(known, seed, generator))


def reset_mask(options: dict[str, Any] | None, num_envs: int) -> np.ndarray:
    """The environments [E] that a vector environment's `reset` is for."""
    if options is None or "reset_mask" not in options:
        return np.ones(num_envs, bool)
    mask = to_numpy(options["reset_mask"])
    check_mask(mask.shape, mask.dtype == bool, num_envs)
    return mask


def check_mask(shape: tuple[int, ...], is_bool: bool, num_envs: int) -> None:
    if tuple(shape) != (num_envs,) or not is_bool:
        came = f"has shape {list(shape)}" if is_bool else "is not of dtype bool"
        raise ValueError(f"options['reset_mask'] {came}, expected {num_envs} booleans")


def check_autoreset_mode(mode: AutoresetMode | str) -> AutoresetMode:
    names = [known.value for known in AutoresetMode]
    if not isinstance(mode, AutoresetMode) and mode not in names:
        raise ValueError(f"autoreset_mode is {mode!r}, expected an AutoresetMode or one of {names}")
    return AutoresetMode(mode)
