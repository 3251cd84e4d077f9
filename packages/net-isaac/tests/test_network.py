"""The layer's tensor code, which runs without Isaac Lab."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

import net_isaac
from net_core import DelayConfig, EdgeConfig, Link, StreamConfig
from net_isaac import NetModule, NRConfig, SceneNetwork

E, R = 5, 3
JITTER = DelayConfig(median_ms=250, log_sigma=1, loss=0.2)


def build(level="L0", num_envs=E, delay=JITTER, **traffic):
    config = NRConfig(downlink=True, delay=delay).for_level(level)
    return SceneNetwork(NetModule(level, num_envs, R, "cpu", config, seed=7, messages=True), **traffic)


def poses():
    return 5 + 3 * torch.arange(E * R * 3.0).view(E, R, 3)


def stamp(t, *shape):
    """A value that says when it was made, and differs in every place."""
    return 1000.0 * t + 1 + torch.arange(E * torch.Size(shape).numel()).view(E, *shape)


@pytest.mark.parametrize("shape", [(R,), (2 * R,), (R, 2), (R, 2, 2)])
def test_every_payload_of_a_robot_has_the_capture_time_that_the_network_reports(shape, assert_same):
    net = build(uplink_period_steps=2)
    whole, last = net.channel("uplink", stamp(0, *shape)), net.channel("uplink", stamp(0), robots=R - 1)
    for t in range(40):
        captured = net.outputs["last_cap"]
        assert_same(
            whole(stamp(t, *shape)).view(E, R, -1),
            stamp(0, *shape).view(E, R, -1) + 1000 * captured[..., None],
        )
        assert_same(last(stamp(t)), stamp(0) + 1000 * captured[:, -1])
        net.step(poses())
    assert len(captured.unique()) > 2 and not (captured % 2).any()
    assert (net.module.counters()["offered"] == 20).all()


def test_nothing_crosses_a_dead_link_or_a_reset(assert_same):
    net = build("NOCOMM")
    up, down = (net.channel(name, stamp(0, R)) for name in ("uplink", "downlink"))
    for t in range(4):
        assert_same(up(stamp(t, R)), stamp(0, R))
        assert not down(stamp(t, R)).any()
        net.step(poses())

    net = build(delay=DelayConfig(median_ms=250, log_sigma=0))
    up = net.channel("uplink", stamp(0, R))
    for t in range(12):
        if t == 6:
            net.reset([1])
        expected = stamp(max(t - 3, 0), R)
        if t >= 6:
            expected[1] = stamp(max(t - 3, 6), R)[1]
        assert_same(up(stamp(t, R)), expected)
        net.step(poses())


@pytest.mark.parametrize(("level", "lag"), [("ORACLE", 0), ("L0", 1)])
def test_between_messages_a_value_is_held_or_zero(level, lag, assert_same):
    net = build(level, delay=DelayConfig(median_ms=5, log_sigma=0), downlink_period_steps=3)
    held, once = (net.channel("downlink", stamp(0, R), hold=hold) for hold in (True, False))
    for t in range(10):
        expected = stamp((t - lag) // 3 * 3, R) * (t >= lag)
        assert_same(held(stamp(t, R)), expected)
        assert_same(once(stamp(t, R)), expected * ((t - lag) % 3 == 0))
        net.step(poses())


def test_metrics_cover_only_the_episodes_that_end():
    net = build("L2-legacy", uplink_bytes=20000)
    assert net.reset() == {}
    history = [net.step(poses()) for _ in range(9)]
    counters = {name: count[1:3].sum() for name, count in net.module.counters().items()}
    metrics = net.reset(slice(1, 3))
    for name in ("aoi_s", "sinr_db", "queue_len", "dl_aoi_s"):
        expected = torch.stack([outputs[name][1:3] for outputs in history]).float().mean()
        torch.testing.assert_close(metrics[f"Network/{name}"], expected)
    assert 0 < metrics["Network/delivered_fraction"] == counters["delivered"] / counters["offered"] < 1
    assert history[-1]["aoi_s"].all() and not net.outputs["aoi_s"][1:3].any()
    net.step(poses())
    assert net.reset([1])["Network/aoi_s"] == pytest.approx(0.1)


def play(net, channel, steps):
    rows = []
    for t in steps:
        rows += [channel(stamp(t, R)), net.step(poses()), net.reset([t % E] if t % 4 == 0 else [])]
    return rows


def test_a_saved_network_continues_alike_in_and_out_of_inference_mode(assert_same):
    net, twin = build(), build()
    channel, twin_channel = (each.channel("uplink", stamp(0, R)) for each in (net, twin))
    with torch.inference_mode():
        play(net, channel, range(10))
        saved = net.state_dict()
    expected = play(net, channel, range(10, 25))
    with torch.inference_mode():
        twin.load_state_dict(saved)
    assert_same(play(twin, twin_channel, range(10, 25)), expected)


def test_a_network_saved_by_release_0_2_0_goes_on_with_its_payloads(assert_same):
    """The file holds that release's `state_dict` after 9 steps, and what its channels gave in the next 15."""
    saved = {
        key: torch.from_numpy(x) for key, x in np.load(Path(__file__).with_name("released_0.2.0.npz")).items()
    }
    config = NRConfig(downlink=True, control_step_ms=20, queue_depth=4)
    net = SceneNetwork(NetModule("L2-legacy", 2, R, "cpu", config, messages=True), uplink_period_steps=2)
    value = torch.arange(1.0, 1 + 2 * R).view(2, R)
    channels = [
        net.channel("uplink", value, size_bytes=20_000),
        net.channel("uplink", value, robots=1),
        net.channel("downlink", value, size_bytes=30_000),
        net.channel("downlink", value, hold=False),
    ]
    expected = saved.pop("after")
    net.load_state_dict(saved)
    for t, row in enumerate(expected, 9):
        assert_same(torch.stack([channel(10.0 * t + value) for channel in channels]), row)
        net.step(torch.full((2, R, 3), 8.0))


