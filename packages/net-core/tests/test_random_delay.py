"""L0 against the laws that it draws from, and its rate limit against a queue worked out by hand."""

import math
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.linalg import expm

from net_core import DelayConfig, NetModule, NRConfig, queue_depth_for

ENVS, ROBOTS = 25, 8


def config_of(step_ms=10, depth=16, **delay):
    return NRConfig(control_step_ms=step_ms, queue_depth=depth, downlink=True, delay=DelayConfig(**delay))


def delays_ms(net, sizes, rest=0, prefix=""):
    """[steps, links], by capture step; NaN where nothing arrived. `sizes` is [steps] or [steps, links]."""
    shape = net.num_envs, net.num_robots
    delays = np.full((len(sizes), math.prod(shape)), np.nan)
    for size in [*sizes, *[0] * rest]:
        sent = torch.as_tensor(size).expand(delays.shape[1]).reshape(shape)
        out = net.step(None, snr_db=torch.zeros(shape), **{f"{prefix}send_bytes": sent})
        captures, seconds = (out[prefix + name].flatten(0, 1).numpy() for name in ("msg_cap", "msg_delay_s"))
        link, place = np.nonzero(seconds >= 0)
        delays[captures[link, place], link] = seconds[link, place] * 1000
    return delays


def build(config, envs=ENVS, robots=ROBOTS):
    return NetModule("L0", envs, robots, "cpu", config, messages=True)


def correlation(values, lag):
    return np.corrcoef(values[:-lag].ravel(), values[lag:].ravel())[0, 1]


def test_delays_are_log_normal_and_a_lost_message_leaves_at_once():
    net = build(config_of(100, median_ms=80, log_sigma=0.7, loss=0.25), 500, 20)
    delays_ms(net, [1])
    assert net.counters()["lost"].sum() == pytest.approx(2500, abs=130)
    net = build(net.config, 500, 20)
    delays = delays_ms(net, [1], rest=19)
    assert stats.kstest(delays[delays >= 0], stats.lognorm(0.7, scale=80).cdf).pvalue > 0.01


@pytest.mark.parametrize("more", [{}, {"rate_mbps": 1}, {"burst_ms": 20}], ids=str)
@pytest.mark.parametrize("loss", [0.1, 0.2, 0.9, 1])
def test_a_heartbeat_loses_what_it_is_told_to(loss, more):
    net = build(config_of(loss=loss, **more))
    assert np.isnan(delays_ms(net, [100] * 300, rest=20)).mean() == pytest.approx(loss, abs=0.01)
    assert not net.counters()["refused"].any()


@pytest.mark.parametrize(("step_ms", "every", "more"), [(10, 1, {}), (5, 4, {}), (10, 1, {"rate_mbps": 1e3})])
def test_the_delay_forgets_in_network_time_and_keeps_its_law(step_ms, every, more):
    net = build(config_of(step_ms, median_ms=3, log_sigma=0.4, correlation_ms=50, **more), 100)
    logs = np.log(delays_ms(net, [int(t % every == 0) for t in range(200)], rest=9)[::every])
    for lag in (1, 2, 5):
        assert correlation(logs, lag) == pytest.approx(math.exp(-lag * every * step_ms / 50), abs=0.025)
    for column in (logs[0], logs[-1]):
        assert stats.kstest(column, stats.norm(math.log(3), 0.4).cdf).pvalue > 0.01


def test_a_long_memory_keeps_its_rate_of_change():
    logs = np.log(delays_ms(build(config_of(1, median_ms=0.5, correlation_ms=1000), 100), [1] * 40, rest=9))
    assert np.diff(logs, axis=0).var() == pytest.approx(2 * 0.5**2 / 1000, rel=0.05)


@pytest.mark.parametrize("step_ms", [2, 20])
@pytest.mark.parametrize("prefix", ["", "dl_"])
def test_losses_come_in_bursts_of_network_time(step_ms, prefix):
    net = build(config_of(step_ms, median_ms=1, loss=0.2, burst_ms=40), 200)
    lost = np.isnan(delays_ms(net, [1] * 250, rest=9, prefix=prefix))
    assert lost[0].mean() == pytest.approx(0.2, abs=0.03) and lost.mean() == pytest.approx(0.2, abs=0.012)
    leaving = 1 / 40
    entering = leaving * 0.2 / 0.8
    chain = expm(np.array([[-entering, entering], [leaving, -leaving]]) * step_ms)
    assert (~lost[1:][lost[:-1]]).mean() == pytest.approx(chain[1, 0], rel=0.04)
    assert lost[1:][~lost[:-1]].mean() == pytest.approx(chain[0, 1], rel=0.04)


