"""Builds one package's sdist and wheel from the last commit into dist/, and tags it. Pushes nothing."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = sorted(path.parent.name for path in ROOT.glob("packages/*/pyproject.toml"))


def run(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}failed: {' '.join(map(str, command))}")
    return done.stdout


def build(package: Path, out: Path) -> None:
    """The wheel is built from the sdist, which shows that the sdist is whole."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", out, package)


def release(name: str) -> None:
    if changes := run("git", "status", "--porcelain"):
        sys.exit(f"{changes}The tree has these changes. Commit them first.")
    folder = Path("packages", name)
    project = tomllib.loads((ROOT / folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    tag = f"{name}-v{project['version']}"
    if run("git", "tag", "--list", tag):
        sys.exit(f"The tag {tag} exists. Raise the version in {folder / 'pyproject.toml'}.")
    with tempfile.TemporaryDirectory() as temporary:
        clone, built = Path(temporary, "clone"), Path(temporary, "dist")
        run("git", "clone", ROOT, clone)  # without the files that git ignores
        build(clone / folder, built)
        shutil.copytree(built, ROOT / "dist", dirs_exist_ok=True)
        print(*(f"Built dist/{path.name}" for path in sorted(built.iterdir())), sep="\n")
    run("git", "tag", "--annotate", "--message", f"{name} {project['version']}", tag)
    print(f"Tagged {tag}. To publish it: git push origin {tag}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", choices=PACKAGES)
    release(parser.parse_args().package)
