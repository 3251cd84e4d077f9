"""The array library, device and fleet that a courier works with."""

from importlib import import_module
from typing import Any

import numpy as np

from net_core._api.mail.payloads import Array


class Arrays:
    """Makes and checks arrays of `xp`, for robots of `shape`, with the creation keywords `place`."""

    def __init__(self, xp: Any, shape: tuple[int, ...], place: dict[str, Any]) -> None:
        self.xp, self.shape, self._place = xp, shape, place
        self.robots = (slice(None),) * len(shape)  # an index's part for the axes of `shape`

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"xp": self.xp.__name__}  # a module cannot be copied

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved, xp=import_module(saved["xp"]))

    def of(self, values: Any) -> Array:
        return self.xp.asarray(values, **self._place)

    def full(self, shape: tuple[int, ...], value: float, dtype: Any) -> Array:
        return self.xp.full(shape, value, dtype=dtype, **self._place)

    def grid(self, shape: tuple[int, ...]) -> tuple[Array, ...]:
        """An index of every entry, to which that of a further axis can be added."""
        return tuple(map(self.of, np.indices(shape, sparse=True)))

    def check(self, name: str, array: Array, trailing: tuple[int, ...], dtype: Any) -> None:
        """Raise unless it has an entry of this shape and dtype for each robot."""
        if not hasattr(array, "dtype"):
            raise TypeError(f"{name} is a {type(array).__name__}, expected an array")
        if tuple(array.shape) != (shape := (*self.shape, *trailing)):
            raise ValueError(f"{name} has shape {list(array.shape)}, expected {list(shape)}")
        if array.dtype != dtype:
            raise TypeError(f"{name} has dtype {array.dtype!r}, expected {dtype!r}")
        if "device" in self._place and array.device != self._place["device"]:
            raise ValueError(f"{name} is on device {array.device}, expected {self._place['device']}")
