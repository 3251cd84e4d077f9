"""Keeps calls with a side effect in program order.

XLA orders buffer callbacks by their data alone. JAX's ordered callbacks do keep their order, so a call that
takes its operand from one and hands its result to the next is held in place between them.
"""

from collections.abc import Iterable

import jax
import numpy as np
from jax.custom_batching import custom_vmap
from jax.experimental import io_callback

_TURN = np.zeros(1, np.int32)
_SHAPE = jax.ShapeDtypeStruct(_TURN.shape, _TURN.dtype)


def take_turn(inputs: Iterable[jax.Array]) -> jax.Array:
    """An array [1] that is ready once all earlier turns have ended.

    It depends on the call's `inputs`, or `jax.grad` would move it out of a `scan` as a constant.
    """
    return io_callback(lambda *_: _TURN, _SHAPE, *map(_first, inputs), ordered=True)


def end_turn(turn: jax.Array, outputs: dict[str, jax.Array]) -> dict[str, jax.Array]:
    """Make later turns wait for `turn`, and give back the call's `outputs`.

    They depend on the callback, or `jax.grad` of JAX 0.11 would drop it from a `scan` as unused.
    """
    ended = io_callback(lambda _: _TURN, _SHAPE, _first(turn), ordered=True)
    return jax.lax.optimization_barrier((outputs, ended))[0]


@custom_vmap
def _first(array: jax.Array) -> jax.Array:
    """The first element, also over the axes that `vmap` adds: an ordered callback takes no batch."""
    return array.ravel()[0]


@_first.def_vmap
def _first_of_batch(size: int, batched: list[bool], array: jax.Array) -> tuple[jax.Array, bool]:
    return _first(array), False
