"""Recordings: a run's steps, written and read one at a time."""

from __future__ import annotations

import itertools
import os
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from net_wire._codec import FormatError, entry
from net_wire._records import Header, RecordReader, RecordWriter, check_header
from net_wire.fields import INPUTS, OUTPUTS, Field
from net_wire.version import PROTOCOL


@dataclass(frozen=True)
class Step:
    """One step of a recording.

    Attributes:
        state: What was written into the state before this step, by field name, as `(envs, values)`: ascending
            indices [n] and their rows [n, ...]. The first step has all of it. Later ones have what a reset, a
            new seed, `randomize` or a load changed, so most have nothing.
        inputs: Those that were passed, each [E, ...].
        outputs: Empty if they were not recorded.
    """

    state: Mapping[str, tuple[np.ndarray, np.ndarray]]
    inputs: Mapping[str, np.ndarray]
    outputs: Mapping[str, np.ndarray]


class RecordingWriter:
    """Streams steps to a new file. Each has left the process when `write` returns."""

    def __init__(self, path: str | os.PathLike[str], header: Header, *, overwrite: bool = False) -> None:
        check_header(header)
        try:
            self._file = open(path, "wb" if overwrite else "xb")  # noqa: SIM115
        except FileExistsError:
            raise FileExistsError(f"{path} exists: choose another name, or pass overwrite=True") from None
        self._records, self._num_envs = RecordWriter(self._file, "recording", header), header.num_envs
        self._file.flush()

    @property
    def closed(self) -> bool:
        return self._file.closed

    def write(self, step: Step) -> None:
        """Append a step. A failure closes the file, which then opens up to the step before."""
        try:
            for name, (envs, values) in step.state.items():
                rows = None if len(envs) == self._num_envs else envs.astype(np.int32)
                self._records.write({"kind": "state", "name": name, "envs": rows, "values": values})
            self._records.write({"kind": "step", "inputs": step.inputs, "outputs": step.outputs})
            self._file.flush()
        except BaseException:
            with suppress(OSError):
                self._file.close()
            raise

    def close(self) -> None:
        """Mark the recording as complete."""
        if not self.closed:
            with self._file:
                self._records.write({"kind": "end"})

    def __enter__(self) -> RecordingWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RecordingReader:
    """A recording's `header`, and its steps as an iterable. Each pass reads the file anew, step by step.

    A file that was cut short gives its whole steps. A damaged one gives the steps before the damage, and then
    raises `FormatError`.

    Attributes:
        complete: Whether the writer closed the file. None until a pass has reached the end.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self.complete: bool | None = None
        with open(path, "rb") as file:
            self.header = RecordReader(file, "recording").header

    def __iter__(self) -> Iterator[Step]:
        with open(self.path, "rb") as file:
            records = RecordReader(file, "recording")
            for index in itertools.count():
                with records.located(f" at step {index:,}"):
                    state, record = records.read_state(whole=index == 0)
                    if record is None or record["kind"] != "step":
                        if record is not None:
                            records.check_end(record)
                        self.complete = record is not None
                        return
                    if index == 0 and not state:
                        raise FormatError("it has no first state")
                    inputs = _checked(entry(record, "inputs", dict), INPUTS, records.header)
                    outputs = entry(record, "outputs", dict)
                    if records.header.protocol > PROTOCOL:  # a later output can be left out, but no input
                        outputs = {name: array for name, array in outputs.items() if name in OUTPUTS}
                    step = Step(state, inputs, _checked(outputs, OUTPUTS, records.header))
                yield step


def _checked(arrays: dict[str, Any], fields: Mapping[str, Field], header: Header) -> dict[str, np.ndarray]:
    for name in arrays:
        if name not in fields:
            remedy = ". Upgrade net-wire" if header.protocol > PROTOCOL else ""
            raise FormatError(f"protocol {PROTOCOL} has no field {reprlib.repr(name)}{remedy}")
        array, field = entry(arrays, name, np.ndarray), fields[name]
        sizes = header.num_robots, header.config["queue_depth"]
        shapes = [(header.num_envs, *shape) for shape in field.shapes(*sizes)]
        wide = fields is INPUTS and field.dtype == "int32" and array.dtype == np.int64
        if array.shape not in shapes or not (wide or array.dtype == field.dtype):
            raise FormatError(
                f"{name} is {array.dtype}{list(array.shape)}, expected {field.dtype}{list(shapes[0])}"
            )
    return arrays
