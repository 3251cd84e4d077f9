"""A whole level in one file: a turnstile at which uplink and downlink take turns.

`python toy_level.py ...` is the `net-core` command with this level.
"""

import sys

from net_core._config.setting import span
from net_core._lanes import to_int, where
from net_core._model.channel.budget import budget_parameters
from net_core._model.direction import Direction
from net_core._model.parameters import Parameter
from net_core._model.ports import Ports
from net_core._model.registry import Level, register
from net_core._tools.cli import main
from net_wire import Field

TURNS = 2  # in a step
TURN_MS = Parameter("turn_ms", 3.0, span(1, 5))
PORTS = Ports(
    {"barred": Field("barred", "int32", ("R",), "", "1 keeps this robot's messages waiting")},
    {"passed_bytes": Field("passed_bytes", "int32", ("R",), "B", "what passed in this step, both ways")},
    {"barred": (0, 1)},
)


def turnstile(step, budget):
    """Each robot's directions alternate. A turn passes all that waits in its direction."""
    k = step.k
    directions = [Direction(step, budget, name) for name in step.directions]
    turn, turn_us = k.field("turn"), to_int(step.parameters["turn_ms"] * 1000.0 + 0.5)
    is_open = step.healthy & (k.input("barred", 0) == 0)
    passed_bytes, turns_used = k.var(0), [k.var(0) for _ in directions]
    for direction in directions:
        direction.open()
    for index in k.loop(TURNS):
        for place, direction in enumerate(directions):
            queue = direction.queue
            for _ in k.when(is_open & (turn == place) & (queue.unsent_bytes > 0)):
                passed_bytes.add(queue.unsent_bytes)
                turns_used[place].add(1)
                queue.sent.set(queue.tail)
                queue.receive(queue.sent.now, (index + 1) * turn_us)
        turn.set(where(turn == 2, 0, turn + 1))  # every third turn is idle, so the order shifts
    k.output("passed_bytes").set(0, passed_bytes)
    for direction, used in zip(directions, turns_used, strict=True):
        direction.count(turns_used=used.now)
        direction.settle()
        direction.report()


TURNSTILE = Level(
    name="Turnstile",
    summary="The directions take turns",
    serve=turnstile,
    explain="each direction waits for its turn",
    parameters=lambda config: [*budget_parameters(config), TURN_MS],
    ports=lambda _: PORTS,
)

if __name__ == "__main__":
    register(TURNSTILE)
    sys.exit(main())
