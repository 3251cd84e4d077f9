"""Writes the tables of docs/protocol.md from `net_wire`. A test fails while they differ."""

import re
from collections.abc import Iterable
from pathlib import Path

from net_wire import INPUTS, OUTPUTS, Field

PAGE = Path(__file__).parents[1] / "docs" / "protocol.md"


def table(fields: Iterable[Field]) -> str:
    lines = ["| Name | Type | Shape | Unit | Meaning | Needs | Since |", "|---|---|---|---|---|---|---|"]
    for field in fields:
        shape = ", ".join(map(str, ("E", *field.shape))).replace("|", " or ")
        cells = (
            f"`{field.name}`",
            field.dtype,
            f"[{shape}]",
            field.unit,
            field.meaning,
            ", ".join(field.option),
        )
        lines.append(f"| {' | '.join(cells)} | {field.since} |")
    return "\n".join(lines) + "\n"


def updated(page: str) -> str:
    for heading, fields in (("Inputs", INPUTS), ("Outputs", OUTPUTS)):
        page = re.sub(rf"(## {heading}\n\n)(\|.*\n)+", rf"\g<1>{table(fields.values())}", page)
    return page


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
