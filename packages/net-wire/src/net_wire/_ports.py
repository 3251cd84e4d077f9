"""The inputs and outputs that an engine declares, in a recording's header or the server's reply."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

from net_wire._codec import MAX_AXES, FormatError, entry
from net_wire.fields import INPUTS, OUTPUTS, Field
from net_wire.version import PROTOCOL, Version


def read_ports(message: dict[str, Any], side: str, protocol: Version) -> Mapping[str, Field]:
    """The "inputs" or "outputs". Where none are declared, as before protocol 1.2, the protocol's own."""
    if message.get(side) is None:
        return INPUTS if side == "inputs" else OUTPUTS
    fields = {}
    for name, declared in entry(message, side, dict).items():
        try:
            fields[name] = _field(name, declared)
        except FormatError as error:
            if protocol <= PROTOCOL:  # a later one may have other types and axes
                raise FormatError(f"of the {side}, {reprlib.repr(name)} is no field: {error}") from None
    return fields


def _field(name: Any, declared: Any) -> Field:
    dtype, unit, meaning = (entry(declared, key, str) for key in ("dtype", "unit", "meaning"))
    shape, option, since = (entry(declared, key, list) for key in ("shape", "option", "since"))
    blank = declared.get("blank")
    are_axes = all(axis in ("R", "F", "2|3") or (type(axis) is int and axis > 0) for axis in shape)
    for key, value, is_good in (
        ("its name", name, type(name) is str),
        ("dtype", dtype, dtype in ("bool", "int32", "float32")),
        ("shape", shape, are_axes and len(shape) < MAX_AXES),
        ("blank", blank, type(blank) in (bool, int, float)),
        ("option", option, all(type(word) is str for word in option)),
        ("since", since, [type(part) for part in since] == [int, int]),
    ):
        if not is_good:
            raise FormatError(f"{key} is {reprlib.repr(value)}")
    return Field(name, dtype, tuple(shape), unit, meaning, blank, tuple(option), Version(*since))
