"""A level and a 5G scheduler of your own, in the lane language.

The modules under `net_core._*` are not public API, and any release may change them.
"""

from dataclasses import replace

import torch

from net_core import NetModule, NRConfig
from net_core._lanes import Value
from net_core._model.direction import Direction, in_turn
from net_core._model.levels.nr import L2
from net_core._model.levels.nr.adaptation import Adaptation
from net_core._model.levels.nr.frame import Frame, Slot
from net_core._model.levels.nr.mac import Mac
from net_core._model.levels.nr.rounds import MAX_METRIC, Rounds
from net_core._model.levels.nr.scheduler import Scheduler, Wants
from net_core._model.levels.nr.stages import STANDARD
from net_core._model.registry import Level, register, unregister
from net_core._model.traffic.multiplex import carry, multiplex, total, unsent_bytes

STEP_MS, TURN_US, TURN_BYTES = 20, 1000, 1500


def share_evenly(direction: Direction) -> None:
    """In each turn, the robots with a backlog split its bytes evenly. This is the code of one robot."""
    k, streams = direction.k, direction.streams
    direction.open()
    for turn in k.loop(1000 * STEP_MS // TURN_US):
        direction.arrive(turn * TURN_US)
        for _ in k.when(direction.healthy & (unsent_bytes(streams) > 0)):
            share_bytes = k.number(TURN_BYTES) // k.sum(k.lift(1, int))
            carry(streams, multiplex(streams, share_bytes), (turn + 1) * TURN_US)
    direction.settle()


class ShortestFirst(Scheduler):
    """The robot that has reported the fewest bytes goes first."""

    def __init__(self, direction: Direction, frame: Frame, adaptation: Adaptation) -> None:
        super().__init__(direction, frame, adaptation)
        self._policy = self

    def allocate(self, slot: Slot, rounds: Rounds, wants: Wants) -> Value:
        self._demand_bytes = total(wants.demands_bytes)
        return super().allocate(slot, rounds, wants)

    def metric(self, bytes_per_prb: Value) -> Value:
        return MAX_METRIC - (self._demand_bytes >> 6)


def shortest_first(direction: Direction) -> None:
    Mac(direction, STANDARD[direction.name]._replace(scheduler=ShortestFirst)).step()


OWN = (
    Level(
        name="Even", summary="An even split", serve=in_turn(share_evenly), explain="the robots share evenly"
    ),
    replace(L2, name="L2-shortest", summary="5G, shortest queue first", serve=in_turn(shortest_first)),
)


def mean_delays_ms(level: str) -> list[float]:
    """Every 200 ms, four robots send 3,000 B and four send 30,000 B. The mean delay of each four."""
    net = NetModule(level, 16, 8, "cpu", NRConfig(control_step_ms=STEP_MS), messages=True)
    sizes, snr_db = torch.tensor([3000] * 4 + [30_000] * 4).repeat(16, 1), torch.full((16, 8), 30.0)
    delays_s = [
        net.step(None, snr_db=snr_db, send_bytes=sizes * (t % 10 == 0))["msg_delay_s"] for t in range(100)
    ]
    return [1000 * float(four.nanmean()) for four in torch.stack(delays_s).split(4, dim=2)]


for level in OWN:
    register(level)
try:
    for name in ("Even", "L2", "L2-shortest"):
        small_ms, large_ms = mean_delays_ms(name)
        print(f"{name:12} small messages {small_ms:4.1f} ms, large ones {large_ms:5.1f} ms")
finally:
    for level in OWN:
        unregister(level.name)
