"""The files that release 0.2.0 stored open whole. They go on bit for bit, or migrate to a later revision."""

import pytest
import torch
from released import (
    CONFIG,
    ENVS,
    FOLDER,
    NAMES,
    ROBOTS,
    ROUTES,
    as_tensors,
    assert_carried_over,
    is_current,
    only,
    opening,
    tensors,
)

from net_core import Mailboxes, NetModule, Playback, presets
from net_wire import RecordingReader


def level_of(name):
    return "L2" if name in ("site", "lena") else name


@pytest.fixture
def assert_goes_on(assert_same_bits):
    def check(net, name):
        saved = tensors(name)
        if not is_current(net.level):
            return assert_carried_over(net, saved)
        assert_same_bits(only(net.state_dict(), saved), saved)
        steps = list(RecordingReader(FOLDER / f"{name}.rec"))
        assert len(steps) == 12
        for step in steps:
            outputs = net.step(**as_tensors(step.inputs))
            assert_same_bits(only(outputs, step.outputs), as_tensors(step.outputs))

    return check


@pytest.mark.parametrize("name", NAMES)
def test_a_checkpoint_and_a_state_dict_go_on(name, assert_goes_on):
    with opening(level_of(name)):
        net = NetModule.from_checkpoint(FOLDER / f"{name}.ckpt", "cpu")
    assert name in ("off", "ORACLE") or net.counters()["queued"].any()
    assert_goes_on(net, name)
    with opening(net.level):
        net.load_state_dict(tensors(name))
    assert_goes_on(net, name)


@pytest.mark.parametrize("name", NAMES)
def test_a_recording_replays(name, assert_same_bits):
    with opening(level_of(name)):
        replayed = list(Playback(FOLDER / f"{name}.rec"))
    assert len(replayed) == 12
    for step, outputs in replayed if is_current(level_of(name)) else ():
        assert_same_bits(only(outputs, step.outputs), as_tensors(step.outputs))


def test_a_checkpoint_loads_into_the_preset_that_wrote_it(assert_goes_on):
    net = NetModule("L2", ENVS, ROBOTS, "cpu", presets.lena(), messages=True)
    with opening("L2"):
        net.load(FOLDER / "lena.ckpt")
    assert_goes_on(net, "lena")


@pytest.mark.parametrize("level", ["L2", "L2-legacy"])
def test_mailboxes_deliver_the_payloads_that_were_in_flight(level, assert_same_bits):
    boxes = Mailboxes(level, ENVS, ROBOTS, "cpu", CONFIG, **dict.fromkeys(ROUTES, torch.zeros(2)))
    with opening(level):
        boxes.load_state_dict(tensors(f"mail-{level}"))
    after = tensors(f"mail-{level}-after")
    poses = after.pop("poses")
    assert all(after[f"{route}.fresh"].any() for route in ROUTES)
    arrived = set()
    for t in range(len(after["uplink.fresh"])):
        boxes.step(poses)
        mail = {f"{route}.{field}": x for route in ROUTES for field, x in boxes.read(route)._asdict().items()}
        if is_current(level):
            assert_same_bits(only(mail, after), {name: x[t] for name, x in after.items()})
        for index, route in enumerate(ROUTES):  # a payload is its route's index and its capture step
            now = boxes.state_dict()["step"][0]
            for payload, age_s in zip(
                *(mail[f"{route}.{x}"][mail[f"{route}.fresh"]] for x in ("payload", "age_s")), strict=True
            ):
                assert payload.tolist() == [index, now - round(age_s.item() * 60)]
                arrived.add(route)
    assert arrived == set(ROUTES)
