"""Where a step's data lie: the state's fields, the numbers and tables, the inputs and the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np


@dataclass
class Buffer:
    """One array of a kernel, addressed by a slot in 0..width-1.

    The axes are "table": [width], "env": [E, width], "planes": [E, width, R] or "rows": [E, R, width].
    At launch an input may be narrower than its `width`, omitted, or twice as wide, as pairs of an int64.
    """

    name: str
    dtype: str
    axes: Literal["table", "env", "planes", "rows"]
    width: int = 0


class StateField(NamedTuple):
    """A run of slots in a state buffer.

    Attributes:
        length: None for a scalar.
        dtype: How to read the slots.
        first: What a reset gives it, where that is one number. Else 0.
    """

    buffer: str
    offset: int
    length: int | None
    dtype: str
    first: float = 0


def _state_buffers() -> dict[str, Buffer]:
    buffers = (
        Buffer("env", "int32", "env"),
        Buffer("robot", "int32", "planes"),
        Buffer("half", "int16", "planes"),
    )
    return {buffer.name: buffer for buffer in buffers}


def _words(values: Sequence[float] | np.ndarray, dtype: type) -> np.ndarray:
    return np.asarray(values, np.float32 if dtype is float else np.int32).ravel().view(np.int32)


@dataclass
class Layout:
    """What the model declares, in the order in which it does.

    Attributes:
        hidden_lanes: The first lanes of each environment, which have state but no inputs or outputs.
        roles: For each role, such as "counter", the fields that play it, by the names that users know.
        numbers: The scalars that a kernel takes as arguments, as int32 words.
    """

    hidden_lanes: int = 0
    buffers: dict[str, Buffer] = field(default_factory=_state_buffers)
    fields: dict[str, StateField] = field(default_factory=dict)
    roles: dict[str, dict[str, str]] = field(default_factory=dict)
    numbers: list[int] = field(default_factory=list)
    table: Buffer = field(default_factory=lambda: Buffer("table", "int32", "table"))
    table_parts: dict[str, tuple[int, np.ndarray]] = field(default_factory=dict)

    def add_field(self, name: str, buffer: str, length: int | None, dtype: str, first: float) -> None:
        if name in self.fields:
            raise ValueError(f"the model declares a second field named {name!r}")
        self.fields[name] = StateField(buffer, self.buffers[buffer].width, length, dtype, first)
        self.buffers[buffer].width += length or 1

    def add_role(self, role: str, label: str, name: str) -> None:
        if self.roles.setdefault(role, {}).setdefault(label, name) != name:
            raise ValueError(f"the model declares a second {role} named {label!r}")

    def add_number(self, number: float, dtype: type) -> int:
        """Returns its index."""
        self.numbers.append(_words([number], dtype).item())
        return len(self.numbers) - 1

    def add_table(self, name: str, values: Sequence[float] | np.ndarray, dtype: type, shared: bool) -> None:
        words = _words(values, dtype)
        if name not in self.table_parts:
            self.table_parts[name] = self.table.width, words
            self.table.width += words.size
        elif not (shared and np.array_equal(words, self.table_parts[name][1])):
            raise ValueError(f"the model declares a second table named {name!r}")

    def table_words(self) -> np.ndarray:
        """All tables as one int32 array, which is never empty."""
        return np.concatenate([*(words for _, words in self.table_parts.values()), np.zeros(1, np.int32)])
