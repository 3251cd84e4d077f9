"""Plain values and NumPy arrays as MessagePack, for files and for the server alike."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np

from net_wire.fields import Field

MAX_LENGTH = 4096  # of one list, map or string
MAX_VALUES = 2**18  # in all the lists and maps of one message
MAX_AXES = 8

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
_DTYPES = {name: np.dtype(name).newbyteorder("<") for name in _NAMES.split()}
_DTYPE_NAMES = {(dtype.kind, dtype.itemsize): name for name, dtype in _DTYPES.items()}
_LIMITS = {"max_ext_len": 0, **{f"max_{kind}_len": MAX_LENGTH for kind in ("str", "array", "map")}}
_ARRAY_KEYS = {"dtype", "shape", "data"}


class FormatError(ValueError):
    """A file or message is damaged, foreign or past a limit."""


def encode(value: Any) -> bytes:
    """`value` as MessagePack, with each array as a map of `dtype`, `shape` and `data`."""
    return msgpack.packb(value, default=_plain)


def decode(data: bytes) -> Any:
    """The inverse of `encode`, in memory that the size of `data` bounds. Tuples come back as lists."""
    room = MAX_VALUES

    def count(container: Any) -> Any:
        nonlocal room
        room -= len(container) + 1
        if room < 0:
            raise FormatError(f"it has over {MAX_VALUES:,} values outside arrays")
        return _array(container) if type(container) is dict and container.keys() == _ARRAY_KEYS else container

    try:
        return msgpack.unpackb(data, object_hook=count, list_hook=count, **_LIMITS)
    except FormatError:
        raise
    except ValueError as error:
        raise FormatError(
            f"it is not one MessagePack value within the limits ({str(error) or type(error).__name__})"
        ) from None


def entry(message: Any, key: str, kind: type) -> Any:
    """`message[key]`, which must be of this kind."""
    value = message.get(key) if isinstance(message, dict) else None
    if type(value) is not kind:
        raise FormatError(f"{key} is {reprlib.repr(value)}, expected a value of type {kind.__name__}")
    return value


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        name = _DTYPE_NAMES.get((value.dtype.kind, value.dtype.itemsize))
        if name is None:
            raise TypeError(f"an array has dtype {value.dtype}, expected booleans, integers or floats")
        data = value.astype(_DTYPES[name], copy=False).tobytes()
        return {"dtype": name, "shape": value.shape, "data": data}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Field):  # which stands under its name
        return {key: part for key, part in vars(value).items() if key != "name"}
    if isinstance(value, int):
        raise ValueError(f"{value} is too large, expected a whole number of at most 64 bits")
    raise TypeError(f"{reprlib.repr(value)} is a {type(value).__name__}, expected a plain value or an array")


def _array(parts: dict[str, Any]) -> np.ndarray:
    name, shape, data = parts["dtype"], parts["shape"], parts["data"]
    dtype = _DTYPES.get(name) if type(name) is str else None
    if dtype is None:
        raise FormatError(f"an array has dtype {reprlib.repr(name)}, expected one of {', '.join(_DTYPES)}")
    if type(shape) is not list or len(shape) > MAX_AXES:
        raise FormatError(f"an array has shape {reprlib.repr(shape)}, expected up to {MAX_AXES} sizes")
    size = dtype.itemsize
    for length in shape:
        if type(length) is not int or not 0 <= length < 2**31:
            raise FormatError(f"an array has shape {reprlib.repr(shape)}, expected sizes from 0 to 2³¹ - 1")
        size *= length
    if type(data) is not bytes or len(data) != size:
        came = f"{len(data):,} bytes" if type(data) is bytes else f"a {type(data).__name__}"
        raise FormatError(f"an array of {name}{shape} has {came}, expected {size:,} bytes")
    if name == "bool":
        return np.ndarray(shape, np.uint8, data).astype(bool)
    return np.ndarray(shape, dtype, data).copy()  # which is writable and aligned
