"""The versions that are installed, and whether our packages allow them."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution, version

from packaging.requirements import Requirement

_OURS = ("fleet-envs", "net-wire", "net-core", "net-gym", "net-mjx", "net-isaac")
_DISTRIBUTIONS = (
    *_OURS,
    *("numpy", "torch", "numba", "triton", "gymnasium", "rsl-rl-lib", "isaaclab", "warp-lang"),
    *("jax", "brax", "mujoco", "mujoco-mjx", "playground"),
)


def versions() -> dict[str, str]:
    """Python's, and those of the installed packages that bear on a result."""
    found = {"python": platform.python_version()}
    for name in _DISTRIBUTIONS:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def own_version() -> str:
    return versions().get("fleet-envs", "unknown")  # a source tree may not be installed


def outside_ranges() -> list[list[str]]:
    """A row of library, installed version and declared range for each range that is not met."""
    rows = []
    for owner, requirement in _declared():
        with suppress(PackageNotFoundError):
            installed = version(requirement.name)
            if not requirement.specifier.contains(installed, prereleases=True):
                rows.append([requirement.name, installed, f"{owner} needs {requirement.specifier}"])
    return sorted(rows)


def _declared() -> Iterator[tuple[str, Requirement]]:
    """What our installed packages require on this platform, each with its owner: `name` or `name[extra]`."""
    for name in _OURS:
        with suppress(PackageNotFoundError):
            package = distribution(name)
            extras = package.metadata.get_all("Provides-Extra", [])
            for requirement in map(Requirement, package.requires or ()):
                marker = requirement.marker
                if marker is None or marker.evaluate({"extra": ""}):
                    yield name, requirement
                else:
                    yield from (
                        (f"{name}[{x}]", requirement) for x in extras if marker.evaluate({"extra": x})
                    )
