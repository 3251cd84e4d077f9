"""Folders of an older and of a later revision of their level's model."""

import json
import shutil
from dataclasses import fields, replace
from importlib.metadata import version
from pathlib import Path

import pytest

from fleet_envs import make_task
from fleet_envs._cli import main
from net_core import NRConfig, load_config
from net_core._model.registry import REGISTERED

pytest.importorskip("rsl_rl")

RELEASED = Path(__file__).with_name("golden") / "0.2.0-L2-kinematic"
TODAY = REGISTERED["L2"]
NEXT = TODAY.revision + 1
MORE = ["--steps=40", "--evals=0"]


@pytest.fixture(autouse=True)
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(type(make_task("RemoteControl-v0")), "episode_steps", 10)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASED, "run")


@pytest.fixture
def install(monkeypatch):
    return lambda revision: monkeypatch.setitem(REGISTERED, "L2", replace(TODAY, revision=revision))


def read(path):
    return json.loads(Path(path).read_text())


def test_an_older_run_goes_on_with_one_warning_and_is_then_refused_by_the_older_model(install, capsys):
    install(NEXT)
    main(["train", "--resume=run"])
    assert capsys.readouterr().err.count(f"(L2 from revision 0 to {NEXT})") == 1
    assert read("run/summary.json")["revision"] == NEXT
    main(["train", "--resume=run", *MORE, "--out=more"])
    assert "revision" not in capsys.readouterr().err

    install(TODAY.revision)
    for folder in ("run", "more"):
        saved = read(f"{folder}/config.json")
        assert (saved["revision"], saved["version"]) == (NEXT, version("fleet-envs"))
        with pytest.raises(SystemExit, match="2"):
            main(["train", f"--resume={folder}", *MORE, "--out=refused"])
        message = capsys.readouterr().err.lower()
        assert f"revision {NEXT} of l2" in message and "upgrade net-core" in message
    assert not Path("refused").exists()


def test_a_setting_that_an_older_run_lacks_takes_the_value_implied_then(install, monkeypatch):
    install(NEXT)
    depth = next(spec for spec in fields(NRConfig) if spec.name == "queue_depth")
    monkeypatch.setattr(depth, "metadata", {**depth.metadata, "before": {("L2", NEXT): 7}})
    path = Path("run/network.toml")
    path.write_text(path.read_text().replace("queue_depth = 16\n", ""))
    main(["train", "--resume=run"])  # which raises the run's revision, but not its file's
    main(["train", "--resume=run", *MORE, "--out=more"])
    assert (load_config("more/network.toml").queue_depth, load_config(path).queue_depth) == (7, 16)


def test_a_table_warns_of_an_older_model_and_refuses_a_later_one(install, capsys):
    options = "RemoteControl-v0 --sim=kinematic --robots=3 --steps=20 --envs=2 --seeds=1 --episodes=1"
    install(NEXT)
    main(["transfer", *options.split(), "--out=table"])
    assert read("table/transfer.json")["revisions"]["L2"] == NEXT
    install(NEXT + 1)
    main(["transfer", "--out=table"])
    assert capsys.readouterr().err.count(f"(L2 from revision {NEXT} to {NEXT + 1})") == 1
    install(TODAY.revision)
    with pytest.raises(SystemExit, match="2"):
        main(["transfer", "--out=table"])
    assert f"is of revision {NEXT} of L2" in capsys.readouterr().err
