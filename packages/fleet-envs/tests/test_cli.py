import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from PIL import Image

from fleet_envs import KinematicFleet, load_policy, make_task
from fleet_envs._cli import main
from fleet_envs._cli.options import BACKENDS, _network
from fleet_envs._cli.simulators import open_simulator
from fleet_envs._learn.checkpoint import load_checkpoint
from fleet_envs._learn.plan import make_plan
from fleet_envs._results.run_folder import last_checkpoint
from fleet_envs._results.setup import Setup
from fleet_envs.tasks._registry import TASKS
from net_core import LEVELS, NetModule, presets

GOLDEN = Path(__file__).with_name("golden")


def test_a_misspelt_option_gets_a_suggestion_before_any_simulator_loads():
    command = [sys.executable, "-X", "importtime", "-m", "fleet_envs", "train", "--step=5"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "Did you mean '--steps'?" in result.stderr and "Traceback" not in result.stderr
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "fleet_envs._cli" in imported and not {"jax", "brax", "mujoco"} & imported


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evl", "Did you mean 'eval'?"),
        ("run --level L2legacy", "Did you mean 'L2-legacy'?"),
        ("eval --level L2 orakle", "Did you mean 'ORACLE'?"),
        ("train crossing", "Did you mean 'Crossing-v0'?"),
        ("eval --preset lana", "Did you mean 'lena'?"),
        ("run --sim kinematik", "Did you mean 'kinematic'?"),
        ("run --impl wrap", "Did you mean 'warp'?"),
        ("run --backend numbaa", "Did you mean 'numba'?"),
        ("train --process_id 1", "Did you mean '--process-id'?"),
        ("run --config ../typo.toml", "Did you mean 'radio.noise_dbm'?"),
        ("run --config ../mac.toml --level L1", "would ignore mac"),
        ("eval --config ../mac.toml --level off L1", "would ignore mac"),
        ("eval --level off TRACE", "trace"),
        ("run --config nowhere.toml", "nowhere.toml"),
        ("run --preset lena --level L1", "--preset needs level L2"),
        ("run --send nan", "expected a number from -1 to 1"),
        ("run --robots 2000", "from 1 to 1024"),
        ("train --envs 0", "expected an integer from 1"),
        ("run --policy nowhere", "policy.json is missing"),
        ("run Crossing-v0 --policy ../golden/0.1-isaac", "is for Hazard-v0"),
        ("run --animation fleet.mp4", "expected the name of a .gif"),
        ("run --animation nowhere/fleet.gif", "there is no folder nowhere"),
        ("train --resume somewhere", "config.json is missing"),
        ("train --resume ../golden/0.1-isaac", "give --sim isaac"),
        ("run --sim isaac --impl warp", "--impl needs --sim mjx"),
        ("train --processes 2", "need --coordinator"),
        ("train --coordinator localhost", "expected HOST:PORT"),
        ("train --coordinator localhost:1", "needs --processes"),
        ("train --sim kinematic --coordinator auto", "with torchrun"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(arguments, message, tmp_path, monkeypatch, capsys):
    (tmp_path / "typo.toml").write_text("[radio]\nnoise_db = -80\n")
    (tmp_path / "mac.toml").write_text("[mac]\nmax_transmissions = 2\n")
    (tmp_path / "golden").symlink_to(GOLDEN)
    (work := tmp_path / "work").mkdir()
    monkeypatch.chdir(work)
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert message in capsys.readouterr().err
    assert not any(work.iterdir())


def test_every_task_takes_every_preset_and_a_site_in_a_file(tmp_path):
    (tmp_path / "site.toml").write_text("[site]\ngnb_positions_m = [[0, 0, 6], [50, 50, 6]]")
    for task_id in TASKS:
        task = make_task(task_id)
        for preset, path in (*((name, None) for name in presets.__all__), (None, tmp_path / "site.toml")):
            level = "WIFI" if preset in ("wifi_lab", "wifi_warehouse") else "L2"
            config = _network(task, level, preset, path)
            assert config.for_level(level) == config and config.downlink == task.downlink
        assert len(config.gnb_centres_m()) == 2


def test_each_column_of_eval_takes_what_its_level_reads(tmp_path):
    (tmp_path / "noise.toml").write_text("[radio]\nnoise_dbm = -20")
    options = f"--sim kinematic --robots 2 --episodes 1 --config {tmp_path}/noise.toml --out {tmp_path}/out"
    main(f"eval {options} --level off L2-legacy".split())
    networks = json.loads((tmp_path / "out" / "eval.json").read_text())["networks"]
    assert list(networks) == ["off", "L2-legacy"]
    assert networks["L2-legacy"]["uplink"]["messages"]["delivered"] == 0


def test_eval_compares_a_trace_with_wifi_from_one_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(TASKS["Hazard-v0"], "episode_steps", 20)
    Path("both.toml").write_text("[trace]\ndelay_ms = 40\n[wifi]\ntx_power_dbm = -40")
    options = "--sim kinematic --robots 2 --episodes 1 --config both.toml"
    main(f"eval {options} --level TRACE WIFI --out a".split())
    trace, wifi = (x["uplink"] for x in json.loads(Path("a/eval.json").read_text())["networks"].values())
    assert trace["delay_p50_s"]["value"] == pytest.approx(0.04)
    assert wifi["messages"]["offered"] > 0 == wifi["messages"]["delivered"]


def test_names_take_any_letter_case(tmp_path):
    options = "hazard-V0 --sim Kinematic --backend AUTO --robots 1 --episodes 1"
    main(f"Eval {options} --level OFF l2-LEGACY --preset LENA --out {tmp_path}".split())
    report = json.loads((tmp_path / "eval.json").read_text())
    assert list(report["networks"]) == ["off", "L2-legacy", "lena"]
    assert [report["options"][name] for name in ("task", "sim", "backend")] == [
        "Hazard-v0",
        "kinematic",
        "auto",
    ]
    fleet = KinematicFleet("CROSSING-v0", level="Off")
    assert (fleet.task.id, fleet.net.level) == ("Crossing-v0", "off")


def test_the_backends_are_those_of_the_engine():
    with pytest.raises(ValueError, match=f"one of {', '.join(map(repr, BACKENDS))}$"):
        NetModule("L0", 1, 1, "cpu", backend="?")


def test_an_earlier_run_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "policy.npz").write_text("precious")
    with pytest.raises(SystemExit, match="2"):
        main(["train", "--out", str(tmp_path)])
    assert "already exists" in capsys.readouterr().err
    assert (tmp_path / "policy.npz").read_text() == "precious"


def test_list_describes_every_name(capsys):
    main(["list"])
    described = {words[0] for words in map(str.split, capsys.readouterr().out.splitlines()) if words[1:]}
    assert described >= {*TASKS, *LEVELS, "TRACE", *presets.__all__, "mjx", "kinematic", "isaac"}


def test_doctor_names_the_backend_and_fails_if_it_is_wrong(capsys, monkeypatch):
    main(["doctor"])
    out = capsys.readouterr().out
    assert "numba (the compiled backend for a CPU); a test step equals" in out and np.__version__ in out

    step = NetModule.step
    monkeypatch.setattr(NetModule, "step", lambda net, xy, send: step(net, xy + len(net.backend), send))
    with pytest.raises(SystemExit, match="1"):
        main(["doctor"])
    assert "DIFFERS" in capsys.readouterr().out


def keys(tree, path=()):
    """The paths of a JSON object's keys."""
    inner = (keys(value, (*path, key)) for key, value in tree.items()) if isinstance(tree, dict) else ()
    return {path}.union(*inner)


def test_eval_reports_both_directions_on_each_network(tmp_path, capsys):
    (tmp_path / "short.toml").write_text("queue_depth = 1\n")
    options = "Crossing-v0 --sim kinematic --robots 3 --episodes 4 --level off NOCOMM --preset lena"
    main(["eval", *options.split(), "--config", str(tmp_path / "short.toml"), "--out", str(tmp_path / "a")])
    report = json.loads((tmp_path / "a" / "eval.json").read_text())
    golden = json.loads((GOLDEN / "0.2-eval.json").read_text())
    golden["versions"] = {}  # of whatever is installed
    assert keys(report) >= keys(golden) and report["format_version"] == golden["format_version"]

    off, silent, lena = report["networks"].values()
    assert "uplink" not in off and "delay_p50_s" not in silent["uplink"]
    assert (
        silent["uplink"]["dropped_share"]["value"] > 0.9 and silent["uplink"]["messages"]["queued"] <= 3 * 4
    )
    shares = [silent["uplink"][f"{fate}_share"]["value"] for fate in ("delivered", "dropped", "queued")]
    assert shares[0] == 0 and sum(shares) == pytest.approx(1)
    for direction in ("uplink", "downlink"):
        fates, median = lena[direction]["messages"], lena[direction]["delay_p50_s"]
        assert fates.pop("offered") == sum(fates.values()) and fates["delivered"]
        assert 0 < median["low"] <= median["value"] <= median["high"] < 1
    assert lena["return"]["value"] == pytest.approx(np.mean(lena["return"]["episodes"]))
    rows = {line.partition("  ")[0]: line for line in capsys.readouterr().out.splitlines()}
    assert rows["uplink delivered (%)"].split()[3:5] == ["-", "0"] and "uplink still queued (%)" in rows
    row = rows["return"]
    assert row.count("[") == 3 and float(row.split()[1]) == pytest.approx(off["return"]["value"], rel=0.01)


def test_the_animation_shows_the_queues_grow(tmp_path):
    from fleet_envs._results.picture import BLUE

    options = "--sim kinematic --level NOCOMM --robots 5 --episodes 1 --send 1"
    main(["run", *options.split(), "--out", str(tmp_path / "a"), "--animation", str(tmp_path / "a/a.gif")])
    with Image.open(tmp_path / "a" / "a.gif") as gif:
        blue = []
        for frame in (0, 2, gif.n_frames - 1):
            gif.seek(frame)
            bars = np.asarray(gif.convert("RGB"), int)[: gif.height // 2, gif.width * 3 // 5 :]
            blue.append((abs(bars - list(bytes.fromhex(BLUE[1:]))).max(-1) < 20).sum())
    assert 2 * blue[0] < blue[1] < blue[2]
    summary = json.loads((tmp_path / "a" / "summary.json").read_text())
    assert summary["messages"]["offered"] == 5 * 300
    released = json.loads((GOLDEN / "0.1-isaac" / "summary.json").read_text())
    assert {key for key in keys(released) - keys(summary) if key[0] != "options"} == {
        ("isaaclab",),
        ("scripted_return",),
        ("return_sem",),  # of one episode
        ("delay_median_s",),  # of no message
        ("delay_p95_s",),
    }


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Brax on two devices of one process. It goes on from a stored run of one update on one device."""
    pytest.importorskip("mujoco_playground")
    folder = tmp_path_factory.mktemp("train")
    options = ["--robots=4", "--envs=32", "--steps=32000", "--evals=2", "--episodes=8", f"--out={folder}"]
    command = [sys.executable, "-m", "fleet_envs", "train", *options, "--resume", GOLDEN / "0.2-mjx"]
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "CUDA_VISIBLE_DEVICES": "", "JAX_LOG_COMPILES": "1"}
    with folder.with_suffix(".log").open("w") as log:
        assert "on cpu, 2 devices" in subprocess.check_output(command, env=variables, stderr=log, text=True)
    return folder


def test_nothing_compiles_after_the_first_round(trained):
    before, after = trained.with_suffix(".log").read_text().split("train:", 1)  # the progress bar's word
    assert "Compiling" in before and "Compiling" not in after


def test_training_goes_on_from_the_stored_weights_and_normaliser(trained):
    start = load_checkpoint(trained / "checkpoints" / "0000000040.npz")
    stored = last_checkpoint(GOLDEN / "0.2-mjx").arrays
    np.testing.assert_equal({name: start.arrays[name] for name in stored}, stored)
    assert last_checkpoint(trained).arrays["normalizer/count/lo"] == 40 * 3 + 32000 * 4


def test_adam_goes_on_in_a_resumed_run(trained, tmp_path, capsys):
    options = "--level off --envs 4 --steps 40 --evals 0"
    main(["train", "--resume", str(trained), *options.split(), "--out", str(tmp_path)])
    before, after = (last_checkpoint(folder).arrays for folder in (trained, tmp_path))
    assert (before["adam/1/0/count"], after["adam/1/0/count"]) == (100 * 64, 101 * 64)
    name = "adam/1/0/nu/policy/params/hidden_1/kernel"  # a running mean of squares, which decays by 0.999
    assert (after[name] >= 0.999**65 * before[name]).all() and before[name].min() > 0
    assert "afresh" not in capsys.readouterr().err


def test_a_seed_trains_the_policy_that_it_did_in_braxs_own_loop(tmp_path):
    """Release 0.2.0 called Brax's `train`. The level is one whose model has not changed since."""
    pytest.importorskip("mujoco_playground")
    main(["train", "--robots=3", "--envs=4", "--steps=40", "--evals=0", "--seed=5", f"--out={tmp_path}"])
    ours = last_checkpoint(tmp_path).arrays
    for name, array in last_checkpoint(GOLDEN / "0.2-mjx").arrays.items():
        np.testing.assert_allclose(ours[name], array, rtol=1e-3, atol=1e-4, err_msg=name)


def test_training_learns_and_reports(trained):
    report, summary = (json.loads((trained / name).read_text()) for name in ("curve.json", "summary.json"))
    first, _, last = report["curve"]
    assert (first["env_steps"], last["env_steps"]) == (40, 32040)
    assert (
        first["return"] < 0.5 * report["scripted_return"] < 0.7 * report["scripted_return"] < last["return"]
    )
    assert summary["return"] == last["return"]
    fates = summary["messages"]
    assert fates.pop("offered") == sum(fates.values()) and 0 < summary["delay_median_s"] <= 2
    assert all(imread(trained / name).std() > 0 for name in ("fleet.png", "curve.png"))


def test_a_trained_policy_runs_at_another_size_level_and_simulator(trained, tmp_path):
    options = "--robots 7 --level off --episodes 4 --sim kinematic"
    main(["run", *options.split(), "--policy", str(trained), "--out", str(tmp_path)])
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["return"] > 50 and "messages" not in summary
    assert imread(tmp_path / "fleet.png").std() > 0


def test_the_saved_policy_is_the_one_brax_trained(trained):
    import jax
    from brax.training.agents.ppo.networks import make_inference_fn

    with open_simulator(setup := Setup(level="off"), make_plan(setup.task, 1, 1)) as simulator:
        simulator.restore(last_checkpoint(trained))
    networks, params = simulator.trainer.networks, simulator.trainer.learner[:3]
    obs = np.random.default_rng(0).uniform(0, 0.3, (9, 12)).astype(np.float32)
    with jax.default_matmul_precision("highest"):
        want, _ = jax.jit(make_inference_fn(networks)(params, deterministic=True))(obs, None)
    np.testing.assert_allclose(load_policy(trained)(obs), want, atol=1e-4)
