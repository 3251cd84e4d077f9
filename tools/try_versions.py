"""Runs each package's tests on the lowest or the newest versions that it allows, in a clean environment.

A `-k` in PYTEST_ADDOPTS picks tests. On Linux, UV_TORCH_BACKEND=cpu avoids downloading torch's CUDA builds.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from declared import third_party, with_siblings
from packaging.requirements import Requirement
from release import ROOT
from run_tests import QUICK_XLA, variables

# An extra that raises other lower bounds, as JAX does NumPy's and Triton torch's, has a case of its own.
CASES = [
    "net-wire",
    "net-core[plot]",
    "net-core[plot,triton]",
    "net-mjx",
    "net-gym[gym,pettingzoo]",
    "net-isaac",
    "fleet-envs[kinematic]",
    "fleet-envs[mjx]",
]
RESOLUTIONS = {"lowest": "lowest-direct", "newest": "highest"}
TEST_TOOLS = ["pytest", "pytest-timeout", "psutil", "scipy"]
TESTED_GYM = "gym>=0.26"  # the tests bring their own four-tuple environment, and need this one's CartPole
# Tests that need more than the case allows: Sionna with its recent NumPy and torch, SciPy 1.15, and JAX.
LEFT_OUT = [
    "--ignore-glob=*/test_site_channels.py",
    "-k",
    "not scipys_bootstrap and not (bad_input and coordinator)",
]


def uv(*arguments: str | Path, lines: set[str] | None = None) -> None:
    command = [sys.executable, "-m", "uv", "--quiet", *map(str, arguments)]
    settings = os.environ | {"UV_FIND_LINKS": os.environ.get("PIP_FIND_LINKS", "")}
    subprocess.run(command, input="\n".join(sorted(lines or ())), text=True, env=settings, check=True)


def install(case: str, args: argparse.Namespace, folder: Path) -> None:
    needs, pins, limits = third_party(case), folder / "pins.txt", folder / "limits.txt"
    uv("venv", "--python", args.python, folder)
    limits.write_text("\n".join([TESTED_GYM, *args.pin]), encoding="utf-8")
    wheels = ["--python", folder, "--only-binary", ":all:", "--no-binary", "gym"]
    resolution = ["--resolution", RESOLUTIONS[args.versions], "--constraint", limits]
    uv("pip", "compile", "-", *wheels, *resolution, "--no-annotate", "--output-file", pins, lines=needs)
    names = {Requirement(line).name.lower() for line in needs}
    print(
        *(x for x in pins.read_text(encoding="utf-8").splitlines() if x.split("==")[0] in names), flush=True
    )
    uv("pip", "install", *wheels, "--requirement", pins, *TEST_TOOLS)
    ours = {f"--editable={ROOT / 'packages' / Requirement(name).name}" for name in with_siblings(case)}
    uv("pip", "install", "--python", folder, "--no-deps", *sorted(ours))


def passes(case: str, args: argparse.Namespace) -> bool:
    print(f"\n# {case}, {args.versions}", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "venv")
        try:
            install(case, args, folder)
        except subprocess.CalledProcessError:  # uv has said why
            return False
        command = [folder / "bin/python", "-m", "pytest", f"packages/{Requirement(case).name}"]
        settings = variables() | QUICK_XLA | {"NUMBA_CACHE_DIR": str(Path(temporary, "numba"))}
        settings["PYTEST_ADDOPTS"] = f"{shlex.join(LEFT_OUT)} {settings.get('PYTEST_ADDOPTS', '')}"
        return subprocess.run(command, cwd=ROOT, env=settings).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("versions", choices=RESOLUTIONS)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--python", default=sys.executable, help="a version, or an interpreter's path")
    parser.add_argument("--pin", action="append", default=[], help="hold a library, as in torch==2.13.0+cpu")
    args = parser.parse_intermixed_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no case is called {', '.join(sorted(unknown))}")
    failed = [case for case in args.cases or CASES if not passes(case, args)]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
