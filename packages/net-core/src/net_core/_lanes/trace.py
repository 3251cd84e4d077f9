"""Records one run of the model as a program, for the compiled backends."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Any

from net_core._lanes.machine import Array, Machine, Var
from net_core._lanes.memory import Buffer, Layout
from net_core._lanes.value import Num, Number, Scope, Value

_MOST_BLIND_OPERATIONS = 2**22  # a CUDA graph of so many takes seconds to replay


@dataclass(eq=False)
class Node:
    """One operation.

    Beside the elementwise operations, `op` is one of these, with its `args` and its `detail`:

        literal    ()                    the number
        number     ()                    its index among the layout's numbers
        robot      ()
        valid      ()                    false in the lanes that only pad a vector
        reduce     (x,)                  "max" or "add", within each environment
        some       (mask,)               whether any lane that runs in lockstep with this one is set
        variable   ()                    its `Home`, if it holds a field exactly
        read       ()                    the variable's node
        write      (value,)              the variable's node
        load       (slot, mask)          the buffer
        store      (slot, value, mask)   the buffer
        width      ()                    the input's buffer
        input      (slot, width)         the input's buffer
        branch     (condition,)          runs `body` or not
        each       (mask,)               runs `body` for the robots of `mask`; inside, that mask
        repeat     (limit,) or ()        (going, active) variables, or None; runs `body`; its index
    """

    id: int
    op: str
    dtype: type
    scope: Scope
    args: tuple[Node, ...] = ()
    detail: Any = None
    body: list[Node] = field(default_factory=list)
    visible: bool = True
    fills: bool = False  # a repeat from `Machine.fill`, which a backend may run in any order

    def __repr__(self) -> str:
        """Without its operands: they are shared, so spelling them out would take exponential time."""
        return f"<{self.op} {self.id}>"


@dataclass
class Home:
    """A variable's field, for a backend that would rather leave it in memory.

    Attributes:
        opening, closing: The write that loads the variable, and the store that puts it back.
        reset: Where it starts afresh, and with what. None if it never does.
    """

    buffer: Buffer
    slot: int
    opening: Node
    reset: tuple[Node, Node] | None
    closing: Node | None = None


@dataclass(frozen=True)
class Program:
    """A traced step. A kernel takes its `buffers`, each input's width and the layout's numbers, in order."""

    model: Callable[[Machine], None]
    layout: Layout
    inputs: Mapping[str, Buffer]
    outputs: Mapping[str, Buffer]
    body: list[Node]

    @property
    def buffers(self) -> list[Buffer]:
        return [
            *self.layout.buffers.values(),
            *self.layout.table_buffers.values(),
            *self.inputs.values(),
            *self.outputs.values(),
        ]

    @cached_property
    def open_ended(self) -> bool:
        """Whether running its loops to their limits, without asking the host, would take far too long."""
        return self._most_operations(self.body) > _MOST_BLIND_OPERATIONS

    def _most_operations(self, nodes: list[Node]) -> int:
        """A loop over the lanes counts once, so that the fleet's size changes nothing."""

        def turns(node: Node) -> int:
            if node.op != "repeat" or not node.args:
                return 1
            limit = node.args[0]
            return int(self.layout.numbers[limit.detail] if limit.op == "number" else limit.detail)

        return sum(1 + turns(node) * self._most_operations(node.body) for node in nodes)

    def position(self, buffer: Buffer) -> int:
        """Its index in `buffers`. Kernels name a buffer by that, since its own name may be any text."""
        return next(index for index, other in enumerate(self.buffers) if other is buffer)


def trace(
    model: Callable[[Machine], None],
    inputs: Mapping[str, Buffer],
    outputs: Mapping[str, Buffer],
    hidden_lanes: int = 0,
) -> Program:
    tracer = _Tracer(Layout(hidden_lanes), {**inputs, **outputs})
    model(tracer)
    return Program(model, tracer.layout, inputs, outputs, _without_dead_code(tracer.block))


