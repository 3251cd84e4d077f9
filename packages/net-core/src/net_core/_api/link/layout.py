"""An environment's observation or action, cut into each agent's part and put together again."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from net_core._api.mail.arrays import Arrays as MailArrays
from net_core._api.mail.payloads import Array, Payload
from net_core._config.checks import check_choice

Keys: TypeAlias = tuple[Hashable, ...]  # the way to an array in nested dicts
Parts: TypeAlias = dict[Hashable, Array]  # by leaf: [*batch, A, values], or [*batch, A, H, values] in a chunk


class Arrays(MailArrays):
    def constant(self, values: Any, shape: tuple[int, ...] | None = None) -> Array:
        return self.of(np.array(values if shape is None else np.broadcast_to(values, shape), order="C"))

    def zeros(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return self.full(shape, 0, dtype)

    def padded(self, array: Array, width: int) -> Array:
        """With zeros at the end of its last axis."""
        if width == array.shape[-1]:
            return array
        return self.xp.concatenate(
            [array, self.zeros((*array.shape[:-1], width - array.shape[-1]), array.dtype)], -1
        )


def cast(array: Array, dtype: Any) -> Array:
    if array.dtype == dtype:
        return array
    return array.astype(dtype) if hasattr(array, "astype") else array.to(dtype)


def leaves_of(value: Payload, keys: Keys = ()) -> Iterator[tuple[Keys, Array]]:
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from leaves_of(part, (*keys, key))
    else:
        yield keys, value


def rebuilt(value: Payload, replace: Callable[[Keys, Array], Array], keys: Keys = ()) -> Payload:
    if isinstance(value, Mapping):
        return {key: rebuilt(part, replace, (*keys, key)) for key, part in value.items()}
    return replace(keys, value)


class Leaf(NamedTuple):
    """One array of a value, with its name among the `Parts`."""

    name: Hashable
    shape: tuple[int, ...]
    dtype: Any


class Layout:
    """Agents either share each array, whose first axis is split evenly among them, or have a value each.

    Args:
        what: The value's name in errors.
        example: One environment's value, or a list with each agent's. Those may differ in every way.
        carried: Whether an entry, which is a key at the top of a dict or else None, goes on the network.

    Attributes:
        blank: The example's parts [A, values]. A shorter agent's are padded.
        entries: Each leaf's entry.
        size_bytes: Each leaf's own bytes [A].
    """

    def __init__(
        self,
        arrays: Arrays,
        what: str,
        example: Any,
        carried: Callable[[Hashable], bool] = lambda _: True,
    ) -> None:
        self._arrays, self._what, self._agents = arrays, what, arrays.shape[-1]
        self._listed = isinstance(example, list)
        self._leaves: list[dict[Keys, Leaf]] = []
        self.entries: dict[Hashable, Hashable] = {}
        self.size_bytes: dict[Hashable, np.ndarray] = {}
        self._widths: dict[Hashable, tuple[int, Any]] = {}  # with the dtype
        for agent, value in enumerate(example if self._listed else [example]):
            self._leaves.append({})
            for keys, array in leaves_of(value):
                if carried(keys[0] if keys else None):
                    self._add(agent, keys, array)
        self.blank = self.split(example, ())

    def _add(self, agent: int, keys: Keys, array: Array) -> None:
        if not hasattr(array, "dtype"):
            raise TypeError(f"{self._path(keys)} is a {type(array).__name__}, expected an array")
        shape, sharing = tuple(array.shape), 1 if self._listed else self._agents
        if (shape[0] if shape else 1) % sharing:
            raise ValueError(
                f"{self._path(keys)} has shape {list(shape)} in one environment, expected a first axis that "
                f"splits evenly among {sharing} agents"
            )
        name = (*keys, str(array.dtype)) if self._listed else keys[0] if len(keys) == 1 else keys
        self._leaves[agent][keys], self.entries[name] = (
            Leaf(name, shape, array.dtype),
            keys[0] if keys else None,
        )
        width = max(math.prod(shape) // sharing, self._widths.get(name, (0,))[0])
        self._widths[name] = width, array.dtype
        size_bytes = self.size_bytes.setdefault(name, np.zeros(self._agents, int))
        size_bytes[agent if self._listed else slice(None)] = array.nbytes // sharing

    def split(
        self, value: Any, batch: tuple[int, ...], chunk: int | None = None, whole: bool = True
    ) -> Parts:
        """The parts of a value with these leading axes, which may be views of it.

        Args:
            chunk: H, if each array holds that many steps: along an axis after the batch's, or end to end.
            whole: Whether every leaf must be there. In a list, an agent's value may be None.
        """
        xp, lead = self._arrays.xp, batch if chunk is None else (*batch, chunk)
        if not self._listed:
            parts = {
                name: array.reshape(*lead, self._agents, self._widths[name][0])
                for name, array in self._checked(0, value, batch, chunk, whole)
            }
            return parts if chunk is None else {name: xp.swapaxes(x, -2, -3) for name, x in parts.items()}
        if not isinstance(value, list | tuple) or len(value) != self._agents:
            raise ValueError(f"{self._what} is not a list of {self._agents}, expected a value for each agent")
        rows: dict[Hashable, list[Array]] = {
            name: [self._arrays.zeros((*lead, width), dtype)] * self._agents
            for name, (width, dtype) in self._widths.items()
        }
        for agent, own in enumerate(value):
            for name, array in () if own is None else self._checked(agent, own, batch, chunk, whole):
                rows[name][agent] = self._arrays.padded(array.reshape(*lead, -1), self._widths[name][0])
        return {name: xp.stack(row, len(batch)) for name, row in rows.items()}

    def _checked(
        self, agent: int, value: Payload, batch: tuple[int, ...], chunk: int | None, whole: bool
    ) -> Iterator[tuple[Hashable, Array]]:
        given = dict(leaves_of(value))
        for keys, leaf in self._leaves[agent].items():
            if keys not in given:
                if whole:
                    raise ValueError(f"{self._path(keys, agent)} is missing")
                continue
            array, shapes = given[keys], [(*batch, *leaf.shape)]
            if chunk is not None:
                shapes = [(*batch, chunk, *leaf.shape), (*batch, chunk * math.prod(leaf.shape))]
            if not hasattr(array, "dtype"):
                raise TypeError(f"{self._path(keys, agent)} is a {type(array).__name__}, expected an array")
            if tuple(array.shape) not in shapes:
                expected = " or ".join(map(str, dict.fromkeys(shapes)))
                raise ValueError(
                    f"{self._path(keys, agent)} has shape {tuple(array.shape)}, expected {expected}"
                )
            yield leaf.name, cast(array, leaf.dtype)

    def names_in(self, value: Any) -> list[Hashable]:
        """The leaves of a value that may lack some entries."""
        if self._listed or not isinstance(value, Mapping):
            return list(self.entries)
        return [name for name, entry in self.entries.items() if entry in value]

    def join(self, parts: Parts, like: Any) -> Any:
        """`like`, with the leaves that `parts` has in place of its own."""
        if not self._listed:
            return self.join_one(0, {name: x.reshape(*x.shape[:-2], -1) for name, x in parts.items()}, like)
        return [
            None
            if own is None
            else self.join_one(agent, {name: x[..., agent, :] for name, x in parts.items()}, own)
            for agent, own in enumerate(like)
        ]

    def join_one(self, agent: int, rows: Parts, like: Payload) -> Payload:
        """The same for one value of a list, from that agent's `rows` [..., values]."""

        def replace(keys: Keys, array: Array) -> Array:
            leaf = self._leaves[agent].get(keys)
            if leaf is None or leaf.name not in rows:
                return array
            row = rows[leaf.name]
            return row[..., : math.prod(leaf.shape)].reshape((*row.shape[:-1], *leaf.shape))

        return rebuilt(like, replace)

    def extended(self, obs: Payload, ages: Array, entry: Hashable, shared: bool = False) -> Payload:
        """`obs` with `ages` [..., n], or [..., A, n] if the agents have it `shared`."""
        if entry is not None:
            check_choice("observe_ages", entry, list(obs) if isinstance(obs, Mapping) else [False, True])
            if not _is_vector(obs[entry], ages, shared):
                raise ValueError(f"observe_ages is {entry!r}, expected an entry that is a vector of floats")
            return {**obs, entry: self.extended(obs[entry], ages, None, shared)}
        if isinstance(obs, Mapping):
            if "network" in obs:
                raise ValueError(
                    "observe_ages needs the observation's key 'network': rename the existing one"
                )
            return {**obs, "network": ages}
        if not _is_vector(obs, ages, shared):
            return {"obs": obs, "network": ages}
        rows = self._arrays.xp.concatenate([obs.reshape(*ages.shape[:-1], -1), cast(ages, obs.dtype)], -1)
        return rows.reshape(*obs.shape[:-1], -1)

    def _path(self, keys: Keys, agent: int | None = None) -> str:
        steps = (agent, *keys) if self._listed and agent is not None else keys
        return self._what + "".join(f"[{key!r}]" for key in steps)


def _is_vector(obs: Any, ages: Array, shared: bool) -> bool:
    """Whether it has a row of floats for each agent. Shared, the rows may lie end to end."""
    if "float" not in str(getattr(obs, "dtype", "")):
        return False
    return obs.shape[:-1] == ages.shape[:-1] or (shared and obs.ndim == ages.ndim - 1)
