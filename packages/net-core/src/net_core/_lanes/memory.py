"""Where a step's arrays lie: the state's fields, the constant table, the inputs and the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np


@dataclass
class Buffer:
    """One array of a kernel, addressed by a slot in 0..width-1.

    The axes are "table": [width], "env": [E, width], "planes": [E, width, R] or "rows": [E, R, width].
    An input's width is known only at launch: 0 if it is omitted, 2 or 3 for poses, 2 for int64.
    """

    name: str
    dtype: str
    axes: Literal["table", "env", "planes", "rows"]
    width: int = 0


class StateField(NamedTuple):
    """A run of slots in a state buffer. `dtype` says how to read them; a scalar has no `length`."""

    buffer: str
    offset: int
    length: int | None
    dtype: str


def _state_buffers() -> dict[str, Buffer]:
    buffers = (
        Buffer("env", "int32", "env"),
        Buffer("robot", "int32", "planes"),
        Buffer("half", "int16", "planes"),
    )
    return {buffer.name: buffer for buffer in buffers}


@dataclass
class Layout:
    """The state's fields and the constant table, in the order in which the model first names them.

    The first `hidden_lanes` of each environment have state, but no rows in the inputs and outputs.
    """

    hidden_lanes: int = 0
    buffers: dict[str, Buffer] = field(default_factory=_state_buffers)
    fields: dict[str, StateField] = field(default_factory=dict)
    table: Buffer = field(default_factory=lambda: Buffer("table", "int32", "table"))
    table_parts: dict[str, tuple[int, np.ndarray]] = field(default_factory=dict)

    def place(self, name: str, buffer: str, length: int | None, dtype: str) -> StateField:
        """The field's slots, reserved on first use."""
        if name not in self.fields:
            self.fields[name] = StateField(buffer, self.buffers[buffer].width, length, dtype)
            self.buffers[buffer].width += length or 1
        return self.fields[name]

    def place_table(self, name: str, values: Sequence[float] | np.ndarray, dtype: type) -> tuple[int, int]:
        """The offset and length of a constant table, stored on first use."""
        if name not in self.table_parts:
            words = np.asarray(values, np.float32 if dtype is float else np.int32).ravel().view(np.int32)
            self.table_parts[name] = self.table.width, words
            self.table.width += words.size
        offset, words = self.table_parts[name]
        return offset, words.size

    def table_words(self) -> np.ndarray:
        """All constant tables as one int32 array, which is never empty."""
        return np.concatenate([*(words for _, words in self.table_parts.values()), np.zeros(1, np.int32)])
