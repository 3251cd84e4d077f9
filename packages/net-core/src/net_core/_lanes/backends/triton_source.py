"""Writes a traced step as the source of one Triton kernel."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from net_core._lanes.memory import SCATTERED, Buffer
from net_core._lanes.trace import Node, Program, walk
from net_core._lanes.value import Scope

_TYPES = {int: "tl.int32", float: "tl.float32", bool: "tl.int1"}
_POINTERS = {"int32": "*i32", "int16": "*i16", "float32": "*fp32", "bool": "*u8"}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%", "and": "&", "or": "|", "xor": "^"}
_SIGNS |= {"shl": "<<", "sar": ">>", "lt": "<", "le": "<=", "eq": "=="}
_CALLS = {"div": "tl.div_rn", "min": "tl.minimum", "max": "tl.maximum", "where": "tl.where"}
_SEATED = "s"  # in place of a slice's number: the robot that each thread has seated in a pass of `each`


class Tiling(NamedTuple):
    """A Triton program steps `envs` environments, each on `threads` threads with `slices` robots apiece."""

    envs: int
    threads: int
    slices: int
    max_registers: int

    @property
    def warps(self) -> int:
        return self.envs * self.threads // 32


def parameters(program: Program) -> dict[str, str]:
    """The kernel's parameters, with types: the buffers, `num_envs`, the inputs' widths and the numbers."""
    pointers = {f"buffer{index}": _POINTERS[buffer.dtype] for index, buffer in enumerate(program.buffers)}
    widths = [f"width{program.position(buffer)}" for buffer in program.inputs.values()]
    numbers = [f"number{index}" for index in range(len(program.layout.numbers))]
    return pointers | dict.fromkeys(["num_envs", *widths, *numbers], "i32")


def kernel_source(program: Program, num_robots: int, tiling: Tiling) -> str:
    """The source of `step`, which takes the `parameters`."""
    return _Writer(program, num_robots, tiling).source()


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines or ["pass"]]


def _gathered(vector: str, threads: str, dtype: type) -> str:
    if dtype is bool:
        return f"(tl.gather({vector}.to(tl.int32), {threads}, 0) != 0)"
    return f"tl.gather({vector}, {threads}, 0)"


def _accessed(nodes: list[Node], *ops: str) -> list[Node]:
    """The per-robot variables that these nodes and their bodies "read" or "write", each once."""
    return [*{x.detail: 0 for x in walk(nodes) if x.op in ops and x.scope is Scope.ROBOT}]


def _resident(program: Program) -> set[Node]:
    """The fields that no loop touches outside `each`. Few robots need them, so they stay in memory."""
    seated: set[Node] = set()
    busy: set[Node] = set()

    def visit(nodes: list[Node], in_loop: bool) -> None:
        for node in nodes:
            if node.op == "each":
                seated.update(_accessed(node.body, "read", "write"))
            elif node.op in ("read", "write") and in_loop:
                busy.add(node.detail)
            else:
                visit(node.body, in_loop or node.op == "repeat")

    visit(program.body, False)
    return {variable for variable in seated - busy if variable.detail is not None}


class _Writer:
    """A per-robot value is one vector over the program's threads for each slice.

    With one shape and one layout throughout, a robot stays on one thread outside `each`: no value moves
    through shared memory, and a load sees the robot's own earlier store without a barrier. An environment's
    values are such vectors too, or scalars if the program has only one.
    """

    def __init__(self, program: Program, num_robots: int, tiling: Tiling) -> None:
        self.program, self.num_robots, self.tiling = program, num_robots, tiling
        self.size = tiling.envs * tiling.threads
        self.slices = [str(index) for index in range(tiling.slices)]
        self.slice = "0"  # the one that is being written
        self.resident = _resident(program) if tiling.slices > 1 else set()
        self.needless_stores = {variable.detail.closing for variable in self.resident}

    def source(self) -> str:
        envs, threads, *_ = self.tiling
        body = [f"lane = tl.arange(0, {self.size})", "env = tl.program_id(0)"]
        if envs > 1:
            body += [
                f"env = env * {envs} + lane // {threads}",
                f"leader = (env < num_envs) & (lane % {threads} == 0)",
            ]
        for index in self.slices:
            robot = f"lane % {threads} + {int(index) * threads}"
            whole = (int(index) + 1) * threads <= self.num_robots  # which spares its masks
            exists = f"tl.full(({self.size},), True, tl.int1)" if whole else f"({robot} < {self.num_robots})"
            body.append(f"valid_{index} = {exists}" + " & (env < num_envs)" * (envs > 1))
            body.append(
                f"robot_{index} = " + (robot if whole else f"tl.minimum({robot}, {self.num_robots - 1})")
            )
        body += ["env = tl.minimum(env, num_envs - 1).to(tl.int64)", *self.block(self.program.body)]
        return "\n".join([f"def step({', '.join(parameters(self.program))}):", *_indented(body)]) + "\n"

    # Values.

    def is_scalar(self, node: Node) -> bool:
        return node.scope is Scope.ALL or (node.scope is Scope.ENV and self.tiling.envs == 1)

    def name(self, node: Node, in_slice: str = "") -> str:
        if node.op == "literal":
            if not math.isfinite(node.detail):
                bits = np.float32(node.detail).view(np.int32)
                return f"tl.full((), {bits}, tl.int32).to(tl.float32, bitcast=True)"
            return f"tl.full((), {node.detail!r}, {_TYPES[node.dtype]})"
        if node.op == "number":
            return f"number{node.detail}" + ".to(tl.float32, bitcast=True)" * (node.dtype is float)
        stem = node.op if node.op in ("robot", "valid") else f"v{node.id}"
        return f"{stem}_{in_slice or self.slice}" if node.scope is Scope.ROBOT else stem

    def vector(self, node: Node) -> str:
        return (
            f"tl.broadcast_to({self.name(node)}, ({self.size},))" if self.is_scalar(node) else self.name(node)
        )

    def over_slices(self) -> Iterator[None]:
        """Write the body for each slice, or within `each` for the seated robots."""
        for self.slice in [_SEATED] if self.slice == _SEATED else self.slices:  # noqa: B020
            yield

    def address(self, buffer: Buffer, slot: object, width: object = None) -> str:
        robots, hidden, robot = self.num_robots, self.program.layout.hidden_lanes, f"robot_{self.slice}"
        row = f"tl.maximum({robot} - {hidden}, 0)" if hidden else robot
        offset = {
            "table": slot,
            "env": f"env * {width} + {slot}",
            "planes": f"(env * {buffer.width * robots} + {robot}) + {slot} * {robots}",
            "rows": f"(env * {robots - hidden} + {row}) * {width} + {slot}",
        }[buffer.axes]
        return f"buffer{self.program.position(buffer)} + {offset}"

    def fetch(self, variable: Node) -> str:
        """A resident field's value."""
        word = f"tl.load({self.address(variable.detail.buffer, variable.detail.slot)})"
        return word + (".to(tl.float32, bitcast=True)" if variable.dtype is float else ".to(tl.int32)")

    def put(self, variable: Node, value: str, only: str = "True") -> str:
        home = variable.detail
        word = f"{value}.to(tl.{home.buffer.dtype}, bitcast={variable.dtype is float})"
        return f"tl.store({self.address(home.buffer, home.slot)}, {word}, mask=valid_{self.slice} & {only})"

    def write_resident(self, node: Node) -> list[str]:
        """Stores go all the way to L2, a sector for each robot, so only changes are stored."""
        variable, value = node.detail, self.vector(node.args[0])
        if self.slice == _SEATED:
            new, old = (f"{x}.to(tl.int32, bitcast=True)" for x in (value, self.name(variable)))
            return [self.put(variable, value, f"({new} != {old})"), f"{self.name(variable)} = {value}"]
        if node is not variable.detail.opening:
            return [self.put(variable, value)]
        if variable.detail.reset is None:
            return []
        fresh, first = variable.detail.reset
        return [self.put(variable, self.vector(first), self.name(fresh))]

    # Statements.

    def block(self, nodes: list[Node]) -> list[str]:
        lines: list[str] = []
        for node in nodes:
            for _ in self.over_slices() if node.scope is Scope.ROBOT and node.op != "each" else (None,):
                lines += self.statement(node)
        return lines

    def statement(self, node: Node) -> list[str]:
        name = self.name(node)
        match node.op:
            case "branch":
                return [f"if {self.name(node.args[0])}:", *_indented(self.block(node.body))]
            case "each":
                return self.each(node)
            case "repeat" if node.fills:
                return self.fill(node)
            case "repeat":
                limit, going = (
                    self.name(node.args[0]) if node.args else self.num_robots,
                    node.detail and node.detail[0],
                )
                test = f"({name} < {limit})" + ("" if going is None else f" & {self.name(going)}")
                known = going is not None and self.is_scalar(node.detail[1])  # which spares the body's masks
                body = [f"{self.name(node.detail[1])} = tl.full((), True, tl.int1)"] if known else []
                body = _indented([*body, *self.block(node.body), f"{name} += 1"])
                return [f"{name} = tl.full((), 0, tl.int32)", f"while {test}:", *body]
            case "read" if node.detail in self.resident and self.slice != _SEATED:
                return [f"{name} = {self.fetch(node.detail)}"]
            case "write" if node.detail in self.resident:
                return self.write_resident(node)
            case "write":
                value = self.name if self.is_scalar(node) else self.vector
                return [f"{self.name(node.detail)} = {value(node.args[0])}"]
            case "store":
                return [] if node in self.needless_stores else self.store(node)
        return [f"{name} = {self.expression(node)}"]

    def fill(self, loop: Node) -> list[str]:
        """The program's rows lie end to end. Filled in that order, its stores coalesce."""
        store, name, envs = loop.body[-1], self.name(loop), self.tiling.envs
        buffer = store.detail
        words = (self.num_robots - self.program.layout.hidden_lanes) * buffer.width
        first = f"buffer{self.program.position(buffer)} + tl.program_id(0).to(tl.int64) * {envs * words}"
        value = f"{self.name(store.args[1])}.to(tl.{buffer.dtype.replace('bool', 'uint8')})"
        mask = f"{name} + lane < tl.minimum(num_envs - tl.program_id(0) * {envs}, {envs}) * {words}"
        body = [f"tl.store({first} + {name} + lane, {value}, mask={mask})", f"{name} += {self.size}"]
        lines = [f"{name} = tl.full((), 0, tl.int32)", f"while {name} < {envs * words}:", *_indented(body)]
        return [*lines, "tl.debug_barrier()"]  # other threads than its own have written a robot's row

    def each(self, node: Node) -> list[str]:
        """The robots that meet the mask take seats, one on each thread, in as many passes as they fill."""
        masks = [self.name(node.args[0], index) for index in self.slices]
        if len(masks) == 1:
            body = _indented(self.block(node.body))
            return [f"{self.name(node)} = {masks[0]}", f"if {self.some(masks)}:", *body]

        inner, size, stem = set(walk(node.body)), self.size, f"e{node.id}"
        outer = {x: 0 for y in walk(node.body) for x in y.args if x.scope is Scope.ROBOT and x not in inner}
        variables = [x for x in _accessed(node.body, "read", "write") if x.id < node.id]
        written = [x for x in _accessed(node.body, "write") if x.id < node.id]

        def seated(x: Node) -> str:
            value = _gathered(self.name(x, "0"), "owner", x.dtype)
            for index in self.slices[1:]:
                value = f"tl.where(from_{index}, {_gathered(self.name(x, index), 'owner', x.dtype)}, {value})"
            return f"{self.name(x)} = {value}"

        # A thread's robots take consecutive seats: `flags` says which of them, and `ends` up to where.
        lines = [
            f"{stem}_flags = {' + '.join(f'({mask}.to(tl.int32) << {n})' for n, mask in enumerate(masks))}",
            f"{stem}_count = {' + '.join(f'{mask}.to(tl.int32)' for mask in masks)}",
            f"{stem}_ends = tl.cumsum({stem}_count, 0)",
            f"{stem}_total = tl.max({stem}_ends, 0)",
            f"{stem}_done = tl.full((), 0, tl.int32)",
        ]
        self.slice = _SEATED
        body = [f"seat = lane + {stem}_done", f"valid_s = seat < {stem}_total", "owner = lane * 0"]
        for step in (size >> n for n in range(1, size.bit_length())):
            body.append(
                f"owner += tl.where(tl.gather({stem}_ends, owner + {step - 1}, 0) <= seat, {step}, 0)"
            )
        body += [
            f"packed = tl.gather(({stem}_ends - {stem}_count) << 8 | {stem}_flags, owner, 0)",
            "skip = seat - (packed >> 8)",
            "robot_s = owner",
        ]
        for n in range(1, len(masks)):
            body += [f"skip -= (packed >> {n - 1}) & 1", f"from_{n} = skip >= 0"]
            body.append(f"robot_s += tl.where(from_{n}, {size}, 0)")
        body += [f"robot_s = tl.minimum(robot_s, {self.num_robots - 1})", f"{self.name(node)} = valid_s"]
        body += [seated(x) for x in outer if x.op not in ("robot", "valid") and x is not node]
        body += [f"{self.name(x)} = {self.fetch(x)}" for x in variables if x in self.resident]
        body += [seated(x) for x in variables if x not in self.resident]
        body += self.block(node.body)
        body.append(f"seat = {stem}_ends - {stem}_count - {stem}_done")
        for index, mask in zip(self.slices, masks, strict=True):
            body.append(f"served = {mask} & (seat >= 0) & (seat < {size})")
            for x in (x for x in written if x not in self.resident):
                value = _gathered(self.name(x), f"seat & {size - 1}", x.dtype)
                body.append(f"{self.name(x, index)} = tl.where(served, {value}, {self.name(x, index)})")
            body.append(f"seat += {mask}.to(tl.int32)")
        body.append(f"{stem}_done += {size}")
        self.slice = "0"
        # Other threads than its own now touch a robot's memory.
        lines += [
            "tl.debug_barrier()",
            f"while {stem}_done < {stem}_total:",
            *_indented(body),
            "tl.debug_barrier()",
        ]
        return [f"if {self.some(masks)}:", *_indented(lines)]

    def store(self, node: Node) -> list[str]:
        buffer, (slot, value, mask) = node.detail, map(self.name, node.args)
        address = self.address(buffer, slot, buffer.width)
        stored = f"{value}.to(tl.{buffer.dtype.replace('bool', 'uint8')})"
        if node.scope is Scope.ROBOT:
            return [f"tl.store({address}, {stored}, mask={mask})"]
        # Every warp of an environment must have read the old value first.
        barrier = ["tl.debug_barrier()"] * (self.tiling.warps > 1)
        return [*barrier, f"tl.store({address}, {stored}, mask={'leader & ' * (self.tiling.envs > 1)}{mask})"]

    def expression(self, node: Node) -> str:
        args, detail = [self.name(arg) for arg in node.args], node.detail
        match node.op:
            case "read":
                return self.name(detail)
            case "to_float" | "to_int":
                return f"{args[0]}.to({_TYPES[node.dtype]})"
            case "bitcast":
                return f"{args[0]}.to({_TYPES[node.dtype]}, bitcast=True)"
            case "some":
                return args[0] if self.is_scalar(node.args[0]) else self.some(self.all_slices(node.args[0]))
            case "reduce":
                return self.reduction(detail, self.all_slices(node.args[0]))
            case "width":
                return f"width{self.program.position(detail)}"
            case "load":
                masked = node.args[1].op != "literal" and detail.axes != "table"
                guard = f", mask={args[1]}, other=0" if masked else ""
                guard += ", cache_modifier='.cg'" * (detail.name == SCATTERED)  # keeps the rest in L1
                return f"tl.load({self.address(detail, args[0], detail.width)}{guard}).to(tl.int32)"
            case "input":
                word = f"tl.load({self.address(detail, *args)}, mask={args[0]} < {args[1]}, other=0)"
                return f"{word} != 0" if node.dtype is bool else word
        if node.op in _CALLS:
            return f"{_CALLS[node.op]}({', '.join(args)})"
        return f"{args[0]} {_SIGNS[node.op]} {args[1]}"

    # Reductions.

    def all_slices(self, node: Node) -> list[str]:
        return [*{self.name(node): 0 for _ in self.over_slices()}]

    def some(self, masks: list[str]) -> str:
        flags = f"({' | '.join(masks)}).to(tl.int32)"
        return f"any_in_warp({flags})" if self.tiling.warps == 1 else f"tl.max({flags}, 0) > 0"

    def reduction(self, kind: str, operands: list[str]) -> str:
        (envs, threads, *_), operand = self.tiling, operands[0]
        for other in operands[1:]:
            operand = f"tl.maximum({operand}, {other})" if kind == "max" else f"({operand} + {other})"
        function = "tl.max" if kind == "max" else "tl.sum"
        if threads == 1:
            return operand
        if envs == 1:
            return f"{function}({operand}, 0)"
        if envs == 2:  # a reduction over a whole warp is one instruction, and two of them beat four shuffles
            low = f"lane < {threads}"
            halves = (
                f"{function}(tl.where({low}, {pair}), 0)" for pair in (f"{operand}, 0", f"0, {operand}")
            )
            return f"tl.where({low}, {', '.join(halves)})"
        reduced = f"{function}(tl.reshape({operand}, ({envs}, {threads})), 1, keep_dims=True)"
        return f"tl.reshape(tl.broadcast_to({reduced}, ({envs}, {threads})), ({self.size},))"
