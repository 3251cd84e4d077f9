"""The inputs and outputs that every level has. A level may declare more."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType

from net_wire.version import Version


@dataclass(frozen=True)
class Field:
    """One array of a step.

    Attributes:
        name: The argument's name, or the key in the outputs.
        dtype: A NumPy dtype name.
        shape: The axes after the environment axis: a size, "R" (robots), "F" (queue places) or "2|3".
        unit: The physical unit, or "" for a pure number.
        meaning: What the values say.
        blank: An omitted input's value, or what an output shows before the first step.
        option: The engine options without which the field is absent: "downlink", "messages", "site".
        since: The protocol version that added the field.
    """

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    unit: str
    meaning: str
    blank: float = 0
    option: tuple[str, ...] = ()
    since: Version = Version(1, 0)  # noqa: RUF009

    def shapes(self, num_robots: int, queue_depth: int) -> list[tuple[int, ...]]:
        """The valid shapes for one environment. Only `poses` has more than one."""
        sizes: dict[int | str, int] = {"R": num_robots, "F": queue_depth}
        choices = (2, 3) if "2|3" in self.shape else (0,)
        return [
            tuple(axis if isinstance(axis, int) else sizes.get(axis, choice) for axis in self.shape)
            for choice in choices
        ]


def _downlink(field: Field, **changes: object) -> Field:
    twin = {"meaning": f"`{field.name}` for the downlink", "option": ("downlink", *field.option), **changes}
    return replace(field, name=f"dl_{field.name}", **twin)  # type: ignore[arg-type]


def _table(*fields: Field) -> Mapping[str, Field]:
    return MappingProxyType({field.name: field for field in fields})


_R = ("R",)
_OFFER = (
    Field("send", "int32", _R, "", "0 for silence, or a class: 1 sends `msg_sizes[0]` bytes, and so on"),
    Field("send_bytes", "int32", _R, "B", "where positive, a message of this size, whatever `send` says"),
    Field("tag", "int32", _R, "", "a label for this step's message, or -1", -1),
)

INPUTS = _table(
    Field("poses", "float32", ("R", "2|3"), "m", "positions at the end of the step; z defaults to 0"),
    Field("snr_db", "float32", _R, "dB", "in place of `poses`: the SNR with all power in 10 PRBs"),
    *_OFFER,
    Field("cur_tag", "int32", (), "", "the label that matters now, or -1", -1),
    Field("reset", "bool", (), "", "start a new episode before this step"),
    *map(_downlink, _OFFER),
)

_MESSAGES = ("messages",)
_SITE = ("site",), Version(1, 1)
_LINK = (
    Field("feats", "float32", ("R", 4), "", "min(aoi_s / 5, 1), sinr_db / 40, queue_len / F, delivered"),
    Field("delivered", "bool", _R, "", "a message arrived in this step"),
    Field("newest_cap", "int32", _R, "step", "the latest capture step among this step's arrivals, or -1"),
    Field("last_cap", "int32", _R, "step", "the latest capture step that has arrived, starting at 0"),
    Field("aoi_s", "float32", _R, "s", "age of information: the time since `last_cap` began"),
    Field("queue_len", "int32", _R, "", "messages still queued or in flight"),
    Field("sinr_db", "float32", _R, "dB", "the step's SINR with all power in 10 PRBs, without fading"),
    Field("msg_cap", "int32", ("R", "F"), "step", "capture steps, oldest first, then -1", -1, _MESSAGES),
    Field("msg_delay_s", "float32", ("R", "F"), "s", "delay if delivered now, else NaN", math.nan, _MESSAGES),
)
_TAG_DELIVERED = Field("tag_delivered", "bool", (), "", "a message labelled `cur_tag` arrived in this step")

OUTPUTS = _table(
    *_LINK,
    _TAG_DELIVERED,
    Field("fault", "bool", _R, "", "the robot had a bad input value and sat the step out"),
    *map(_downlink, _LINK),
    _downlink(_TAG_DELIVERED, shape=_R, meaning="this robot received a message labelled `cur_tag`"),
    Field("serving_cell", "int32", _R, "", "the robot's cell, or -1 before it has one", -1, *_SITE),
    Field("handovers", "int32", _R, "", "its handovers so far in this episode", 0, *_SITE),
)


def select(table: Mapping[str, Field], **options: bool) -> dict[str, Field]:
    """The fields of `table` that exist with these options, such as `messages=True`."""
    return {name: field for name, field in table.items() if all(map(options.get, field.option))}
