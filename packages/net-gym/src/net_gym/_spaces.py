"""Turns the values of Gymnasium's spaces into payloads, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space

from net_gym._arguments import to_numpy

_ARRAYS = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


class Codec:
    """A value of one space as an array or nested dicts of arrays. A Tuple's keys are 0, 1, ...

    Attributes:
        blank: The value nearest to zero, which stands in until something arrives.
    """

    def __init__(self, name: str, space: Any) -> None:
        self._name, self._space = name, space
        self._children: dict[Any, Codec] | None = None
        if isinstance(space, _ARRAYS):
            self._bounds = _bounds(space)
            self.blank: Any = np.asarray(
                np.clip(np.zeros(space.shape or (), space.dtype), *self._bounds), space.dtype
            )
        elif isinstance(space, spaces.Dict | spaces.Tuple):
            children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
            self._children = {key: Codec(f"{name}[{key!r}]", child) for key, child in children}
            self.blank = {key: child.blank for key, child in self._children.items()}
        else:
            raise TypeError(
                f"the space of {name} is {space}, which has no fixed-size array to send. Turn it into a Box, "
                "Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them, with "
                "gymnasium.wrappers.TransformObservation or TransformAction"
            )

    def pack(self, value: Any, lead: tuple[int, ...] = ()) -> Any:
        """Checked copies with these leading axes, in the dtypes that came. A Box's bounds are not checked."""
        name, space = self._name, self._space
        if self._children is not None:
            if isinstance(space, spaces.Dict):
                if not isinstance(value, Mapping) or value.keys() != space.spaces.keys():
                    raise ValueError(
                        f"{name} is {value!r}, expected a dict with the keys {list(space.spaces)}"
                    )
            elif not hasattr(value, "__len__") or len(value) != len(space):
                raise ValueError(f"{name} is {value!r}, expected a tuple of {len(space)}")
            return {key: child.pack(value[key], lead) for key, child in self._children.items()}
        array = to_numpy(value)
        if array.shape != (*lead, *space.shape):
            raise ValueError(f"{name} has shape {array.shape}, expected {(*lead, *space.shape)}")
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} is {value!r}, expected numbers")
        if not isinstance(space, spaces.Box):
            low, high = self._bounds
            if not ((array >= low) & (array <= high) & (array % 1 == 0)).all():
                raise ValueError(f"{name} is {array}, expected a value in {space}")
        return array.copy()

    def unpack(self, packed: Any) -> Any:
        if self._children is None:
            return packed[()] if isinstance(self._space, spaces.Discrete) else packed
        parts = {key: child.unpack(packed[key]) for key, child in self._children.items()}
        return parts if isinstance(self._space, spaces.Dict) else tuple(parts.values())


def chunked(space: Space, action_chunk: int | None) -> Space:
    """The space of that many actions."""
    return space if action_chunk is None else batch_space(space, int(action_chunk))


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1


def space_with_ages(space: Space, count: int, entry: Any) -> Space:
    """`space` with room for that many more numbers: ages in seconds, but for the third, "nothing yet".

    They go after the Dict's `entry`, unless that is True.
    """
    high = np.full(count, np.finfo(np.float32).max)
    high[2] = 1
    ages = spaces.Box(np.zeros(count, np.float32), high)
    if entry is not True:
        if not isinstance(space, spaces.Dict) or not _is_float_vector(space.spaces.get(entry)):
            raise ValueError(f"observe_ages is {entry!r}, expected True, or the key of a vector of floats")
        return spaces.Dict([*(space.spaces | {entry: space_with_ages(space[entry], count, True)}).items()])
    if isinstance(space, spaces.Box) and _is_float_vector(space):
        low, high = np.append(space.low, ages.low), np.append(space.high, ages.high)
        return spaces.Box(low, high, dtype=low.dtype.type)
    if isinstance(space, spaces.Dict):
        if "network" in space.spaces:
            raise ValueError("observe_ages needs the observation's key 'network': rename the existing one")
        return spaces.Dict([*space.spaces.items(), ("network", ages)])
    return spaces.Dict([("obs", space), ("network", ages)])


def with_ages(space: Any, obs: Any, ages: np.ndarray, entry: Any) -> Any:
    """A value of `space_with_ages`, or a batch of them."""
    if entry is not True:
        return {**obs, entry: with_ages(space[entry], obs[entry], ages, True)}
    if _is_float_vector(space):
        return np.concatenate([obs, ages], -1)
    return {**obs, "network": ages} if isinstance(space, spaces.Dict) else {"obs": obs, "network": ages}


def _is_float_vector(space: Any) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1 and np.dtype(space.dtype).kind == "f"
