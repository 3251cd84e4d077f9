"""Checkpoints: an engine's state by field name, with all that gives it its meaning."""

from __future__ import annotations

import math
import os
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from net_wire._atomic import atomic_write
from net_wire._codec import MAX_AXES, FormatError, entry
from net_wire._records import Header, RecordReader, RecordWriter, check_header


@dataclass(frozen=True)
class Checkpoint:
    """An engine between two steps.

    Attributes:
        state: Each field as [E, ...].
        batch: The leading axes that the saver's state had, such as (E,), or () for one JAX environment.
    """

    header: Header
    state: Mapping[str, np.ndarray]
    batch: tuple[int, ...]


def write_checkpoint(path: str | os.PathLike[str], checkpoint: Checkpoint) -> None:
    """Write it atomically: whatever happens, `path` is the old file or the new one."""
    check_header(checkpoint.header)
    with atomic_write(path) as file:
        records = RecordWriter(file, "checkpoint", checkpoint.header)
        for name, values in checkpoint.state.items():
            records.write({"kind": "state", "name": name, "envs": None, "values": values})
        records.write({"kind": "end", "batch": checkpoint.batch})


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """The whole checkpoint, or a `FormatError`."""
    with open(path, "rb") as file:
        records = RecordReader(file, "checkpoint")
        with records.located():
            state, end = records.read_state(whole=True)
            if end is None:
                raise FormatError("it is cut short")
            records.check_end(end)
            batch, count = entry(end, "batch", list), records.header.num_envs
            are_sizes = len(batch) <= MAX_AXES and all(type(size) is int and size > 0 for size in batch)
            if not are_sizes or math.prod(batch) != count:
                raise FormatError(f"batch is {reprlib.repr(batch)}, expected sizes whose product is {count}")
    return Checkpoint(records.header, {name: values for name, (_, values) in state.items()}, tuple(batch))
