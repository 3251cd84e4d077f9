"""TRACE against its log, and against a link that is worked out microsecond by microsecond."""

from dataclasses import replace

import numpy as np
import pytest
import synthetic_ping
import torch

from net_core import (
    EdgeConfig,
    NetModule,
    NRConfig,
    Playback,
    StreamConfig,
    Trace,
    load_config,
    queue_depth_for,
)
from net_core._lanes.backends.llvm_source import function_source
from net_core._lanes.backends.triton_source import Tiling, kernel_source
from net_core._model.spec import make_spec

CONFIG = NRConfig(control_step_ms=20, downlink=True)
UNEVEN = Trace(
    interval_s=[0.003, 0.05, 0.0111, 0.03, 0.007],
    delay_ms=[1, 47.5, np.nan, 3, 12],
    rate_mbps=[40, 1.5, 2, 0, 9],
    dl_rate_mbps=[0, 3, 3, 0.5, 20],
)


def build(trace, envs=4, robots=3, check=True, **settings):
    config = replace(CONFIG, trace=trace, **settings)
    return NetModule("TRACE", envs, robots, "cpu", config, messages=True, check=check)


def delays_ms(net, steps, size_bytes=100):
    """[2, steps, robots] of the uplink's and the downlink's message of each step. NaN did not arrive."""
    shape = net.num_envs, net.num_robots
    sizes, found = (
        torch.full(shape, size_bytes, dtype=torch.int32),
        np.full((2, steps, np.prod(shape)), np.nan),
    )
    for step in range(steps + 15):
        sent = sizes * (step < steps)
        out = net.step(torch.zeros(*shape, 3), send_bytes=sent, dl_send_bytes=sent)
        for side, prefix in zip(found, ("", "dl_"), strict=True):
            captures, delays_s = (out[prefix + x].flatten(0, 1).numpy() for x in ("msg_cap", "msg_delay_s"))
            robot, place = np.nonzero(np.isfinite(delays_s))
            side[captures[robot, place], robot] = delays_s[robot, place] * 1000
    return found


def places_us(net):
    """Where each robot is in a trace that has no equal neighbours."""
    state, ends_us = net.state_dict(), (net.config.trace.interval_s.cumsum() * 1e6).round().astype(int)
    sample, left_us = (
        state[f"uplink.{x}"].flatten().numpy() for x in ("trace_sample", "trace_sample_end_us")
    )
    return ends_us[sample] - left_us


def figures(delay_ms, lag=1):
    pairs = np.stack([delay_ms[:-lag].ravel(), delay_ms[lag:].ravel()])
    correlation = np.corrcoef(pairs[:, np.isfinite(pairs).all(0)])[0, 1]
    return *np.nanquantile(delay_ms, [0.5, 0.99]), np.isnan(delay_ms).mean(), correlation


@pytest.mark.parametrize(("step_ms", "lag"), [(50, 1), (10, 5)])
def test_a_replayed_log_keeps_its_median_tail_loss_and_correlation(tmp_path, step_ms, lag):
    truth_ms = synthetic_ping.round_trips_ms(3000, seed=1)
    (tmp_path / "ping.log").write_text(synthetic_ping.log(truth_ms))
    net = build(Trace.load(tmp_path / "ping.log"), 256, 16, control_step_ms=step_ms)
    for replayed_ms in delays_ms(net, 200):
        assert figures(replayed_ms, lag) == pytest.approx(figures(truth_ms / 2), rel=0.1)
    assert net.counters()["refused"].sum() == net.counters()["expired"].sum() == 0


@pytest.mark.parametrize("size_bytes", [40, 3000])
@pytest.mark.parametrize("limited", [False, True])
def test_each_message_leaves_when_the_capacity_has_carried_it_and_takes_that_samples_delay(
    limited, size_bytes
):
    trace, steps = UNEVEN if limited else replace(UNEVEN, rate_mbps=None, dl_rate_mbps=None), 20
    net = build(trace)
    found_ms = delays_ms(net, steps, size_bytes)
    sample_at = np.repeat(np.arange(5), (trace.interval_s * 1e6).round().astype(int))
    for robot, place_us in enumerate(places_us(net)):
        samples = sample_at[(place_us - (steps + 15) * 20_000 + np.arange(700_000)) % len(sample_at)]
        for side_ms, rate_mbps in zip(found_ms, (trace.rate_mbps, trace.dl_rate_mbps), strict=True):
            carried = np.append(
                0, (rate_mbps[samples] / 8 if limited else 1e6 + 0 * samples).cumsum(dtype=float)
            )
            needed, expected_ms = 0, []
            for sent_us in range(0, steps * 20_000, 20_000):
                needed = max(needed, carried[sent_us]) + size_bytes
                left_us = np.searchsorted(carried, needed - 1e-6) - 1
                expected_ms.append((left_us - sent_us) / 1000 + trace.delay_ms[samples[left_us]])
            expected_ms = np.where(np.isinf(expected_ms), np.nan, expected_ms)
            np.testing.assert_allclose(side_ms[:, robot], expected_ms, atol=0.002)
    assert net.counters()["lost"].sum() == np.isnan(found_ms[0]).sum() > 0


