"""Runs the test suites, each in its own Hatch environment and as many at once as there are cores."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

# Longest first. The engine's tests are the longest by far, so they run as two.
SUITES = {
    "isaac": "isaac:test",
    "backends": "package.net-core:test -k test_backends",
    "fleet-envs": "package.fleet-envs:test",
    "net-core": "package.net-core:test --ignore packages/net-core/tests/test_backends.py",
    "root": "default:pytest tests",
    "net-mjx": "package.net-mjx:test",
    "latest": "latest:test",
    "net-gym": "package.net-gym:test",
    "net-isaac": "package.net-isaac:test",
    "net-wire": "package.net-wire:test",
}


def run(name: str) -> bool:
    start = time.monotonic()
    # The tests' tensors are tiny, and a suite's idle threads would spin on its neighbour's core.
    variables = {key: value for key, value in os.environ.items() if key != "HATCH_ENV_ACTIVE"}
    variables |= {"OMP_NUM_THREADS": "1"}
    command = ["hatch", "run", *SUITES[name].split()]
    done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(f"\n# {name}: {' '.join(command)} ({time.monotonic() - start:.0f} s)\n{done.stdout}", flush=True)
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default all but isaac")
    parser.add_argument("--isaac", action="store_true", help="add the Isaac Lab suite, a download of 1.6 GB")
    args = parser.parse_args()
    if unknown := set(args.suites) - SUITES.keys():
        parser.error(f"no suite is called {', '.join(sorted(unknown))}")
    names = ["isaac"] * args.isaac + (args.suites or list(SUITES)[1:])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failed = [name for name, passed in zip(names, pool.map(run, names), strict=True) if not passed]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
