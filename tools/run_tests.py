"""Runs the test suites, each in its own Hatch environment and as many at once as there are cores."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Longest first, so that the cores finish together.
SUITES = {
    "isaac": "isaac:test",
    "fleet-envs": "package.fleet-envs:test",
    "net-core": "package.net-core:test --ignore packages/net-core/tests/test_backends.py",
    "backends": "package.net-core:pytest packages/net-core/tests/test_backends.py",
    "root": "default:pytest tests",
    "install": "default:check-install mjx net-wire",
    "net-mjx": "package.net-mjx:test",
    "net-gym": "package.net-gym:test",
    "net-isaac": "package.net-isaac:test",
    "net-wire": "package.net-wire:test",
    "docs": "docs:build",
}
# This environment has a Hatch of its own, since the one that started it need not be on PATH.
HATCH_RUN = [sys.executable, "-m", "hatch", "run"]
# Without bytecode on disk, each process that a test starts would compile torch again.
UNSET = ("HATCH_ENV_ACTIVE", "PYTHONDONTWRITEBYTECODE")
# Most tests compile for longer than they run, so their compilers skip optimising. The comparison of backends,
# the validation and the clean installs get the kernels that users get. Numba's cache ignores its level.
QUICK_NUMBA = {"NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(Path(__file__).parents[1] / "build" / "quick-numba")}
QUICK_XLA = {"XLA_FLAGS": "--xla_backend_optimization_level=0 --xla_cpu_use_fusion_emitters=false"}
COMPILERS = {"backends": {}, "install": {}, "root": QUICK_XLA}


def variables() -> dict[str, str]:
    # The tests' tensors are tiny, and a suite's idle threads would spin on its neighbour's core.
    return {key: value for key, value in os.environ.items() if key not in UNSET} | {"OMP_NUM_THREADS": "1"}


def run(name: str) -> bool:
    start = time.monotonic()
    command = [*HATCH_RUN, *SUITES[name].split()]
    settings = variables() | COMPILERS.get(name, QUICK_NUMBA | QUICK_XLA)
    done = subprocess.run(command, env=settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(
        f"\n# {name}: hatch run {SUITES[name]} ({time.monotonic() - start:.0f} s)\n{done.stdout}", flush=True
    )
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default all but isaac")
    parser.add_argument("--isaac", action="store_true", help="add the Isaac Lab suite, a download of 1.6 GB")
    args = parser.parse_args()
    if unknown := set(args.suites) - SUITES.keys():
        parser.error(f"no suite is called {', '.join(sorted(unknown))}")
    names = ["isaac"] * args.isaac + (args.suites or list(SUITES)[1:])
    if {"net-core", "backends"} <= set(names):  # they share an environment, and must not both create it
        subprocess.run([*HATCH_RUN, "package.net-core:python", "-V"], env=variables(), check=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failed = [name for name, passed in zip(names, pool.map(run, names), strict=True) if not passed]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
