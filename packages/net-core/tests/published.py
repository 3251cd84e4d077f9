"""Reads the manual's figures, so that the tests hold the model to what is published."""

import re
from pathlib import Path

import numpy as np
import pytest

DOCS = Path(__file__).parents[3] / "docs"
RADIO = DOCS / "validation-radio.md"


def radio_figures(title):
    """The cells that are just a number, in the one row of a table that begins with `title`."""
    lines = RADIO.read_text(encoding="utf-8").replace("−", "-").splitlines()
    (row,) = (line for line in lines if line.lower().startswith(f"| {title.lower()} |"))
    cells = (cell.strip(" *%") for cell in row[len(title) + 2 :].split("|"))
    return np.array([float(cell) for cell in cells if re.fullmatch(r"[-+]?[\d.]+", cell)])


def table_rows(page, heading):
    """The cells of each row of the first table under this heading."""
    text = (DOCS / page).read_text(encoding="utf-8")
    table = re.search(r"(^\|.*\n)+", text.split(f"## {heading}\n")[1], re.MULTILINE)[0]
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in table.splitlines()[2:]]


def figures(*cells):
    """Their numbers, each to within a fifth, or else to its rounding."""
    numbers = re.findall(r"-?[\d.]+", " ".join(cells).replace("−", "-"))
    return [pytest.approx(float(x), rel=0.2, abs=0.5 / 10 ** len(x.partition(".")[2])) for x in numbers]
