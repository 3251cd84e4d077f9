"""The extremes: no network, one that delivers at once, and one that never does."""

from net_core._model.direction import Direction, in_turn
from net_core._model.registry import Level
from net_core._model.traffic.queue import Arrivals


def oracle(direction: Direction) -> Arrivals:
    direction.queue.dispatch(direction.offer, 0)
    return direction.settle()


def no_communication(direction: Direction) -> Arrivals:
    direction.queue.admit(direction.offer)
    return direction.settle()


OFF = Level(name="off", summary="No network", serve=None, explain="it carries no messages", settings=())
ORACLE = Level(
    name="ORACLE",
    summary="Every message arrives at once",
    serve=in_turn(oracle),
    explain="it delivers every message at once",
)
NOCOMM = Level(
    name="NOCOMM",
    summary="No message arrives",
    serve=in_turn(no_communication),
    explain="it delivers nothing",
)
