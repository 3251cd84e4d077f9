import json

import pytest

from fleet_envs._cli import main
from fleet_envs._results.comparison import compare
from fleet_envs.tasks._remote_control import RemoteControl


def runs(**headlines):
    return {row: [{"headline": x, "return": -x} for x in seeds] for row, seeds in headlines.items()}


def test_gains_are_shares_of_the_other_row_with_students_interval():
    rows = compare(runs(L2=[11, 12, 13], off=[10, 10, 10], scripted=[24], stuck=[1, 0, -1]), True)
    half = 4.3027 / 3**0.5  # t for two degrees of freedom, at a deviation of 1
    assert rows["L2"]["headline"] == pytest.approx({"value": 12, "low": 12 - half, "high": 12 + half}, 1e-4)
    assert list(rows["off"]["gain"].values()) == pytest.approx([0.2, 0.2 - half / 10, 0.2 + half / 10], 1e-3)
    assert rows["scripted"]["gain"]["value"] == pytest.approx(-0.5)
    assert rows["L2"]["gain"] is None and rows["stuck"]["gain"] is None
    assert compare(runs(L2=[3], off=[4]), False)["off"]["gain"] == {"value": 0.25, "low": None, "high": None}


def test_the_command_makes_a_table_and_does_only_what_is_missing(tmp_path, capsys, monkeypatch):
    pytest.importorskip("rsl_rl")
    monkeypatch.setattr(RemoteControl, "episode_steps", 30)
    out, task = ["transfer", "--out", str(tmp_path)], tmp_path / "RemoteControl-v0"
    main([*out, task.name, "--sim=kinematic", "--steps=20", "--envs=2", "--seeds=1", "--episodes=1"])
    assert "L0DR, scripted sending" in capsys.readouterr().out
    first = json.loads((tmp_path / "transfer.json").read_text())
    l2, lena = (network["rows"] for network in first["tasks"][task.name]["networks"].values())
    assert len({row["headline"]["value"] for rows in (l2, lena) for row in rows.values()}) == 14
    for level in ("off", "L0DR", "L2"):
        run = json.loads((task / f"{level}-seed0" / "config.json").read_text())
        assert (run["options"]["level"], run["final_steps"]) == (level, 20)

    for lost in (*task.glob("off-seed0/checkpoints/*20.npz"), task / "off-seed0" / "curve.json"):
        lost.unlink()
    kept = {path: path.stat().st_mtime_ns for path in (*task.glob("L*/policy.npz"), *task.glob("on-*"))}
    main([*out, "--jobs", "2"])
    assert json.loads((tmp_path / "transfer.json").read_text()) == first
    assert (task / "off-seed0" / "curve.json").is_file()
    assert all(path.stat().st_mtime_ns == time for path, time in kept.items())

    for words, message in (("--steps 40", "has steps 20, not 40"), ("Crosing-v0", "mean 'Crossing-v0'")):
        with pytest.raises(SystemExit, match="2"):
            main([*out, *words.split()])
        assert message in capsys.readouterr().err
