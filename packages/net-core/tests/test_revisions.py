"""What becomes of stored files once a level's model is revised, and of later files in today's release."""

from contextlib import contextmanager
from dataclasses import fields, replace
from importlib.metadata import version

import numpy as np
import pytest
import torch
from released import CONFIG, FOLDER, as_tensors, only

from net_core import (
    MacConfig,
    Mailboxes,
    NetModule,
    NRConfig,
    Playback,
    config_from_dict,
    config_to_dict,
    load_config,
    load_stored_config,
    presets,
    save_config,
)
from net_core._model.direction import in_turn
from net_core._model.levels.fluid import fluid
from net_core._model.registry import REGISTERED
from net_core._tools.cli import main
from net_core._tools.server.session import Hosting, Session
from net_wire import RecordingReader, decode, encode, read_checkpoint, write_checkpoint

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # so each one is expected
E, R = 4, 3


def slower(direction):
    """L1 with a new field, which holds each robot back in every other step."""
    held = direction.k.field("held", 1)
    held.set(1 - held)
    direction.healthy = direction.healthy & (held == 0)
    return fluid(direction)


def without_credit(state, config, revision):
    assert (config, revision) == (CONFIG, 0)
    return {name: x for name, x in state.items() if not name.endswith("credit_bytes")} | {
        "gone": state["step"]
    }


@contextmanager
def revised(name="L1", **changes):
    level = REGISTERED[name]
    changes = {"serve": in_turn(slower), "migrate": without_credit} if name == "L1" else changes
    REGISTERED[name] = replace(level, revision=level.revision + 1, **changes)
    try:
        yield
    finally:
        REGISTERED[name] = level


@contextmanager
def one_warning(pattern):
    with pytest.warns(UserWarning, match=pattern) as caught:
        yield
    assert [x.filename for x in caught] == [__file__]


def build(config=CONFIG, envs=E, robots=R, **options):
    return NetModule("L1", envs, robots, "cpu", config, messages=True, **options)


@pytest.fixture
def store(tmp_path, traffic):
    def store():
        """A checkpoint in mid-run and the recording that follows it. Returns the state of that moment."""
        net, source = build(seed=5), traffic(E, R, True)
        net.randomize([1], tx_power_dbm=(0, 10))
        for _ in range(20):
            net.step(**source())
        net.save(tmp_path / "net")
        saved = net.state_dict()
        with net.record(tmp_path / "run"):
            for t in range(12):
                net.step(**source())
                if t == 5:
                    net.reset([2], seed=8)
        assert saved["uplink.queued"].any() and saved["uplink.credit_bytes"].any()
        return saved

    return store


def assert_migrated(net, saved, assert_same_bits):
    state = net.state_dict()
    kept = [name for name in saved if not name.endswith(("credit_bytes", "revision"))]
    assert_same_bits(only(state, kept), only(saved, kept))
    assert (state["uplink.held"] == 1).all() and not state["uplink.credit_bytes"].any()
    queued, before = net.counters()["queued"], net.counters()["delivered"] + net.counters()["expired"]
    for _ in range(10):
        net.step(torch.ones(E, R, 2))
    assert torch.equal(net.counters()["delivered"] + net.counters()["expired"], before + queued)


def test_the_same_revision_goes_on_and_replays_bit_for_bit(store, tmp_path, assert_same_bits):
    with revised():
        saved = store()
        net = NetModule.from_checkpoint(tmp_path / "net", "cpu")
        assert_same_bits(net.state_dict(), saved)
        net.load_state_dict(saved)
        for t, (step, outputs) in enumerate(Playback(tmp_path / "run")):
            assert_same_bits(outputs, as_tensors(step.outputs))
            if t <= 5:
                assert_same_bits(net.step(**as_tensors(step.inputs)), outputs)
    for header in (read_checkpoint(tmp_path / "net").header, RecordingReader(tmp_path / "run").header):
        assert (header.revision, header.version) == (1, version("net-core"))
    assert (saved["revision"], bytes(saved["version"].tolist()).decode()) == (1, version("net-core"))


