"""Payloads, which are arrays or nested dicts of arrays, and the mail that holds them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

Array: TypeAlias = Any
Payload: TypeAlias = Any  # an array, or nested dicts of arrays
Leaves: TypeAlias = dict[str, Array]


class Mail(NamedTuple):
    """What the receivers hold. Every field has one entry per mailbox, then the payload's own axes.

    Attributes:
        payload: The most recently captured one that has arrived, or the example while `empty`.
        age_s: The time since its capture, or since the episode began while `empty`.
        delay_s: The time from its capture to its arrival, which is finer than a step. 0 while `empty`.
        empty: Nothing has arrived in this episode.
        fresh: It arrived in the last step.
    """

    payload: Payload
    age_s: Array
    delay_s: Array
    empty: Array
    fresh: Array


def flatten(payload: Payload, path: str = "") -> Leaves:
    """The arrays by path, such as "['arm']['joints']". A bare array's path is empty."""
    if not isinstance(payload, Mapping):
        return {path: payload}
    return {
        at: leaf for key, part in payload.items() for at, leaf in flatten(part, f"{path}[{key!r}]").items()
    }


def unflatten(example: Payload, leaves: Leaves, path: str = "") -> Payload:
    """The inverse of `flatten`, for a payload that nests like `example`."""
    if not isinstance(example, Mapping):
        return leaves[path]
    return {key: unflatten(part, leaves, f"{path}[{key!r}]") for key, part in example.items()}


def map_leaves(function: Callable[[Array], Array], payload: Payload) -> Payload:
    if not isinstance(payload, Mapping):
        return function(payload)
    return {key: map_leaves(function, part) for key, part in payload.items()}


def widen(array: Array, ndim: int) -> Array:
    """Add trailing axes, up to `ndim`."""
    return array if array.ndim >= ndim else array[(..., *(None,) * (ndim - array.ndim))]
