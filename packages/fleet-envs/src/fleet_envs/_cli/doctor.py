"""`fleet-envs doctor`: what is installed, where it will run, and whether the network steps there."""

import os
import platform
import sys
from argparse import Namespace
from importlib.util import find_spec

import torch

from fleet_envs._cli.requirements import SIMULATORS, missing
from fleet_envs._cli.table import format_sections
from fleet_envs._results.versions import outside_ranges, versions
from net_core import NetModule


def main(args: Namespace) -> None:
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    no_gpu = "no GPU: " + ("no driver or device answers" if torch.version.cuda else "this is a CPU build")
    devices = [
        ["host", f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"],
        ["torch", ", ".join(gpus) or no_gpu],
        ["jax", _jax_devices()],
    ]
    checks = {device: _check_backend(device) for device in ["cpu", "cuda"][: 1 + bool(gpus)]}
    sections = {
        "Versions": [list(pair) for pair in versions().items()],
        "Versions outside the declared ranges": outside_ranges() or [["none"]],
        "Devices": devices,
        "The network's backend": [[device, text] for device, (_, text) in checks.items()],
        "Simulators": [[sim, _readiness(sim)] for sim in SIMULATORS],
    }
    print(format_sections(sections))
    if not all(works for works, _ in checks.values()):
        sys.exit(1)


def _jax_devices() -> str:
    if find_spec("jax") is None:
        return "not installed"
    try:
        import jax

        devices = jax.local_devices()
    except (ImportError, RuntimeError) as error:
        return f"fails: {error}"
    on_cpu = devices[0].platform == "cpu" and torch.cuda.is_available()
    return ", ".join(device.device_kind for device in devices) + "; JAX's CUDA plugin is not in use" * on_cpu


def _check_backend(device: str) -> tuple[bool, str]:
    """Whether the backend that "auto" takes gives the reference's bits, and why it is taken."""
    try:
        nets = [NetModule("L2-legacy", 2, 16, *place) for place in ((device,), ("cpu", None, "reference"))]
        poses, send = torch.arange(64.0).view(2, 16, 2), torch.ones(2, 16, dtype=torch.int32)
        got, expected = (net.step(poses.to(net.device), send.to(net.device)) for net in nets)
    except Exception as error:  # a compiler or a driver may raise anything, and this command is for seeing it
        return False, f"fails: {type(error).__name__}: {error}"
    backend = nets[0].backend
    reason = {
        "numba": "the compiled backend for a CPU",
        "triton": "triton is installed, and its one kernel is the fastest on a GPU",
        "graph": "triton is not installed, or is outside its declared range; it would be faster",
    }[backend]
    equal = all(torch.equal(got[name].cpu(), output) for name, output in expected.items())
    return equal, f"{backend} ({reason}); a test step {'equals' if equal else 'DIFFERS FROM'} the reference"


def _readiness(sim: str) -> str:
    advice = f"it needs the `{sim}` extra of fleet-envs: see docs/install.md"
    if names := missing(sim, training=False):
        return f"lacks {', '.join(names)}; {advice}"
    if names := missing(sim, training=True):
        return f"runs, but training lacks {', '.join(names)}; {advice}"
    return "installed"
