"""`net-core replay`: its report, its picture and its errors."""

import dataclasses
import re
import sys
import tracemalloc

import numpy as np
import pytest
import torch

from net_core import MacConfig, NetModule, NRConfig, PhyConfig, Playback, StackConfig
from net_core._model.ports import PREFIXES
from net_core._tools.cli import main
from net_core._tools.explain import series
from net_wire import RecordingReader, RecordingWriter

# The config of test_replay_account.py, so that one compiled kernel serves both.
CONFIG = NRConfig(
    control_step_ms=1000 / 240,
    msg_sizes=(60, 900),
    queue_depth=3,
    timeout_ms=45,
    downlink=True,
    phy=PhyConfig(target_bler=0.4),
    mac=MacConfig(max_transmissions=2),
    stack=StackConfig(rlc_retry_ms=5),
)
E, R = 3, 4


def record(path, steps=40, lead_in=0, reset_at=None, **options):
    """Returns the module, and each recorded step's outputs."""
    net, generator = NetModule("L2", E, R, "cpu", CONFIG, messages=True), torch.Generator().manual_seed(0)

    def step(t):
        send, poses = (torch.rand(shape, generator=generator) for shape in ((E, R), (E, R, 2)))
        reset = torch.full((E,), t == reset_at)
        return net.step(poses * 40, (send < 0.4).int(), reset=reset, dl_send=(send > 0.8).int())

    for _ in range(lead_in):
        step(-1)
    with net.record(path, **options):
        return net, [step(t) for t in range(steps)]


def test_a_faithful_rerun_reports_the_runs_own_figures(replay):
    net, outputs = record("run")
    status, text = replay()
    assert status == 0 and "40 steps of 3 environments with 4 robots" in text and "same bits" in text
    for direction, prefix in PREFIXES.items():
        delays_s, aoi_s = (
            torch.stack([out[prefix + x] for out in outputs]) for x in ("msg_delay_s", "aoi_s")
        )
        delays_ms = 1000 * delays_s[delays_s >= 0].numpy()
        line = re.search(f"{direction}: (.*)", text)[1].replace("95th", "")
        expected = [len(delays_ms), *np.quantile(delays_ms, [0.5, 0.95], method="inverted_cdf")]
        expected += [1000 * aoi_s.mean(), 100 * net.cell_counters()[f"{prefix}resource_use"].mean()]
        figures = list(map(float, re.findall(r"[\d.]+", line)))
        np.testing.assert_allclose(figures, expected, rtol=0.005, atol=0.05)


def test_the_first_difference_is_named(replay):
    true = record("good")[1][17]["queue_len"][1, 2]
    reader = RecordingReader("good")
    with RecordingWriter("run", reader.header) as writer:
        for t, step in enumerate(reader):
            outputs = {name: x.copy() for name, x in step.outputs.items()}
            if t >= 17:
                outputs["queue_len"][1, 2:] = outputs["queue_len"][2, 0] = outputs["feats"][1, 2, 2] = 9
            writer.write(dataclasses.replace(step, outputs=outputs))
    status, text = replay()
    assert status == 1 and f"step 17, environment 1, robot 2: queue_len was 9, and is now {true}." in text


def test_another_config_is_compared_and_drawn(replay, tmp_path):
    imread = pytest.importorskip("matplotlib.image").imread
    record("run", outputs=False)
    assert replay()[0] == 0 and "no outputs to compare" in replay()[1]
    (tmp_path / "$loud$.toml").write_text("[radio]\nnoise_dbm = -60\n")
    status, text = replay("--config $loud$.toml --plot run.png")
    old, new = map(float, re.search(r"step 0, .* sinr_db was (\S+), and is now (\S+)\.", text).groups())
    assert status == 1 and old - new == pytest.approx(30, abs=1e-3)
    assert "L2 as recorded, uplink" in text and "L2 with $loud$.toml, downlink" in text
    pixels = (imread("run.png")[..., :3] * 255).round()
    for colour in ((0x2A, 0x6F, 0xBB), (0xE6, 0x9F, 0x00)):  # both runs have their curves
        assert (pixels == colour).all(-1).sum() > 500


def test_a_config_may_bring_what_the_other_level_needs(replay, tmp_path):
    record("run", steps=6)
    (tmp_path / "net.toml").write_text("[trace]\ndelay_ms = 5\n")
    status, text = replay("--level TRACE --config net.toml")
    assert status == 1 and re.search(r"TRACE with net.toml, uplink: \d+ delivered, delay 5.0 ms", text)


