import json
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread

from fleet_envs import make_task
from fleet_envs._cli import main


def test_importing_loads_no_simulator():
    code = "import sys, fleet_envs._cli; assert not {'jax', 'brax', 'mujoco'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_misspelt_option_gets_a_suggestion():
    command = [sys.executable, "-m", "fleet_envs", "train", "--step=5"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "Did you mean '--steps'?" in result.stderr and "Traceback" not in result.stderr


@pytest.fixture(scope="module")
def mjx():
    pytest.importorskip("mujoco_playground")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --level L2legacy", "Did you mean 'L2-legacy'?"),
        ("train Hazard-v9", "Did you mean 'Hazard-v0'?"),
        ("run --backend numbaa", "numbaa"),
        ("run --robots 2000", "from 1 to 1024"),
        ("train --envs 0", "expected an integer from 1"),
        ("run --policy nowhere", "policy.json is missing"),
        ("train --resume somewhere", "--resume needs --sim isaac"),
        ("run --sim isaac --impl warp", "--impl needs --sim mjx"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(mjx, arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_an_earlier_run_is_not_overwritten(mjx, tmp_path, capsys):
    (tmp_path / "policy.npz").write_text("precious")
    with pytest.raises(SystemExit, match="2"):
        main(["train", "--out", str(tmp_path)])
    assert "already exists" in capsys.readouterr().err
    assert (tmp_path / "policy.npz").read_text() == "precious"


@pytest.fixture(scope="module")
def trained(mjx, tmp_path_factory):
    folder = tmp_path_factory.mktemp("train")
    options = "--robots 4 --envs 32 --steps 32000 --evals 2 --episodes 8"
    main(["train", *options.split(), "--out", str(folder)])
    return folder


def test_training_learns_and_reports(trained):
    report, summary = (json.loads((trained / name).read_text()) for name in ("curve.json", "summary.json"))
    first, _, last = report["curve"]
    assert (first["env_steps"], last["env_steps"]) == (0, 32000)
    assert (
        first["return"] < 0.5 * report["scripted_return"] < 0.7 * report["scripted_return"] < last["return"]
    )
    assert summary["return"] == last["return"]
    fates = summary["messages"]
    assert fates.pop("offered") == sum(fates.values()) and 0 < summary["delay_median_s"] <= 2
    assert all(imread(trained / name).std() > 0 for name in ("fleet.png", "curve.png"))


def test_a_saved_policy_runs_at_another_size_and_level(trained, tmp_path):
    options = "--robots 7 --level off --episodes 4"
    main(["run", *options.split(), "--policy", str(trained), "--out", str(tmp_path)])
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["return"] > 50 and "messages" not in summary
    assert imread(tmp_path / "fleet.png").std() > 0


def test_the_saved_policy_is_the_one_brax_trained(mjx):
    import jax
    from brax.training.acme import running_statistics
    from brax.training.agents.ppo.networks import make_inference_fn

    from fleet_envs.mjx._ppo import export_policy, network_factory

    rng = np.random.default_rng(0)
    obs, mean, std = (rng.uniform(0.2, 1, shape).astype(np.float32) for shape in ((9, 12), 12, 12))
    networks = network_factory(12, 3, preprocess_observations_fn=running_statistics.normalize)
    shapes = jax.eval_shape(networks.policy_network.init, jax.random.key(0))
    weights = jax.tree.map(lambda leaf: rng.normal(0, 0.2, leaf.shape).astype(np.float32), shapes)
    params = (running_statistics.NestedMeanStd(mean, std), weights)
    with jax.default_matmul_precision("highest"):
        want, _ = make_inference_fn(networks)(params, deterministic=True)(obs, None)
    np.testing.assert_allclose(export_policy(make_task("Hazard-v0"), params)(obs), want, atol=1e-5)
