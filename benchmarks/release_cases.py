"""This checkout beside another of fleetnet, such as the last release, on the same inputs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from measure import Report, Run, interleave

# isort: split
from module_cases import LOADS, Traffic, run_of, traffic

import net_core

# Each work builds its level and config from a checkout's own `net_core`.
WORKS: dict[str, Callable[[Any], tuple[str, Any]]] = {
    "L0": lambda core: ("L0", core.NRConfig()),
    "L2-legacy": lambda core: ("L2-legacy", core.NRConfig()),
    "L2": lambda core: ("L2", core.NRConfig()),
    "L2+downlink": lambda core: ("L2", core.NRConfig(downlink=True)),
    "warehouse": lambda core: ("L2", core.presets.warehouse(phy=core.PhyConfig())),  # with one antenna
}
CASES = {
    "cuda": [
        ("L0", 4096, 16),
        *((work, 4096, robots) for work in ("L2-legacy", "L2", "L2+downlink") for robots in (16, 100)),
        ("warehouse", 4096, 16),
    ],
    "cpu": [(work, 256, 16) for work in ("L2-legacy", "L2", "L2+downlink")],
}


class Checkout:
    """Another checkout's packages, which have the names of ours."""

    def __init__(self, folder: Path) -> None:
        self._sources = [folder / "packages" / name / "src" for name in ("net-core", "net-wire")]
        if not all(source.is_dir() for source in self._sources):
            raise SystemExit(f"--against is {folder}, expected a checkout of fleetnet")
        self._modules: dict[str, ModuleType] = {}

    @contextmanager
    def imported(self) -> Iterator[ModuleType]:
        """Its `net_core`. Build inside the block, since that imports more."""

        def swap(modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
            names = [name for name in sys.modules if name.partition(".")[0] in ("net_core", "net_wire")]
            removed = {name: sys.modules.pop(name) for name in names}
            sys.modules.update(modules)
            return removed

        ours, path = swap(self._modules), sys.path[:]
        sys.path[:0] = map(str, self._sources)
        try:
            yield import_module("net_core")
        finally:
            self._modules, sys.path[:] = swap(ours), path


def contender(core: Any, work: str, inputs: Traffic, device: str) -> Run:
    return run_of(core, *WORKS[work](core), inputs, device)


def run_release_cases(report: Report, device: str, levels: list[str], folder: Path) -> None:
    other = Checkout(folder)
    for work, envs, robots in CASES[device]:
        for load in LOADS if WORKS[work](net_core)[0] in levels else ():
            inputs = traffic(envs, robots, device, load)
            with other.imported() as core:
                runs = {"other": contender(core, work, inputs, device)}
            runs["ours"] = contender(net_core, work, inputs, device)
            ms = interleave(runs, rounds=21, window_s=0.03)  # short turns, since a host's speed drifts
            row = {"work": work, "envs": envs, "robots": robots, "load": load, "ms": ms["ours"]}
            report.add(**row, other_ms=ms["other"], speedup=ms["other"] / ms["ours"])
