"""Matches the arrays that `NetModule.randomize` takes to the environments that it was given."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from net_core._runtime.parameters import Shape, broadcast, floats, has_array, randomized
from net_core._runtime.schema import Schema


class Choice:
    """The checked `env_ids`, and the same as a `mask` [E], of a state whose `env` buffer this is."""

    def __init__(self, env: torch.Tensor, env_ids: Any, mask: torch.Tensor) -> None:
        self._env, self._mask = env, mask
        self._indices: torch.Tensor | None = None
        self._count: int | None = None  # of the chosen; None where only a GPU knows it
        if env_ids is None or isinstance(env_ids, slice):
            self._count = len(range(len(mask))[env_ids or slice(None)])
        elif (ids := torch.as_tensor(env_ids)).dtype is not torch.bool:
            self._indices, self._count = ids, ids.numel()
        elif ids.is_cpu:
            self._count = int(ids.numpy().sum())

    def randomized(self, schema: Schema, values: Mapping[str, Any], check: bool) -> torch.Tensor:
        """As the function. Arrays on the host are checked on a GPU too, since their copy waits anyway."""
        declared = schema.spec.parameters
        values = {
            name: self._numpy_ranges(name, value, declared[name].shape) if name in declared else value
            for name, value in values.items()
        }
        on_host = has_array(
            [*values.values()], lambda x: isinstance(x, np.ndarray) or getattr(x, "is_cpu", False)
        )
        check = check and (self._env.is_cpu or on_host)
        return randomized(schema, self._env, self._mask, values, check, self._spread)

    def _numpy_ranges(self, name: str, value: Any, shape: Shape) -> Any:
        """With lists for the NumPy arrays that a config takes too: one value, or each element's range."""
        if isinstance(value, np.ndarray) and value.shape in (shape, (*shape, 2)):
            if value.shape == (2,) and 2 in (len(self._mask), self._count):
                warnings.warn(
                    f"{name} has a NumPy array of two, which is a (low, high) range. Pass tuple(x) to mean "
                    "that, or (x, x) for a value for each of the two environments",
                    stacklevel=2,
                )
            return value.tolist()
        if shape and isinstance(value, tuple | list) and len(value) == shape[0] and has_array(value):
            return tuple(self._numpy_ranges(name, item, shape[1:]) for item in value)
        return value

    def _spread(self, name: str, array: Any, shape: Shape) -> torch.Tensor:
        array, count, num_envs = floats(name, array, self._env), self._count, len(self._mask)
        fits = array.dim() > 0 and array.shape[1:] == shape
        ids = self._indices
        if not fits or count not in (None, len(array)) or (len(array) == num_envs and ids is None):
            also = "" if count in (None, num_envs) else f"{[count, *shape]} for each chosen one, "
            return broadcast(name, array, shape, self._env, also)
        if not len(array):
            return array.new_full((num_envs, *shape), torch.nan)
        if ids is not None:  # of an index that repeats, the last counts
            ids = ids.to(array.device, torch.int64).flatten()
            ids = ids.masked_fill((ids < 0) | (ids >= num_envs), num_envs)
            order = torch.arange(len(ids), device=ids.device)
            return array[ids.new_zeros(num_envs + 1).scatter_reduce_(0, ids, order, "amax")[:num_envs]]
        # A mask on a GPU may choose more or fewer than there are values. Then all are bad.
        rows = (self._mask.cumsum(0) - 1).clamp(0, len(array) - 1)
        return array[rows].masked_fill(self._mask.sum() != len(array), torch.nan)
