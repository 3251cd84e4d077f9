"""Streams at every level: when they send, what they count, and who goes first."""

import pickle
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from sites import for_level
from streams import arrivals, delays_ms, run

from net_core import (
    DelayConfig,
    EdgeConfig,
    MacConfig,
    NetModule,
    NRConfig,
    StreamConfig,
    presets,
)

FATES = "delivered", "refused", "expired", "lost", "queued"


def only(**settings):
    step = {name: settings.pop(name) for name in ("control_step_ms", "delay") if name in settings}
    return NRConfig(streams=(StreamConfig("s", **{"size_bytes": 200} | settings),), **step)


def instants_us(config, steps, robots=4):
    """Each robot's captures."""
    found = arrivals(run("ORACLE", config, steps, 1, robots)[1], "s", config)
    return [np.array([us for us, sender, _ in found if sender == robot]) for robot in range(robots)]


def test_a_rate_above_the_control_rate_sends_at_its_own_instants_and_phases():
    robots = instants_us(only(rate_hz=125), 10, 200)
    assert all(len(us) == 125 and (np.diff(us) == 8000).all() for us in robots)
    assert stats.kstest([us[0] / 8000 for us in robots], "uniform").pvalue > 0.01


def test_jitter_delays_each_message_evenly_and_does_not_add_up():
    for us in instants_us(only(rate_hz=100, jitter_ms=4), 100):
        late_us = us - np.arange(len(us)) * 10_000
        assert stats.kstest((late_us - late_us.min()) / 4000, "uniform").pvalue > 0.001


def test_poisson_gaps_are_exponential():
    gaps_us = np.concatenate([np.diff(us) for us in instants_us(only(rate_hz=40, arrivals="poisson"), 300)])
    assert stats.kstest(gaps_us / 25_000, "expon").pvalue > 0.01


def sizes_bytes(steps=60, inputs=None, **settings):
    """Read off a link of one byte a microsecond. [robots, messages]"""
    delay = DelayConfig(rate_mbps=8, median_ms=0.001, log_sigma=0)
    config = only(**{"rate_hz": 20, "size_bytes": 1000} | settings, delay=delay)
    found = arrivals(run("L0", config, steps, 1, 8, **inputs or {})[1], "s", config)
    return np.array([[us - 1 for _, sender, us in found if sender == robot][:100] for robot in range(8)])


def test_sizes_spread_evenly_around_their_mean():
    assert stats.kstest((sizes_bytes(size_spread=0.3).ravel() - 700) / 600, "uniform").pvalue > 0.01


def test_key_frames_keep_the_mean_and_each_robot_has_its_own_turn():
    sizes = sizes_bytes(key_frame_every=10, key_frame_ratio=6)
    assert set(sizes.ravel()) == {667, 4000} and (sizes[:, :10] == sizes[:, 10:20]).all()
    assert sizes.mean() == pytest.approx(1000, abs=1) and len(set(sizes.argmax(1))) > 3


def test_given_sizes_are_exact_and_zero_or_false_is_silence():
    assert (sizes_bytes(inputs={"streams": {"s": 333}}, size_spread=0.5) == 333).all()
    for value in (torch.tensor([[0, 5, 0, 7]]), torch.tensor([[False, True, False, True]])):
        for config, sent in ((only(rate_hz=50), 15), (only(), 3)):
            net, _ = run("ORACLE", config, 3, 1, streams={"s": value})
            assert net.counters()["s/offered"].tolist() == [[0, sent, 0, sent]]
    assert not run("ORACLE", only(), 3)[0].counters()["s/offered"].any()


