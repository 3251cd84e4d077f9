"""What recordings and checkpoints share: a signature, a header, and records with checksums."""

from __future__ import annotations

import os
import reprlib
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from net_wire._codec import FormatError, decode, encode, entry
from net_wire._ports import read_ports
from net_wire.fields import INPUTS, OUTPUTS, Field
from net_wire.version import PROTOCOL, Version

FORMAT = Version(1, 1)
MAX_RECORD_BYTES = 2**32 - 1
MAX_HEADER_BYTES = 2**26
MAX_ROBOTS, MAX_LANES, MAX_FIELDS = 1024, 2**24, 4096

_SIGNATURES = {"recording": b"\x89FNREC\r\n", "checkpoint": b"\x89FNCKP\r\n"}
# The payload's length and checksum, then the checksum of those two: a wrong length is not taken for a cut.
_PREFIX = struct.Struct("<III")


@dataclass(frozen=True)
class Header:
    """The engine that a file belongs to.

    Attributes:
        config: An `NRConfig` as a plain dict, with every setting spelt out.
        messages: Whether the outputs `msg_cap` and `msg_delay_s` exist.
        protocol: The version that defines the steps' fields.
        revision: Of the level's model.
        version: Of the net-core that wrote it. Format 1.0 has none.
        inputs, outputs: The engine's fields, by name. Format 1.0 has all that the protocol lists.
    """

    level: str
    num_envs: int
    num_robots: int
    config: dict[str, Any]
    messages: bool = False
    protocol: Version = PROTOCOL
    revision: int = 0
    version: str | None = None
    inputs: Mapping[str, Field] = field(default_factory=lambda: INPUTS, repr=False, compare=False)
    outputs: Mapping[str, Field] = field(default_factory=lambda: OUTPUTS, repr=False, compare=False)


class RecordWriter:
    """Starts a file of this kind, "recording" or "checkpoint", and appends records.

    Attributes:
        end: The file's size in bytes and its checksum, after the last whole record.
    """

    def __init__(self, file: BinaryIO, kind: str, header: Header) -> None:
        self.file, self.end = file, (len(_SIGNATURES[kind]), 0)
        file.write(_SIGNATURES[kind])
        self.write({"kind": "header", "format": FORMAT, **vars(header)}, MAX_HEADER_BYTES)

    def write(self, record: dict[str, Any], most_bytes: int = MAX_RECORD_BYTES) -> None:
        payload = encode(record)
        if len(payload) > most_bytes:
            raise ValueError(
                f"a {record['kind']} has {len(payload):,} bytes, expected at most {most_bytes:,}"
            )
        size, checksum = self.end
        checksum = zlib.crc32(payload, checksum)  # chained, so a missing record shows too
        start = struct.pack("<II", len(payload), checksum)
        self.file.write(start + struct.pack("<I", zlib.crc32(start)))
        self.file.write(payload)
        self.end = size + _PREFIX.size + len(payload), checksum

    def rewind(self, end: tuple[int, int]) -> None:
        """Take back all that was written since `end` had this value."""
        self.file.seek(end[0])
        self.file.truncate()
        self.end = end


