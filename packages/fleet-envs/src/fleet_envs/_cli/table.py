"""Tables for a terminal."""

from collections.abc import Mapping, Sequence


def format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def format_sections(sections: Mapping[str, Sequence[Sequence[str]]]) -> str:
    """Indented tables under their titles."""
    indented = {title: [["", *row] for row in rows] for title, rows in sections.items()}
    return "\n\n".join(f"{title}\n{format_table(rows)}" for title, rows in indented.items())
