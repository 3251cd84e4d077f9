"""Runs of each learner at level L2, which release 0.2.0 left when killed after the first of two rounds.

The options of `fleet-envs train` that made them are in their `config.json`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from fleet_envs import load_policy
from fleet_envs._cli import main
from fleet_envs._results.curve import read_curve
from fleet_envs._results.run_folder import last_checkpoint

GOLDEN = Path(__file__).with_name("golden")


@pytest.mark.parametrize(("sim", "released_return"), [("kinematic", -547.0917), ("mjx", -9.2355)])
def test_the_policy_earns_what_it_did(sim, released_return, tmp_path):
    options = ["--sim=kinematic", "--robots=3", "--episodes=2", "--level=off", f"--out={tmp_path}"]
    main(["eval", f"--policy={GOLDEN}/0.2.0-L2-{sim}", *options])
    report = json.loads((tmp_path / "eval.json").read_text())
    assert report["networks"]["off"]["return"]["value"] == pytest.approx(released_return, abs=0.01)


@pytest.mark.parametrize(
    ("sim", "learner", "weight"),
    [("kinematic", "rsl_rl", "actor/mlp.2.weight"), ("mjx", "brax", "policy/params/hidden_1/kernel")],
)
def test_the_run_goes_on_to_its_end(sim, learner, weight, tmp_path, capsys):
    pytest.importorskip(learner)
    released = GOLDEN / f"0.2.0-L2-{sim}"
    folder = shutil.copytree(released, tmp_path / "run")
    main(["train", "--resume", str(folder)])

    *earlier, last = read_curve(folder)
    assert earlier == read_curve(released) and last["env_steps"] == 80 and 0 < last["delay_median_s"] < 2
    start, end = (last_checkpoint(run).arrays[weight] for run in (released, folder))
    assert 0 < abs(end - start).max() < 0.1
    np.testing.assert_array_equal(load_policy(folder).layers[1][0], end if sim == "mjx" else end.T)
    assert json.loads((folder / "summary.json").read_text())["options"]["level"] == "L2"
    assert ("Adam starts afresh" in capsys.readouterr().err) == (sim == "mjx")
