"""`assess` against theory, and its command and files."""

import json
import math
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from statistics import NormalDist
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from net_core import (
    DelayConfig,
    EdgeConfig,
    MacConfig,
    NRConfig,
    PhyConfig,
    StreamConfig,
    Trace,
    WifiConfig,
    assess,
    load_config,
    presets,
)
from net_core._tools.assess import study
from net_core._tools.assess.design import designs
from net_core._tools.assess.floor import Floor, floor_of
from net_core._tools.assess.routes import Waypoints
from net_core._tools.assess.transcript import Scribe
from net_core._tools.assess.trial import Episodes, Trial
from net_core._tools.assess.waits import Reader
from net_core._tools.cli import main

BEAT = StreamConfig("beat", size_bytes=100, rate_hz=50, deadline_ms=20, on_time_target=0.95)
LAW = NormalDist(math.log(8), 0.5)
L0 = NRConfig(streams=(BEAT,), delay=DelayConfig(median_ms=8, log_sigma=0.5))
PLAN = (
    '[delay]\nmedian_ms = 8\n[[streams]]\nname = "beat"\nsize_bytes = 100\nrate_hz = 50\ndeadline_ms = 20\n'
)
NEAR = {"area_m": (5, 15, 5, 15), "device": "cpu", "episode_s": 2, "warm_up_s": 0.5}
SHORT = ["--episode-s", "1", "--warm-up-s", "0.2", "--device", "cpu"]


def trial_of(config, level, robots, seed=0):
    routes = Waypoints(NEAR["area_m"], 1.5, 1)
    episodes = Episodes(routes, Floor.over(routes.area_m), seed, 0.3, 1)
    trial = Trial(designs({"plan": config}, [level])[0], robots, episodes, torch.device("cpu"))
    trial.compile()
    return trial


@pytest.mark.parametrize("loss", [0, 0.002])
def test_at_l0_shares_and_quantiles_follow_the_log_normal_law(loss):
    config = replace(L0, delay=replace(L0.delay, loss=loss))
    (row,) = assess(config, 32, episodes=600, **NEAR).results
    assert row["messages"] == 600 * 32 * 100
    assert 1 - row["on_time"] == pytest.approx(1 - (1 - loss) * LAW.cdf(math.log(20)), rel=0.015)
    assert row["lost"] == pytest.approx(loss, rel=0.06) and row["goodput_mbps"] == pytest.approx(
        0.04, rel=0.004
    )
    for percent, error in ((50, 0.005), (90, 0.006), (99, 0.01), (99.9, 0.015), (99.99, 0.03)):
        share = percent / 100 / (1 - loss)
        expected = pytest.approx(math.exp(LAW.inv_cdf(share)), rel=error) if share < 1 else None
        assert row[f"p{percent}_ms"] == expected
    late = 1 - row["on_time"]  # independent misses run on with that probability
    assert row["miss_runs"][1] / row["miss_runs"][0] == pytest.approx(late, rel=0.08)


@pytest.mark.parametrize(
    "memory", [{}, {"correlation_ms": 300, "burst_ms": 200}], ids=["independent", "correlated"]
)
def test_at_l0_about_95_intervals_in_100_cover_the_true_share(memory):
    stream = replace(BEAT, deadline_ms=12)
    trial = trial_of(replace(L0, streams=(stream,), delay=replace(L0.delay, loss=0.05, **memory)), "L0", 4)
    true, covered = 0.95 * LAW.cdf(math.log(12)), []
    for _ in range(300):
        trial.evidence = [type(trial.evidence[0])(trial.design.flows[0], 4)]
        trial.run(32)
        low, high = trial.evidence[0].interval()
        covered.append(low <= 1 - true <= high)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_it_stops_once_decided_and_precise():
    found = assess(L0, [8, 4], **NEAR)
    assert found.largest_fleet == {"config 1": 8} and found.verdict == "met"
    assert found._report["settings"]["stopped"] == "decided"
    for row in found.results:
        assert 0.015 < (row["on_time_high"] - row["on_time_low"]) / 2 / (1 - row["on_time"]) <= 0.05


def test_a_tie_runs_to_the_end_of_the_budget_and_is_undecided(monkeypatch):
    now_s, run = [0.0], Trial.run

    def slow(self, count):
        run(self, count)
        now_s[0] += count / 10
        self.spent_s = self.done / 10

    monkeypatch.setattr(Trial, "run", slow)
    monkeypatch.setattr(study.time, "perf_counter", lambda: now_s[0])
    tie = replace(L0, streams=(replace(BEAT, on_time_target=LAW.cdf(math.log(20))),))
    found = assess(tie, 4, **NEAR)
    assert (found.verdict, found.largest_fleet) == ("undecided", {"config 1": None})
    assert 50 < now_s[0] <= 60 and "undecided" in str(found) and "until the budget ended" in str(found)


