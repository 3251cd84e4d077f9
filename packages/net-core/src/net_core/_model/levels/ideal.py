"""The extremes: no network, one that delivers at once, and one that never does."""

from net_core._model.direction import Direction, in_turn
from net_core._model.registry import Level


def oracle(direction: Direction) -> None:
    for stream, offer in direction.offers():
        stream.queue.dispatch(offer, offer.at_us)
    direction.settle()


def no_communication(direction: Direction) -> None:
    direction.open()
    direction.settle()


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
