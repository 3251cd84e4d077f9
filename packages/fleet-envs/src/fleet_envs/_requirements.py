"""What each simulator needs installed, the versions that are, and whether our packages allow them."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution, version
from importlib.util import find_spec

from packaging.requirements import Requirement

# By the name of the simulator and of its extra: the modules that it needs to run, and besides to train.
SIMULATORS = {
    "mjx": (("jax", "brax", "mujoco_playground", "net_mjx"), ("tensorboardX",)),
    "kinematic": ((), ("rsl_rl", "tensorboardX")),
    "isaac": (("net_isaac", "isaaclab"), ("rsl_rl", "tensorboardX")),
}
IMPLS = ("jax", "warp")
_OURS = ("fleet-envs", "net-wire", "net-core", "net-gym", "net-mjx", "net-isaac")
_DISTRIBUTIONS = (
    *_OURS,
    *("numpy", "torch", "numba", "triton", "gymnasium", "rsl-rl-lib", "isaaclab", "warp-lang"),
    *("jax", "brax", "mujoco", "mujoco-mjx", "playground"),
)


def missing(sim: str, training: bool) -> list[str]:
    to_run, to_train = SIMULATORS[sim]
    return [name for name in to_run + to_train * training if find_spec(name) is None]


def check_installed(sim: str, impl: str, training: bool) -> None:
    names, extra = missing(sim, training), sim
    if not names and sim == "mjx" and impl == "warp" and find_spec("warp") is None:
        names, extra = ["warp"], "warp"
    if names:
        raise ValueError(
            f"{', '.join(names)} not installed; this needs the `{extra}` extra of fleet-envs: "
            "see docs/install.md"
        )


def versions() -> dict[str, str]:
    """Python's, and those of the installed packages that bear on a result."""
    found = {"python": platform.python_version()}
    for name in _DISTRIBUTIONS:
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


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
