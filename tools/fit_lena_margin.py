"""Fits the three numbers of `presets.lena()`, by a grid search. Takes some minutes.

They are its link margin at MCS 0 and at MCS 28, and the step in which it reads the error curves.

It also fits on two placements and scores on the third, to show how the fit carries over.
"""

from dataclasses import replace
from itertools import product

from replay import LenaRun, replay_lena, summarise

from net_core import NRConfig, presets
from net_core._model import spec
from net_core._model.levels.nr import lena
from net_core._model.levels.nr.frame import pattern_of

GRID_DB = ((3.0, 3.25), (2.45, 2.6, 2.75), (0.5, 1.0))
PLACEMENTS = (1, 2, 3)
TRACED_SNR_DB, TRACED_MCS = 21.231362, 19


def cost(runs: list[LenaRun]) -> float:
    errors = summarise(runs)
    return errors["|p50 error|"] + errors["|p95 error|"] + errors["mean |drop|"]


def keeps_the_trace(config: NRConfig) -> bool:
    """Whether the lone UE that was traced in 5G-LENA takes its MCS here too, also after a narrow grant."""
    thresholds_db = lena.trial_thresholds_db(
        config.carrier, config.phy, pattern_of(config.carrier, config.mac, True)
    )
    return all(
        thresholds_db[prbs].searchsorted(TRACED_SNR_DB, "right") == TRACED_MCS + 1 for prbs in (10, 50)
    )


def rounded(runs: list[LenaRun]) -> dict[str, float]:
    return {name: round(error, 1) for name, error in summarise(runs).items()}


def main() -> None:
    preset, trials = presets.lena(), {}
    for numbers_db in product(*GRID_DB):
        lowest_db, highest_db, lena.CURVE_STEP_DB = numbers_db
        for cached in (lena.trial_thresholds_db, spec._traced):  # the step is no part of their keys
            cached.cache_clear()
        config = replace(preset, phy=replace(preset.phy, curves=presets._with_margin(lowest_db, highest_db)))
        if keeps_the_trace(config):
            trials[numbers_db] = replay_lena(config)
            print(numbers_db, rounded(trials[numbers_db]), flush=True)
    print("fitted on all runs:", min(trials, key=lambda numbers_db: cost(trials[numbers_db])))
    held_out = []
    for placement in PLACEMENTS:
        fitted = min(
            trials, key=lambda numbers_db: cost([run for run in trials[numbers_db] if run.seed != placement])
        )
        held_out += [run for run in trials[fitted] if run.seed == placement]
        print(f"fitted without placement {placement}:", fitted)
    print("held out:", rounded(held_out))


if __name__ == "__main__":
    main()
