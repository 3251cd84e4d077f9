"""Picks a backend for a device, and builds its kernel."""

import tempfile
import warnings
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, requires

import torch

from net_core._config.checks import check_name
from net_core._lanes.backends.launch import Kernel
from net_core._lanes.trace import Program

BACKENDS = ("auto", "reference", "eager", "graph", "numba", "triton")


def resolve(backend: str, device: torch.device) -> str:
    """The backend's own name, once it is known to run on `device`."""
    name = check_name("backend", backend, BACKENDS)
    if name == "auto":
        return _fastest_on_cuda() if device.type == "cuda" else {"cpu": "numba"}.get(device.type, "reference")
    name = "reference" if name == "eager" else name
    needs = {"numba": "cpu", "graph": "cuda", "triton": "cuda"}.get(name, device.type)
    if name == "triton":
        if obstacle := _triton_obstacle(untested_will_do=True):
            raise ValueError(f"backend 'triton' cannot run: {obstacle}")
        from net_core._lanes.backends.triton_kernel import interpreting

        needs = device.type if interpreting() else needs
    if needs != device.type:
        raise ValueError(
            f"backend {name!r} runs on {needs}, but device is {device}; 'auto' picks one that fits"
        )
    return name


def _fastest_on_cuda() -> str:
    if obstacle := _triton_obstacle(untested_will_do=False):
        warnings.warn(f"net-core takes the much slower backend 'graph': {obstacle}", RuntimeWarning, 2)
        return "graph"
    return "triton"


def _triton_obstacle(untested_will_do: bool) -> str | None:
    """What keeps Triton from running the kernel, which uses its internals, with the remedy."""
    from packaging.specifiers import SpecifierSet

    tested = SpecifierSet(_tested_tritons())
    remedy = f"Install triton{tested}, which a recent torch brings"
    try:
        import triton
    except ImportError as error:
        return f"Triton cannot be imported ({error}). {remedy}"
    if not hasattr(triton, "knobs"):
        return f"Triton {triton.__version__} is too old. {remedy}"
    if not untested_will_do and not tested.contains(triton.__version__, prereleases=True):
        return f"Triton {triton.__version__} is untested. {remedy}, or try backend='triton'"
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        return "Triton needs a writable temporary folder. Set TMPDIR to one"
    return None


def _tested_tritons() -> str:
    """The range of the extra `triton`. A source tree that is not installed has none."""
    from packaging.requirements import Requirement

    try:
        declared = map(Requirement, requires("net-core") or ())
    except PackageNotFoundError:
        return ""
    return next((str(x.specifier) for x in declared if x.name == "triton"), "")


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