def test_starts_are_uniform_in_time_and_drawn_anew_at_a_reset():
    net = build(Trace(interval_s=[5000, 0.001, 2000, 3000], delay_ms=[1, 2, 3, 4]), 256, 16)
    first_ms = delays_ms(net, 1)[0, 0]
    assert [np.mean(first_ms == ms) for ms in (1, 2, 3, 4)] == pytest.approx([0.5, 0, 0.2, 0.3], abs=0.025)
    net = build(UNEVEN, 256, 16)
    delays_ms(net, 1)
    first_us = places_us(net)
    assert np.sort(first_us) == pytest.approx(np.linspace(0, 101_100, 4096), abs=2500)
    net.reset()
    delays_ms(net, 1)
    assert abs(np.corrcoef(first_us, places_us(net))[0, 1]) < 0.05


def test_the_place_follows_time_whatever_the_control_period_and_the_traffic():
    slow, fast = build(UNEVEN, control_step_ms=100), build(UNEVEN, check=False, control_step_ms=4)
    delays_ms(slow, 1, size_bytes=50_000)
    for _ in range(16 * 25):
        fast.step(torch.full((4, 3, 3), torch.nan))
    assert (places_us(slow) == places_us(fast)).all()


def test_a_request_and_its_reply_take_the_logs_round_trip_and_urgent_streams_go_first(compare):
    streams = (
        StreamConfig("request", size_bytes=100, rate_hz=70, priority=0),
        StreamConfig("reply", direction="downlink", size_bytes=100),
    )
    edge = EdgeConfig(request="request", reply="reply", latency_ms=3, workers=8)
    net = build(Trace(delay_ms=15 / 2, rate_mbps=0.8), streams=streams, edge=edge)
    found_s = []
    for _ in range(30):  # the unnamed stream offers ten times the capacity
        out = net.step(torch.zeros(4, 3, 3), send_bytes=torch.full((4, 3), 20_000, dtype=torch.int32))
        found_s += out["reply/msg_delay_s"][out["reply/msg_delay_s"].isfinite()].tolist()
    assert len(found_s) > 12 * 38 and found_s == pytest.approx(
        [0.015 + 0.003 + 2 * 0.001] * len(found_s), abs=2e-5
    )
    compare("TRACE", replace(net.config, trace=UNEVEN), 3, steps=30)


def test_every_trace_shares_one_kernel():
    long = Trace(interval_s=60, delay_ms=np.arange(999))
    programs = [make_spec("TRACE", replace(CONFIG, trace=x), True).program for x in (UNEVEN, Trace(), long)]
    assert len({(function_source(x), kernel_source(x, 16, Tiling(2, 16, 1, 128))) for x in programs}) == 1


def test_checkpoints_and_recordings_need_the_log_no_longer(tmp_path, assert_same_bits):
    (tmp_path / "ping.log").write_text(synthetic_ping.log(synthetic_ping.round_trips_ms(50, seed=0)))
    (tmp_path / "net.toml").write_text('trace = "ping.log"')
    net = build(load_config(tmp_path / "net.toml").trace)
    (tmp_path / "ping.log").unlink()
    inputs = torch.zeros(4, 3, 3), torch.ones(4, 3, dtype=torch.int32)
    with net.record(tmp_path / "run.rec"):
        delays_ms(net, 3)
    net.save(tmp_path / "run.ckpt")
    resumed = NetModule.from_checkpoint(tmp_path / "run.ckpt", "cpu")
    assert resumed.config == net.config == Playback(tmp_path / "run.rec").engine.config
    for _ in range(10):
        assert_same_bits(resumed.step(*inputs), net.step(*inputs))
    with pytest.raises(ValueError, match=r"trace\.interval_s"):
        build(UNEVEN).load(tmp_path / "run.ckpt")


def test_the_queue_must_hold_the_traces_delays():
    trace = Trace(delay_ms=[500, 500, np.nan, 610])
    with pytest.warns(UserWarning, match="about 25 messages under way.* queue_depth=31"):
        build(trace)
    assert queue_depth_for("TRACE", replace(CONFIG, trace=trace)) == 31


def test_the_level_and_the_trace_need_each_other():
    with pytest.raises(ValueError, match=r"TRACE needs a measurement.*Trace\.load"):
        build(None)
    with pytest.raises(ValueError, match="would ignore trace"):
        NetModule("L0", 1, 1, "cpu", NRConfig(trace=UNEVEN))
