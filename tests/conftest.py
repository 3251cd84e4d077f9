import json
import re
import shutil
import subprocess
import tomllib

import pytest
from release import PACKAGES, ROOT


@pytest.fixture(scope="session")
def git():
    def git(folder, *arguments):
        return subprocess.run(
            ["git", *arguments], cwd=folder, check=True, capture_output=True, text=True
        ).stdout

    return git


@pytest.fixture(scope="session")
def hollow_clone(git):
    """Makes a repository whose packages are empty and require only each other, as the real ones do."""

    def ours(requirements):
        return json.dumps([line for line in requirements if re.match(r"[\w-]+", line)[0] in PACKAGES])

    def make(folder):
        for name in PACKAGES:
            project = tomllib.loads((ROOT / "packages" / name / "pyproject.toml").read_text())["project"]
            extras = project.get("optional-dependencies", {})
            lines = ["[build-system]", "requires = ['hatchling']", "build-backend = 'hatchling.build'"]
            lines += ["[project]", f"name = '{name}'", f"version = '{project['version']}'"]
            lines += [f"dependencies = {ours(project['dependencies'])}"]
            lines += [f"optional-dependencies.{extra} = {ours(needs)}" for extra, needs in extras.items()]
            source = folder / "packages" / name / "src" / name.replace("-", "_")
            source.mkdir(parents=True)
            (source / "__init__.py").touch()
            (source.parents[1] / "pyproject.toml").write_text("\n".join(lines))
        (folder / "tools").mkdir()
        for path in ("pyproject.toml", "README.md", ".gitignore", "tools/release.py"):
            shutil.copy(ROOT / path, folder / path)
        git(folder, "init")
        for key, value in (("user.name", "test"), ("user.email", "test@localhost")):
            git(folder, "config", key, value)
        git(folder, "add", ".")
        git(folder, "commit", "-m", "Start")
        return folder

    return make