def test_rates_and_sizes_differ_by_environment():
    config = only(rate_hz=10, delay=DelayConfig(rate_mbps=8, median_ms=0.001, log_sigma=0))
    net = NetModule("L0", 3, 2, "cpu", config, messages=True)
    net.randomize(**{"s/rate_hz": torch.tensor([10, 50, 160]), "s/size_bytes": torch.tensor([100, 200, 300])})
    delays_s = torch.stack([net.step(torch.ones(3, 2, 2))["s/msg_delay_s"] for _ in range(10)])
    assert net.counters()["s/offered"][:, 0].tolist() == [10, 50, 160]
    assert (delays_s.nanmean((0, 2, 3)) * 1e6).tolist() == pytest.approx([101, 201, 301], abs=0.1)
    with pytest.raises(ValueError, match=r"s/rate_hz is 170, expected a number from 0\.01 to 160"):
        net.randomize(**{"s/rate_hz": 170})


@pytest.mark.parametrize("step_ms", [20, 1000 / 60])
def test_age_and_deadline_count_from_the_instant_of_capture(step_ms):
    config = only(
        rate_hz=15, deadline_ms=30, control_step_ms=step_ms, delay=DelayConfig(median_ms=30, log_sigma=1)
    )
    net, out = run("L0", config, 200, 1, 1)
    found = arrivals(out, "s", config)
    ends_us = (np.arange(200) + 1) * step_ms * 1000 // 1
    newest_us = [max([0, *(us for us, _, delay_us in found if us + delay_us < end_us)]) for end_us in ends_us]
    assert out["s/aoi_s"].ravel().numpy() == pytest.approx((ends_us - newest_us) / 1e6, abs=3e-6)
    assert (out["s/last_cap"].ravel().numpy() == np.array(newest_us) // (step_ms * 1000)).all()
    assert 0 < net.counters()["s/on_time"] == sum(us <= 30_000 for *_, us in found) < len(found)


def test_a_message_expires_at_its_streams_timeout():
    config = only(rate_hz=100, timeout_ms=30, delay=DelayConfig(median_ms=30, log_sigma=1))
    net, out = run("L0", config, 50)
    counts = {name: count.sum() for name, count in net.counters().items()}
    assert 29.9 < delays_ms(out, "s").max() <= 30
    assert counts["s/expired"] / counts["s/offered"] == pytest.approx(0.5, abs=0.02)


def test_a_queue_that_the_delay_alone_would_fill_warns():
    config = only(rate_hz=100, control_step_ms=20, delay=DelayConfig(median_ms=200, log_sigma=0.1))
    with pytest.warns(UserWarning, match="stream 's' has about 21 messages under way"):
        net, _ = run("L0", config, 200)
    counts = net.counters()
    assert counts["s/refused"].sum() / counts["s/offered"].sum() > 1 - 16 / 21  # by Little's law


def test_keep_newest_replaces_within_a_step_and_fifo_refuses():
    slow = DelayConfig(rate_mbps=0.016, median_ms=1, log_sigma=0)  # a message takes 100 ms
    for policy, fate, longest_ms in (("keep_newest", "expired", 112), ("fifo", "refused", 1300)):
        net, out = run("L0", only(rate_hz=100, queue_policy=policy, queue_depth=12, delay=slow), 50)
        assert (net.counters()[f"s/{fate}"] > 420).all()
        assert longest_ms * 0.8 < delays_ms(out, "s").max() < longest_ms


def offloading(rng, **settings):
    """One kernel for each level, whatever the numbers."""

    def stream(name, rate_hz, **own):
        sizes = {"size_bytes": 10 ** rng.uniform(1, 4.5), "size_spread": rng.random()}
        return StreamConfig(name, rate_hz=rate_hz, timeout_ms=rng.uniform(8, 300), **sizes, **own)

    streams = (
        stream("camera", rng.uniform(5, 60), queue_policy="keep_newest", key_frame_every=5, queue_depth=4),
        stream(
            "joints",
            rng.uniform(20, 150),
            priority=0,
            arrivals="poisson",
            deadline_ms=9,
            rlc="unacknowledged",
        ),
        stream("log", None, priority=3, queue_depth=3),
        stream("commands", None, direction="downlink", priority=1, queue_depth=5),
    )
    times = {name: rng.uniform(0, 15) for name in ("latency_ms", "item_ms", "max_wait_ms")}
    edge = EdgeConfig(request="camera", reply="commands", workers=2, batch_size=3, queue_depth=3, **times)
    mac = MacConfig(
        harq_processes=2, max_transmissions=rng.randint(1, 3), max_grants_per_slot=rng.randint(1, 6)
    )
    return NRConfig(streams=streams, edge=edge, mac=mac, queue_depth=8, **{"control_step_ms": 20} | settings)


def test_counts_balance_under_random_configs_and_resets(level, traffic):
    rng, seen = random.Random(0), set()
    for trial in range(6):
        config = offloading(rng, delay=DelayConfig(loss=0.1), control_step_ms=rng.choice([5, 20, 40]))
        net = NetModule(level, 6, 5, "cpu", for_level(level, config), seed=trial, messages=True)
        source, listed = traffic(6, 5, True, seed=trial), 0
        for _ in range(60):
            inputs = source()
            out = net.step(**inputs, streams={"log": source.uniform(6, 5) < 0.3})
            counts = net.counters()
            for prefix in ("", "dl_", "camera/", "joints/", "log/", "commands/", "edge/"):
                fates = {fate: counts[prefix + fate] for fate in FATES if prefix + fate in counts}
                assert torch.equal(counts[prefix + "offered"], sum(fates.values()).int()), prefix
                assert torch.equal(out[prefix + "queue_len"], fates["queued"].int())
                seen |= {prefix + fate for fate, count in fates.items() if count.any()}
            assert torch.equal(counts["edge/offered"], counts["camera/delivered"])
            assert torch.equal(counts["commands/offered"], counts["edge/delivered"])
            listed = listed * ~inputs["reset"][:, None] + (out["joints/msg_delay_s"] >= 0).sum(-1)
            assert torch.equal(listed, counts["joints/delivered"].long())
    expected = {
        "L2": {"joints/lost", "camera/expired", "commands/delivered"},
        "L0": {"commands/lost", "edge/refused"},
    }
    assert expected.get(level, set()) <= seen


@pytest.mark.parametrize("level", ["L0", "L1", "L2-legacy", "L2"])
def test_backends_agree(level, compare):
    delay = DelayConfig(rate_mbps=4, loss=0.1, burst_ms=20)
    outputs = compare(level, offloading(random.Random(4), delay=delay).for_level(level), 5, 40)
    assert any(out["commands/delivered"].any() for out in outputs)


@pytest.mark.parametrize("level", ["ORACLE", "L2"])
def test_the_control_period_changes_no_message(level):
    camera = StreamConfig("camera", size_bytes=9000, rate_hz=30, size_spread=0.5, jitter_ms=5)
    joints = StreamConfig("joints", size_bytes=100, rate_hz=70, priority=0, timeout_ms=9)
    commands = StreamConfig("commands", direction="downlink", size_bytes=500)
    edge = EdgeConfig(request="camera", reply="commands", batch_size=3, max_wait_ms=4, latency_ms=9)
    found = []
    for step_ms in (100, 20, 2):
        config = NRConfig(control_step_ms=step_ms, streams=(camera, joints, commands), edge=edge)
        if level == "L2":
            config = replace(config, carrier=replace(config.carrier, fading=False))
        out = run(level, config, 2000 // step_ms, 1)[1]
        found.append([arrivals(out, name, config) for name in ("joints", "commands")])
    assert found[0] == found[1] == found[2] and min(map(len, found[0])) > 200


@pytest.mark.parametrize("level", ["L0", "L1", "L2-legacy"])
def test_at_the_simpler_levels_priority_orders_a_robots_own_streams(level):
    def worst_ms(priority):
        video = StreamConfig("video", size_bytes=40_000, rate_hz=30, timeout_ms=300)
        beat = StreamConfig("beat", size_bytes=100, rate_hz=20, priority=priority)
        config = NRConfig(streams=(video, beat), delay=DelayConfig(rate_mbps=5, log_sigma=0)).for_level(level)
        net, out = run(level, config, 30)
        return (
            delays_ms(out, "beat").quantile(0.9) if (net.counters()["beat/delivered"] > 30).all() else np.inf
        )

    assert worst_ms(1) < 40 and 250 < worst_ms(2) < 450 and worst_ms(3) > 1000


def test_a_module_goes_on_after_pickling(assert_same_bits):
    net, poses = run("ORACLE", only(rate_hz=50), 2, 1, 2)[0], torch.ones(1, 2, 2)
    twin = pickle.loads(pickle.dumps(net))
    assert_same_bits(twin.step(poses), net.step(poses))
    assert_same_bits(twin.state_dict(), net.state_dict())


CAMERA, COMMANDS = (
    StreamConfig("camera", size_bytes=9),
    StreamConfig("commands", direction="downlink", size_bytes=9),
)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: NRConfig(streams=(CAMERA, CAMERA)), "two streams named 'camera'"),
        (lambda: NRConfig(streams=[StreamConfig(f"s{n}") for n in range(9)]), "up to 8"),
        (lambda: StreamConfig("a/b"), "'a/b', expected 1 to 40 letters"),
        (lambda: StreamConfig("edge"), "'edge', which is reserved"),
        (lambda: StreamConfig("a", priority=4), "in stream 'a': StreamConfig.priority is 4"),
        (lambda: StreamConfig("a", jitter_ms=1), "jitter_ms would be ignored without rate_hz"),
        (lambda: StreamConfig("a", rate_hz=100, jitter_ms=11), "within one period"),
        (lambda: only(rate_hz=161), "stream 's' sends up to 17 messages .* queue_depth is 16"),
        (lambda: only(rate_hz=(1, 30), queue_depth=2), "stream 's' sends up to 3 messages"),
        (
            lambda: NRConfig(streams=(CAMERA,), edge=EdgeConfig(request="camera", reply="camera")),
            "reply is 'camera', whose direction is 'uplink'",
        ),
        (
            lambda: NRConfig(streams=(CAMERA, COMMANDS), edge=EdgeConfig(request="camra", reply="commands")),
            "'camra'.*Did you mean 'camera'",
        ),
        (
            lambda: NRConfig(
                streams=(CAMERA, replace(COMMANDS, rate_hz=1)),
                edge=EdgeConfig(request="camera", reply="commands"),
            ),
            "'commands', which has a rate_hz",
        ),
        (lambda: presets.lena(streams=(CAMERA,)), "takes no streams"),
        (lambda: NetModule("L0", 1, 1, "cpu", only(rate_hz=1, size_bytes=None)), "'s' .* needs size_bytes"),
        (lambda: NetModule("L0", 1, 1, "cpu", only(rlc="acknowledged")), r"would ignore streams\[0\].rlc"),
    ],
)
def test_a_bad_config_is_refused_by_name(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ({"t": 1}, "'t', expected one of 's'"),
        ({"s": -1}, r"streams\['s'\] is -1"),
        ({"s": torch.tensor([[3, -1]])}, r"s/send_bytes\[0, 1\] is -1"),
        ({"s": torch.tensor([3, 1])}, "s/send_bytes has shape"),
        ({"s": torch.ones(1, 2)}, "s/send_bytes has dtype torch.float32"),
    ],
)
def test_a_bad_step_changes_nothing(streams, message, assert_same_bits):
    net, _ = run("ORACLE", only(rate_hz=50), 2, 1, 2)
    before = net.state_dict()
    with pytest.raises((ValueError, TypeError), match=message):
        net.step(torch.ones(1, 2, 2), streams=streams)
    assert_same_bits(net.state_dict(), before)
