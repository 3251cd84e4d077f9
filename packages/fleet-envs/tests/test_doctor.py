"""`fleet-envs doctor` holds the installed versions against the ranges in our packages' metadata."""

from importlib import metadata

import pytest

from fleet_envs._cli import main


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a distribution's metadata ahead of the real one."""

    def install(name, version, *lines):
        folder = tmp_path / f"{name.replace('-', '_')}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text("\n".join([f"Name: {name}", f"Version: {version}", *lines]))
        monkeypatch.syspath_prepend(tmp_path)

    return install


def named(capsys):
    main(["doctor"])
    section = capsys.readouterr().out.partition("Versions outside the declared ranges\n")[2].split("\n\n")[0]
    return [" ".join(line.split()) for line in section.splitlines()]


def test_a_version_outside_a_declared_range_is_named(install, capsys):
    assert named(capsys) == ["none"]
    install("rsl-rl-lib", "6.1.0")
    install("tomli-w", "0.4.0")
    assert [line.split(" needs ")[0] for line in named(capsys) if "net-isaac" not in line] == [
        "rsl-rl-lib 6.1.0 fleet-envs[isaac]",
        "rsl-rl-lib 6.1.0 fleet-envs[kinematic]",
        "tomli-w 0.4.0 net-core",
    ]


def test_the_ranges_are_those_of_the_metadata_for_this_platform(install, capsys):
    ranges = [
        "newer<2",
        "nightly>=1",
        "absent>=1",
        "foreign<1; os_name == 'java'",
        "optional<1; extra == 'x'",
    ]
    needs = (f"Requires-Dist: {line}" for line in ranges)
    install("net-isaac", metadata.version("net-core"), "Provides-Extra: x", *needs)
    for name, version in {"newer": "2.0", "nightly": "2.dev1+cpu", "foreign": "1", "optional": "1"}.items():
        install(name, version)
    assert named(capsys) == ["newer 2.0 net-isaac needs <2", "optional 1 net-isaac[x] needs <1"]
