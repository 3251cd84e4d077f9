"""Reads the manual's figures, so that the tests hold the model to what is published."""

import re
from pathlib import Path

import numpy as np

RADIO = Path(__file__).parents[3] / "docs" / "validation-radio.md"


def radio_figures(title):
    """The cells that are just a number, in the one row of a table that begins with `title`."""
    lines = RADIO.read_text(encoding="utf-8").replace("−", "-").splitlines()
    (row,) = (line for line in lines if line.lower().startswith(f"| {title.lower()} |"))
    cells = (cell.strip(" *%") for cell in row[len(title) + 2 :].split("|"))
    return np.array([float(cell) for cell in cells if re.fullmatch(r"[-+]?[\d.]+", cell)])
