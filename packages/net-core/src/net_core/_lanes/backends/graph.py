"""The graph backend: the reference, captured as one CUDA graph."""

import torch

from net_core._lanes.backends.launch import Tensors
from net_core._lanes.backends.reference import ReferenceKernel
from net_core._lanes.trace import Program


class GraphKernel(ReferenceKernel):
    """Captures once for each set of input shapes. A graph holds addresses, so each step copies in and out.

    An open-ended program cannot be captured, and runs as on the reference backend.
    """

    def __init__(self, program: Program, num_robots: int, device: torch.device) -> None:
        super().__init__(program, num_robots, device)
        self._graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, list[Tensors]]] = {}

    def _capture(self, *groups: Tensors) -> tuple[torch.cuda.CUDAGraph, list[Tensors]]:
        held: list[Tensors] = [{name: tensor.clone() for name, tensor in group.items()} for group in groups]
        super().__call__(*held)  # creates the literals, which must not live in one graph's memory
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            super().__call__(*held)
        return graph, held

    @torch.inference_mode()
    def __call__(self, state: Tensors, inputs: Tensors, outputs: Tensors) -> None:
        if self.program.open_ended:
            super().__call__(state, inputs, outputs)
            return
        signature = tuple((name, tensor.shape, tensor.dtype) for name, tensor in inputs.items())
        with torch.cuda.device(self.device):
            if signature not in self._graphs:
                self._graphs[signature] = self._capture(state, inputs, outputs)
            graph, (held_state, held_inputs, held_outputs) = self._graphs[signature]
            _copy(state, held_state)
            _copy(inputs, held_inputs)
            graph.replay()
            _copy(held_state, state)
            _copy(held_outputs, outputs)


def _copy(source: Tensors, target: Tensors) -> None:
    for name, tensor in source.items():
        target[name].copy_(tensor)