class RecordReader:
    """Reads the header at once, and then one record at a time."""

    def __init__(self, file: BinaryIO, kind: str) -> None:
        self._file, self._checksum = file, 0
        signature = file.read(len(_SIGNATURES[kind]))
        if signature != _SIGNATURES[kind]:
            other = [f"a {name}" for name, known in _SIGNATURES.items() if known == signature]
            what = other[0] if other else "of another format" if signature else "empty"
            raise FormatError(f"{file.name} is {what}, expected a fleetnet {kind}")
        with self.located():
            record = self.read(MAX_HEADER_BYTES)
            if record is None:
                raise FormatError("it ends inside its header")
            self.header, self.header_checksum = read_header(record), self._checksum

    @contextmanager
    def located(self, place: str = "") -> Iterator[None]:
        """Name the file and the place in any `FormatError`."""
        try:
            yield
        except FormatError as error:
            raise FormatError(f"{self._file.name} cannot be read{place}: {error}") from None

    def read(self, most_bytes: int = MAX_RECORD_BYTES) -> dict[str, Any] | None:
        """The next record, or None where the file ends before that record does."""
        offset, prefix = self._file.tell(), self._file.read(_PREFIX.size)
        if len(prefix) < _PREFIX.size:
            return None
        size, checksum, prefix_checksum = _PREFIX.unpack(prefix)
        damaged = FormatError(f"the record at byte {offset:,} is damaged: its checksum is wrong")
        if zlib.crc32(prefix[:8]) != prefix_checksum:
            raise damaged
        if size > most_bytes:
            raise FormatError(f"a record has {size:,} bytes, expected at most {most_bytes:,}")
        if size > os.fstat(self._file.fileno()).st_size - self._file.tell():
            return None
        payload = self._file.read(size)
        self._checksum = zlib.crc32(payload, self._checksum)
        if self._checksum != checksum:
            raise damaged
        record = decode(payload)
        entry(record, "kind", str)
        return record

    def read_state(self, whole: bool) -> tuple[dict[str, tuple[np.ndarray, np.ndarray]], dict | None]:
        """A run of state records as `(envs, values)` by field name, and the record that follows them."""
        state: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        count, everyone = self.header.num_envs, None
        while (record := self.read()) is not None and record["kind"] == "state":
            name, values = entry(record, "name", str), entry(record, "values", np.ndarray)
            if name in state or len(state) == MAX_FIELDS:
                raise FormatError(f"the state has {name!r} twice, or over {MAX_FIELDS:,} fields")
            envs = None if record.get("envs") is None else entry(record, "envs", np.ndarray)
            if envs is not None and (whole or not _are_indices(envs, count)):
                expected = "nil" if whole else f"ascending int32 from 0 to {count - 1}"
                raise FormatError(f"the envs of {name!r} are {reprlib.repr(envs)}, expected {expected}")
            rows = count if envs is None else len(envs)
            if values.shape[:1] != (rows,) or not values.size:
                raise FormatError(
                    f"the state's {name!r} has shape {list(values.shape)}, expected {rows} rows"
                )
            if envs is None:
                envs = everyone = np.arange(count, dtype=np.int32) if everyone is None else everyone
            state[name] = envs, values
        return state, record

    def check_end(self, record: dict[str, Any]) -> None:
        if record["kind"] != "end":
            raise FormatError(f"it has a record of the unexpected kind {reprlib.repr(record['kind'])}")
        if self._file.read(1):
            raise FormatError("it goes on after its end")


def check_header(header: Header) -> None:
    """Raise on a header that could be written, but not read."""
    try:
        read_header(decode(encode({"format": FORMAT, **vars(header)})))
    except FormatError as error:
        raise ValueError(f"this engine cannot be stored: {error}") from None


def read_header(record: dict[str, Any]) -> Header:
    _version(record, "format", FORMAT)
    protocol = _version(record, "protocol", PROTOCOL)
    envs, robots = entry(record, "num_envs", int), entry(record, "num_robots", int)
    if not (1 <= robots <= MAX_ROBOTS and 1 <= envs * robots <= MAX_LANES):
        raise FormatError(
            f"it has {envs:,} environments of {robots:,} robots, "
            f"expected 1 to {MAX_ROBOTS:,} robots each and at most {MAX_LANES:,} in all"
        )
    config = entry(record, "config", dict)
    entry(config, "queue_depth", int)
    level, messages = entry(record, "level", str), entry(record, "messages", bool)
    revision = entry(record, "revision", int) if "revision" in record else 0
    if revision < 0:
        raise FormatError(f"revision is {revision}, expected a whole number from 0")
    version = None if record.get("version") is None else entry(record, "version", str)
    inputs, outputs = (read_ports(record, side, protocol) for side in ("inputs", "outputs"))
    return Header(level, envs, robots, config, messages, protocol, revision, version, inputs, outputs)


def _version(record: dict[str, Any], key: str, known: Version) -> Version:
    parts = entry(record, key, list)
    if [type(part) for part in parts] != [int, int]:
        raise FormatError(f"{key} is {reprlib.repr(parts)}, expected [major, minor]")
    version = Version(*parts)
    if version.major != known.major:
        remedy = (
            "Upgrade net-wire and net-core" if version > known else "Open it with the release that wrote it"
        )
        raise FormatError(f"its {key} is {version}, but this net-wire reads {known.major}.x. {remedy}")
    return version


def _are_indices(envs: np.ndarray, count: int) -> bool:
    if envs.dtype != np.int32 or envs.ndim != 1 or not envs.size:
        return False
    return bool(envs[0] >= 0 and envs[-1] < count and (envs[1:] > envs[:-1]).all())
