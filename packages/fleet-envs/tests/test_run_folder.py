"""Training with rsl-rl in the kinematic simulator, and the folder that it resumes from."""

import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from fleet_envs import load_policy
from fleet_envs._cli import main, train
from fleet_envs._cli.simulators import open_simulator
from fleet_envs._learn.plan import make_plan
from fleet_envs._results.curve import read_curve
from fleet_envs._results.run_folder import last_checkpoint
from fleet_envs._results.setup import Setup

pytest.importorskip("rsl_rl")

GOLDEN = Path(__file__).with_name("golden")
OPTIONS = shlex.split("train --sim kinematic --robots 4 --envs 32 --steps 2880 --evals 3 --episodes 4")


def figures(folder):
    """Those of the evaluations. The losses of a round are lost if the kill comes during its evaluation."""
    rows = read_curve(folder)
    return [{name: x for name, x in row.items() if not name.startswith(("wall_s", "loss/"))} for row in rows]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    main([*OPTIONS, "--out", str(folder)])
    return folder


def test_it_learns_and_records_what_ran(whole):
    first, *_, last = read_curve(whole)
    assert last["return"] - first["return"] > 30 and last["env_steps"] == 2880
    assert json.loads((whole / "versions.json").read_text())["torch"] == torch.__version__
    assert len(list((whole / "checkpoints").iterdir())) == 4


def test_a_killed_and_then_interrupted_run_ends_as_if_it_had_not_been(whole, tmp_path, monkeypatch, capsys):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    folder = tmp_path / "my run"
    with subprocess.Popen([sys.executable, "-m", "fleet_envs", *OPTIONS, "--out", folder]) as process:
        while process.poll() is None and not (folder / "checkpoints" / "0000000960.npz").exists():
            time.sleep(0.01)
        process.kill()
    assert not (folder / "summary.json").exists()

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(train, "draw_curve", interrupt)  # with no round left
        main(["train", "--resume", str(folder)])
    assert f"fleet-envs train --resume '{folder}'" in capsys.readouterr().err

    main(["train", "--resume", str(folder)])
    assert figures(folder) == figures(whole) and (folder / "summary.json").exists()
    np.testing.assert_equal(last_checkpoint(folder).arrays, last_checkpoint(whole).arrays)
    log = EventAccumulator(str(folder / "tensorboard")).Reload()
    assert [(event.step, event.value) for event in log.Scalars("evaluation/return")] == [
        (row["env_steps"], pytest.approx(row["return"])) for row in figures(whole)
    ]


def test_a_finished_run_is_left_alone_and_goes_on_in_a_new_folder(whole, tmp_path, capsys):
    before = {path: path.stat().st_mtime_ns for path in whole.rglob("*")}
    main(["train", "--resume", str(whole)])
    assert "has had its 2,880 steps" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="2"):
        main(["train", "--resume", str(whole), "--out", str(whole), "--envs", "8"])
    assert "has envs 32, not 8" in capsys.readouterr().err

    options = "--steps 20 --evals 0 --envs 2 --robots 3 --level off"
    main(["train", "--resume", str(whole), *options.split(), "--out", str(tmp_path)])
    assert [row["env_steps"] for row in read_curve(tmp_path)] == [2880, 2900]
    assert before == {path: path.stat().st_mtime_ns for path in whole.rglob("*")}


def test_the_policy_is_the_one_rsl_rl_trained_and_ignores_what_never_varied():
    setup = Setup(sim="kinematic", level="off", robots=3, episodes=1)
    with open_simulator(setup, make_plan(setup.task, 80, 4)) as simulator:
        policy, runner = simulator.train(), simulator.trainer.runner
    obs = runner.env.get_observations()
    expected = runner.get_inference_policy()(obs).tanh()
    torch.testing.assert_close(policy(obs["policy"]), expected, atol=1e-4, rtol=0)
    queued = obs["policy"] + torch.tensor([0] * 9 + [1] * 3)  # the network's features, which were all zero
    assert torch.equal(policy(queued), policy(obs["policy"]))


@pytest.fixture
def stored(tmp_path):
    """A run of release 0.2 that was stopped after the first of two rounds."""
    return shutil.copytree(GOLDEN / "0.2-kinematic", tmp_path / "run")


def test_a_stored_run_resumes(stored):
    start = last_checkpoint(stored).arrays
    main(["train", "--resume", str(stored)])
    end = last_checkpoint(stored).arrays
    assert [row["env_steps"] for row in read_curve(stored)] == [0, 40, 80]
    assert end["adam.0/step"] == 2 * start["adam.0/step"] > 0
    assert 0 < abs(end["actor/mlp.2.weight"] - start["actor/mlp.2.weight"]).max() < 0.05
    assert load_policy(stored).task_id == "Hazard-v0"


def edit(name, old, new):
    return lambda folder: (folder / name).write_text((folder / name).read_text().replace(old, new))


def rewrite(**changes):
    def damage(folder):
        with np.load(path := folder / "checkpoints" / "0000000040.npz") as saved:
            content = dict(saved)
        np.savez(path, **content | changes)

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit("config.json", '"format_version": 1', '"format_version": 2'), "format version 2"),
        (edit("config.json", '"robots": 3', '"robots": "3"'), "has robots '3'"),
        (edit("config.json", '"kinematic"', '"gazebo"'), "unknown simulator 'gazebo'"),
        (edit("config.json", '"round_updates": 1', '"round_updates": 0'), "does not describe a run"),
        (edit("config.json", '"plan"', '"plans"'), "does not describe a run"),
        (edit("config.json", "{", "["), "is not JSON"),
        (edit("curve.json", "env_steps", "steps"), "does not hold a curve"),
        (lambda folder: (folder / "checkpoints" / "0000000040.npz").write_text("PK"), "is damaged"),
        (rewrite(header='{"format_version": 2}'), "format version 2"),
        (rewrite(header=np.array([{}])), "pickle"),
        (rewrite(**{"critic/mlp.0.bias": np.zeros(3)}), "expected critic/mlp.0.bias of shape (64,)"),
        (
            lambda folder: shutil.copy(
                *(GOLDEN / "0.2-mjx").glob("checkpoints/*"), folder / "checkpoints/99.npz"
            ),
            "of brax",
        ),
    ],
)
def test_a_damaged_run_is_explained_and_kept(stored, damage, message, capsys):
    damage(stored)
    before = {path: path.read_bytes() for path in stored.rglob("*.*")}
    with pytest.raises(SystemExit, match="2"):
        main(["train", "--resume", str(stored)])
    assert message in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in stored.rglob("*.*")}
