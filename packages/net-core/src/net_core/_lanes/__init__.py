"""The small language that the model is written in.

A *lane* is one robot of one environment. The model reads like scalar code for a single lane, with
reductions over an environment's robots. The reference backend executes it with torch; the compiled
backends trace it once and emit one kernel. Every operation is an integer operation or a single IEEE
float32 operation, so all of them give the same bits.
"""

from net_core._lanes.machine import Array, Machine, Var
from net_core._lanes.value import (
    Num,
    Number,
    Scope,
    Value,
    clip,
    from_bits,
    maximum,
    minimum,
    shift_right,
    to_bits,
    to_float,
    to_int,
    where,
)

__all__ = [
    "Array",
    "Machine",
    "Num",
    "Number",
    "Scope",
    "Value",
    "Var",
    "clip",
    "from_bits",
    "maximum",
    "minimum",
    "shift_right",
    "to_bits",
    "to_float",
    "to_int",
    "where",
]
