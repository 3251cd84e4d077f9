"""Writes a traced step as LLVM IR that is vectorised over robots."""

import struct
from collections.abc import Callable, Iterator
from itertools import count

from net_core._lanes.trace import Node, Program, walk
from net_core._lanes.value import Scope

LANES = 8  # robots in a vector

_TYPES = {int: "i32", float: "float", bool: "i1"}
_STORED = {"int32": "i32", "int16": "i16", "float32": "float", "bool": "i8"}
_INT_OPS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "floordiv": "sdiv",
    "mod": "srem",
    "and": "and",
    "or": "or",
}
_INT_OPS |= {"xor": "xor", "shl": "shl", "sar": "ashr", "lt": "icmp slt", "le": "icmp sle", "eq": "icmp eq"}
_FLOAT_OPS = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_OPS |= {"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq"}
_HEAD = "define void @step(ptr %buffers, ptr noalias %numbers, ptr noalias %scratch, i64 %env, i32 %robots) {"
_CASTS = {"to_float": "sitofp", "to_int": "fptosi", "bitcast": "bitcast"}
_INTS, _MASK, _POINTERS = (f"<{LANES} x {element}>" for element in ("i32", "i1", "ptr"))


def function_source(program: Program) -> tuple[str, int]:
    """The IR of `step(buffers, numbers, scratch, env, robots)` for one environment, and its scratch vectors.

    `buffers` points to the buffers' addresses and then the inputs' widths, as int64. The scratch memory holds
    that many vectors of int32 for every `LANES` robots.
    """
    writer = _Writer(program)
    return writer.source(), len(writer.scratch)


def _is_reduction(node: Node) -> bool:
    return node.op in ("reduce", "some") and node.args[0].scope is Scope.ROBOT


def _sweeps(nodes: list[Node]) -> Iterator[Node | list[Node]]:
    """Order a block into scalar nodes and sweeps: runs of per-robot nodes that share one loop over robots.

    A scalar node moves ahead of the open sweep, unless it needs one of that sweep's reductions.
    """
    sweep: list[Node] = []
    pending: set[Node] = set()
    for node in nodes:
        if sweep and (node.op in ("branch", "each", "repeat") or not pending.isdisjoint(node.args)):
            yield sweep
            sweep, pending = [], set()
        if _is_reduction(node):
            pending.add(node)
        if (node.scope is Scope.ROBOT and node.op != "each") or _is_reduction(node):
            sweep.append(node)
        else:
            yield node
    if sweep:
        yield sweep