@pytest.mark.parametrize("level", ["ORACLE", "off"])
def test_another_level_differs(replay, level):
    record("run")
    status, text = replay(f"--level {level}")
    assert status == 1 and "First difference in step 0" in text and f"{level}, uplink" in text


def test_the_slowest_message_is_found_across_a_reset_and_from_mid_episode(replay):
    _, outputs = record("run", lead_in=7, reset_at=15)
    seen = [
        (delay_s, capture + (15 if t >= 15 else -7))
        for t, out in enumerate(outputs)
        for delay_s, capture in zip(
            out["msg_delay_s"][2, 1].tolist(), out["msg_cap"][2, 1].tolist(), strict=True
        )
    ]
    delay_s, step = max((pair for pair in seen if pair[0] >= 0 and pair[1] >= 0), key=lambda pair: pair[0])
    status, text = replay("--env 2 --robot 1")
    assert status == 0 and f"robot 1 in environment 2 from step {step}," in text
    assert f"delivered after {delay_s * 1000:.3f} ms" in text and "ms  in all" in text


def test_a_cut_or_damaged_recording_reports_its_good_steps(replay, tmp_path):
    record("run")
    whole = bytearray((tmp_path / "run").read_bytes())
    (tmp_path / "run").write_bytes(whole[:-100])
    status, text = replay()
    assert status == 0 and "39 steps" in text and "did not close" in text
    whole[-100] ^= 1
    (tmp_path / "run").write_bytes(whole)
    status, text = replay()
    assert status == 2 and "39 steps" in text and "at step 39" in text
    record("run", steps=0, overwrite=True)
    assert replay("--robot 0 --plot run.png")[0] == 0 and "0 steps" in replay()[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--robot 4", "--robot is 4, expected"),
        ("--robot 0 --env -1", "--env is -1, expected"),
        ("--robot 0 --step 2", "--step is 2, expected"),
        ("--step 1", "need --robot"),
        ("--level L2legacy", "Did you mean 'L2-legacy'"),
        ("--level off --robot 0", "carries no messages"),
        ("--plot run", "the suffix of --plot"),
        ("--plot nowhere/run.png", "nowhere does not exist"),
        ("--config missing.toml", "missing.toml"),
    ],
)
def test_bad_options_get_a_message(replay, options, message):
    record("run", steps=2)
    status, text = replay(options)
    assert status == 2 and message in text


@pytest.mark.parametrize("command", ["replay run --plot run.png", "coverage warehouse"])
def test_a_picture_without_matplotlib_gets_a_message(command, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert "needs matplotlib" in capsys.readouterr().err


def test_the_load_of_an_episode_starts_from_zero(tmp_path):
    record(tmp_path / "run", reset_at=30)
    rerun = series.Rerun(Playback(tmp_path / "run"))
    assert sum(1 for _ in rerun) == 40
    granted_s, available_s = (rerun.by_direction["uplink"][name] for name in ("airtime_s", "available_s"))
    assert (granted_s >= 0).all() and (granted_s <= available_s + 1e-8).all() and granted_s[30:].any()


def test_a_series_keeps_its_sums_in_constant_memory():
    sums = series.Series()

    def held_bytes(steps):
        for _ in range(steps):
            sums.add(time=np.array([sums.steps, 1]))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = held_bytes(100), held_bytes(2903)
    finally:
        tracemalloc.stop()
    assert late < early + 2000 and sums.span == 16
    expected = [[sum(range(3003)[n : n + 16]), len(range(3003)[n : n + 16])] for n in range(0, 3003, 16)]
    assert sums["time"].tolist() == expected


def test_numbers_come_before_a_picture_and_a_failed_one_leaves_the_old(replay, tmp_path, monkeypatch, capsys):
    def fill_the_disk(_, file, **__):
        (file.open("wb") if hasattr(file, "open") else file).write(b"half")
        raise OSError(28, "No space left on device")

    record(tmp_path / "run", steps=10)
    (tmp_path / "cost_$5_$10.toml").write_text("")
    assert replay("--level l0 --config cost_$5_$10.toml --plot p.svg")[0] == 1
    picture = (tmp_path / "p.svg").read_text()
    assert "L0 with cost_" in picture
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", fill_the_disk)
    status, text = replay("--level L0 --robot 0 --plot p.svg")
    assert status == 2 and "message of robot 0" in text and "No space left on device: 'p.svg'" in text
    with pytest.raises(SystemExit):
        main(["coverage", "OAI", "--samples", "4", "--out", "p.svg"])
    assert "Floor served" in capsys.readouterr().out and (tmp_path / "p.svg").read_text() == picture
