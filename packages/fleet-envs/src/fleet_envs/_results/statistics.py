"""The figures of evaluated episodes. Messages of one episode depend on each other, so episodes are the
samples of every interval."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from fleet_envs._results.episodes import FATES, DirectionLog, Episodes

QUANTILES = {"delay_p50_s": 0.5, "delay_p95_s": 0.95, "delay_p99_s": 0.99}
DROPS = ("refused", "expired", "lost")
RESAMPLES = 2000
_GRID = np.linspace(0, 1, 2001)  # the pooled quantiles on which resampled ones are found


class Estimate(NamedTuple):
    """A figure and its 95% confidence interval, which one sample alone does not give."""

    value: float
    low: float | None = None
    high: float | None = None


def mean_of(samples: np.ndarray) -> Estimate:
    """With Student's interval."""
    mean = float(samples.mean(dtype=np.float64))
    if samples.size < 2:
        return Estimate(mean)
    half = float(stdtrit(samples.size - 1, 0.975)) * _standard_error(samples)
    return Estimate(mean, mean - half, mean + half)


def share_of(part: np.ndarray, whole: np.ndarray) -> Estimate:
    """The ratio of two sums over episodes [E], with a bootstrap interval."""
    weights = _resamples(whole > 0)
    return _bootstrapped(part.sum() / whole.sum(), (weights @ part) / (weights @ whole))


def quantiles_of(values: np.ndarray, episode_ids: np.ndarray, episodes: int) -> dict[str, Estimate]:
    """`QUANTILES` of the values [N] of all episodes together, with bootstrap intervals."""
    grid = np.quantile(values, _GRID, method="inverted_cdf")
    cells = episode_ids.astype(np.int64) * grid.size + np.searchsorted(grid, values)
    within = np.bincount(cells, minlength=episodes * grid.size).reshape(episodes, -1).cumsum(1)
    resampled = _resamples(within[:, -1] > 0) @ within.astype(float)
    return {
        name: _bootstrapped(value, grid[(resampled < share * resampled[:, -1:]).sum(1)])
        for (name, share), value in zip(
            QUANTILES.items(), np.quantile(values, list(QUANTILES.values())), strict=True
        )
    }


def direction_estimates(log: DirectionLog) -> dict[str, Estimate]:
    """Delay quantiles if a message arrived, the mean age, and each fate's share if one was offered."""
    counts, episodes = log.counts, log.aoi_s.shape[1]
    estimates = quantiles_of(log.delays_s, log.delay_episodes, episodes) if log.delays_s.size else {}
    estimates["aoi_mean_s"] = mean_of(log.aoi_s.mean((0, 2), dtype=np.float64))
    if counts["offered"].any():
        fates = {"dropped": np.sum([counts[fate] for fate in DROPS], 0)} | counts
        offered = fates.pop("offered")
        estimates |= {f"{fate}_share": share_of(n, offered) for fate, n in fates.items()}
    return estimates


def summary(episodes: Episodes) -> dict[str, Any]:
    """The main figures without intervals, ready for JSON. One that does not exist is left out."""
    figures: dict[str, Any] = {"episodes": episodes.returns.size}
    for name, samples in (("return", episodes.returns), ("headline", episodes.headlines)):
        figures[name] = float(samples.mean())
        if samples.size > 1:
            figures[f"{name}_sem"] = _standard_error(samples)
    for log in episodes.logs.values():
        prefix = log.prefix
        if log.delays_s.size:
            median_s, p95_s = np.quantile(log.delays_s, [0.5, 0.95]).tolist()
            figures |= {f"{prefix}delay_median_s": median_s, f"{prefix}delay_p95_s": p95_s}
        figures[f"{prefix}aoi_mean_s"] = float(log.aoi_s.mean(dtype=np.float64))
        figures[f"{prefix}messages"] = {fate: int(count.sum()) for fate, count in log.counts.items()}
    if episodes.edge:
        figures["edge/requests"] = edge_requests(episodes.edge)
    return figures


def edge_requests(counts: dict[str, np.ndarray]) -> dict[str, int]:
    """What became of the requests that reached the edge."""
    return {fate: int(counts[fate].sum()) for fate in FATES if fate in counts}


def edge_estimates(counts: dict[str, np.ndarray]) -> dict[str, Estimate]:
    """The share of those requests that was answered, and their mean wait for a worker."""
    estimates = {}
    if counts["offered"].any():
        estimates["answered_share"] = share_of(counts["delivered"], counts["offered"])
    if counts["delivered"].any():
        estimates["wait_mean_s"] = share_of(counts["wait_s"], counts["delivered"])
    return estimates


def _standard_error(samples: np.ndarray) -> float:
    return float(samples.std(ddof=1)) / math.sqrt(samples.size)


def _resamples(has_data: np.ndarray) -> np.ndarray:
    """How often each episode [E] is drawn in each resample that holds any data. None of one episode."""
    count = has_data.size
    weights = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES * (count > 1))
    return weights[weights @ has_data > 0].astype(float)


def _bootstrapped(value: float, resampled: np.ndarray) -> Estimate:
    if not resampled.size:
        return Estimate(float(value))
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return Estimate(float(value), min(low, float(value)), max(high, float(value)))