@pytest.mark.parametrize("way", ["from_checkpoint", "load", "engine", "state_dict", "without a revision"])
def test_an_older_state_migrates_with_one_warning(way, store, tmp_path, assert_same_bits):
    saved = store()
    with revised():
        net = build()
        net.step(torch.ones(E, R, 2))  # of which nothing may remain
        with one_warning("revision 0 of L1, and goes on with revision 1"):
            if way == "from_checkpoint":
                net = NetModule.from_checkpoint(tmp_path / "net", "cpu")
            elif way == "load":
                net.load(tmp_path / "net")
            elif way == "engine":
                net.state = net.engine.load(tmp_path / "net")
            else:
                unstated = {"revision", "version"} if way == "without a revision" else set()
                net.load_state_dict(only(saved, saved.keys() - unstated))
        assert_migrated(net, saved, assert_same_bits)


def test_older_mailboxes_deliver_their_payloads(tmp_path):
    def mailboxes():
        return Mailboxes("L1", E, R, "cpu", CONFIG, uplink=torch.tensor(0.0))

    boxes, poses, payload = mailboxes(), torch.ones(E, R, 2), torch.rand(E, R)
    boxes.step(poses, uplink=payload, uplink_bytes=20_000)
    assert boxes.read("uplink").empty.all()
    boxes.save(tmp_path / "mail")
    for method, saved in (("load", tmp_path / "mail"), ("load_state_dict", boxes.state_dict())):
        with revised(), one_warning("revision 0 of L1"):
            getattr(again := mailboxes(), method)(saved)
        for _ in range(8):
            again.step(poses)
        assert torch.equal(again.read("uplink").payload, payload)


def test_an_older_state_of_other_sizes_or_traffic_changes_nothing(store, tmp_path, assert_same_bits):
    saved = store()
    with revised():
        REGISTERED["L1"] = replace(REGISTERED["L1"], migrate=lambda state, *_: state)
        for other in (
            {"envs": 5},
            {"robots": 2},
            {"config": replace(CONFIG, downlink=False)},
            {"config": replace(CONFIG, queue_depth=5)},
            {"config": replace(CONFIG, control_step_ms=20)},
        ):
            net = build(**other, backend="reference")
            before = net.state_dict()
            for load, source in ((net.load, tmp_path / "net"), (net.load_state_dict, saved)):
                with pytest.raises(ValueError, match="the saved"):
                    load(source)
            assert_same_bits(net.state_dict(), before)


def test_an_older_recording_reruns_on_todays_model(store, tmp_path, capsys, assert_same_bits):
    store()
    with revised():
        with one_warning("revision 0 of L1"):
            net = NetModule.from_checkpoint(tmp_path / "net", "cpu")
        with one_warning("run was recorded with revision 0 of L1. Its inputs rerun on revision 1"):
            rerun = list(Playback(tmp_path / "run"))
        assert len(rerun) == 12
        for t, (step, outputs) in enumerate(rerun):
            assert_same_bits(outputs, net.step(**as_tensors(step.inputs)))
            if t == 5:
                net.reset([2], seed=8)
        assert len(list(Playback(tmp_path / "run", "L0"))) == 12  # where the revision is of no account
        assert main(["replay", str(tmp_path / "run"), "--robot", "0"]) == 1
        text = capsys.readouterr().out
        assert "revision 0 of L1" in text and "has revision 1: that is the cause of the difference" in text
        assert main(["replay", str(FOLDER / "L1.rec")]) == 1


def test_a_later_revision_is_refused_with_the_remedy(store, tmp_path, capsys, assert_same_bits):
    with revised():
        saved = store()
    checkpoint = read_checkpoint(tmp_path / "net")
    checkpoint.header.config["satellite"] = {"height_km": 550}
    write_checkpoint(tmp_path / "net", checkpoint)
    save_config(tmp_path / "net.toml", CONFIG)
    net = build()
    before = net.state_dict()
    for attempt in (
        lambda: net.load(tmp_path / "net"),
        lambda: net.load_state_dict(saved),
        lambda: NetModule.from_checkpoint(tmp_path / "net", "cpu"),
        lambda: Playback(tmp_path / "run"),
        lambda: load_stored_config(tmp_path / "net.toml", "L1", 1),
    ):
        with pytest.raises(ValueError, match=r"revision 1 of L1, .* has revision 0\. Upgrade net-core"):
            attempt()
    assert_same_bits(net.state_dict(), before)
    with pytest.raises(SystemExit):
        main(["replay", str(tmp_path / "run")])
    assert "Upgrade net-core" in capsys.readouterr().err


