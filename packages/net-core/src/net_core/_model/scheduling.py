"""Picks one robot in each environment."""

from net_core._lanes import Machine, Value, to_bits, where

_ROBOT_BITS = 1023


def best(k: Machine, metric: Value, eligible: Value) -> Value:
    """Whether this is the eligible robot with the largest `metric`, a positive float.

    The index replaces the metric's last ten bits, so one integer maximum finds both, and ties go to the
    lowest index.
    """
    rank = (to_bits(metric) | _ROBOT_BITS) ^ k.robot
    return rank == k.max(where(eligible, rank, 0))
