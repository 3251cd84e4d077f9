"""Values and their elementwise operations: wrapping int32, float32 and bool."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any, Protocol, TypeAlias

import numpy as np

Num: TypeAlias = "Value | int | float | bool"


class Scope(IntEnum):
    """How widely a value is shared."""

    ALL = 0
    ENV = 1
    ROBOT = 2


class Evaluator(Protocol):
    """What values need of the machine that holds them."""

    def lift(self, x: Num, dtype: type) -> Value: ...

    def apply(self, name: str, dtype: type, *operands: Value) -> Value: ...

    def compute(self, name: str, dtype: type, scope: Scope, operands: list[Any]) -> Any: ...


def _binary(name: str, result: type | None = None, swap: bool = False) -> Callable[[Value, Num], Value]:
    def method(self: Value, other: Num) -> Value:
        if name in ("and", "or") and other is (name == "and"):
            return self.now
        # `Machine.apply`, written out: this is the reference backend's inner loop.
        machine, dtype = self.machine, result or self.dtype
        other = machine.lift(other, self.dtype)
        scope = self.scope if self.scope > other.scope else other.scope
        operands = [other.raw, self.raw] if swap else [self.raw, other.raw]
        return Value(machine, dtype, scope, machine.compute(name, dtype, scope, operands))

    return method


class Value:
    """One number in each lane. `raw` is the machine's own handle: a tensor, or a traced node.

    Ints and floats do not mix: convert with `to_float` and `to_int`. `//` and `%` need operands that
    are not negative, and `>>` keeps the sign.
    """

    def __init__(self, machine: Evaluator, dtype: type, scope: Scope, raw: Any) -> None:
        self.machine, self.dtype, self.scope, self.raw = machine, dtype, scope, raw

    @property
    def now(self) -> Value:
        """The present value, which a later `Var.set` leaves alone."""
        return self

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __floordiv__, __mod__ = _binary("floordiv"), _binary("mod")
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __xor__ = __rxor__ = _binary("xor")
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", swap=True)
    __rshift__ = _binary("sar")
    __lt__, __le__ = _binary("lt", bool), _binary("le", bool)
    __gt__, __ge__ = _binary("lt", bool, swap=True), _binary("le", bool, swap=True)
    __eq__ = _binary("eq", bool)  # type: ignore[assignment]

    def __ne__(self, other: Num) -> Value:  # type: ignore[override]
        return ~(self == other)

    def __invert__(self) -> Value:
        return self ^ (True if self.dtype is bool else -1)

    def __neg__(self) -> Value:
        return self * -1

    def __abs__(self) -> Value:
        return from_bits(to_bits(self) & 0x7FFFFFFF) if self.dtype is float else maximum(self, -self)

    def __bool__(self) -> bool:
        raise TypeError("a lane value has no single truth value: use `where` or `Machine.when`")


class Number(Value):
    """A kernel's scalar argument, from `Machine.number`. The host knows its `value`."""

    def __init__(self, machine: Evaluator, value: float, raw: Any) -> None:
        super().__init__(machine, type(value), Scope.ALL, raw)
        self.value = value


def constant(number: float, dtype: type) -> Any:
    """A Python number as the lanes hold it: rounded to float32, or wrapped to int32."""
    if dtype is float:
        return float(np.float32(number))
    if isinstance(number, float) or (dtype is bool) != isinstance(number, bool):
        raise TypeError(f"{number!r} is no {dtype.__name__}")
    return number if dtype is bool else (number + 2**31) % 2**32 - 2**31


def dtype_of(*operands: Num) -> type:
    """The type that `operands` share: that of the first lane value, else of the widest number."""
    values = [operand.dtype for operand in operands if isinstance(operand, Value)]
    return values[0] if values else max(map(type, operands), key=[bool, int, float].index)


def where(condition: Value | bool, yes: Num, no: Num) -> Value:
    """`yes` in the lanes where `condition` holds, else `no`."""
    dtype = dtype_of(yes, no)
    machine = next(x.machine for x in (condition, yes, no) if isinstance(x, Value))
    if isinstance(condition, bool):
        return machine.lift(yes if condition else no, dtype)
    return machine.apply("where", dtype, condition, machine.lift(yes, dtype), machine.lift(no, dtype))


def _extreme(name: str, a: Value, b: Num) -> Value:
    # Devices disagree on the sign of min(0.0, -0.0), so floats take the instruction only where no zero ties.
    if a.dtype is int or (not isinstance(b, Value) and b != 0):
        return _binary(name)(a, b)
    return where(a < b if name == "min" else a > b, a, b)


def minimum(a: Value, b: Num) -> Value:
    return _extreme("min", a, b)


def maximum(a: Value, b: Num) -> Value:
    return _extreme("max", a, b)


def clip(x: Value, low: Num, high: Num) -> Value:
    return minimum(maximum(x, low), high)


def shift_right(x: Value, bits: int) -> Value:
    """Shift zeros in from the left."""
    return (x >> bits) & ((1 << (32 - bits)) - 1)


def to_float(x: Value) -> Value:
    """An int or bool as the nearest float."""
    return where(x, 1.0, 0.0) if x.dtype is bool else x.machine.apply("to_float", float, x)


def to_int(x: Value) -> Value:
    """A bool as 0 or 1, or a float within the range of int32, rounded toward zero."""
    return where(x, 1, 0) if x.dtype is bool else x.machine.apply("to_int", int, x)


def to_bits(x: Value) -> Value:
    return x.machine.apply("bitcast", int, x)


def from_bits(x: Value) -> Value:
    return x.machine.apply("bitcast", float, x)
