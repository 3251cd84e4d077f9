"""The transfer table: policies that were trained at different levels, against each other."""

from typing import Any

import numpy as np

from fleet_envs._results.statistics import mean_of

OURS = "L2"


def compare(runs: dict[str, list[dict[str, Any]]], higher_is_better: bool) -> dict[str, Any]:
    """By row: the headline, the return, and the share of the row's headline by which `OURS` is better.

    A gain is the mean of each seed's own. It is None where a headline is not positive.
    """
    ours, rows = np.array([run["headline"] for run in runs[OURS]]), {}
    for name, seeds in runs.items():
        theirs, returns = (np.array([run[key] for run in seeds]) for key in ("headline", "return"))
        gain = None
        if name != OURS and (theirs > 0).all():
            gain = mean_of((ours - theirs if higher_is_better else theirs - ours) / theirs)._asdict()
        figures = {"headline": mean_of(theirs)._asdict(), "return": mean_of(returns)._asdict(), "gain": gain}
        rows[name] = figures | {"seeds": seeds}
    return rows


def table(result: dict[str, Any]) -> list[list[str]]:
    """The cells for one task's entry in `transfer.json`."""
    networks = result["networks"]
    cells = [["Trained with"]]
    for network in networks:
        cells[0] += [f"On {network} ({result['headline']['unit']})", f"Gain of {OURS} (%)"]
    for name in next(iter(networks.values()))["rows"]:
        rows = [network["rows"][name] for network in networks.values()]
        pairs = [(_cell(row["headline"], 1, 2), _cell(row["gain"], 100, 1)) for row in rows]
        cells.append([name, *(cell for pair in pairs for cell in pair)])
    return cells


def _cell(figure: dict[str, Any] | None, factor: float, decimals: int) -> str:
    if figure is None:
        return "-"
    value = f"{factor * figure['value']:.{decimals}f}"
    if figure["high"] is None:
        return value
    return f"{value} ± {factor * (figure['high'] - figure['value']):.{decimals}f}"
