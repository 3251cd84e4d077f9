"""tools/release.py, in a repository of its own."""

import subprocess
import sys
import tarfile
import zipfile

import pytest


@pytest.fixture
def clone(hollow_clone, tmp_path):
    return hollow_clone(tmp_path / "clone")


def release(clone, name):
    return subprocess.run([sys.executable, clone / "tools/release.py", name], capture_output=True, text=True)


def test_one_package_gets_its_files_and_its_tag_and_nothing_is_pushed(clone, git, tmp_path):
    project = clone / "packages/net-gym/pyproject.toml"
    lines = project.read_text().splitlines()
    project.write_text("\n".join("version = '0.7.3'" if x.startswith("version") else x for x in lines))
    git(clone, "commit", "-am", "Raise the version")
    git(tmp_path, "init", "--bare", "origin")
    git(clone, "remote", "add", "origin", tmp_path / "origin")
    (clone / ".git/info/exclude").write_text("private.py")
    (clone / "packages/net-gym/src/net_gym/private.py").touch()

    assert "git push origin net-gym-v0.7.3" in release(clone, "net-gym").stdout
    wheel, sdist = sorted(clone.glob("dist/*"))
    assert wheel.name.startswith("net_gym-0.7.3-") and sdist.name == "net_gym-0.7.3.tar.gz"
    with zipfile.ZipFile(wheel) as zipped, tarfile.open(sdist) as tarred:
        sources = [name for name in (*zipped.namelist(), *tarred.getnames()) if name.endswith(".py")]
    assert sources == ["net_gym/__init__.py", "net_gym-0.7.3/src/net_gym/__init__.py"]
    assert git(clone, "tag", "--points-at", "HEAD") == git(clone, "tag") == "net-gym-v0.7.3\n"
    assert git(clone, "ls-remote", "origin") == ""

    wheel.write_text("as released")
    again = release(clone, "net-gym")
    assert again.returncode == 1 and "The tag net-gym-v0.7.3 exists" in again.stderr
    assert wheel.read_text() == "as released"


@pytest.mark.parametrize("path", ["README.md", "packages/net-core/untracked.py"])
def test_a_dirty_tree_is_refused(clone, git, path):
    (clone / path).write_text("changed")
    done = release(clone, "net-core")
    assert done.returncode == 1 and path in done.stderr
    assert not git(clone, "tag") and not (clone / "dist").exists()


def test_a_failed_build_uses_up_no_tag(clone, git):
    git(clone, "rm", "-r", "packages/net-core/src")
    git(clone, "commit", "-m", "Break the package")
    assert release(clone, "net-core").returncode == 1
    assert not git(clone, "tag") and not (clone / "dist").exists()