def walk(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        yield from walk(node.body)


def _without_dead_code(nodes: list[Node]) -> list[Node]:
    """Drop the values that nothing uses, such as those that only notes do."""
    everything = list(walk(nodes))
    used: set[Node] = set()
    for node in reversed(everything):
        if node in used or node.op in ("write", "store", "branch", "each", "repeat"):
            used.update((node, *node.args))
    for node in everything:
        node.body = [inner for inner in node.body if inner in used]
    return [node for node in nodes if node in used]


class _Tracer(Machine):
    declares = True

    def __init__(self, layout: Layout, ports: Mapping[str, Buffer]) -> None:
        super().__init__(layout, ports)
        self.block: list[Node] = []
        self._ids = count()
        self._computed: dict[tuple, Node] = {}
        self._contents: dict[
            Node, Node
        ] = {}  # of the variables, since the last branch or loop began or ended
        self.robot = Value(self, int, Scope.ROBOT, self._node("robot", int, Scope.ROBOT))
        self._valid = Value(self, bool, Scope.ROBOT, self._node("valid", bool, Scope.ROBOT))

    def _node(self, op: str, dtype: type, scope: Scope, *args: Node, detail: Any = None) -> Node:
        return Node(next(self._ids), op, dtype, scope, args, detail)

    def _emit(self, op: str, dtype: type, scope: Scope, *args: Node, detail: Any = None) -> Node:
        if not all(arg.visible for arg in args):
            raise RuntimeError("a value left the `when` or loop that made it: pass it through a variable")
        self.block.append(self._node(op, dtype, scope, *args, detail=detail))
        return self.block[-1]

    def _inside(self, node: Node) -> Iterator[None]:
        outer, self.block, self._contents = self.block, node.body, {}
        yield
        self.block, self._contents = outer, {}
        for inner in node.body:
            inner.visible = False

    def _some(self, mask: Value) -> Node:
        real = mask & self._valid if mask.scope is Scope.ROBOT else mask
        return self._emit("some", bool, Scope.ALL, real.raw)

    def literal(self, number: float, dtype: type) -> Node:
        return self._node("literal", dtype, Scope.ALL, detail=number)

    def argument(self, number: float, dtype: type) -> Node:
        return self._node("number", dtype, Scope.ALL, detail=self.layout.add_number(number, dtype))

    def compute(self, name: str, dtype: type, scope: Scope, operands: list[Node]) -> Node:
        # Inside `each`, a robot's value is cheaper to work out again than to bring along.
        key = name, dtype, self._alone and scope is Scope.ROBOT, *operands
        if key not in self._computed or not self._computed[key].visible:
            self._computed[key] = self._emit(name, dtype, scope, *operands)
        return self._computed[key]

    def reduce(self, name: str, x: Value) -> Node:
        if self._alone:
            raise RuntimeError("a reduction needs all robots at once: use `when`, not `each`")
        real = self._emit("where", int, Scope.ROBOT, self._valid.raw, x.raw, self.literal(0, int))
        return self._emit("reduce", int, Scope.ENV, real, detail=name)

    def read(self, var: Var) -> Node:
        if var.cell not in self._contents:
            self._contents[var.cell] = self._emit("read", var.dtype, var.scope, detail=var.cell)
        return self._contents[var.cell]

    def write(self, var: Var, value: Value) -> None:
        var.cell = var.cell or self._node("variable", var.dtype, var.scope)
        self._emit("write", var.dtype, var.scope, value.raw, detail=var.cell)
        self._contents.pop(var.cell, None)
        if value.raw.scope is var.scope:
            self._contents[var.cell] = value.raw

    def branch(self, mask: Value) -> Iterator[None]:
        return self._inside(self._emit("branch", bool, Scope.ALL, self._some(mask)))

    def seat(self, mask: Value) -> Iterator[Value]:
        node = self._emit("each", bool, Scope.ROBOT, (mask & self._valid).raw)
        for _ in self._inside(node):
            yield Value(self, bool, Scope.ROBOT, node)
        node.visible = False

    def hold(self, home: Array, first: Num | None) -> Var:
        var = super().hold(home, first)
        if self.mask is True and (home.dtype is int or home.buffer.dtype == "int32"):
            opening = self.block[-1]
            reset = None if first is None else opening.args[0].args[:2]
            var.cell.detail = Home(home.buffer, home.offset, opening, reset)  # type: ignore[arg-type]
        return var

    def release(self, home: Array, var: Var) -> None:
        super().release(home, var)
        if var.cell.detail is not None:
            var.cell.detail.closing = self.block[-1]

    def repeat(self, limit: Number | int | None, active: Var | None) -> Iterator[Value]:
        going = None
        if active is not None:
            going = self.var(Value(self, bool, Scope.ALL, self._some(active)), Scope.ALL)
        limits = () if limit is None else (self.lift(limit, int).raw,)
        node = self._emit(
            "repeat",
            int,
            Scope.ALL,
            *limits,
            detail=None if going is None or active is None else (going.cell, active.cell),
        )
        for _ in self._inside(node):
            yield Value(self, int, Scope.ALL, node)
            if going is not None and active is not None:
                self.write(going, Value(self, bool, Scope.ALL, self._some(active)))

    def load(self, buffer: Buffer, slot: Value | int, scope: Scope) -> Node:
        mask = self.lift(self.mask if scope is Scope.ROBOT else True, bool)
        return self._emit("load", int, scope, self.lift(slot, int).raw, mask.raw, detail=buffer)

    def store(self, buffer: Buffer, slot: Value | int, value: Value, mask: Value | bool) -> None:
        scope = Scope.ENV if buffer.axes == "env" else Scope.ROBOT
        real = self.lift(mask, bool) if scope is Scope.ENV else self._valid & mask
        self._emit("store", value.dtype, scope, self.lift(slot, int).raw, value.raw, real.raw, detail=buffer)

    def fill(self, output: Array, blank: float) -> None:
        super().fill(output, blank)
        self.block[-1].fills = self.block[-1].op == "repeat" and self.mask is True

    def input_width(self, buffer: Buffer) -> Node:
        return self._emit("width", int, Scope.ALL, detail=buffer)

    def load_input(self, buffer: Buffer, slot: int, width: Value) -> Node:
        dtype = {"float32": float, "bool": bool, "int32": int}[buffer.dtype]
        scope = Scope.ENV if buffer.axes == "env" else Scope.ROBOT
        return self._emit("input", dtype, scope, self.literal(slot, int), width.raw, detail=buffer)
