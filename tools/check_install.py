"""Installs and runs the packages as a user would, each case in a clean environment outside the checkout.

The case "mjx" installs fleet-envs[mjx] from wheels, and runs and trains a copy of examples/own_task.py. "git"
installs the same from this repository's last commit, and trains the default task. "examples" installs every
wheel, runs each program of examples/ and assesses each plan there. A package's name installs it alone and
runs its README. Versions come from locks/install.txt, which has the newest JAX, Brax and MuJoCo that were
allowed when it was refreshed.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

from release import PACKAGES, ROOT, build

CASES = ["mjx", "git", "examples", *PACKAGES]
REQUIREMENTS = {"mjx": ["fleet-envs[mjx]"], "examples": ["fleet-envs[mjx]", *PACKAGES]}
LOCK = ROOT / "locks/install.txt"
MAIN_JOB = "train --robots 4 --envs 32 --steps 32000 --evals 1 --episodes 8 --out trained"
# jaxlib spreads LAPACK's calls over its threads only in batches as large as the default, and can hang there.
DEFAULT_SIZES = "train --steps 6400 --evals 0 --out large"
LONGEST_S = 900
TINY_ASSESSMENT = "--robots 4 --episodes 2 --episode-s 1 --warm-up-s 0.2"
OWN_TASK = "own_task:Patrol"


def run(folder: Path, *command: str | Path) -> None:
    print("$", shlex.join(map(str, command)), flush=True)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if subprocess.run(command, cwd=folder, env=variables, timeout=LONGEST_S).returncode:
        sys.exit("The last command failed.")


def pip(folder: Path, python: str | Path, *arguments: str | Path) -> None:
    run(folder, sys.executable, "-m", "pip", "--python", python, *arguments, "-q", "-c", LOCK)


def fill_dist(work: Path) -> None:
    """Our wheels, and those that they need. With ours named as files, pip asks no index for our names."""
    for name in PACKAGES:
        build(ROOT / "packages" / name, work / "dist")
    ours = sorted(path.name for path in work.glob("dist/*.whl"))
    pip(work / "dist", sys.executable, "download", *ours, "fleet-envs[mjx]")


def train(folder: Path, scripts: Path, *task: str) -> None:
    run(folder, scripts / "fleet-envs", *MAIN_JOB.split(), *task)
    report = json.loads((folder / "trained/curve.json").read_text(encoding="utf-8"))
    before, after = (report["curve"][n]["return"] for n in (0, -1))
    scripted = report["scripted_return"]
    nil = before if task else 0  # the example's returns are negative distances
    if not before - nil < 0.5 * (scripted - nil) < 0.7 * (scripted - nil) < after - nil:
        sys.exit(f"The policy did not learn: {report}")


def run_readme(folder: Path, scripts: Path, name: str) -> None:
    readme = (ROOT / "packages" / name / "README.md").read_text(encoding="utf-8")
    if not (examples := re.findall(r"^```python\n(.*?)^```", readme, re.M | re.S)):
        sys.exit(f"The README of {name} has no example.")
    (folder / "example.py").write_text("".join(examples), encoding="utf-8")
    run(folder, scripts / "python", "example.py")


def run_examples(folder: Path, scripts: Path) -> None:
    examples = Path(shutil.copytree(ROOT / "examples", folder / "examples"))
    for program in sorted(examples.glob("*.py")):
        run(folder, scripts / "python", program.relative_to(folder))
    for plan in sorted(examples.glob("*.toml")):
        options = [*TINY_ASSESSMENT.split(), "--out", plan.stem]
        run(folder, scripts / "net-core", "assess", plan.relative_to(folder), *options)
        if not (folder / plan.stem / "report.html").is_file():
            sys.exit(f"The assessment of {plan.name} left no report.")


def check(case: str, work: Path) -> None:
    if case == "git":
        source = [f"fleetnet[mjx] @ git+{ROOT.as_uri().replace('file://', 'file://localhost')}"]
    else:
        if not (work / "dist").exists():
            fill_dist(work)
        source = ["--no-index", "--find-links", "../dist", *REQUIREMENTS.get(case, [case])]
    with tempfile.TemporaryDirectory(dir=work) as temporary:
        folder, scripts = Path(temporary), Path(temporary, "venv/bin")
        venv.create(scripts.parent, symlinks=True)
        pip(folder, scripts / "python", "install", "--no-compile", *source)
        if case in PACKAGES:
            run_readme(folder, scripts, case)
        elif case == "examples":
            run_examples(folder, scripts)
        elif case == "git":
            train(folder, scripts)
        else:
            shutil.copy(ROOT / "examples/own_task.py", folder)
            run(folder, scripts / "fleet-envs", "run", OWN_TASK, "--sim", "kinematic", "--robots", "4")
            train(folder, scripts, OWN_TASK)
            run(folder, scripts / "fleet-envs", *DEFAULT_SIZES.split(), OWN_TASK)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    cases = parser.parse_args().cases or CASES
    if unknown := set(cases) - set(CASES):
        parser.error(f"no case is called {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as work:
        for case in cases:
            start = time.monotonic()
            check(case, Path(work))
            print(f"{case}: passed in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
