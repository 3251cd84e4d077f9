"""Small lane programs that run beside an engine, on its backend."""

from collections.abc import Callable, Mapping
from typing import Literal

import torch

from net_core._lanes import Array, Machine
from net_core._lanes.backends.launch import Tensors
from net_core._lanes.memory import Buffer
from net_core._lanes.trace import trace
from net_core._runtime import backends
from net_core._runtime.engine import BareEngine
from net_core._runtime.schema import State, raw_view

POSES = {"poses": Buffer("poses", "float32", "rows", 3)}


def borrow(
    k: Machine, name: str, axes: Literal["env", "planes", "rows"], width: int, dtype: type = int
) -> Array:
    """Declare a tensor of 32-bit words that each launch passes with the state, under this name."""
    if k.declares:
        k.layout.buffers[name] = Buffer(name, "int32", axes, width)
    return Array(k, k.layout.buffers[name], 0, width - 1, dtype)


class SideKernel:
    """One lane for each robot, and none for background users. Its state starts as zeros."""

    def __init__(
        self,
        engine: BareEngine,
        model: Callable[[Machine], None],
        inputs: Mapping[str, Buffer] | None = None,
        outputs: Mapping[str, Buffer] | None = None,
    ) -> None:
        program = trace(model, inputs or {}, outputs or {})
        self._layout, self._robots, self._device = program.layout, engine.num_robots, engine.device
        self.launch = backends.build(engine.backend, program, engine.num_robots, engine.device)

    def init(self, num_envs: int) -> State:
        state = {}
        for name in ("env", "robot", "half"):
            buffer = self._layout.buffers[name]
            shape = (num_envs, max(buffer.width, 1), *[self._robots] * (buffer.axes == "planes"))
            state[name] = torch.zeros(shape, dtype=getattr(torch, buffer.dtype), device=self._device)
        return state

    def field(self, state: Tensors, name: str) -> torch.Tensor:
        return raw_view(state, self._layout.fields[name])
