"""No command in the docs, the docstrings or the errors takes one of our names from a package index.

Each runs with real pip, beside a local index that offers all our names in a higher and in the same version.
"""

import contextlib
import glob
import json
import os
import re
import shlex
import subprocess
import sys
import zipfile

import hatchling.build
import pytest
from release import PACKAGES, ROOT

NAMES = "|".join(name.replace("-", "[-_]") for name in (*PACKAGES, "fleetnet"))
URL = "git+file://localhost/path/to/fleetnet"
FILES = [
    path
    for pattern in ("README.md", "docs/**/*.md", "packages/*/README.md", "packages/*/src/**/*.py")
    for path in sorted(ROOT.glob(pattern))
]


def commands(text):
    """The arguments of each pip command that concerns us, and of each bare "install NAME"."""
    found = re.findall(r"pip3? (?:install|download|wheel) ((?:(?! #| &&)[^`\n])+)", text)
    found += re.findall(rf"(?<!pip )\b[Ii]nstall [`'\"]*((?:{NAMES})(?:\[.*?\])?)", text)
    return [line.strip() for line in found if re.search(rf"{NAMES}|packages/|dist/|(^|[ \"'])\.", line)]


DOCUMENTED = {line: path for path in FILES for line in commands(path.read_text(encoding="utf-8"))}
PINS = re.findall(r"^net-\w+ @ .*", (ROOT / "docs/install.md").read_text(encoding="utf-8"), re.M)


@pytest.fixture(scope="module")
def taken_from_index(hollow_clone, git, tmp_path_factory):
    clone, index = hollow_clone(tmp_path_factory.mktemp("clone")), tmp_path_factory.mktemp("index")
    commit = git(clone, "rev-parse", "HEAD").strip()
    for name in PACKAGES:
        with contextlib.chdir(clone / "packages" / name):
            stem, version, *_ = hatchling.build.build_wheel(str(clone / "dist")).split("-")
        (index / name).mkdir()
        for offered in (version, "0.999"):
            with zipfile.ZipFile(index / name / f"{stem}-{offered}-1-py3-none-any.whl", "w") as wheel:
                info = f"{stem}-{offered}.dist-info"
                wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {offered}")
                wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0")
        links = [f'<a href="{path.name}">{path.name}</a>' for path in (index / name).iterdir()]
        (index / name / "index.html").write_text("".join(links))

    def install(line):
        line = line.replace(URL, f"git+file://localhost{clone}").replace("@COMMIT#", f"@{commit}#")
        line = re.sub(r"-[dw] dist ", "", line)
        words = [x for word in shlex.split(line) for x in sorted(glob.glob(word, root_dir=clone)) or [word]]
        command = [sys.executable, "-m", "pip", "--isolated", "install", "--index-url", index.as_uri()]
        command += ["--dry-run", "--ignore-installed", "--no-build-isolation", "-q", "--report", "-"]
        command += ["--disable-pip-version-check"]
        variables = os.environ | {"PIP_CONFIG_FILE": os.devnull}
        done = subprocess.run([*command, *words], cwd=clone, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        chosen = json.loads(done.stdout)["install"]
        return [x["metadata"]["name"] for x in chosen if x["download_info"]["url"].startswith(index.as_uri())]

    install.version = version  # of the last package
    return install


@pytest.mark.parametrize("line", DOCUMENTED)
def test_a_documented_command_takes_our_packages(taken_from_index, line):
    assert taken_from_index(line) == [], DOCUMENTED[line]


def test_the_documented_pins_take_our_packages(taken_from_index):
    assert len(PINS) > 1 and taken_from_index(shlex.join(PINS)) == []


@pytest.mark.parametrize(
    ("text", "taken"),
    [
        ("Run `pip install --find-links dist net-wire`.", "net-wire"),
        ("pip install --find-links dist net-wire=={version}", "net-wire"),
        ("pip install packages/net-core  # alone", "net-wire"),
        ("JAX is missing; install 'fleet-envs[mjx]'", "fleet-envs"),
    ],
)
def test_an_unsafe_command_is_caught(taken_from_index, text, taken):
    (line,) = commands(text.format(version=taken_from_index.version))
    assert taken_from_index(line) == [taken]
