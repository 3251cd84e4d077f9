import numpy as np
import pytest
from scipy import stats

from fleet_envs._results.episodes import FATES, Recorder
from fleet_envs._results.statistics import Estimate, mean_of, quantiles_of, share_of
from fleet_envs.tasks._protocol import Scene


def test_a_mean_has_students_interval():
    samples = np.random.default_rng(0).normal(size=5)
    expected = stats.ttest_1samp(samples, 0).confidence_interval()
    assert mean_of(samples) == pytest.approx((samples.mean(), *expected))
    assert mean_of(samples[:1]) == Estimate(samples[0], None, None)


def test_quantiles_and_shares_have_the_intervals_of_scipys_bootstrap_over_episodes():
    rng = np.random.default_rng(0)
    sizes = rng.integers(20, 60, 24)
    episodes = [rng.lognormal(rng.normal(), 0.1, size) for size in sizes]  # alike within an episode
    late = np.array([(delays > 1.5).sum() for delays in episodes])
    median = quantiles_of(np.concatenate(episodes), np.repeat(np.arange(24), sizes), 24)["delay_p50_s"]
    for got, statistic in (
        (median, lambda ids: np.median(np.concatenate([episodes[i] for i in ids]))),
        (share_of(late, sizes), lambda ids: late[ids].sum() / sizes[ids].sum()),
    ):
        expected = stats.bootstrap([np.arange(24)], statistic, n_resamples=3000, method="percentile", rng=1)
        assert got.value == pytest.approx(statistic(np.arange(24)))
        low, high = expected.confidence_interval
        assert got[1:] == pytest.approx((low, high), abs=0.08 * (high - low))


def test_episodes_without_messages_do_not_spoil_an_interval():
    assert share_of(np.array([0, 1, 0]), np.array([0, 4, 0])) == (0.25, 0.25, 0.25)
    assert quantiles_of(np.array([2.0]), np.array([1]), 3)["delay_p99_s"] == (2, 2, 2)
    assert quantiles_of(np.array([2.0]), np.array([0]), 1)["delay_p99_s"] == (2, None, None)


def test_batches_join_into_the_wanted_episodes():
    recorder, steps, robots = Recorder(3, {"uplink": ""}), 4, 5
    for batch in ([10.0, 11.0], [12.0, 13.0]):
        value = np.tile(batch, (steps, 1))
        delay_s = np.full((steps, 2, robots, 6), np.nan)
        delay_s[1, :, 2, 3] = batch
        first = {f"first:{name}": value for name in (*Scene._fields, "position_m", "sinr_db", "queue_len")}
        aoi_s = value[..., None].repeat(robots, -1)
        recorder.add({"reward": value, "headline": value, "aoi_s": aoi_s, "msg_delay_s": delay_s, **first})
        recorder.end_batch(dict.fromkeys(FATES, aoi_s[0]))
    episodes = recorder.episodes()
    log = episodes.logs["uplink"]
    for got in (
        episodes.returns / steps,
        episodes.headlines,
        log.counts["lost"] / robots,
        log.aoi_s[3, :, 4],
    ):
        assert got.tolist() == [10, 11, 12]
    assert (log.delays_s - log.delay_episodes).tolist() == [10] * 3 and len(episodes.position_m) == steps