def test_the_server_states_its_revisions_and_passes_the_warning_on(store):
    def ask(**request):
        return decode(session.answer(encode(request)))["result"]

    session, saved = Session(Hosting("cpu", "auto", 2**20)), store()
    with revised():
        greeting = ask(op="hello", protocol=[1, 2])
        assert (greeting["version"], greeting["revisions"]["L1"]) == (version("net-core"), 1)
        opened = ask(
            op="open", level="l1", num_envs=E, num_robots=R, config=config_to_dict(CONFIG), messages=True
        )
        assert (opened["level"], opened["revision"]) == ("L1", 1)
        state = {name: x.numpy() for name, x in saved.items()}
        assert "revision 0 of L1" in ask(op="load_state_dict", state=state)["warning"]
        assert ask(op="load_state_dict", state=ask(op="state_dict")) == {}


def test_a_setting_that_a_stored_config_lacks_takes_the_value_implied_then(tmp_path, monkeypatch):
    net, then = NetModule("L2", E, R, "cpu", None, "reference"), REGISTERED["L2"].revision
    net.save(tmp_path / "net")
    checkpoint = read_checkpoint(tmp_path / "net")
    del checkpoint.header.config["mac"]["request_grant_bytes"]
    write_checkpoint(tmp_path / "net", checkpoint)
    (tmp_path / "net.toml").write_text("mac.block_header_bytes = 8")
    (setting,) = (x for x in fields(MacConfig) if x.name == "request_grant_bytes")
    monkeypatch.setitem(
        setting.metadata["before"], ("L2", then + 1), lambda mac: mac["block_header_bytes"] + 9
    )
    monkeypatch.setitem(setting.metadata["before"], ("L1", then + 2), 99)
    with revised("L2", migrate=lambda state, *_: state):
        with one_warning("sent again.$"):
            assert (
                NetModule.from_checkpoint(tmp_path / "net", "cpu", "reference").config.mac.request_grant_bytes
                == 17
            )
        with one_warning("mac.request_grant_bytes was 17, and is 128"):
            NetModule("L2", E, R, "cpu", None, "reference").load(tmp_path / "net")
        assert load_stored_config(tmp_path / "net.toml", "L2", then).mac.request_grant_bytes == 17
        assert load_stored_config(tmp_path / "net.toml", "L2", then + 1) == NRConfig()
        assert load_config(tmp_path / "net.toml") == NRConfig()
        assert load_config(tmp_path / "net.toml", presets.oai()) == presets.oai()


def test_an_older_checkpoint_loads_into_its_preset_that_has_changed(tmp_path):
    net = NetModule("L2", E, R, "cpu", presets.lena(), "reference", seed=3)
    net.save(tmp_path / "net")
    curves_db = np.add(net.config.phy.curves.midpoint_db, 0.5).tolist()
    changes = {"stack": {"latency_ms": 0.1}, "phy": {"curves": {"midpoint_db": curves_db}}}
    changed = config_from_dict(changes, base=presets.lena())
    with pytest.raises(ValueError, match=r"the saved phy\.curves"):  # at the same revision
        NetModule("L2", E, R, "cpu", changed, "reference").load(tmp_path / "net")
    with revised("L2", migrate=lambda state, *_: state):
        again = NetModule("L2", E, R, "cpu", changed, "reference")
        with one_warning(r"ones: phy.curves.midpoint_db; stack.latency_ms was [\d.]+, and is 0.1.$"):
            again.load(tmp_path / "net")
    assert (again.state_dict()["seed_low"] == 3).all()
