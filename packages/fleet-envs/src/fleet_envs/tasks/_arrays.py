"""Arrays of any library, and states: arrays in nested tuples, NamedTuples and dicts."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

Array: TypeAlias = Any  # from NumPy, torch or JAX


def map_state(function: Callable[..., Array], *states: Any) -> Any:
    """A state of the results of `function` on the states' matching arrays."""
    first = states[0]
    if isinstance(first, Mapping):
        return {key: map_state(function, *(state[key] for state in states)) for key in first}
    if not isinstance(first, tuple):
        return function(*states)
    parts = [map_state(function, *matching) for matching in zip(*states, strict=True)]
    return type(first)(*parts) if hasattr(first, "_fields") else tuple(parts)


def leaves(state: Any) -> list[Array]:
    """The arrays of a state, or of a tuple of states."""
    return [leaf for _, leaf in named_leaves(state, "")]


def named_leaves(state: Any, name: str) -> Iterator[tuple[str, Array]]:
    """The same with their paths, such as "state.goal_m". A dict's order does not count."""
    if isinstance(state, Mapping):
        for key in sorted(state):
            yield from named_leaves(state[key], f"{name}[{key!r}]")
    elif isinstance(state, tuple):
        fields = getattr(state, "_fields", None)
        for index, part in enumerate(state):
            yield from named_leaves(part, f"{name}.{fields[index]}" if fields else f"{name}[{index}]")
    else:
        yield name, state


def check_shape(name: str, array: Array, *trailing: int) -> None:
    if tuple(array.shape[-len(trailing) :]) != trailing:
        expected = ", ".join(map(str, trailing))
        raise ValueError(f"{name} has shape {tuple(array.shape)}; expected (..., {expected})")
