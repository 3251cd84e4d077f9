"""Reads what `TorchNetworkWrapper` needs from an environment. Their libraries share no base class."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from net_gym._arguments import check_autoreset_mode
from net_gym._driver import mapped


def first_observation(env: Any) -> Any:
    """rsl-rl never resets an environment, but asks it for its observation."""
    return env.get_observations() if hasattr(env, "num_actions") else split_reset(env.reset())[0]


def split_reset(result: Any) -> tuple[Any, dict | None]:
    """The observation, and the info if one came with it. VMAS returns a list of each agent's observation."""
    return (result[0], result[1]) if isinstance(result, tuple) else (result, None)


def agent_names(env: Any, obs: Any) -> list | None:
    """The keys of a dict with a value for each agent, as Isaac Lab's multi-agent tasks and VMAS can give."""
    agents = getattr(env, "possible_agents", None) or getattr(env, "agents", None) or ()
    names = [getattr(agent, "name", agent) for agent in agents]
    return names if isinstance(obs, Mapping) and names and set(names) == set(obs.keys()) else None


def action_space(env: Any, names: list | None) -> Any:
    """One environment's, or each agent's in a list."""
    if hasattr(env, "num_actions"):
        return spaces.Box(-np.inf, np.inf, (env.num_actions,))
    if names and hasattr(env, "action_spaces"):
        return [env.action_spaces[name] for name in names]
    for name in ("single_action_space", "action_space"):
        if (space := getattr(env, name, None)) is not None:
            return [space[name] for name in names] if names else space
    raise TypeError(f"{type(env).__name__} has no num_actions, single_action_space or action_space")


def blank_action(space: Any, device: torch.device) -> Any:
    """The value nearest to zero, of a space of Gymnasium, Gym or mjlab. A Tuple has one for each agent."""
    parts = space if isinstance(space, list) else getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        return {key: blank_action(part, device) for key, part in parts.items()}
    if parts is not None:
        return [blank_action(part, device) for part in parts]
    zero = np.zeros(space.shape, space.dtype)
    nearest = zero.clip(space.low, space.high) if hasattr(space, "low") else zero + getattr(space, "start", 0)
    return torch.from_numpy(np.array(nearest, space.dtype)).to(device)


def box_like(value: Any) -> Any:
    """The unbounded space of one environment's tensors."""
    if isinstance(value, Mapping):
        return spaces.Dict({key: box_like(part) for key, part in value.items()})
    if isinstance(value, list):
        return spaces.Tuple(map(box_like, value))
    dtype = torch.empty(0, dtype=value.dtype).numpy().dtype
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return spaces.Box(low, high, tuple(value.shape), dtype.type)


def autoreset_mode(env: Any, given: AutoresetMode | str | None) -> AutoresetMode:
    metadata = getattr(env, "metadata", None) or {}
    usual = AutoresetMode.DISABLED if hasattr(env, "reset_at") else AutoresetMode.SAME_STEP
    if not getattr(getattr(env, "cfg", None), "auto_reset", True):  # mjlab's
        usual = AutoresetMode.DISABLED
    return check_autoreset_mode(given or metadata.get("autoreset_mode") or usual)


def ended_rows(flags: Any) -> torch.Tensor:
    """[E], from a step's `terminated` and `truncated`, or its `dones`. With agents, all must have ended."""
    flags = [torch.stack(list(x.values()), 1) if isinstance(x, Mapping) else x for x in flags]
    ended = flags[0].bool() | flags[-1].bool()
    return ended if ended.dim() == 1 else ended.flatten(1).all(1)


def tensors_of(obs: Any) -> list[torch.Tensor]:
    found: list[Any] = []
    mapped(found.append, obs)
    if bad := [x for x in found if not isinstance(x, torch.Tensor) or not x.dim()]:
        raise TypeError(
            f"the observation has a {type(bad[0]).__name__}, expected tensors [E, ...]. "
            "Use VectorNetworkWrapper for NumPy arrays"
        )
    return found
