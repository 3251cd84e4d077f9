"""The versioned protocol that the fleetnet packages speak."""

from net_wire.fields import INPUTS, OUTPUTS, Field, select
from net_wire.version import PROTOCOL, ProtocolError, Version, check_protocol

__all__ = ["INPUTS", "OUTPUTS", "PROTOCOL", "Field", "ProtocolError", "Version", "check_protocol", "select"]
