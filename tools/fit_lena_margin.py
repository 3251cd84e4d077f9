"""Fits the three numbers of the link margin in `presets.lena()`, by a grid search. Takes some minutes.

It also fits on two placements and scores on the third, to show how the fit carries over.
"""

from dataclasses import replace
from itertools import product

from replay import LenaRun, replay_lena, summarise

from net_core import presets

GRID_DB = ((2.5, 3.0, 3.5), (2.0, 2.4, 2.8), (0.0, 0.5, 1.0, 1.5))
PLACEMENTS = (1, 2, 3)


def cost(runs: list[LenaRun]) -> float:
    errors = summarise(runs)
    return errors["|p50 error|"] + errors["|p95 error|"] + errors["mean |drop|"]


def main() -> None:
    preset, trials = presets.lena(), {}
    for margin_db in product(*GRID_DB):
        phy = replace(preset.phy, curves=presets._with_margin(*margin_db))
        trials[margin_db] = replay_lena(replace(preset, phy=phy))
        print(margin_db, {name: round(x, 1) for name, x in summarise(trials[margin_db]).items()}, flush=True)
    print("fitted on all runs:", min(trials, key=lambda margin_db: cost(trials[margin_db])))
    held_out = []
    for placement in PLACEMENTS:
        fitted = min(
            trials, key=lambda margin_db: cost([run for run in trials[margin_db] if run.seed != placement])
        )
        held_out += [run for run in trials[fitted] if run.seed == placement]
        print(f"fitted without placement {placement}:", fitted)
    print("held out:", {name: round(x, 1) for name, x in summarise(held_out).items()})


if __name__ == "__main__":
    main()
