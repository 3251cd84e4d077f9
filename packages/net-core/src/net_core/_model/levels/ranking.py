"""Picks one robot in each environment."""

from net_core._lanes import Machine, Value, to_bits, where

_ROBOT_BITS = 1023


def rank(k: Machine, metric: Value) -> Value:
    """A positive float with the index in its last ten bits, so that ties go to the lowest index."""
    return (to_bits(metric) | _ROBOT_BITS) ^ k.robot


def best(k: Machine, metric: Value, eligible: Value) -> Value:
    """Whether this is the eligible robot with the largest `metric`. One integer maximum finds it."""
    own = rank(k, metric)
    return own == k.max(where(eligible, own, 0))


def shuffled(index: Value, draw: Value) -> Value:
    """A random permutation of 0 to 1023. A linear one would favour the first and the last of a few."""
    for bits in (draw, draw >> 14):
        index = (index * (bits | 1) + (bits >> 8)) & 1023
        index ^= index >> 5
    return index
