"""What all backends share: how a step's tensors become a kernel's arguments."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch

from net_core._lanes.memory import FIXED
from net_core._lanes.trace import Program

Tensors = Mapping[str, torch.Tensor]


def input_width(tensor: torch.Tensor) -> int:
    """An input's words per robot: its columns, twice for int64, which kernels read as pairs of int32."""
    return (tensor.shape[2] if tensor.dim() == 3 else 1) << (tensor.dtype is torch.int64)


def as_words(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A contiguous tensor's memory, flat. With one element it may have any stride, which `view` refuses."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(dtype)


class Kernel(ABC):
    """One step for any number of environments, over contiguous tensors that have passed the checks."""

    def __init__(self, program: Program, num_robots: int, device: torch.device) -> None:
        self.program, self.num_robots, self.device = program, num_robots, device
        self.tables = {
            name: torch.from_numpy(x).to(device) for name, x in program.layout.table_words().items()
        }

    def arguments(
        self, state: Tensors, inputs: Tensors, outputs: Tensors
    ) -> tuple[list[torch.Tensor], list[int]]:
        """The tensors in order, and the inputs' widths. A table stands in for an omitted input."""
        program, table = self.program, self.tables[FIXED]
        tensors = [state[name] for name in program.layout.buffers]
        tensors += [*self.tables.values(), *[inputs.get(name, table) for name in program.inputs]]
        tensors += [outputs[name] for name in program.outputs]
        return tensors, [input_width(inputs[name]) if name in inputs else 0 for name in program.inputs]

    @abstractmethod
    def __call__(self, state: Tensors, inputs: Tensors, outputs: Tensors) -> None:
        """Advance `state` in place and fill `outputs`."""
