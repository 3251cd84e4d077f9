"""Where a step's data lie: the state's fields, the numbers and tables, the inputs and the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

# The kinds of table: of a fixed size, of one that a setting changes, and int16 arrays too large for a cache.
FIXED, RESIZABLE, SCATTERED = "fixed tables", "resizable tables", "scattered tables"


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


class Table(NamedTuple):
    buffer: Buffer
    offset: int
    words: np.ndarray


def _state_buffers() -> dict[str, Buffer]:
    buffers = (
        Buffer("env", "int32", "env"),
        Buffer("robot", "int32", "planes"),
        Buffer("half", "int16", "planes"),
    )
    return {buffer.name: buffer for buffer in buffers}


def _table_buffers() -> dict[str, Buffer]:
    dtypes = {FIXED: "int32", RESIZABLE: "int32", SCATTERED: "int16"}
    return {name: Buffer(name, dtype, "table") for name, dtype in dtypes.items()}


def _words(values: Sequence[float] | np.ndarray, dtype: type) -> np.ndarray:
    return np.asarray(values, np.float32 if dtype is float else np.int32).ravel().view(np.int32)


@dataclass
class Layout:
    """What the model declares, in the order in which it does.

    Attributes:
        hidden_lanes: The first lanes of each environment, which have state but no inputs or outputs.
        roles: For each role, such as "counter", the fields that play it, by the names that users know.
        numbers: The scalars that a kernel takes as arguments, as int32 words.
        table_buffers: By the kind of their tables.
    """

    hidden_lanes: int = 0
    buffers: dict[str, Buffer] = field(default_factory=_state_buffers)
    fields: dict[str, StateField] = field(default_factory=dict)
    roles: dict[str, dict[str, str]] = field(default_factory=dict)
    numbers: list[int] = field(default_factory=list)
    table_buffers: dict[str, Buffer] = field(default_factory=_table_buffers)
    tables: dict[str, Table] = field(default_factory=dict)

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

    def add_table(
        self, name: str, values: Sequence[float] | np.ndarray, dtype: type, resizable: bool
    ) -> None:
        if name in self.tables:
            raise ValueError(f"the model declares a second table named {name!r}")
        if isinstance(values, np.ndarray) and values.dtype == np.int16:
            buffer, words = self.table_buffers[SCATTERED], values.ravel()
        else:
            buffer, words = self.table_buffers[RESIZABLE if resizable else FIXED], _words(values, dtype)
        self.tables[name] = Table(buffer, buffer.width, words)
        buffer.width += words.size

    def table_words(self) -> dict[str, np.ndarray]:
        """The contents of each buffer of tables, as an array that is never empty."""
        return {
            buffer.name: np.concatenate(
                [
                    *(table.words for table in self.tables.values() if table.buffer is buffer),
                    np.zeros(1, buffer.dtype),
                ]
            )
            for buffer in self.table_buffers.values()
        }
