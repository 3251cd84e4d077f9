"""What a courier's callers may give it."""

from numbers import Integral
from typing import Any

import numpy as np

from net_core._api.mail.arrays import Arrays
from net_core._api.mail.payloads import Array, Leaves, Payload, flatten
from net_core._config.checks import check_whole
from net_core._config.config import MAX_MESSAGE_BYTES


def checked_example(route: str, example: Payload) -> Leaves:
    leaves = flatten(example)
    if not leaves:
        raise ValueError(f"the {route} example is empty, expected an array or nested dicts of arrays")
    for path, leaf in leaves.items():
        if not hasattr(leaf, "dtype"):
            raise TypeError(f"the example {route}{path} is a {type(leaf).__name__}, expected an array")
    return leaves


def checked_payload(arrays: Arrays, route: str, payload: Payload, blanks: Leaves) -> Leaves:
    leaves = flatten(payload)
    if leaves.keys() != blanks.keys():
        came, expected = (", ".join(route + path for path in paths) for paths in (leaves, blanks))
        raise ValueError(f"the payload has {came or 'nothing'}, expected {expected}")
    for path, blank in blanks.items():
        arrays.check(route + path, leaves[path], tuple(blank.shape), blank.dtype)
    return leaves


def checked_size(arrays: Arrays, name: str, size: Any) -> Array:
    """Each robot's bytes, as int32."""
    xp = arrays.xp
    if isinstance(size, Integral | float):
        return arrays.full(arrays.shape, check_whole(name, size, 0, MAX_MESSAGE_BYTES), xp.int32)
    if getattr(size, "dtype", None) == xp.int64:  # narrowed so that a bad value stays bad
        size = xp.asarray(size.clip(-1, MAX_MESSAGE_BYTES + 1), dtype=xp.int32)
    arrays.check(name, size, (), xp.int32)
    return size


def stream_input(arrays: Arrays, stream: str, size: Any) -> dict[str, Array]:
    """The network's input that says who sends, or how much."""
    name = f"stream_bytes[{stream!r}]"
    if isinstance(size, bool | np.bool_):
        return {f"{stream}/send": arrays.full(arrays.shape, bool(size), bool)}
    if str(getattr(size, "dtype", "")).endswith("bool"):
        arrays.check(name, size, (), size.dtype)
        return {f"{stream}/send": size}
    return {f"{stream}/send_bytes": checked_size(arrays, name, size)}


def checked_hears(hears: Any, num_robots: int) -> np.ndarray:
    if hears is None:
        return np.tile(np.arange(num_robots), (num_robots, 1))
    table = np.array(hears.tolist() if hasattr(hears, "tolist") else hears)
    shaped = table.ndim == 2 and len(table) == num_robots and table.size and table.dtype.kind == "i"
    if not shaped or table.min() < 0 or table.max() >= num_robots:
        raise ValueError(f"hears is {hears!r}, expected [{num_robots}, K] robots from 0 to {num_robots - 1}")
    return table
