"""Recordings: a run's steps, written and read one at a time."""

from __future__ import annotations

import io
import itertools
import os
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from net_wire._atomic import atomic_write, naming
from net_wire._codec import FormatError, entry
from net_wire._records import Header, RecordReader, RecordWriter, check_header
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
    """Streams steps to a new file. Each has left the process when `write` returns.

    With `overwrite`, the new file takes the old one's name. Whoever has the old one open keeps it, whole.
    """

    def __init__(self, path: str | os.PathLike[str], header: Header, *, overwrite: bool = False) -> None:
        check_header(header)
        self._path, self._num_envs = path, header.num_envs
        self._records = RecordWriter(start := io.BytesIO(), "recording", header)
        self._file = self._records.file = _create(path, start.getvalue(), overwrite)
        self._unfinished: tuple[int, int] | None = None  # where the write that is under way began

    @property
    def closed(self) -> bool:
        return self._file.closed

    def write(self, step: Step) -> None:
        """Append a step. Ctrl-C leaves it out. An error closes the file, which has the steps before."""
        with self._appending():
            for name, (envs, values) in step.state.items():
                rows = None if len(envs) == self._num_envs else envs.astype(np.int32)
                self._records.write({"kind": "state", "name": name, "envs": rows, "values": values})
            self._records.write({"kind": "step", "inputs": step.inputs, "outputs": step.outputs})

    def close(self) -> None:
        """Mark the recording as complete."""
        if not self.closed:
            with self._file, self._appending():
                self._records.write({"kind": "end"})

    @contextmanager
    def _appending(self) -> Iterator[None]:
        try:
            with naming(self._path, outcome=", so this recording has ended"):
                if self._unfinished is not None:
                    self._records.rewind(self._unfinished)
                self._unfinished = self._records.end
                yield
                self._file.flush()
                self._unfinished = None
        except Exception:
            with suppress(OSError):
                self._file.close()
            raise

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
            records = RecordReader(file, "recording")
        self.header, self._header_checksum = records.header, records.header_checksum

    def __iter__(self) -> Iterator[Step]:
        with open(self.path, "rb") as file:
            records = RecordReader(file, "recording")
            if records.header_checksum != self._header_checksum:
                raise FormatError(f"{self.path} was replaced by another network's recording: open it again")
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
                    step = Step(state, *(_checked(record, x, records.header) for x in ("inputs", "outputs")))
                yield step


def _create(path: str | os.PathLike[str], start: bytes, overwrite: bool) -> BinaryIO:
    """A file that holds `start`, open at its end. A failure leaves `path` as it was."""
    if overwrite and (os.path.isfile(path) or not os.path.exists(path)):
        with atomic_write(path) as draft:
            draft.write(start)
            ours = os.fstat(draft.fileno())
        file = open(path, "ab")  # noqa: SIM115
        if not os.path.samestat(ours, os.fstat(file.fileno())):
            file.close()
            raise FileExistsError(f"{path} was taken by another recording just now: choose another name")
        return file
    try:  # what is overwritten here is a pipe or a device
        file = open(path, "ab" if overwrite else "xb")  # noqa: SIM115
    except FileExistsError:
        raise FileExistsError(f"{path} exists: choose another name, or pass overwrite=True") from None
    try:
        with naming(path):
            file.write(start)
            file.flush()
    except BaseException:
        with suppress(OSError):
            file.close()
        if not overwrite:
            os.unlink(path)
        raise
    return file


def _checked(record: dict[str, Any], side: str, header: Header) -> dict[str, np.ndarray]:
    """A step's "inputs" or "outputs"."""
    arrays, fields = entry(record, side, dict), getattr(header, side)
    if side == "outputs" and header.protocol > PROTOCOL:  # a later output can be left out, but no input
        arrays = {name: array for name, array in arrays.items() if name in fields}
    for name in arrays:
        if name not in fields:
            remedy = ". Upgrade net-wire" if header.protocol > PROTOCOL else ""
            raise FormatError(f"its engine has no field {reprlib.repr(name)}{remedy}")
        array, field = entry(arrays, name, np.ndarray), fields[name]
        sizes = header.num_robots, header.config["queue_depth"]
        shapes = [(header.num_envs, *shape) for shape in field.shapes(*sizes)]
        wide = side == "inputs" and field.dtype == "int32" and array.dtype == np.int64
        if array.shape not in shapes or not (wide or array.dtype == field.dtype):
            raise FormatError(
                f"{name} is {array.dtype}{list(array.shape)}, expected {field.dtype}{list(shapes[0])}"
            )
    return arrays
