"""Writes a traced step as the source of one Triton kernel."""

import math
from typing import NamedTuple

import numpy as np

from net_core._lanes.memory import Buffer
from net_core._lanes.trace import Node, Program
from net_core._lanes.value import Scope

_TYPES = {int: "tl.int32", float: "tl.float32", bool: "tl.int1"}
_POINTERS = {"int32": "*i32", "int16": "*i16", "float32": "*fp32", "bool": "*u8"}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%", "and": "&", "or": "|", "xor": "^"}
_SIGNS |= {"shl": "<<", "sar": ">>", "lt": "<", "le": "<=", "eq": "=="}
_CALLS = {"div": "tl.div_rn", "min": "tl.minimum", "max": "tl.maximum", "where": "tl.where"}


class Tiling(NamedTuple):
    """One Triton program steps `envs` environments of `lanes` lanes each. `max_registers` is per thread."""

    envs: int
    lanes: int
    warps: int
    max_registers: int


def parameters(program: Program) -> dict[str, str]:
    """The kernel's parameters, with types: the buffers, `num_envs`, the inputs' widths and the numbers."""
    pointers = {f"buffer{index}": _POINTERS[buffer.dtype] for index, buffer in enumerate(program.buffers)}
    widths = [f"width{program.position(buffer)}" for buffer in program.inputs.values()]
    numbers = [f"number{index}" for index in range(len(program.layout.numbers))]
    return pointers | dict.fromkeys(["num_envs", *widths, *numbers], "i32")


def kernel_source(program: Program, num_robots: int, tiling: Tiling) -> str:
    """The source of `step`, which takes the `parameters`."""
    return _Writer(program, num_robots, tiling).source()


class _Writer:
    """Values of environments and of robots are both flat vectors over the program's lanes.

    With one shape and one layout throughout, a lane stays on one thread: no value moves through shared
    memory, and a load sees the lane's own earlier store without a barrier.
    """

    def __init__(self, program: Program, num_robots: int, tiling: Tiling) -> None:
        self.program, self.num_robots, self.tiling = program, num_robots, tiling
        self.size = tiling.envs * tiling.lanes

    def source(self) -> str:
        envs, lanes, *_ = self.tiling
        body = [
            f"lane = tl.arange(0, {self.size})",
            f"env = tl.program_id(0) * {envs} + lane // {lanes}",
            f"valid = (env < num_envs) & (lane % {lanes} < {self.num_robots})",
            f"leader = valid & (lane % {lanes} == 0)",
            f"robot = tl.minimum(lane % {lanes}, {self.num_robots - 1})",
            "env = tl.minimum(env, num_envs - 1).to(tl.int64)",
            *self.block(self.program.body),
        ]
        return "\n    ".join([f"def step({', '.join(parameters(self.program))}):", *body]) + "\n"

    def name(self, node: Node) -> str:
        if node.op == "literal":
            if not math.isfinite(node.detail):
                bits = np.float32(node.detail).view(np.int32)
                return f"tl.full((), {bits}, tl.int32).to(tl.float32, bitcast=True)"
            return f"tl.full((), {node.detail!r}, {_TYPES[node.dtype]})"
        if node.op == "number":
            return f"number{node.detail}" + ".to(tl.float32, bitcast=True)" * (node.dtype is float)
        return node.op if node.op in ("robot", "valid") else f"v{node.id}"

    def vector(self, node: Node) -> str:
        return (
            self.name(node)
            if node.scope > Scope.ALL
            else f"tl.broadcast_to({self.name(node)}, ({self.size},))"
        )

    def address(self, buffer: Buffer, slot: str, width: str) -> str:
        robots, hidden = self.num_robots, self.program.layout.hidden_lanes
        row = f"tl.maximum(robot - {hidden}, 0)" if hidden else "robot"
        return (
            f"buffer{self.program.position(buffer)} + "
            + {
                "table": slot,
                "env": f"env * {width} + {slot}",
                "planes": f"(env * {buffer.width * robots} + robot) + {slot} * {robots}",
                "rows": f"(env * {robots - hidden} + {row}) * {width} + {slot}",
            }[buffer.axes]
        )

    def block(self, nodes: list[Node]) -> list[str]:
        lines: list[str] = []
        for node in nodes:
            lines += self.statement(node)
        return lines or ["pass"]

    def statement(self, node: Node) -> list[str]:
        name, body = self.name(node), [f"    {line}" for line in self.block(node.body)]
        match node.op:
            case "branch":
                return [f"if {self.name(node.args[0])}:", *body]
            case "repeat":
                limit, going = self.name(node.args[0]) if node.args else self.num_robots, node.detail
                test = f"({name} < {limit})" + ("" if going is None else f" & {self.name(going)}")
                return [f"{name} = tl.full((), 0, tl.int32)", f"while {test}:", *body, f"    {name} += 1"]
            case "write":
                value = self.name if node.scope is Scope.ALL else self.vector
                return [f"{self.name(node.detail)} = {value(node.args[0])}"]
            case "store":
                return self.store(node)
        return [f"{name} = {self.expression(node)}"]

    def store(self, node: Node) -> list[str]:
        buffer, (slot, value, mask) = node.detail, map(self.name, node.args)
        address = self.address(buffer, slot, str(buffer.width))
        stored = f"{value}.to(tl.{buffer.dtype.replace('bool', 'uint8')})"
        if node.scope is Scope.ROBOT:
            return [f"tl.store({address}, {stored}, mask={mask})"]
        # Every warp of an environment must have read the old value first.
        barrier = ["tl.debug_barrier()"] * (self.tiling.warps > 1)
        return [*barrier, f"tl.store({address}, {stored}, mask=leader & {mask})"]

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
                return (
                    args[0] if node.args[0].scope is Scope.ALL else f"tl.max({args[0]}.to(tl.int32), 0) > 0"
                )
            case "reduce":
                return self.reduction("tl.max" if detail == "max" else "tl.sum", args[0])
            case "width":
                return f"width{self.program.position(detail)}"
            case "load":
                masked = node.args[1].op != "literal" and detail.axes != "table"
                guard = f", mask={args[1]}, other=0" if masked else ""
                return f"tl.load({self.address(detail, args[0], str(detail.width))}{guard}).to(tl.int32)"
            case "input":
                word = f"tl.load({self.address(detail, *args)}, mask={args[0]} < {args[1]}, other=0)"
                return f"{word} != 0" if node.dtype is bool else word
        if node.op in _CALLS:
            return f"{_CALLS[node.op]}({', '.join(args)})"
        return f"{args[0]} {_SIGNS[node.op]} {args[1]}"

    def reduction(self, function: str, operand: str) -> str:
        envs, lanes, *_ = self.tiling
        if lanes == 1:
            return operand
        if envs == 1:
            return f"tl.broadcast_to({function}({operand}, 0), ({lanes},))"
        if envs == 2:  # a reduction over a whole warp is one instruction, and two of them beat four shuffles
            low = f"lane < {lanes}"
            halves = (
                f"{function}(tl.where({low}, {pair}), 0)" for pair in (f"{operand}, 0", f"0, {operand}")
            )
            return f"tl.where({low}, {', '.join(halves)})"
        reduced = f"{function}(tl.reshape({operand}, ({envs}, {lanes})), 1, keep_dims=True)"
        return f"tl.reshape(tl.broadcast_to({reduced}, ({envs}, {lanes})), ({self.size},))"