class _Writer:
    """Per-robot variables, and per-robot values that outlive their sweep, live in scratch memory."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.lines: list[str] = []
        self.allocas: dict[str, str] = {}
        self.declarations: dict[str, str] = {}
        self.scratch: dict[Node, int] = {}
        self.scalars: dict[Node, str] = {}
        self.vectors: dict[Node, str] = {}  # of the open sweep
        self.first = self.chunk_scratch = self.robot = ""  # of the open sweep
        self.names = count()
        self.spilled: set[Node] = set()
        self.find_spills(program.body)

    def find_spills(self, nodes: list[Node]) -> None:
        for item in _sweeps(nodes):
            if isinstance(item, list):
                self.spilled |= {arg for node in item for arg in node.args} - set(item)
            elif item.op == "each":
                self.spilled |= {arg for node in walk([item]) for arg in node.args} - set(walk([item]))
            else:
                self.find_spills(item.body)

    def source(self) -> str:
        program = self.program
        loads = [f"%buffer{index} = load ptr" for index in range(len(program.buffers))]
        loads += [f"%width{program.position(buffer)} = load i64" for buffer in program.inputs.values()]
        for index, load in enumerate(loads):
            self.lines.append(f"{load}, ptr {self.emit(f'getelementptr i64, ptr %buffers, i32 {index}')}")
        self.block(program.body)
        allocas = [f"{name} = alloca {kind}" for name, kind in self.allocas.items()]
        text = "\n".join([*self.declarations.values(), _HEAD, *allocas, *self.lines, "ret void", "}"])
        return text.replace("SCRATCH_VECTORS", str(len(self.scratch)))

    # Instructions.

    def emit(self, instruction: str) -> str:
        name = f"%t{next(self.names)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def cell(self, name: str, kind: str) -> str:
        self.allocas[f"%{name}"] = kind
        return f"ptr %{name}"

    def intrinsic(self, result: str, name: str, *args: tuple[str, object]) -> str:
        self.declarations[name] = f"declare {result} @llvm.{name}({', '.join(kind for kind, _ in args)})"
        return f"call {result} @llvm.{name}({', '.join(f'{kind} {value}' for kind, value in args)})"

    def splat(self, kind: str, scalar: str) -> str:
        vector = f"<{LANES} x {kind}>"
        first = self.emit(f"insertelement {vector} poison, {kind} {scalar}, i32 0")
        return self.emit(f"shufflevector {vector} {first}, {vector} poison, {_INTS} zeroinitializer")

    def guarded(self, condition: str, then: str = "") -> Iterator[None]:
        """Run the body if `condition` holds, and go on at the label `then` or after it."""
        label = f"b{next(self.names)}"
        self.lines += [f"br i1 {condition}, label %{label}, label %{label}.end", f"{label}:"]
        yield
        self.lines += [f"br label %{then or label + '.end'}", f"{label}.end:"]

    def loop(self, limit: object, stride: int, going: Node | None = None) -> Iterator[str]:
        label = f"l{next(self.names)}"
        counter = self.cell(f"{label}.index", "i32")
        self.lines += [f"store i32 0, {counter}", f"br label %{label}", f"{label}:"]
        index = self.emit(f"load i32, {counter}")
        test = self.emit(f"icmp slt i32 {index}, {limit}")
        if going is not None:
            test = self.emit(f"and i1 {test}, {self.emit(f'load i1, ptr %v{going.id}')}")
        for _ in self.guarded(test, label):
            yield index
            self.lines.append(f"store i32 {self.emit(f'add i32 {index}, {stride}')}, {counter}")

    # Structure.

    def block(self, nodes: list[Node]) -> None:
        for item in _sweeps(nodes):
            if isinstance(item, list):
                self.sweep(item)
            elif item.op == "each":
                for _ in self.chunks():
                    self.vectors[item] = self.vector(item.args[0])
                    for _ in self.guarded(self.some(self.vectors[item])):
                        self.within_chunk(item.body)
            else:
                self.scalar_statement(item, self.block)

    def within_chunk(self, nodes: list[Node]) -> None:
        """Inside `each`, one vector of robots takes its own branches, and its values stay in registers."""
        outer = dict(self.vectors)
        for node in nodes:
            if _is_reduction(node):
                self.scalars[node] = self.some(self.vector(node.args[0]))
            elif node.scope is Scope.ROBOT:
                self.vectors[node] = self.operation(node)
            else:
                self.scalar_statement(node, self.within_chunk)
        self.vectors = outer

    def scalar_statement(self, node: Node, write_body: Callable[[list[Node]], None]) -> None:
        if node.op == "branch":
            for _ in self.guarded(self.scalar(node.args[0])):
                write_body(node.body)
        elif node.op == "repeat":
            for index in self.loop(
                self.scalar(node.args[0]) if node.args else "%robots", 1, node.detail and node.detail[0]
            ):
                self.scalars[node] = index
                write_body(node.body)
        else:
            self.scalars[node] = self.operation(node)

    def chunks(self) -> Iterator[None]:
        """Loop over the vectors of robots."""
        for self.first in self.loop("%robots", LANES):  # noqa: B020
            offset = self.emit(f"mul i32 {self.first}, SCRATCH_VECTORS")
            self.chunk_scratch = self.emit(f"getelementptr i32, ptr %scratch, i32 {offset}")
            iota = ", ".join(f"i32 {lane}" for lane in range(LANES))
            self.robot, self.vectors = self.emit(f"add {_INTS} {self.splat('i32', self.first)}, <{iota}>"), {}
            yield

    def some(self, mask: str) -> str:
        return self.emit(self.intrinsic("i1", f"vector.reduce.or.v{LANES}i1", (_MASK, mask)))

    def sweep(self, nodes: list[Node]) -> None:
        totals = {node: self.cell(f"r{node.id}", _INTS) for node in nodes if _is_reduction(node)}
        self.lines += [f"store {_INTS} zeroinitializer, {total}" for total in totals.values()]
        for _ in self.chunks():
            for node in nodes:
                if node in totals:
                    self.accumulate(node, totals[node])
                    continue
                self.vectors[node] = self.operation(node)
                if node in self.spilled:
                    self.keep(node, self.vectors[node])
        for node, total in totals.items():
            name = f"vector.reduce.{ {'max': 'smax', 'add': 'add', None: 'or'}[node.detail] }.v{LANES}i32"
            result = self.emit(self.intrinsic("i32", name, (_INTS, self.emit(f"load {_INTS}, {total}"))))
            self.scalars[node] = self.emit(f"icmp ne i32 {result}, 0") if node.op == "some" else result

    def accumulate(self, node: Node, total: str) -> None:
        old, new = self.emit(f"load {_INTS}, {total}"), self.vector(node.args[0])
        if node.op == "some":
            merged = f"or {_INTS} {old}, {self.emit(f'sext {_MASK} {new} to {_INTS}')}"
        elif node.detail == "add":
            merged = f"add {_INTS} {old}, {new}"
        else:
            merged = self.intrinsic(_INTS, f"smax.v{LANES}i32", (_INTS, old), (_INTS, new))
        self.lines.append(f"store {_INTS} {self.emit(merged)}, {total}")

    # Values.

    @staticmethod
    def kind(node: Node, wide: bool) -> str:
        return f"<{LANES} x {_TYPES[node.dtype]}>" if wide else _TYPES[node.dtype]

    def scalar(self, node: Node) -> str:
        if node.op == "number":
            pointer = self.emit(f"getelementptr i32, ptr %numbers, i32 {node.detail}")
            return self.emit(f"load {_TYPES[node.dtype]}, ptr {pointer}")
        if node.op != "literal":
            return self.scalars[node]
        return (
            f"0x{struct.pack('>d', node.detail).hex()}" if node.dtype is float else str(node.detail).lower()
        )

    def vector(self, node: Node) -> str:
        if node.op == "robot":
            return self.robot
        if node not in self.vectors:
            if node.op == "valid":
                self.vectors[node] = self.emit(
                    f"icmp slt {_INTS} {self.robot}, {self.splat('i32', '%robots')}"
                )
            elif node.scope is Scope.ROBOT:
                self.vectors[node] = self.recall(node)
            else:
                self.vectors[node] = self.splat(_TYPES[node.dtype], self.scalar(node))
        return self.vectors[node]

    def home(self, node: Node) -> str:
        index = self.scratch.setdefault(node, len(self.scratch))
        return f"ptr {self.emit(f'getelementptr {_INTS}, ptr {self.chunk_scratch}, i32 {index}')}, align 4"

    def keep(self, node: Node, vector: str) -> None:
        cast = "sext" if node.dtype is bool else "bitcast"
        words = self.emit(f"{cast} {self.kind(node, True)} {vector} to {_INTS}")
        self.lines.append(f"store {_INTS} {words}, {self.home(node)}")

    def recall(self, node: Node) -> str:
        words = self.emit(f"load {_INTS}, {self.home(node)}")
        if node.dtype is bool:
            return self.emit(f"icmp slt {_INTS} {words}, zeroinitializer")
        return self.emit(f"bitcast {_INTS} {words} to {self.kind(node, True)}")

    def operation(self, node: Node) -> str:
        wide = node.scope is Scope.ROBOT
        if node.op in ("load", "store", "input"):
            return self.access(node, wide)
        kind, args = self.kind(node, wide), [(self.vector if wide else self.scalar)(arg) for arg in node.args]
        typed = [f"{self.kind(arg, wide)} {name}" for arg, name in zip(node.args, args, strict=True)]
        match node.op:
            case "some":
                return args[0]
            case "width":
                return self.emit(f"trunc i64 %width{self.program.position(node.detail)} to i32")
            case "read":
                return self.recall(node.detail) if wide else self.emit(f"load {kind}, ptr %v{node.detail.id}")
            case "write" if wide:
                self.keep(node.detail, args[0])
                return ""
            case "write":
                self.lines.append(f"store {typed[0]}, {self.cell(f'v{node.detail.id}', kind)}")
                return ""
            case "where":
                return self.emit(f"select {', '.join(typed)}")
            case "to_float" | "to_int" | "bitcast":
                # An inactive lane may hold a float that no int can, which LLVM would call poison.
                return self.emit(f"freeze {kind} {self.emit(f'{_CASTS[node.op]} {typed[0]} to {kind}')}")
            case "min" | "max":
                compare = "fcmp o" if node.dtype is float else "icmp s"
                first = self.emit(f"{compare}{'lt' if node.op == 'min' else 'gt'} {typed[0]}, {args[1]}")
                return self.emit(f"select {_MASK if wide else 'i1'} {first}, {typed[0]}, {typed[1]}")
        instructions = _FLOAT_OPS if node.args[0].dtype is float else _INT_OPS
        return self.emit(f"{instructions[node.op]} {typed[0]}, {args[1]}")

    # Memory.

    def access(self, node: Node, wide: bool) -> str:
        buffer, element = node.detail, _STORED[node.detail.dtype]
        stored, kind = f"<{LANES} x {element}>" if wide else element, self.kind(node, wide)
        pointer_kind, pointer = self.address(node, wide)
        suffix = (
            f"v{LANES}{element.replace('float', 'f32')}.{'p0' if pointer_kind == 'ptr' else f'v{LANES}p0'}"
        )
        place = (pointer_kind, pointer), ("i32", 1)
        if node.op == "store":
            value, mask = map(self.vector if wide else self.scalar, node.args[1:])
            if stored != kind:
                value = self.emit(f"{'zext' if node.dtype is bool else 'trunc'} {kind} {value} to {stored}")
            if wide:
                name = f"masked.{'store' if pointer_kind == 'ptr' else 'scatter'}.{suffix}"
                self.lines.append(self.intrinsic("void", name, (stored, value), *place, (_MASK, mask)))
            else:
                for _ in self.guarded(mask):
                    self.lines.append(f"store {stored} {value}, ptr {pointer}")
            return ""
        if not wide:
            word = self.emit(f"load {stored}, ptr {pointer}")
        elif pointer_kind == "ptr":
            valid = self.emit(f"icmp slt {_INTS} {self.robot}, {self.splat('i32', '%robots')}")
            passed = (_MASK, valid), (stored, "zeroinitializer")
            word = self.emit(self.intrinsic(stored, f"masked.load.{suffix}", *place, *passed))
        else:
            passed = (_MASK, self.splat("i1", "true")), (stored, "poison")
            word = self.emit(self.intrinsic(stored, f"masked.gather.{suffix}", *place, *passed))
        if buffer.dtype == "bool":
            return self.emit(f"icmp ne {stored} {word}, zeroinitializer")
        return word if stored == kind else self.emit(f"sext {stored} {word} to {kind}")

    def address(self, node: Node, wide: bool) -> tuple[str, str]:
        """The type and name of a pointer to consecutive robots' elements, or of a vector of pointers."""
        buffer, element, slot = node.detail, _STORED[node.detail.dtype], node.args[0]

        def advance(pointer: str, kind: str, offset: str) -> str:
            return self.emit(f"getelementptr {element}, ptr {pointer}, {kind} {offset}")

        width = "0" if buffer.axes == "table" else str(buffer.width)  # a table's size is data
        column = "" if slot.scope is Scope.ROBOT else self.scalar(slot)
        if node.op == "input":  # past the width, read column 0; with no width, the start of the stand-in
            width = self.scalar(node.args[1])
            column = self.emit(
                f"select i1 {self.emit(f'icmp slt i32 {column}, {width}')}, i32 {column}, i32 0"
            )
        hidden = self.program.layout.hidden_lanes * (buffer.axes == "rows")

        def row(lane: str) -> str:
            return self.emit(f"sub i32 {lane}, {hidden}") if hidden else lane

        rows = {"table": "0", "env": "1"}.get(buffer.axes, row("%robots"))
        size = self.emit(f"sext i32 {self.emit(f'mul i32 {width}, {rows}')} to i64")
        base = advance(f"%buffer{self.program.position(buffer)}", "i64", self.emit(f"mul i64 %env, {size}"))
        slot_stride = "%robots" if buffer.axes == "planes" else "1"
        robot_stride = {"planes": "1", "rows": width}.get(buffer.axes, "0")
        if column:
            base = advance(base, "i32", self.emit(f"mul i32 {column}, {slot_stride}"))
            if not wide or robot_stride == "1":
                return "ptr", advance(base, "i32", row(self.first)) if wide else base
        last = self.splat("i32", self.emit("sub i32 %robots, 1"))
        robot = self.emit(self.intrinsic(_INTS, f"smin.v{LANES}i32", (_INTS, self.robot), (_INTS, last)))
        if hidden:
            shifted = self.emit(f"sub {_INTS} {robot}, {self.splat('i32', str(hidden))}")
            robot = self.emit(
                self.intrinsic(_INTS, f"smax.v{LANES}i32", (_INTS, shifted), (_INTS, "zeroinitializer"))
            )
        offset = self.emit(f"mul {_INTS} {robot}, {self.splat('i32', robot_stride)}")
        if not column:
            slots = self.emit(f"mul {_INTS} {self.vector(slot)}, {self.splat('i32', slot_stride)}")
            offset = self.emit(f"add {_INTS} {offset}, {slots}")
        return _POINTERS, advance(base, _INTS, offset)