def test_no_memory_is_the_same_as_none():
    plain, zero = (
        delays_ms(build(config_of(loss=0.3, **more)), [1] * 30)
        for more in ({}, {"burst_ms": 0, "correlation_ms": 0})
    )
    np.testing.assert_allclose(zero, plain, atol=0.002)


@pytest.mark.parametrize(("rate_mbps", "most_bytes"), [(0.0123, 25), (2, 4500), (700, 1_500_000)])
@pytest.mark.parametrize("step_ms", [10, 1000 / 60])
def test_the_rate_limit_follows_lindleys_recursion(step_ms, rate_mbps, most_bytes):
    sizes = np.random.default_rng(0).integers(0, most_bytes, (100, 12))
    net = build(config_of(step_ms, 64, median_ms=7, log_sigma=0, rate_mbps=rate_mbps), 3, 4)
    expected, waits_ms = np.zeros(sizes.shape), np.zeros(12)
    for t, size in enumerate(sizes):
        waits_ms = np.maximum(waits_ms - step_ms, 0) + size * 8e-3 / rate_mbps
        expected[t] = np.where(size > 0, waits_ms + 7, np.nan)
    np.testing.assert_allclose(delays_ms(net, sizes, rest=30), expected, atol=0.01)


def test_messages_that_leave_in_one_step_draw_their_own_delays():
    delays = delays_ms(build(config_of(rate_mbps=1)), [4000, 1, 1], rest=30)
    assert abs(correlation(delays[1:], 1)) < 0.2


def test_keep_newest_replaces_what_waits_for_the_rate_limit():
    config = replace(config_of(log_sigma=0, rate_mbps=1), queue_policy="keep_newest")
    delays = delays_ms(build(config, 1, 1), [4000] * 3, rest=9)
    np.testing.assert_allclose(delays[:, 0], [32 + 5, np.nan, 64 - 20 + 5], atol=0.002)


def test_the_new_parameters_differ_by_environment():
    net = build(config_of(log_sigma=0, rate_mbps=1, burst_ms=0, correlation_ms=0), 3, 1)
    net.randomize(rate_mbps=torch.tensor([1.0, 2.0, 8.0]), burst_ms=(5, 9), correlation_ms=30)
    np.testing.assert_allclose(delays_ms(net, [1000], rest=2)[0], [13, 9, 6], atol=0.002)


def test_a_queue_that_the_delay_fills_warns_with_a_depth_that_is_enough():
    with pytest.warns(UserWarning, match=r"about 33 messages.*queue_depth is 16.*Set queue_depth=52") as seen:
        build(config_of(median_ms=300))
    assert seen[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        net = build(config_of(depth=52, median_ms=300))
        NetModule("L0DR", 1, 1, "cpu", NRConfig(control_step_ms=10))
    assert np.isnan(delays_ms(net, [100] * 300, rest=200)).mean() < 0.001
    with pytest.warns(UserWarning, match="Send less often"):
        build(config_of(median_ms=1500))


@pytest.mark.parametrize(("median_ms", "depth"), [(300, 31), (295, 30), (5, 16), (5000, 64)])
def test_the_depth_for_a_fixed_delay_is_the_least_that_refuses_nothing(median_ms, depth):
    assert queue_depth_for("l0", config_of(median_ms=median_ms, log_sigma=0)) == depth
    for places in (depth - 1, depth) if 16 < depth < 64 else ():
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            net = build(config_of(depth=places, median_ms=median_ms, log_sigma=0), 1, 1)
        delays_ms(net, [1] * 50)
        assert net.counters()["refused"].any() == bool(seen) == (places < depth)


@pytest.mark.parametrize("robots", [6, 33])
@pytest.mark.parametrize("rate_mbps", [None, (0.5, 8)], ids=["unlimited", "limited"])
def test_backends_agree(compare, rate_mbps, robots):
    delay = DelayConfig(median_ms=9, loss=(0, 0.5), rate_mbps=rate_mbps, correlation_ms=30, burst_ms=(0, 50))
    config = replace(config_of(1000 / 120, 4), msg_sizes=(300, 5000), timeout_ms=120, delay=delay)
    config = replace(config, queue_policy="fifo" if robots == 6 else "keep_newest")
    compare("L0", config, robots, steps=150)
