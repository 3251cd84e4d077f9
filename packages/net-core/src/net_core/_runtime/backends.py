"""Picks a backend for a device, and builds its kernel."""

from collections.abc import Callable
from importlib.util import find_spec

import torch

from net_core._config.checks import check_choice
from net_core._lanes.backends.launch import Kernel
from net_core._lanes.trace import Program

BACKENDS = ("auto", "reference", "eager", "graph", "numba", "triton")


def resolve(backend: str, device: torch.device) -> str:
    """The backend's own name, once it is known to run on `device`."""
    check_choice("backend", backend, BACKENDS)
    fastest = {"cpu": "numba", "cuda": "triton" if find_spec("triton") else "graph"}.get(
        device.type, "reference"
    )
    name = {"auto": fastest, "eager": "reference"}.get(backend, backend)
    needs = {"numba": "cpu", "graph": "cuda", "triton": "cuda"}.get(name, device.type)
    if name == "triton":
        if not find_spec("triton"):
            raise ValueError("backend 'triton' needs the triton package: pip install triton")
        from net_core._lanes.backends.triton_kernel import interpreting

        needs = device.type if interpreting() else needs
    if needs != device.type:
        raise ValueError(
            f"backend {name!r} runs on {needs}, but device is {device}; 'auto' picks one that fits"
        )
    return name


def build(name: str, program: Program, num_robots: int, device: torch.device) -> Kernel:
    """Compile `program`. Numba and Triton are slow to import, so each loads only when it is chosen."""
    kernel: Callable[[Program, int, torch.device], Kernel]
    if name == "numba":
        from net_core._lanes.backends.numba_kernel import NumbaKernel as kernel
    elif name == "triton":
        from net_core._lanes.backends.triton_kernel import TritonKernel as kernel
    elif name == "graph":
        from net_core._lanes.backends.graph import GraphKernel as kernel
    else:
        from net_core._lanes.backends.reference import ReferenceKernel as kernel
    return kernel(program, num_robots, device)
