"""The reference backend: the model's own source, executed line by line with plain torch."""

import operator
from collections.abc import Callable, Iterator
from functools import lru_cache

import torch

from net_core._lanes.backends.launch import Kernel, Tensors, as_words, input_width
from net_core._lanes.machine import Machine, Var
from net_core._lanes.memory import Buffer
from net_core._lanes.trace import Program
from net_core._lanes.value import Number, Scope, Value

_DTYPES = {int: torch.int32, float: torch.float32, bool: torch.bool}
_OPERATIONS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "lt", "le", "eq", "where")},
    "floordiv": torch.floor_divide,
    "mod": torch.remainder,
    "and": torch.bitwise_and,
    "or": torch.bitwise_or,
    "xor": torch.bitwise_xor,
    "shl": operator.lshift,
    "sar": operator.rshift,
    "min": torch.minimum,
    "max": torch.maximum,
    "to_float": torch.Tensor.float,
    "to_int": torch.Tensor.int,
}


class TorchMachine(Machine):
    """Values are tensors of shape [], [E, 1] or [E, R].

    On the CPU it skips bodies that have no active lane. Elsewhere that test would be a host sync, so it
    runs them all, masked, unless the program is open-ended.
    """

    def __init__(self, program: Program, num_robots: int, tensors: Tensors, literal: Callable) -> None:
        super().__init__(program.layout, {**program.inputs, **program.outputs})
        self._tensors, self._literal = tensors, literal
        device = tensors["env"].device
        self._shape = len(tensors["env"]), num_robots
        self._skips = device.type == "cpu" or program.open_ended
        self.robot = Value(self, int, Scope.ROBOT, torch.arange(num_robots, dtype=torch.int32, device=device))

    def _slots(self, buffer: Buffer) -> torch.Tensor:
        """A view of shape [E, width, R], or [E, width, 1] for a per-environment buffer."""
        tensor, (num_envs, num_robots) = self._tensors[buffer.name], self._shape
        if tensor.dtype is torch.int64:
            tensor = as_words(tensor, torch.int32)
        if buffer.axes == "rows":
            return tensor.view(num_envs, num_robots - self.layout.hidden_lanes, -1).mT
        return tensor.view(num_envs, -1, 1) if buffer.axes == "env" else tensor

    def literal(self, number: float, dtype: type) -> torch.Tensor:
        return self._literal(repr(number), dtype)  # by its text, since 0.0 == -0.0

    def argument(self, number: float, dtype: type) -> torch.Tensor:
        return self.literal(number, dtype)

    def compute(self, name: str, dtype: type, scope: Scope, operands: list[torch.Tensor]) -> torch.Tensor:
        return operands[0].view(_DTYPES[dtype]) if name == "bitcast" else _OPERATIONS[name](*operands)

    def reduce(self, name: str, x: Value) -> torch.Tensor:
        lanes = x.raw.expand(self._shape)
        return lanes.amax(1, keepdim=True) if name == "max" else lanes.sum(1, keepdim=True, dtype=torch.int32)

    def read(self, var: Var) -> torch.Tensor:
        return var.cell

    def write(self, var: Var, value: Value) -> None:
        var.cell = value.raw

    def branch(self, mask: Value) -> Iterator[None]:
        if not self._skips or mask.raw.any():
            yield

    def repeat(self, limit: Number | int | None, active: Var | None) -> Iterator[Value]:
        count = int(limit.value) if isinstance(limit, Number) else limit
        for index in range(self._shape[1] if count is None else count):
            if self._skips and active is not None and not active.raw.any():
                return
            yield self.lift(index, int)

    def load(self, buffer: Buffer, slot: Value | int, scope: Scope) -> torch.Tensor:
        if buffer.axes == "table":
            return self._tensors[buffer.name].take(self.lift(slot, int).raw.long()).int()
        slots = self._slots(buffer)
        if isinstance(slot, int):
            return slots[:, slot].to(torch.int32, copy=True)
        return slots.gather(1, self._index(slots, slot.raw))[:, 0].int()

    def store(self, buffer: Buffer, slot: Value | int, value: Value, mask: Value | bool) -> None:
        slots = self._slots(buffer)
        active, words = self._fit(buffer, self.lift(mask, bool).raw), self._fit(buffer, value.raw)
        if isinstance(slot, int):
            slots[:, slot] = torch.where(active, words.to(slots.dtype), slots[:, slot])
        else:
            index = self._index(slots, self._fit(buffer, slot.raw))
            merged = torch.where(active, words.to(slots.dtype), slots.gather(1, index)[:, 0])
            slots.scatter_(1, index, merged[:, None])

    def _fit(self, buffer: Buffer, lanes: torch.Tensor) -> torch.Tensor:
        """Without the lanes that `buffer` has no place for."""
        hidden = self.layout.hidden_lanes
        return lanes.expand(self._shape)[:, hidden:] if hidden and buffer.axes == "rows" else lanes

    @staticmethod
    def _index(slots: torch.Tensor, slot: torch.Tensor) -> torch.Tensor:
        return slot.long().expand(len(slots), slots.shape[2])[:, None]

    def input_width(self, buffer: Buffer) -> torch.Tensor:
        tensor = self._tensors.get(buffer.name)
        return self.literal(0 if tensor is None else input_width(tensor), int)

    def load_input(self, buffer: Buffer, slot: int, width: Value) -> torch.Tensor:
        if buffer.name in self._tensors and slot < input_width(self._tensors[buffer.name]):
            rows, hidden = self._slots(buffer)[:, slot], self.layout.hidden_lanes
            return torch.nn.functional.pad(rows, (hidden, 0)) if hidden and buffer.axes == "rows" else rows
        return torch.zeros((), dtype=getattr(torch, buffer.dtype), device=self._tensors["env"].device)


def literals(device: torch.device) -> Callable[[str, type], torch.Tensor]:
    """A cache of numbers as tensors on `device`. With a Python divisor, CUDA multiplies by the reciprocal."""

    @lru_cache(maxsize=None)  # noqa: UP033
    def literal(text: str, dtype: type) -> torch.Tensor:
        number = text == "True" if dtype is bool else dtype(text)
        return torch.full((), number, dtype=_DTYPES[dtype], device=device)

    return literal


class ReferenceKernel(Kernel):
    def __init__(self, program: Program, num_robots: int, device: torch.device) -> None:
        super().__init__(program, num_robots, device)
        self._literal = literals(device)

    @torch.inference_mode()
    def __call__(self, state: Tensors, inputs: Tensors, outputs: Tensors) -> None:
        tensors = {**state, **inputs, **outputs, **self.tables}
        self.program.model(TorchMachine(self.program, self.num_robots, tensors, self._literal))
