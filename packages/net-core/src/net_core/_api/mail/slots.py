"""A `Courier`'s payload waits in a slot, and its receiver takes it from there when it arrives.

An index is one array for each axis of the receivers, and then each one's slot. The arrays are NumPy's,
torch's or JAX's.
"""

from typing import Any

from net_core._api.mail.payloads import Array, widen


def put(slots: Array, index: tuple[Array, ...], payload: Array) -> Array:
    """Fill one slot of each receiver. NumPy and torch do so in place."""
    if hasattr(slots, "at"):
        return slots.at[index].set(payload)
    slots[index] = payload
    return slots


def take(xp: Any, slots: Array, index: tuple[Array, ...], fresh: Array, held: Array) -> Array:
    """What the receivers hold next: that slot's content where it is `fresh`, and elsewhere `held`."""
    return xp.where(widen(fresh, held.ndim), slots[index], held)
