"""Turns the values of Gymnasium's spaces into payloads, and back."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from net_gym._arguments import to_numpy

Leaves = dict[str, np.ndarray]
_ARRAYS = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


class Codec:
    """A value of one space as a flat dict of arrays, named like "action['arm'][0]".

    Attributes:
        blank: The value nearest to zero, which stands in until something arrives.
    """

    def __init__(self, name: str, space: Space) -> None:
        self._name, self._space = name, space
        self._leaves: dict[str, Any] = dict(_leaf_spaces(name, space))
        self._bounds = {path: _bounds(leaf) for path, leaf in self._leaves.items()}
        self.blank = {
            path: np.asarray(np.clip(np.zeros(leaf.shape, leaf.dtype), *self._bounds[path]), leaf.dtype)
            for path, leaf in self._leaves.items()
        }

    def pack(self, value: Any, batch: tuple[int, ...] = ()) -> Leaves:
        """Checked arrays, in the dtypes that came. A Box's bounds are left to the environment."""
        leaves = {}
        for path, part in _leaf_values(self._name, self._space, value):
            space, array = self._leaves[path], to_numpy(part)
            if array.shape != (*batch, *space.shape):
                raise ValueError(f"{path} has shape {array.shape}, expected {(*batch, *space.shape)}")
            if array.dtype.kind not in "biuf":
                raise TypeError(f"{path} is {part!r}, expected numbers")
            if not isinstance(space, spaces.Box):
                low, high = self._bounds[path]
                if not ((array >= low) & (array <= high) & (array % 1 == 0)).all():
                    raise ValueError(f"{path} is {array}, expected a value in {space}")
            leaves[path] = array
        return leaves

    def unpack(self, leaves: Leaves) -> Any:
        return _assemble(self._name, self._space, leaves)


def _children(space: Any) -> Any:
    return space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)


def _leaf_spaces(path: str, space: Space) -> Iterator[tuple[str, Space]]:
    if isinstance(space, _ARRAYS):
        yield path, space
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in _children(space):
            yield from _leaf_spaces(f"{path}[{key!r}]", child)
    else:
        raise TypeError(
            f"the space of {path} is {space}, which has no fixed-size array to send. Turn it into a Box, "
            "Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them, with "
            "gymnasium.wrappers.TransformObservation or TransformAction"
        )


def _leaf_values(path: str, space: Any, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(space, _ARRAYS):
        yield path, value
        return
    if isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping) or value.keys() != space.spaces.keys():
            raise ValueError(f"{path} is {value!r}, expected a dict with the keys {list(space.spaces)}")
    elif not hasattr(value, "__len__") or len(value) != len(space):
        raise ValueError(f"{path} is {value!r}, expected a tuple of {len(space)}")
    for key, child in _children(space):
        yield from _leaf_values(f"{path}[{key!r}]", child, value[key])


def _assemble(path: str, space: Space, leaves: Leaves) -> Any:
    if isinstance(space, _ARRAYS):
        return leaves[path][()] if isinstance(space, spaces.Discrete) else np.asarray(leaves[path])
    parts = {key: _assemble(f"{path}[{key!r}]", child, leaves) for key, child in _children(space)}
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1


def space_with_ages(space: Space) -> Space:
    """`space` with room for three more numbers: two ages in seconds, and the flag for "nothing yet"."""
    most = np.finfo(np.float32).max
    ages = spaces.Box(np.zeros(3, np.float32), np.array([most, most, 1], np.float32))
    if isinstance(space, spaces.Box) and _is_float_vector(space):
        low, high = np.append(space.low, ages.low), np.append(space.high, ages.high)
        return spaces.Box(low, high, dtype=low.dtype.type)
    if isinstance(space, spaces.Dict):
        if "network" in space.spaces:
            raise ValueError("observe_ages needs the observation's key 'network': rename the existing one")
        return spaces.Dict([*space.spaces.items(), ("network", ages)])
    return spaces.Dict([("obs", space), ("network", ages)])


def with_ages(space: Space, obs: Any, ages: np.ndarray) -> Any:
    """A value of `space_with_ages(space)`, or a batch of them."""
    if _is_float_vector(space):
        return np.concatenate([obs, ages], -1)
    return {**obs, "network": ages} if isinstance(space, spaces.Dict) else {"obs": obs, "network": ages}


def _is_float_vector(space: Any) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1 and np.dtype(space.dtype).kind == "f"
