"""The packages declare what they import, and the locks hold what the environments install."""

import ast
import os
import shutil
import subprocess
import sys
from importlib.metadata import distributions, packages_distributions

import lock
import pytest
from declared import direct, project
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from release import PACKAGES, ROOT

# Isaac Lab is not in this environment to say which modules are its own.
PROVIDERS = packages_distributions() | {"isaaclab": ["isaaclab"], "isaaclab_newton": ["isaaclab"]}
# fleet-envs[isaac] goes into an existing Isaac Lab, whose range is that of net-isaac[isaaclab].
HOSTS = {"fleet-envs": {"isaaclab"}}
LOCKS = ("main", "isaac", "install")


def declared(name):
    return direct(f"{name}[{','.join(project(name).get('optional-dependencies', ()))}]")


def imports(name):
    """Each dotted name that the package's source imports, also inside functions."""
    for path in (ROOT / "packages" / name / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def libraries(name):
    """Each import from outside the package, with the distributions that may provide it."""
    for dotted in imports(name):
        top = dotted.partition(".")[0]
        if top not in sys.stdlib_module_names and top != name.replace("-", "_"):
            yield dotted, {canonicalize_name(provider) for provider in PROVIDERS.get(top, [top])}


def pins(name):
    lines = (ROOT / "locks" / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def versions(name):
    """The lock's version of each library, for this Python and platform."""
    here = [pin for pin in pins(name) if pin.marker is None or pin.marker.evaluate()]
    return {pin.name: str(pin.specifier).removeprefix("==") for pin in here}


@pytest.mark.parametrize("name", PACKAGES)
def test_a_package_declares_what_it_imports(name):
    names = {canonicalize_name(need.name) for need in declared(name)} | HOSTS.get(name, set())
    assert {dotted for dotted, providers in libraries(name) if not providers & names} == set()


@pytest.mark.parametrize("name", PACKAGES)
def test_a_library_whose_private_parts_are_imported_has_an_upper_bound(name):
    capped = (need for need in declared(name) if any(x.operator == "<" for x in need.specifier))
    bounded = {canonicalize_name(need.name) for need in capped}
    unstable = ("._", ".experimental", "numba.core", "llvmlite", "tensorboardX.event_file_writer")
    private = {dotted: who for dotted, who in libraries(name) if any(part in dotted for part in unstable)}
    assert {dotted for dotted, providers in private.items() if not providers & bounded} == set()


@pytest.mark.parametrize("name", PACKAGES)
def test_every_library_has_a_lower_bound(name):
    assert [str(need) for need in declared(name) if ">=" not in str(need.specifier)] == []


@pytest.mark.parametrize("name", LOCKS)
def test_a_lock_holds_only_exact_versions_that_any_index_has(name):
    loose = [pin for pin in pins(name) if pin.url or [x.operator for x in pin.specifier] != ["=="]]
    assert loose == [] and not any("+" in str(pin.specifier) for pin in pins(name))


def test_the_locks_meet_every_requirement():
    inputs = lock.inputs()
    assert inputs.keys() == set(LOCKS)
    for name, lines in inputs.items():
        locked = versions(name)
        for need in map(Requirement, lines):
            if need.marker is None or need.marker.evaluate():
                version = locked.get(canonicalize_name(need.name))
                assert version and version in need.specifier, f"{name} lacks {need}: hatch run deps:lock"


@pytest.mark.skipif("HATCH_UV" not in os.environ, reason="only Hatch's environments follow the locks")
def test_this_environment_is_the_locked_one():
    installed = {canonicalize_name(x.name): x.version.partition("+")[0] for x in distributions()}
    unlocked = installed.items() - versions("main").items()
    assert {pair for pair in unlocked if pair[0] not in PACKAGES} == set(), "hatch env prune"


def test_the_suites_run_without_hatch_on_the_path(tmp_path):
    (tmp_path / "tools").mkdir()
    shutil.copy(ROOT / "tools/run_tests.py", tmp_path / "tools")
    (tmp_path / "hatch.toml").write_text(
        "[envs.docs]\ndetached = true\ninstaller = 'uv'\nscripts.build = 'python -c \"print(6 * 7)\"'"
    )
    variables = os.environ | {"PATH": "", "HATCH_DATA_DIR": str(tmp_path / "data")}
    command = [sys.executable, "tools/run_tests.py", "docs"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0 and "\n42\n" in done.stdout, done.stdout + done.stderr
