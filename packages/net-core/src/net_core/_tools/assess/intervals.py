"""Intervals for the late share of messages that are correlated within an episode, and independent across."""

import math

import numpy as np

# The 5% of error are shared as in a Haybittle-Peto trial: all early looks together take a tenth.
EARLY_ALPHA, FINAL_ALPHA = 0.005, 0.045
PRECISION = 0.05  # the half-width of an interval, over the late share, at which a run may stop


def alpha_of_look(look: int) -> float:
    """Of look 1, 2, ... These sum to `EARLY_ALPHA`, however many there are."""
    return EARLY_ALPHA / (look * (look + 1))


def late_interval(
    late: np.ndarray, messages: np.ndarray, robot_episodes: int, alpha: float = FINAL_ALPHA
) -> tuple[float, float]:
    """The interval of sum(late) / sum(messages), from these counts in independent units.

    It is Wilson's, for as many independent messages as would vary as the units do. Few misses, or none, say
    nothing of how they bunch. So it always allows for robots that miss a whole episode, and are too rare to
    have shown up in so many `robot_episodes`.
    """
    units, total = len(messages), messages.sum()
    if units < 2 or not total:
        return 0.0, 1.0
    share = late.sum() / total
    squares = (late - share * messages) ** 2
    size, freedom = total, units - 1.0
    if squares.sum() > 1e-6:
        size = share * (1 - share) * total**2 / squares.sum() * (units - 1) / units
        # Satterthwaite's degrees of freedom: a variance that a few units make up is itself unsure.
        scatter = ((squares - squares.mean()) ** 2).sum()
        freedom = min(freedom, 2 + 2 * squares.sum() ** 2 / max(scatter, 1e-12))
    spread = student_quantile(alpha, freedom) ** 2 / size
    centre, reach = share + spread / 2, math.sqrt(spread * (share * (1 - share) + spread / 4))
    low, high = (centre - reach) / (1 + spread), (centre + reach) / (1 + spread)
    unseen = 1 - (alpha / 2) ** (1 / max(robot_episodes, 1))
    return float(min(low, 1 - unseen)) if share else 0.0, float(max(high, unseen)) if share < 1 else 1.0


def student_quantile(alpha: float, freedom: float) -> float:
    """The t that Student's |T| exceeds with probability `alpha`. The angle of T has the density cosⁿ⁻¹."""
    angles = np.linspace(min(math.pi / 2, 12 / math.sqrt(freedom)), 0, 4001)
    beyond = np.concatenate([[0], (np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)).cumsum()])
    return math.sqrt(freedom) * math.tan(np.interp(alpha, beyond / beyond[-1], angles))


def judgement(interval: tuple[float, float], on_time_target: float) -> str:
    low, high = interval
    return "met" if high <= 1 - on_time_target else "missed" if low > 1 - on_time_target else "undecided"
