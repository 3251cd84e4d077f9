"""The versioned protocol that the fleetnet packages speak, its files, and a client of `net-core serve`."""

from net_wire._atomic import atomic_write
from net_wire._checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from net_wire._client import Client
from net_wire._codec import FormatError, decode, encode
from net_wire._recording import RecordingReader, RecordingWriter, Step
from net_wire._records import Header
from net_wire.fields import INPUTS, OUTPUTS, Field, select
from net_wire.version import PROTOCOL, ProtocolError, Version, check_protocol

__all__ = [
    "INPUTS",
    "OUTPUTS",
    "PROTOCOL",
    "Checkpoint",
    "Client",
    "Field",
    "FormatError",
    "Header",
    "ProtocolError",
    "RecordingReader",
    "RecordingWriter",
    "Step",
    "Version",
    "atomic_write",
    "check_protocol",
    "decode",
    "encode",
    "read_checkpoint",
    "select",
    "write_checkpoint",
]
