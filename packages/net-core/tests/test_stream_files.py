"""Streams and the edge in TOML files, checkpoints and recordings."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from offloading import CONFIG, EDGE, LOSSY, POSES, RANGES, STREAMS, E, R, told

from net_core import (
    EdgeConfig,
    NetModule,
    NRConfig,
    Playback,
    StreamConfig,
    config_from_dict,
    config_to_dict,
    load_config,
    save_config,
)
from net_wire import RecordingReader, read_checkpoint, write_checkpoint

RELEASED = Path(__file__).parent / "data" / "0.2.0"
TYPED = """
control_step_ms = 20

[[streams]]
name = "camera"
size_bytes = [20_000, 60_000]
rate_hz = "30000/1001"

[[streams]]
name = "commands"
direction = "downlink"
size_bytes = 1000

[edge]
request = "camera"
reply = "commands"
latency_ms = 40
"""


def loaded(tmp_path, text, base=None):
    (tmp_path / "net.toml").write_text(text)
    return load_config(tmp_path / "net.toml", base)


def running(steps=15, config=LOSSY, **options):
    net = NetModule("L0", E, R, "cpu", config, messages=True, **options)
    net.randomize(**RANGES)
    for t in range(steps):
        net.step(POSES, streams=told(t))
    return net


def test_a_typed_file_is_the_config_and_every_config_is_saved_whole(tmp_path):
    camera = StreamConfig("camera", size_bytes=(20_000, 60_000), rate_hz=30000 / 1001)
    streams = camera, StreamConfig("commands", direction="downlink", size_bytes=1000)
    edge = EdgeConfig(request="camera", reply="commands", latency_ms=40)
    assert loaded(tmp_path, TYPED) == NRConfig(control_step_ms=20, streams=streams, edge=edge)
    for config in (loaded(tmp_path, TYPED), LOSSY, NRConfig()):
        save_config(tmp_path / "saved.toml", config)
        assert load_config(tmp_path / "saved.toml") == config == config_from_dict(config_to_dict(config))


def test_a_stream_starts_from_its_namesake_in_the_base(tmp_path):
    text = '[[streams]]\nname = "commands"\n[[streams]]\nname = "camera"\npriority = 3\n[edge]\nworkers = 2'
    config = loaded(tmp_path, text, CONFIG)
    assert config.streams == (STREAMS[3], replace(STREAMS[0], priority=3))
    assert config.edge == replace(EDGE, workers=2)
    assert loaded(tmp_path, 'edge = "none"', CONFIG) == replace(CONFIG, edge=None)


def test_a_file_that_lists_other_streams_keeps_those_of_the_edge(tmp_path):
    text = '[[streams]]\nname = "joints"\npriority = 1'
    joints = replace(STREAMS[1], priority=1)
    assert loaded(tmp_path, text, CONFIG).streams == (joints, STREAMS[0], STREAMS[3])
    assert loaded(tmp_path, f'edge = "none"\n{text}', CONFIG).streams == (joints,)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rate_hz", "rate", r"no setting 'streams\[0\].rate'. Did you mean 'streams\[0\].rate_hz'"),
        ('name = "commands"', "", r"streams\[1\].name is missing"),
        ('name = "commands"', 'name = "camera"', "two streams named 'camera'"),
        ('direction = "downlink"', "", "reply is 'commands', whose direction is 'uplink'"),
        ('request = "camera"', 'request = "camra"', "Did you mean 'camera'"),
        ('"30000/1001"', "5000", "'camera' sends up to 100 messages"),
        (TYPED, '[streams]\nname = "camera"', r"write \[\[streams\]\]"),
        (TYPED, "[streams.camera]\nrate_hz = 5", r"write \[\[streams\]\]"),
    ],
)
def test_a_mistake_in_a_file_is_named(old, new, message, tmp_path):
    with pytest.raises(ValueError, match=f"net.toml: .*{message}"):
        loaded(tmp_path, TYPED.replace(old, new))


def test_a_saved_state_goes_on_with_what_the_server_holds(tmp_path, assert_same_bits):
    net, from_dict = running(), running(0, seed=9)
    assert net.counters()["edge/queued"].any()
    net.save(tmp_path / "net")
    from_file = NetModule.from_checkpoint(tmp_path / "net", "cpu")
    from_dict.load_state_dict(net.state_dict())
    assert from_file.config == LOSSY
    for t in range(15, 30):
        expected = net.step(POSES, streams=told(t))
        for again in (from_file, from_dict):
            assert_same_bits(again.step(POSES, streams=told(t)), expected)
    assert_same_bits(from_file.params(), net.params())


def test_a_state_of_other_streams_is_refused_by_name(tmp_path, assert_same_bits):
    net = running()
    net.save(tmp_path / "net")
    before, checkpoint = net.state_dict(), read_checkpoint(tmp_path / "net")
    checkpoint.header.config["streams"][1]["priority"] = 3
    write_checkpoint(tmp_path / "other", checkpoint)
    with pytest.raises(ValueError, match=r"streams\[1\].priority is 3, expected 0"):
        net.load(tmp_path / "other")
    with pytest.raises(ValueError, match=r"only one side has .*alarms"):
        net.load_state_dict({name.replace("alarms", "alerts"): x for name, x in before.items()})
    assert_same_bits(net.state_dict(), before)


@pytest.mark.filterwarnings("ignore:.*revision")
def test_an_older_state_does_not_migrate_into_streams_that_it_lacked():
    old = NetModule.from_checkpoint(RELEASED / "L0.ckpt", "cpu", "reference")
    config = replace(old.config, streams=(StreamConfig("alarms"),))
    net = NetModule("L0", old.num_envs, old.num_robots, "cpu", config, "reference")
    with pytest.raises(ValueError, match=r"the saved streams is \[\]"):
        net.load(RELEASED / "L0.ckpt")
    with pytest.raises(ValueError, match=r"only one side has uplink.alarms/queued"):
        net.load_state_dict(old.state_dict() | {"revision": torch.tensor(0)})


def test_a_later_release_may_add_a_setting_to_a_stream_if_it_is_not_in_use(tmp_path):
    running(1).save(tmp_path / "net")
    checkpoint = read_checkpoint(tmp_path / "net")
    checkpoint.header.config["streams"][0]["codec"] = None
    write_checkpoint(tmp_path / "net", checkpoint)
    assert NetModule.from_checkpoint(tmp_path / "net", "cpu").config == LOSSY


def test_a_recording_plays_back_as_it_was_at_another_level_and_without_a_stream(tmp_path, assert_same_bits):
    def run(net):
        net.randomize(**RANGES)
        for t in range(24):
            if t == 12:
                net.reset([1])
                net.randomize([2], **{"joints/rate_hz": 20})
            yield net.step(POSES, streams=told(t))

    net = NetModule("L0", E, R, "cpu", LOSSY, seed=3, messages=True)
    with net.record(tmp_path / "run"):
        recorded = list(run(net))
    assert RecordingReader(tmp_path / "run").header.outputs["joints/msg_offset_s"].shape == ("R", 5)
    for level, seen in (
        ("L0", recorded),
        ("L1", run(NetModule("L1", E, R, "cpu", CONFIG, seed=3, messages=True))),
    ):
        for (_, got), expected in zip(Playback(tmp_path / "run", level), seen, strict=True):
            assert_same_bits(got, expected)
    only_joints = replace(LOSSY, streams=STREAMS[1:2], edge=None)
    for step, got in Playback(tmp_path / "run", config=only_joints, backend="reference"):
        assert "alarms/aoi_s" not in got and step.outputs["alarms/aoi_s"].shape == (E, R)
    assert got["joints/last_cap"].any()
