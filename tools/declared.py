"""What the packages' pyproject.toml files require."""

import tomllib
from typing import Any

from packaging.requirements import Requirement
from release import PACKAGES, ROOT


def project(name: str) -> dict[str, Any]:
    return tomllib.loads((ROOT / "packages" / name / "pyproject.toml").read_text(encoding="utf-8"))["project"]


def direct(package: str) -> list[Requirement]:
    """The requirements of one of our packages, given as `name` or `name[extra,...]`."""
    wanted = Requirement(package)
    table = project(wanted.name)
    optional = [line for extra in sorted(wanted.extras) for line in table["optional-dependencies"][extra]]
    return [Requirement(line) for line in (*table["dependencies"], *optional)]


def with_siblings(package: str) -> list[str]:
    """The package, and those of ours that it brings."""
    siblings = [str(need) for need in direct(package) if need.name in PACKAGES]
    return [package, *(brought for sibling in siblings for brought in with_siblings(sibling))]


def third_party(package: str) -> set[str]:
    """What the package and its siblings take from an index. Our own names must never be looked up there."""
    return {
        str(need) for ours in with_siblings(package) for need in direct(ours) if need.name not in PACKAGES
    }
