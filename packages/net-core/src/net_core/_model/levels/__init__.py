"""The shipped levels, from the simplest up. Importing this registers them."""

from net_core._model.levels import fluid, ideal, legacy, nr, random_delay, trace, wifi
from net_core._model.registry import REGISTERED, register

for _level in (
    ideal.OFF,
    ideal.ORACLE,
    ideal.NOCOMM,
    random_delay.L0,
    random_delay.L0DR,
    fluid.L1,
    legacy.L2_LEGACY,
    nr.L2,
    trace.TRACE,
    wifi.WIFI,
):
    register(_level)

LEVELS = tuple(name for name in REGISTERED if name != trace.TRACE.name)
"""The levels that run as they are, so that a program can loop over them. "TRACE" needs a measurement."""
