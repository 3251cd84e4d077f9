"""Variables, control flow, reductions and memory, over the few primitives that a machine supplies."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from net_core._lanes.memory import Buffer, Layout
from net_core._lanes.value import (
    Num,
    Number,
    Scope,
    Value,
    clip,
    constant,
    dtype_of,
    from_bits,
    to_bits,
    to_float,
    to_int,
    where,
)

HALF_SCALE = 4096.0  # a float in a 16-bit field is fixed-point, within ±8
_DTYPES = {"float32": float, "bool": bool, "int32": int, "int16": int}


class Var(Value):
    """A value that can be set. Arithmetic on it reads what it holds at that moment."""

    machine: Machine

    def __init__(self, machine: Machine, first: Value, scope: Scope) -> None:
        self.machine, self.dtype, self.scope = machine, first.dtype, scope
        self.cell: Any = None  # the machine's storage
        self._mask = machine.mask
        machine.write(self, first)

    @property
    def raw(self) -> Any:
        return self.machine.read(self)

    @property
    def now(self) -> Value:
        return Value(self.machine, self.dtype, self.scope, self.raw)

    def set(self, value: Num, only: Value | bool = True) -> None:
        """Assign in the active lanes where `only` holds."""
        mask = only if self.machine.mask is self._mask else self.machine.mask & only
        merged = where(mask, self.machine.lift(value, self.dtype), self)
        if merged.scope > self.scope:
            raise TypeError("a per-environment variable cannot depend on the robot")
        self.machine.write(self, merged)

    def add(self, amount: Num, only: Value | bool = True) -> None:
        self.set(self + amount, only)


@dataclass(frozen=True)
class Array:
    """A run of slots in memory. Indices are clamped to it, so no state can make a kernel stray."""

    machine: Machine
    buffer: Buffer
    offset: Value | int
    last: Value | int
    dtype: type

    @property
    def length(self) -> int:
        return int(self.last.value if isinstance(self.last, Number) else self.last) + 1  # type: ignore[arg-type]

    def _slot(self, index: Value | int) -> Value | int:
        return (index if isinstance(index, int) else clip(index, 0, self.last)) + self.offset

    def __getitem__(self, index: Value | int) -> Value:
        return self._load(self._slot(index))

    def get(self, index: Value | int, only: Value) -> Value:
        """Any value where `only` fails, without the wait for memory."""
        with self.machine.masked(self.machine.mask & only):
            return self[index]

    def row(self, index: Value, width: int) -> list[Value]:
        """The values from `index * width` on."""
        first = clip(index * width, 0, self.last - (width - 1)) + self.offset
        return [self._load(first + column) for column in range(width)]

    def _load(self, slot: Value | int) -> Value:
        machine = self.machine
        scope = {"table": Scope.ALL, "env": Scope.ENV}.get(self.buffer.axes, Scope.ROBOT)
        scope = max(scope, slot.scope) if isinstance(slot, Value) else scope
        word = Value(machine, _DTYPES[self.buffer.dtype], scope, machine.load(self.buffer, slot, scope))
        if word.dtype is self.dtype:
            return word
        return to_float(word) * (1 / HALF_SCALE) if self.buffer.dtype == "int16" else from_bits(word)

    def set(self, index: Value | int, value: Num, only: Value | bool = True) -> None:
        """Store in the active lanes where `only` holds."""
        word = self.machine.lift(value, self.dtype)
        if self.dtype is float and self.buffer.dtype == "int16":
            word = to_int(clip(word, -7.999, 7.999) * HALF_SCALE + 32768.5) - 32768
        elif self.dtype is float and self.buffer.dtype == "int32":
            word = to_bits(word)
        only = self.machine.visible(only) if self.buffer.axes == "rows" else only
        self.machine.store(self.buffer, self._slot(index), word, self.machine.mask & only)


class Machine(ABC):
    """Runs or records one step.

    `when`, `each`, `loop` and `loop_while` are used in `for` statements. Inside those with a condition, only
    the lanes that meet it are active: assignments, stores and reductions leave the others out. A machine may
    skip a body in which no lane is active, so results leave it through variables.

    Attributes:
        robot: Each lane's index in its environment.
        fresh: Whether the environment starts an episode in this step. The model sets it first of all.
        mask: The active lanes.
        declares: Whether this run of the model fills the layout. Later runs find their fields in it.
    """

    declares = False
    robot: Value
    fresh: Value

    def __init__(self, layout: Layout, ports: Mapping[str, Buffer]) -> None:
        self.layout, self.ports = layout, ports
        self.mask: Value | bool = True
        self._alone = False
        self.prefix = ""
        self._literals: dict[tuple, Value] = {}
        self._shared_tables: dict[str, Array] = {}
        self._held: list[tuple[Array, Var]] = []

    def lift(self, x: Num, dtype: type) -> Value:
        """A Python number or a value as a value of this type."""
        if not isinstance(x, Value):
            key = dtype, type(x), x or repr(x)  # 0.0 == -0.0
            if key not in self._literals:
                self._literals[key] = Value(self, dtype, Scope.ALL, self.literal(constant(x, dtype), dtype))
            return self._literals[key]
        if x.dtype is not dtype:
            raise TypeError(f"expected {dtype.__name__} lanes, got {x.dtype.__name__}")
        return x.now

    def number(self, value: float) -> Number:
        """An int or a float that is data: unlike a literal, another value needs no new kernel."""
        dtype = float if isinstance(value, float) else int
        value = constant(dtype(value), dtype)
        return Number(self, value, self.argument(value, dtype))

    def apply(self, name: str, dtype: type, *operands: Value) -> Value:
        scope = max([operand.scope for operand in operands])
        return Value(self, dtype, scope, self.compute(name, dtype, scope, [x.raw for x in operands]))

    def var(self, first: Num, scope: Scope = Scope.ROBOT) -> Var:
        return Var(self, self.lift(first, dtype_of(first)), scope)

    def visible(self, condition: Any) -> Any:
        """`condition`, but false in the hidden lanes, where inputs hold any value and outputs go nowhere."""
        return (self.robot >= self.layout.hidden_lanes) & condition if self.layout.hidden_lanes else condition

    @property
    def visible_index(self) -> Value:
        """Each lane's row in the inputs and outputs. It is negative in the hidden lanes."""
        return self.robot - self.layout.hidden_lanes if self.layout.hidden_lanes else self.robot

    def note(self, event: str, only: Value | bool = True, **values: Num) -> None:  # noqa: B027
        """Mark an event in the active lanes where `only` holds. Most machines ignore it."""

    # Reductions over the active robots of each environment.

    def max(self, x: Value) -> Value:
        """The largest of ints that are not negative, or 0."""
        return Value(self, int, Scope.ENV, self.reduce("max", where(self.mask, x, 0)))

    def sum(self, x: Value) -> Value:
        return Value(self, int, Scope.ENV, self.reduce("add", where(self.mask, x, 0)))

    def any(self, x: Value) -> Value:
        return self.max(to_int(x)) > 0

    # Control flow.

    @contextmanager
    def masked(self, mask: Value) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def when(self, condition: Value | bool) -> Iterator[None]:
        """Run the body once, in the lanes that meet `condition`."""
        if isinstance(condition, bool):
            yield from [None] * condition
            return
        mask = self.mask & condition
        for _ in self.branch(mask):
            with self.masked(mask):
                yield

    def unless_idle(self, busy: Value) -> Iterator[None]:
        """Run the body in all active lanes, or skip it if none is `busy`.

        That spares the masks of `when`. The body must change nothing in an environment that is not busy.
        """
        return self.branch(self.mask & busy)

    def until_idle(self, busy: Callable[[], Value], limit: Number | int | None) -> Iterator[Value]:
        """The same for `loop_while`."""
        first = self.mask & busy()
        active = self.var(first, max(first.scope, Scope.ENV))
        for index in self.repeat(limit, active):
            yield index
            active.set(self.mask & busy())

    def each(self, condition: Value | bool) -> Iterator[None]:
        """`when`, for a body in which each robot is on its own: it reduces nothing, and sets only its own.

        A kernel then spends little on the lanes that are not active. Use it for long bodies.
        """
        if self._alone:
            yield from self.when(condition)
            return
        self._alone = True
        for mask in self.seat(self.lift(self.mask & condition, bool)):
            with self.masked(mask):
                yield
        self._alone = False

    def loop(self, count: Number | int) -> Iterator[Value]:
        """Run the body for 0..count-1."""
        return self.repeat(count, None)

    def loop_lanes(self) -> Iterator[Value]:
        """Run the body for each index of a lane in an environment."""
        return self.repeat(None, None)

    def loop_while(self, condition: Callable[[Value], Value], limit: Number | int | None) -> Iterator[Value]:
        """Run the body for 0, 1, ... in each lane until `condition(index)` fails.

        It runs `limit` times at most, or for None once for each lane of an environment.
        """
        first = self.mask & condition(self.lift(0, int))
        active = self.var(first, max(first.scope, Scope.ENV))
        for index in self.repeat(limit, active):
            with self.masked(active.now):
                yield index
            active.set(active & condition(index + 1))

    # Memory.

    @contextmanager
    def namespace(self, prefix: str) -> Iterator[None]:
        """Begin the names that are declared inside with `prefix`, in place of the present one."""
        outer, self.prefix = self.prefix, prefix
        yield
        self.prefix = outer

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Store the variables of `hold` and `field` on the way out, which frees their registers."""
        outer, self._held = self._held, []
        yield
        for home, var in self._held:
            self.release(home, var)
        self._held = outer

    def release(self, home: Array, var: Var) -> None:
        home.set(0, var)

    def array(
        self, name: str, length: int | None, dtype: type = int, buffer: str = "robot", first: float = 0
    ) -> Array:
        """Declare state in the buffer "robot", "half" (16 bits) or "env". Resets leave it alone.

        Files store state by these names, so a name and its meaning are part of the file format.
        """
        name, home = self.prefix + name, self.layout.buffers[buffer]
        if self.declares:
            reads_as = "float32" if dtype is float and home.dtype == "int32" else home.dtype
            self.layout.add_field(name, buffer, length, reads_as, first)
        return Array(self, home, self.layout.fields[name].offset, (length or 1) - 1, dtype)

    def hold(self, home: Array, first: Num | None) -> Var:
        """A scalar of the state as a variable. A reset sets it to `first`, unless that is None."""
        value = home[0] if first is None else where(self.fresh, first, home[0])
        var = self.var(value, Scope.ENV if home.buffer.axes == "env" else Scope.ROBOT)
        self._held.append((home, var))
        return var

    def field(self, name: str, first: Num = 0, buffer: str = "robot", lasting: bool = False) -> Var:
        """Declare a scalar and hold it. A reset sets it to `first`, unless it is `lasting`."""
        home = self.array(name, None, dtype_of(first), buffer, 0 if isinstance(first, Value) else first)
        return self.hold(home, None if lasting else first)

    def scratch(self, name: str, value: Num) -> Var:
        """A variable of this step with a place in the state, where a kernel short of registers leaves it."""
        var = self.field(name, dtype_of(value)(0), lasting=True)
        var.set(value)
        return var

    def publish(self, role: str, label: str, name: str) -> None:
        """Declare that users know the field `name` as the `role` called `label`."""
        if self.declares:
            self.layout.add_role(role, label, self.prefix + name)

    def table(
        self, name: str, values: Sequence[Any] | np.ndarray, dtype: type, resizable: bool = False
    ) -> Array:
        """Declare data for all lanes, flattened. Other values need no new kernel.

        Neither does another number of them, if it is `resizable`. That costs each lookup a little.
        """
        if self.declares:
            self.layout.add_table(self.prefix + name, values, dtype, resizable)
        buffer, offset, words = self.layout.tables[self.prefix + name]
        first, last = (self.number(end) if resizable else end for end in (offset, words.size - 1))
        return Array(self, buffer, first, last, dtype)

    def shared_table(
        self, name: str, values: Sequence[Any] | np.ndarray, dtype: type, resizable: bool = False
    ) -> Array:
        """A `table` for code that runs several times in a step, each time with the same values."""
        if self.prefix + name not in self._shared_tables:
            self._shared_tables[self.prefix + name] = self.table(name, values, dtype, resizable)
        return self._shared_tables[self.prefix + name]

    def output(self, name: str) -> Array:
        buffer = self.ports[name]
        return Array(self, buffer, 0, buffer.width - 1, _DTYPES[buffer.dtype])

    def fill(self, output: Array, blank: float) -> None:
        """Set every column of an output, for every robot."""
        for column in self.loop(output.length) if output.length > 1 else (0,):
            output.set(column, output.dtype(blank))

    def given(self, name: str) -> Value:
        """Whether the caller passed this input."""
        return self._width(name) > 0

    def input(self, name: str, blank: float, column: int = 0) -> Value:
        """A column of an input, or `blank` if omitted. An int64 beyond int32 reads as the smallest int32."""
        buffer, width = self.ports[name], self._width(name)
        dtype, scope = _DTYPES[buffer.dtype], Scope.ENV if buffer.axes == "env" else Scope.ROBOT

        def read(slot: int) -> Value:
            return Value(self, dtype, scope, self.load_input(buffer, slot, width))

        value = read(column)
        if dtype is int:
            low = read(2 * column) if column else value
            value = where(
                width > buffer.width, where(read(2 * column + 1) == low >> 31, low, -(2**31)), value
            )
        return where(width > column, value, dtype(blank))

    def _width(self, name: str) -> Value:
        return Value(self, int, Scope.ALL, self.input_width(self.ports[name]))

    # The primitives. They take values and return raw handles.

    @abstractmethod
    def literal(self, number: float, dtype: type) -> Any: ...

    @abstractmethod
    def argument(self, number: float, dtype: type) -> Any: ...

    @abstractmethod
    def compute(self, name: str, dtype: type, scope: Scope, operands: list[Any]) -> Any: ...

    @abstractmethod
    def reduce(self, name: str, x: Value) -> Any: ...

    @abstractmethod
    def read(self, var: Var) -> Any: ...

    @abstractmethod
    def write(self, var: Var, value: Value) -> None: ...

    @abstractmethod
    def branch(self, mask: Value) -> Iterator[None]:
        """Yield once; or not at all, if no lane of `mask` is set."""

    def seat(self, mask: Value) -> Iterator[Value]:
        """`branch`, for `each`. Yields the mask of the body."""
        for _ in self.branch(mask):
            yield mask

    @abstractmethod
    def repeat(self, limit: Number | int | None, active: Var | None) -> Iterator[Value]:
        """Yield 0..limit-1, or each lane's index for None; or stop early, once no lane of `active` is set."""

    @abstractmethod
    def load(self, buffer: Buffer, slot: Value | int, scope: Scope) -> Any: ...

    @abstractmethod
    def store(self, buffer: Buffer, slot: Value | int, value: Value, mask: Value | bool) -> None: ...

    @abstractmethod
    def input_width(self, buffer: Buffer) -> Any: ...

    @abstractmethod
    def load_input(self, buffer: Buffer, slot: int, width: Value) -> Any:
        """Any value where `slot` is past `width`."""
