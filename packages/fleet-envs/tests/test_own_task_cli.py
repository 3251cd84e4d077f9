"""The commands on a user's task, and on several fleet sizes."""

import json
import sys

import pytest
from matplotlib.image import imread

from fleet_envs import load_policy, make_task
from fleet_envs._cli import main
from fleet_envs._cli.parser import parse

pytestmark = pytest.mark.usefixtures("own_folder")

SHORT = """
from own_task import Patrol

class Short(Patrol):
    "Patrol, in short."
    id = "Short-v0"
    episode_steps = 20
    default_level = "L0"

class Mute(Short):
    last_action_sends = False
"""
SMALL = "--sim kinematic --robots 2 --episodes 2"


@pytest.fixture
def short(own_folder):
    (own_folder / "short.py").write_text(SHORT)
    return "short:Short"


def refusal(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    return capsys.readouterr().err


def read(path):
    with open(path, encoding="utf-8") as file:
        return json.load(file)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run own_task:Petrol", "Did you mean 'Patrol'?"),
        ("run own_tusk:Patrol", "there is no module own_tusk"),
        ("run own_task.py:Patrol", "such as own_task:Patrol for own_task.py"),
        ("run own_task:State", "expected a subclass of fleet_envs.tasks.Task"),
        ("run Patrol", "as module:Class"),
        ("run broken:Task", "broken.py, line 1: import nowhere"),
        ("run short:Mute --send 1", "does not declare last_action_sends"),
        ("run short:Short --preset lena", "takes no streams"),
        ("eval --robots 4 0", "expected integers from 1"),
        ("eval --robots 4 2000", "from 1 to 1024"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(command, message, short, own_folder, capsys):
    (own_folder / "broken.py").write_text("import nowhere")
    assert message in refusal(command, capsys)
    assert not (own_folder / "runs").exists()


def test_check_describes_a_good_task(short, capsys):
    main(["check", short, "--robots", "2"])
    out = capsys.readouterr().out
    assert "no mistake" in out and "downlink, a payload of 2 float32" in out


def test_run_reports_and_draws_each_stream(short, capsys):
    main(f"run {short} {SMALL} --out out --animation a.gif".split())
    summary = read("out/summary.json")
    assert (
        "messages" not in summary and summary["sightings/delay_median_s"] > summary["frames/delay_median_s"]
    )
    assert summary["edge/requests"]["offered"] == summary["frames/messages"]["delivered"] > 0
    assert "sightings delay: median" in capsys.readouterr().out and imread("out/fleet.png").std() > 0


def test_eval_sweeps_fleet_sizes(short, capsys):
    options = "--sim kinematic --episodes 2 --level off L0 --send 1"
    main(f"eval {options} --out both --robots 2 3 {short}".split())
    assert "edge answered (%)" in (out := capsys.readouterr().out) and out.count("fleet of 3") == 2
    main(f"eval {short} {options} --out one --robots 3".split())
    both, one = read("both/eval.json"), read("one/eval.json")
    assert (both["options"]["robots"], one["options"]["robots"]) == ([2, 3], 3)
    assert both["networks"]["L0, fleet of 3"] == one["networks"]["L0"] and len(both["networks"]) == 4
    for column in both["networks"].values():
        assert column["streams"]["frames"]["messages"]["offered"] == 2 * 20 * column["robots"]
    assert imread("both/sweep.png").std() > 0


def test_a_task_may_still_follow_one_fleet_size():
    args = parse(["eval", "--robots", "4", "Crossing-v0"])
    assert (args.task, args.robots) == ("Crossing-v0", 4)


def test_no_file_makes_a_command_import_a_module(short, own_folder, capsys):
    pytest.importorskip("rsl_rl")
    main(f"train {short} {SMALL} --envs 8 --steps 160 --evals 2 --out run".split())
    (own_folder / "run" / "curve.json").unlink()
    max((own_folder / "run" / "checkpoints").iterdir()).unlink()
    del sys.modules["short"]

    assert "fleet-envs train short:Short --resume run" in refusal("train --resume run", capsys)
    assert "pass the task" in refusal("train --resume run --steps 80", capsys)
    assert "unknown task, 'Short-v0'; pass that task too" in refusal("run --policy run", capsys)
    header = (own_folder / "run" / "policy.json").read_text()
    (own_folder / "run" / "policy.json").write_text(header.replace("Short-v0", short))
    with pytest.raises(ValueError, match="unknown task"):
        load_policy("run")
    assert "short" not in sys.modules

    main(f"train {short} --resume run".split())
    assert read("run/curve.json")["curve"][-1]["env_steps"] == 160
    assert load_policy("run", short).task_id == "Short-v0"
    assert "is for Short-v0, not Mute" in refusal("run short:Mute --policy run", capsys)


def test_transfer_takes_a_task_in_a_module_only_from_the_user(short, capsys, monkeypatch):
    pytest.importorskip("rsl_rl")
    monkeypatch.setattr("fleet_envs._cli.experiment.TRAINED_WITH", ("off", "L2"))
    main(f"transfer short:Mute {SMALL} --steps 80 --envs 8 --seeds 1 --out table".split())
    (network,) = read("table/transfer.json")["tasks"]["Mute"]["networks"].values()
    assert list(network["rows"]) == ["scripted", "off", "L2"]
    del sys.modules["short"]
    assert "fleet-envs transfer short:Mute --out table" in refusal("transfer --out table", capsys)
    assert "short" not in sys.modules


def test_an_installed_package_gives_ids(short, own_folder, monkeypatch, capsys):
    (metadata := own_folder / "mine-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    entries = "[fleet_envs.tasks]\nShort-v0 = short:Short\nMute-v0 = short:Mute\nGone-v0 = gone:Task\n"
    (metadata / "entry_points.txt").write_text(entries)
    monkeypatch.syspath_prepend(own_folder)
    assert make_task("short-V0").episode_steps == 20
    assert "Did you mean 'Short-v0'?" in refusal("run Shord-v0", capsys)
    assert "has id 'Mute', but its entry point is 'Mute-v0'" in refusal("run Mute-v0", capsys)
    main(["list"])
    rows = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines() if "-v0" in line)
    assert rows["Short-v0"] == "Patrol, in short (100 ms steps, L0)" and "Broken" in rows["Gone-v0"]