@pytest.mark.parametrize(("compile_s", "on_gpu"), [(10, {10, 20, 40}), (18, {20, 40}), (25, {40})])
def test_the_sizes_that_a_gpu_has_no_time_to_compile_run_on_the_cpu(monkeypatch, compile_s, on_gpu):
    now_s = [0.0]

    def compiling():
        now_s[0] += compile_s

    monkeypatch.setattr(study.time, "perf_counter", lambda: now_s[0])
    trials = [trial_of(L0, "L0", robots) for robots in (10, 20, 40)]
    for trial in trials:
        trial.engine = SimpleNamespace(device=torch.device("cuda"))
        trial.compile, trial.run = compiling, lambda _: None
    study._Study(trials, None, 0.0, 60, lambda *_: None).begin(may_use_cpu=True)
    assert {trial.robots for trial in trials if trial.engine.device.type == "cuda"} == on_gpu
    assert {trial.robots for trial in trials if trial.done} == {10, 20, 40} - on_gpu


def test_the_server_bounds_the_fleet_and_is_named():
    """It answers 200 requests a second, which is 20 robots."""
    ask = StreamConfig("ask", size_bytes=100, rate_hz=10)
    answer = StreamConfig("answer", direction="downlink", size_bytes=10, deadline_ms=150, on_time_target=0.9)
    config = NRConfig(streams=(ask, answer), edge=EdgeConfig(request="ask", reply="answer", latency_ms=5))
    found = assess(config, [10, 18, 25], level="L0", episodes=16, **NEAR | {"warm_up_s": 1})
    asks, answers = found.results[::2], found.results[1::2]
    assert found.largest_fleet == {"config 1": 18} and [row["verdict"] for row in asks] == [None] * 3
    assert [row["edge_use"] for row in answers] == pytest.approx([0.5, 0.9, 1], abs=0.01)
    assert answers[2]["causes"]["share"] == {"server": 1} and "the server 100%" in str(found)
    assert answers[2]["causes"]["mean_ms"]["link"] == pytest.approx(2 * 5 * math.exp(0.125), rel=0.2)


L2 = NRConfig(streams=(BEAT,), phy=PhyConfig(outage_rate_hz=0, target_bler=0.01))
BOTTLENECKS = {  # which differ only in numbers, and so share their kernels
    "request": replace(L2, streams=(replace(BEAT, rate_hz=5),), mac=MacConfig(request_period_ms=40)),
    "queue": replace(L2, streams=(replace(BEAT, size_bytes=20_000),)),
    "retransmissions": replace(
        L2,
        phy=replace(L2.phy, target_bler=0.3),
        mac=MacConfig(harq_round_trip_ms=30),
        radio=replace(L2.radio, tx_power_dbm=0),
    ),
    "handover": replace(L2, phy=replace(L2.phy, outage_rate_hz=1, outage_ms=100)),
}


@pytest.mark.parametrize("cause", BOTTLENECKS)
def test_the_bottleneck_that_was_built_in_is_found(cause):
    (row,) = assess(BOTTLENECKS[cause], 4, episodes=8, **NEAR).results
    assert row["causes"]["share"][cause] > 0.8 and row["causes"]["messages"] >= 100
    assert 0.9 < row["air_use"] <= 1.001 if cause == "queue" else 0 < row["air_use"] < 0.5


def test_a_queue_that_fills_out_of_range_is_not_blamed():
    beyond = NEAR | {"area_m": (60, 70, 0, 10)}  # Wi-Fi's default reaches 51 m
    (row,) = assess(NRConfig(streams=(BEAT,)), 2, level="WIFI", episodes=4, **beyond).results
    assert row["refused"] > 0.5 and row["causes"]["share"] == {"range": 1}


@pytest.mark.parametrize(
    ("preset", "floor_m"),
    [("wifi_lab", (0, 20, 0, 12)), ("warehouse", (0, 120, 0, 60)), ("oai", (-50, 50, -50, 50))],
)
def test_robots_keep_to_a_presets_floor(preset, floor_m):
    assert floor_of(getattr(presets, preset)()) == floor_m


def test_the_transcript_has_the_same_late_messages_and_their_waits_add_up_to_their_delays():
    trial = trial_of(BOTTLENECKS["retransmissions"], "L2", 4)
    trial.run(3)
    transcript = Scribe(trial).transcribe(2)
    reader = Reader(trial, 0, transcript)
    assert len(reader.late()) == trial.candidates[0][2] > 10
    delays_us = {(robot, at_us): delay for robot, at_us, _, delay in transcript.listed["beat/"].tolist()}
    for offer in reader.late():
        if (delay_us := delays_us.get((offer["robot"], offer["captured_us"]), -1)) > 0:
            assert reader.wait(offer).spent_us.total() == delay_us


def test_what_a_config_leaves_open_is_filled_in_and_stated():
    found = assess(
        {"bare": NRConfig(streams=(StreamConfig("s"),)), "none": L0.for_level("L2")},
        2,
        level="ORACLE",
        episodes=2,
        **NEAR,
    )
    assert "The stream s has 1,000 B in a message, and sends in every control step of 100 ms" in str(found)
    assert [row["messages"] for row in found.results] == [80, 400]
    found = assess("lena", 2, level=["ORACLE", "nocomm"], episodes=2, **NEAR)
    assert [(row["config"], row["on_time"], row["p50_ms"]) for row in found.results] == [
        ("lena at ORACLE", 1, 0),
        ("lena at NOCOMM", 0, None),
    ]
    assert found.results[1]["longest_miss_run"] == 20 and "NOCOMM does not read" in str(found)


