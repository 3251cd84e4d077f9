"""The intervals of `assess`, on counts whose true share is known."""

import numpy as np
import pytest

from net_core._tools.assess.intervals import alpha_of_look, judgement, late_interval, student_quantile

MESSAGES, ROBOTS = 5000, 10  # in each episode
LAWS = {  # an episode's late messages, and their mean
    "independent": (lambda random, n: random.binomial(MESSAGES, 0.05, n), 250),
    "in bursts": (lambda random, n: 50 * random.poisson(1, n), 50),
    "log-normal": (lambda random, n: random.poisson(100 * np.exp(random.normal(-0.5, 1, n))), 100),
}


def interval(late, **options):
    return late_interval(
        late.astype(float), np.full(len(late), float(MESSAGES)), len(late) * ROBOTS, **options
    )


@pytest.mark.parametrize(
    ("alpha", "freedom", "tabulated"),
    [(0.05, 1, 12.706), (0.05, 10, 2.228), (0.001, 30, 3.646), (0.05, 1e6, 1.96)],
)
def test_students_quantiles_are_those_of_the_tables(alpha, freedom, tabulated):
    assert student_quantile(alpha, freedom) == pytest.approx(tabulated, abs=1e-3)


@pytest.mark.parametrize("law", LAWS)
def test_about_95_in_100_cover_the_true_share(law):
    (draw, mean), random = LAWS[law], np.random.default_rng(0)
    intervals = [interval(draw(random, 128)) for _ in range(1000)]
    assert 0.93 < np.mean([low <= mean / MESSAGES <= high for low, high in intervals]) < 0.975


def test_rare_robots_that_miss_everything_are_allowed_for_before_one_is_seen():
    """One robot in 300 is in a hole, so half of all runs of 20 episodes see no miss in 100,000 messages."""
    random = np.random.default_rng(0)
    runs = [random.binomial(ROBOTS, 1 / 300, 20) * MESSAGES // ROBOTS for _ in range(300)]
    assert 100 < sum(not late.any() for late in runs) < 200
    assert np.mean([low <= 1 / 300 <= high for low, high in map(interval, runs)]) > 0.95
    assert judgement(interval(np.zeros(20)), 0.999) == "undecided"
    assert judgement(interval(np.zeros(400)), 0.999) == "met"


def test_one_episode_says_nothing():
    assert interval(np.array([3])) == (0, 1)


def test_repeated_looks_decide_a_tie_in_about_5_of_100():
    random, spent, naive = np.random.default_rng(0), [], []
    counts = [int(32 * 1.4**look) for look in range(12)]
    for _ in range(400):
        late = 50 * random.poisson(2, counts[-1])

        def decides(count, late=late, **options):
            return judgement(interval(late[:count], **options), 0.98) != "undecided"

        early = any(decides(count, alpha=alpha_of_look(n + 1)) for n, count in enumerate(counts))
        spent.append(early or decides(counts[-1]))
        naive.append(any(map(decides, counts)))
    assert np.mean(spent) < 0.07 and np.mean(naive) > 0.14