def offloaded(**options):
    streams = StreamConfig("joints", size_bytes=40), StreamConfig("obs", size_bytes=1)
    streams += (StreamConfig("action", direction="downlink", size_bytes=1),)
    config = Link.configure(NRConfig(delay=JITTER, streams=streams), 100, EdgeConfig(workers=2))
    module = NetModule("L0", E, R, "cpu", config, seed=7, messages=True)
    return SceneNetwork(module, measured_streams=("obs", "action"), **options)


def test_streams_chunks_and_the_edge_are_saved_and_measured(assert_same):
    def opened():
        net = offloaded(action_chunk=4)
        net.channel("uplink", stamp(0, R))
        up, down = (
            net.channel("uplink", stamp(0), robots=1, stream="joints"),
            net.channel("downlink", stamp(0, R)),
        )
        return net, lambda value: torch.cat([up(value[:, 0])[:, None], down(torch.stack([value] * 4, 1))], 1)

    (net, channel), (twin, twin_channel) = opened(), opened()
    play(net, channel, range(10))
    twin.load_state_dict(net.state_dict())
    assert_same(play(twin, twin_channel, range(10, 25)), play(net, channel, range(10, 25)))
    assert_same(twin.report(), net.report())
    assert net.report()["round_trip_s"].any() and 0 < net.reset()["Network/action/delivered_fraction"] < 1


def test_a_stream_that_does_not_fit_is_refused():
    net = offloaded()
    for call, message in [
        (lambda: net.channel("uplink", stamp(0, R), stream="joint"), "Did you mean 'joints'"),
        (lambda: net.channel("uplink", stamp(0, R), stream="action"), "direction='uplink'"),
        (lambda: net.channel("uplink", stamp(0, R), stream="joints", size_bytes=9), "has size_bytes"),
        (lambda: net.step(poses()), "stream 'obs' has no size"),
        (lambda: offloaded(downlink_period_steps=2), "downlink_period_steps would be ignored"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_refused_calls_change_nothing(assert_same):
    net = build()
    channel = net.channel("uplink", stamp(0, R))
    for options, message in [
        ({"example": stamp(0, 4)}, r"shape \[5, 4\].*multiple of its 3 robots"),
        ({"robots": R}, "robot is 3"),
        ({"size_bytes": 0}, "size_bytes is 0"),
        ({"size_bytes": 2**24}, "size of one uplink message"),
        ({"direction": "up"}, "direction is 'up'"),
    ]:
        with pytest.raises(ValueError, match=message):
            net.channel(**{"direction": "uplink", "example": stamp(0, R)} | options)
    play(net, channel, range(6))
    before, smaller = net.state_dict(), build(num_envs=2)
    smaller.channel("uplink", torch.zeros(2, R))
    for call, message in [
        (lambda: net.step(poses()[:2]), "poses has shape"),
        (lambda: net.step(poses(), send=torch.ones(E, R, dtype=torch.int32)), "already carries"),
        (lambda: channel(stamp(0, 2 * R)), r"shape \[5, 6\], expected \[5, 3\]"),
        (lambda: net.reset([E]), "env_ids has 5"),
        (lambda: net.reset(seed=-1), "seed is -1"),
        (lambda: net.output("age"), "expected one of feats"),
        (lambda: net.load_state_dict(build().state_dict()), "only one side has uplink"),
        (lambda: net.load_state_dict(smaller.state_dict()), r"shape \[2, 3, 4\], expected"),
        (lambda: net.load_state_dict(before | {"format": torch.tensor(2)}), "format 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_same(net.state_dict(), before)


def test_importing_loads_neither_isaac_lab_nor_rsl_rl():
    code = (
        "import sys; from net_isaac import *; NetModule; assert not {'isaaclab', 'rsl_rl'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.skipif(find_spec("isaaclab") is not None, reason="Isaac Lab is installed")
@pytest.mark.parametrize(
    "name", ["NetworkCfg", "NetworkStepCfg", "UplinkObservationCfg", "DownlinkActionCfg"]
)
def test_a_part_that_needs_isaac_lab_says_how_to_install_it(name):
    with pytest.raises(ModuleNotFoundError, match=f"{name} needs Isaac Lab 3.0: `pip install isaaclab"):
        getattr(net_isaac, name)


@pytest.mark.parametrize("level", ["oracle", "OFF"])
def test_an_ideal_level_in_any_letter_case_passes_values_at_once(level):
    module = NetModule(level, 2, R, "cpu", NRConfig(downlink=True), messages=True)
    down = SceneNetwork(module).channel("downlink", torch.zeros(2, R))
    assert (down(torch.ones(2, R)) == 1).all()
