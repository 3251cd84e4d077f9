"""Rewrites locks/*.txt from hatch.toml and the packages' dependencies, keeping the versions that still fit.

Arguments go to `uv pip compile`: `--upgrade` takes the newest of everything, `-P NAME` that of one library.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from declared import third_party
from install_isaac_lab import REQUIREMENTS as ISAAC_LAB
from release import ROOT

# What builds our packages as editables, and the libraries that have no wheel.
BUILD = {"hatchling", "editables", "setuptools", "wheel"}
HEADER = "# Written by `hatch run deps:lock`.\n"


def requirements(environment: dict[str, Any]) -> set[str]:
    found = {*environment.get("dependencies", ()), *environment.get("extra-dependencies", ())}
    for member in environment.get("workspace", {}).get("members", ()):
        path, extras = (member, ()) if isinstance(member, str) else (member["path"], member["features"])
        found |= third_party(f"{Path(path).name}[{','.join(extras)}]")
    return found


def inputs() -> dict[str, set[str]]:
    """The requirements that each lock covers, by its name."""
    show = [sys.executable, "-m", "hatch", "env", "show", "--json"]
    environments = json.loads(subprocess.check_output(show, cwd=ROOT))
    torch = {line for line in environments["base"]["dependencies"] if line.startswith("torch")}
    locks = {
        "main": {*BUILD},
        "isaac": {*BUILD, *ISAAC_LAB},
        "install": torch | third_party("fleet-envs[mjx]"),
    }
    for environment in environments.values():
        if lock := environment.get("env-vars", {}).get("UV_CONSTRAINT"):
            locks[Path(lock).stem] |= requirements(environment)
    return locks


def write(path: Path, lines: set[str], options: list[str]) -> None:
    """One resolution for every platform and Python, as bare versions.

    It has no hashes or URLs, and is made without local wheels, so `torch==X` fits the CPU and CUDA builds.
    """
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--universal", "--python-version", "3.11"]
    command += ["--no-header", "--no-annotate", "--quiet", "--output-file", str(path), *options]
    unset = ("UV_FIND_LINKS", "UV_TORCH_BACKEND", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT")
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    if subprocess.run(command, input="\n".join(sorted(lines)), text=True, env=variables).returncode:
        sys.exit(f"{path} is unchanged.")
    path.write_text(HEADER + path.read_text(encoding="utf-8"), encoding="utf-8")


if __name__ == "__main__":
    for name, lines in inputs().items():
        write(ROOT / "locks" / f"{name}.txt", lines, sys.argv[1:])
    print("Wrote locks/. Environments that exist keep their versions until `hatch env prune`.")
