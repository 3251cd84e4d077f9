"""The result of an assessment, and its files."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from net_core._storage.revisions import package_version
from net_core._tools.assess.evidence import Evidence
from net_core._tools.assess.floor import Floor
from net_core._tools.assess.page import page
from net_core._tools.assess.wording import terminal
from net_wire import atomic_write

FORMAT = 1
FILES = "report.json", "report.html"


class Case(NamedTuple):
    """One stream of one design at one fleet size."""

    row: dict[str, Any]
    detail: dict[str, Any]


def case(design: str, row: dict[str, Any], evidence: Evidence, floor: Floor | None) -> Case:
    key = {"config": design, "robots": row["robots"], "stream": row["stream"]}
    tiles = floor._asdict() | evidence.tiles(floor) if floor and evidence.judged else None
    return Case(key | row, key | {"tail": evidence.tail(), "map": tiles})


def worst(verdicts: list[str | None]) -> str:
    """Without any target, nothing is decided."""
    return next((x for x in ("missed", "undecided", "met") if x in verdicts), "undecided")


class Assessment:
    """What `assess` and an `Accumulator` have found. `print` shows the command's table.

    Args:
        report: The content of a report.json.

    Attributes:
        results: A row for each config, fleet size and stream, as in report.json.
        largest_fleet: For each config, the largest size at which every target is met, or None.
        verdict: "met" if every target is met at every size, "missed" if any is missed, or else "undecided".
    """

    def __init__(self, report: dict[str, Any]) -> None:
        self._report = report
        self.results: list[dict[str, Any]] = report["results"]
        self.largest_fleet: dict[str, int | None] = {x["name"]: x["largest_fleet"] for x in report["configs"]}
        self.verdict: str = report["verdict"]

    def __repr__(self) -> str:
        return terminal(self._report)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write report.json and report.html into this folder, which may be new. Each is whole or absent."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        texts = json.dumps(self._report, allow_nan=False) + "\n", page(self._report)
        for name, text in zip(FILES, texts, strict=True):
            with atomic_write(Path(folder, name)) as file:
                file.write(text.encode(errors="replace"))


def summed_up(designs: list[dict[str, Any]], cases: list[Case], settings: dict[str, Any]) -> Assessment:
    rows = [x.row for x in cases]
    for design in designs:
        by_size: dict[int, list[str | None]] = {}
        for row in (row for row in rows if row["config"] == design["name"]):
            by_size.setdefault(row["robots"], []).append(row["verdict"])
        design["sizes"] = [{"robots": size, "verdict": worst(x)} for size, x in by_size.items()]
        design["largest_fleet"] = max((n for n, x in by_size.items() if worst(x) == "met"), default=None)
    report = {"format": FORMAT, "version": package_version(), "verdict": worst([x["verdict"] for x in rows])}
    report |= {"configs": designs, "settings": settings, "results": rows}
    return Assessment(report | {"details": [x.detail for x in cases]})