def test_each_preset_takes_its_own_level():
    levels = {name: designs({name: getattr(presets, name)()}, [])[0].level for name in presets.__all__}
    assert levels == {name: "WIFI" if name.startswith("wifi") else "L2" for name in levels}


def test_wifi_and_a_trace_run_side_by_side_each_at_its_own_level():
    slow = NRConfig(streams=(replace(BEAT, size_bytes=20_000),), wifi=WifiConfig(mcs=0))
    logged = NRConfig(streams=(BEAT,), trace=Trace(delay_ms=[5, 5, 5, 50], interval_s=0.02))
    found = assess({"wifi": slow, "log": logged}, 4, episodes=3, **NEAR)
    wifi, log = found.results
    assert "wifi at WIFI" in str(found) and "log at TRACE" in str(found)
    assert wifi["goodput_mbps"] < 8.6 / 4 and wifi["air_use"] > 0.8 and wifi["causes"]["share"]["queue"] > 0.8
    assert log["on_time"] == pytest.approx(0.75, abs=0.02) and log["longest_miss_run"] == 1


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plan.toml").write_text(PLAN)
    return tmp_path


def test_the_command_compares_configs_on_routes_and_keeps_names_as_text(folder, capsys):
    name, robot = "<img src=x onerror=f()> & co", "<script>f()</script>"
    Path(f"{name}.toml").write_text(PLAN)
    Path("over.toml").write_text("[delay]\nloss = 0.5\n")
    Path("routes.csv").write_text(f"robot,time_s,x_m,y_m\n{robot},0,0,0\n{robot},9,9,5\n")
    options = ["--config", "over.toml", "--routes", "routes.csv", "--episodes", "40", "--out", "a/b", *SHORT]
    assert main(["assess", "plan.toml", f"{name}.toml", "--robots", "1", "3", *options]) == 0
    printed, report = capsys.readouterr(), json.loads(Path("a/b/report.json").read_text())
    assert "No fleet that was tried meets every target" in printed.out and "0 of 4 decided" in printed.err
    rows = report["results"]
    assert [(x["config"], x["robots"], x["stream"]) for x in rows] == [
        (c, n, "beat") for c in ("plan", name) for n in (1, 3)
    ]
    assert rows[1] | {"config": name} == rows[3] and rows[1]["on_time"] == pytest.approx(0.483, abs=0.02)

    page = Page(Path("a/b/report.html").read_text(encoding="utf-8"))
    assert name in page.text and robot in page.text and "What is validated" in page.text
    assert page.tags.count("svg") == 1 + 2 + 4 and not {"script", "img", "link"} & {*page.tags}
    assert not {"src", "href"} & page.attributes and "url(" not in page.text


@pytest.mark.parametrize(("target", "episodes", "status"), [(0.9, 60, 0), (0.999, 60, 1), (0.9, 2, 3)])
def test_require_sets_the_exit_status(folder, target, episodes, status):
    Path("plan.toml").write_text(f"{PLAN}on_time_target = {target}\n")
    assert (
        main(["assess", "plan.toml", "--robots", "4", "--episodes", str(episodes), "--require", *SHORT])
        == status
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("warehose", "Did you mean 'warehouse'"),
        ("gone.toml", "gone.toml"),
        ("plan.toml plan.toml", "given twice"),
        ("plan.toml --robots 0", "from 1 to 1,024"),
        ("plan.toml --level off", "carries no messages"),
        ("plan.toml --area-m 5 1 0 1", "X0 < X1"),
        ("plan.toml --routes plan.toml", "expected the columns"),
        ("plan.toml --routes plan.toml --speed-mps 2", "a speed would be ignored"),
        ("plan.toml --episodes 5 --budget-s 5", "a budget would be ignored"),
        ("plan.toml --budget-s nan", "budget_s is nan"),
        ("plan.toml --out plan.toml/report", "is not a folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(folder, capsys, arguments, cause):
    with pytest.raises(SystemExit, match="2"):
        main(["assess", *arguments.split()])
    assert cause in capsys.readouterr().err and [path.name for path in folder.iterdir()] == ["plan.toml"]


def test_the_example_is_the_case_that_the_manual_describes():
    config = load_config(Path(__file__).parents[3] / "examples" / "warehouse.toml")
    heartbeat, video = config.stream("heartbeat"), config.stream("video")
    assert (heartbeat.deadline_ms, heartbeat.on_time_target) == (20, 0.999)
    assert video.size_bytes * video.rate_hz * 8 >= 4e6


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_report():
    found, expected = (assess(L0, 40, episodes=50, **NEAR | {"device": x}) for x in ("cuda", "cpu"))
    assert found._report["details"] == expected._report["details"]
    assert found.results[0]["causes"] == expected.results[0]["causes"]
