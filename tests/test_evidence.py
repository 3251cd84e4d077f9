"""The arithmetic of docs/transfer.md, and its tables against the published results."""

import json

import numpy as np
import pytest
from evidence import plan, prediction, training
from evidence.shared import ROOT, at_rate, kept, play

from fleet_envs.tasks._remote_control import RemoteControl


def published(name):
    return json.loads((ROOT / "docs" / f"transfer-{name}.json").read_bytes())


def test_the_published_tables_follow_from_the_published_results():
    page = (ROOT / "docs" / "transfer.md").read_text(encoding="utf-8")
    for table in (*prediction.tables(published("prediction")), *training.tables(published("training"))):
        assert table in page


def test_all_that_was_planned_is_published():
    cases = published("prediction")
    assert [tuple(x[name] for name in plan.Case._fields) for x in cases] == [*plan.CASES]
    assert all(len(x["ns-3"]) == len(plan.EPISODES[x["task"]]) for x in cases)
    tables = {(x["level"], x["task"]): x["headlines"] for x in published("training")}
    assert [*tables] == [(level, task) for level, (tasks, _) in plan.COMPARED.items() for task in tasks]
    for (level, _), networks in tables.items():
        assert networks.keys() == {level, plan.COMPARED[level][1]}
        assert {len(x) for rows in networks.values() for x in rows.values()} == {plan.Training.seeds}


def test_an_error_is_a_share_of_its_own_tasks_range():
    cases = ("a", [-1, 1], 2), ("a", [9, 11], 30), ("b", [100, 100], 101), ("b", [104, 104], 104)
    results = [{"task": task, "ns-3": truth, "WIFI": [guess] * 2} for task, truth, guess in cases]
    assert prediction.errors(results, "WIFI") == pytest.approx([0.2, 2, 0.25, 0])
    assert prediction.misses(results, "WIFI").tolist() == [False, True, True, False]  # ± 12.7 for task a


def test_a_gain_is_a_share_of_the_other_row():
    assert training.gains([3, 5], [4, 4], higher_is_better=False) == pytest.approx([25, -25])
    assert training.gains([3, 5], [4, 4], higher_is_better=True) == pytest.approx([-25, 25])


def test_policies_in_one_batch_meet_the_same_episodes(monkeypatch):
    monkeypatch.setattr(RemoteControl, "episode_steps", 20)
    slow, fast = (at_rate(RemoteControl(2).scripted_policy, share) for share in (0.1, 1))
    first, other, again = play(plan.REMOTE, [slow, fast, slow], [5, 6], level="off", num_robots=2)
    assert first == again and first["return"][0] != first["return"][1]
    assert np.all(np.less(other["headline"], first["headline"]))
    assert first["headline"] == pytest.approx(np.multiply(first["return"], -100 / 20))


def test_only_a_missing_result_is_measured(tmp_path):
    path = tmp_path / "case" / "result.json"
    assert kept(path, lambda: [1.5, None]) == kept(path, pytest.fail) == [1.5, None]
