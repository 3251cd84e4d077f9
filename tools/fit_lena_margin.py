"""Fits the three numbers of the link margin in `presets.lena()`, by a grid search. Takes some minutes.

It also fits on two placements and scores on the third, to show how the fit carries over.
"""

from dataclasses import replace
from itertools import product

from replay import LenaRun, replay_lena, summarise

from net_core import NRConfig, presets
from net_core._model.levels.nr.plan import plan_for

GRID_DB = ((2.5, 2.75, 3.0, 3.25, 3.5), (2.6, 2.8, 3.0, 3.2), (0.25, 0.5, 0.75))
PLACEMENTS = (1, 2, 3)


def cost(runs: list[LenaRun]) -> float:
    errors = summarise(runs)
    return errors["|p50 error|"] + errors["|p95 error|"] + errors["mean |drop|"]


def keeps_the_trace(config: NRConfig) -> bool:
    """Whether the lone UE that was traced in 5G-LENA takes MCS 19 here too, also after a narrow grant."""
    plan = plan_for(config, True)
    return all(plan.threshold_db[2 * groups].searchsorted(14.24, "right") == 20 for groups in (1, 5))


def main() -> None:
    preset, trials = presets.lena(), {}
    for margin_db in product(*GRID_DB):
        config = replace(preset, phy=replace(preset.phy, curves=presets._with_margin(*margin_db)))
        if keeps_the_trace(config):
            runs = trials[margin_db] = replay_lena(config)
            print(margin_db, {name: round(x, 1) for name, x in summarise(runs).items()}, flush=True)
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
