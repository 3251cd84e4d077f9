"""The totals that users read with `counters`."""

from net_core._lanes import Machine, Value


def kahan(total: Value, excess: Value, amount: Value) -> tuple[Value, Value]:
    """The next total and excess of Kahan's sum, which keeps a float32 growing in a run without resets."""
    corrected = amount - excess
    after = total + corrected
    return after, (after - total) - corrected


def accumulate(k: Machine, name: str, amount: Value, buffer: str = "robot") -> None:
    """Declare an episode's total, and add this step's `amount` to it."""
    if amount.dtype is int:
        k.field(name, 0, buffer).add(amount)
        return
    total, excess = k.field(name, 0.0, buffer), k.field(f"excess.{name}", 0.0, buffer)
    for part, value in zip((total, excess), kahan(total, excess, amount), strict=True):
        part.set(value)


def count(k: Machine, label_prefix: str, **amounts: Value) -> None:
    """Declare each robot's counters, which users know by `label_prefix` and these names, and add to them."""
    for name, amount in amounts.items():
        accumulate(k, f"count.{name}", amount)
        k.publish("counter", label_prefix + name, f"count.{name}")
