"""The levels without a radio: ORACLE, NOCOMM, and the random delay of L0 and L0DR."""

import math

from net_core._lanes import minimum, to_int, where
from net_core._model.functions import exp2
from net_core._model.link import Link
from net_core._model.queue import NEVER_US, Arrivals


def oracle(link: Link) -> Arrivals:
    link.queue.dispatch(link.offer, 0)
    return link.settle()


def no_communication(link: Link) -> Arrivals:
    link.queue.admit(link.offer)
    return link.settle()


def random_delay(link: Link) -> Arrivals:
    """Each message draws a log-normal delay and a loss. A lost one keeps its place until it times out."""
    parameters = link.parameters
    normal, _ = link.key.fold("delay").normal_pair(0)
    delay_us = parameters["median_ms"] * 1000.0 * exp2(normal * parameters["log_sigma"] * math.log2(math.e))
    lost = link.key.fold("loss").uniform(0) < parameters["loss"]
    arrival_us = to_int(minimum(delay_us + 0.5, float(NEVER_US)))
    link.queue.dispatch(link.offer, where(lost, NEVER_US, arrival_us), lost)
    return link.settle(end_is_next=True)
