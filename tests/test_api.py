"""No released name or signature changes in a way that would break a user's program."""

import argparse
from importlib import import_module
from unittest import mock

import api_snapshot
import pytest
from public_api import parser_names, python_names

import fleet_envs
from fleet_envs import _cli

PACKAGE = {
    "__init__.py": """
from typing import TYPE_CHECKING
from toy._core import Config, Mail, Net
if TYPE_CHECKING:
    from toy._core import lazy as lazy
__all__ = ["Config", "Mail", "Net"]
""",
    "presets.py": "def factory(downlink=True, **fields): ...",
    "_core.py": """
from dataclasses import dataclass
from typing import NamedTuple
DEPTH = 16

@dataclass(frozen=True, kw_only=True)
class Config:
    step_ms: float = setting(100.0, number(1, 1000))

class Mail(NamedTuple):
    payload: int
    age_s: float

class _Base(ValueError):
    def reset(self, mask, /): ...

class Net(_Base):
    def __init__(self, level, depth=DEPTH, *, seed=0):
        self.level, self._seed = level, seed
    def __call__(self, poses, send=None): ...
    def _helper(self, inner): ...

def lazy(): ...
""",
}


def breaks_after(old, new, folder):
    assert sum(source.count(old) for source in PACKAGE.values()) > 0

    def read(root, edit):
        package = root / "packages/toy/src/toy"
        package.mkdir(parents=True)
        for name, source in PACKAGE.items():
            (package / edit(name)).write_text(edit(source))
        return dict(python_names(root))

    return api_snapshot.breaks(read(folder / "a", str), read(folder / "b", lambda x: x.replace(old, new)))


def test_the_released_api_is_whole():
    released = api_snapshot.recorded()
    assert {"net_isaac.NetworkCfg", "net_core.presets.lena", "fleet-envs train"} <= released.keys()
    assert api_snapshot.breaks(released, api_snapshot.current()) == []


SHARED_DEFAULTS = {"task": "Hazard-v0", "level": "L2-legacy", "backend": "auto", "sim": "mjx", "impl": "jax"}
SHARED_DEFAULTS |= {"robots": 16, "episodes": 16, "seed": 0}


@pytest.mark.parametrize(
    ("name", "own"), [("run", {}), ("train", {"steps": 200_000, "envs": 64, "evals": 10})]
)
def test_the_defaults_that_a_command_fills_in_are_the_released_ones(name, own, monkeypatch):
    """The parser, and so the snapshot, has None for them."""
    args, module = _cli.parse([name]), import_module(f"fleet_envs._cli.{name}")
    monkeypatch.setattr(module, "open_simulator", mock.Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        module.main(args)
    assert {key: getattr(args, key) for key in SHARED_DEFAULTS | own} == SHARED_DEFAULTS | own


def test_the_first_task_keeps_its_released_level():
    from fleet_envs.mjx import MJXFleetEnv

    assert fleet_envs.KinematicFleet().net.level == MJXFleetEnv().level == "L2-legacy"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"Mail", ', "", "toy.Mail: removed"),
        ("lazy", "idle", "toy.lazy: removed"),
        ("def factory", "def plant", "toy.presets.factory: removed"),
        ("def reset", "def restart", "toy.Net.reset: removed"),
        ("def __call__", "def step", "toy.Net.__call__: removed"),
        ("self.level,", "self.kind,", "toy.Net.level: removed"),
        ("ValueError", "Exception", "toy.Net is a ValueError: removed"),
        ("def lazy(): ...", "lazy = 1", "toy.lazy: no longer a function or class"),
        ("poses, send", "positions, send", "poses was removed or renamed"),
        ("poses, send", "poses, /, send", "poses was removed or renamed"),
        ("poses, send", "poses, tag=None, send", "send is no longer argument 2"),
        ("poses, send", "poses, *, send", "send is no longer argument 2"),
        ("send=None", "send", "send is now required"),
        ("seed=0", "seed=0, device", "device is new and required"),
        ("seed=0", "seed=1", "the default of seed changed from 0 to 1"),
        ("DEPTH = 16", "DEPTH = 8", "the default of depth changed from 16 to 8"),
        ("100.0", "50.0", "the default of step_ms changed from 100.0 to 50.0"),
        ("step_ms", "period_ms", "toy.Config: step_ms was removed or renamed"),
        ("payload: int", "tag: int\n    payload: int", "toy.Mail: payload is no longer argument 1"),
        (", **fields", "", "**kwargs was removed"),
    ],
)
def test_a_break_is_caught(old, new, reason, tmp_path):
    assert reason in "\n".join(breaks_after(old, new, tmp_path))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("send=None", "send=None, tag=None, *, reset=None"),
        ("*, seed=0", "seed=0"),
        ("poses, send", "poses=None, send"),
        ("mask, /", "where"),
        ("    step_ms", "    cells: int = 1\n    step_ms"),
        ("number(1, 1000)", "number(1, 2000)"),
        ("_helper(self, inner)", "added(self)"),
        ("_Base", "_Parent"),
    ],
)
def test_an_addition_or_a_private_change_passes(old, new, tmp_path):
    assert breaks_after(old, new, tmp_path) == []


def command(name="train", flag="--sim", **changes):
    parser = argparse.ArgumentParser()
    options = {"default": "mjx", "choices": ["mjx", "isaac"]} | changes
    parser.add_subparsers().add_parser(name).add_argument(flag, **options)
    return dict(parser_names("toy", parser))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"name": "learn"}, "toy train: removed"),
        ({"flag": "--simulator"}, "toy train: --sim was removed or renamed"),
        ({"default": "isaac"}, "toy train: the default of --sim changed from 'mjx' to 'isaac'"),
        ({"required": True}, "toy train: --sim is now required"),
        ({"choices": ["mjx"]}, "toy train --sim isaac: removed"),
    ],
)
def test_a_break_of_the_command_line_is_caught(changes, reason):
    assert reason in api_snapshot.breaks(command(), command(**changes))
    assert not api_snapshot.breaks(command(), command(choices=["mjx", "isaac", "kinematic"]))


def test_recording_adds_names_and_refuses_breaks(tmp_path, monkeypatch):
    monkeypatch.setattr(api_snapshot, "SNAPSHOT", tmp_path / "api.json")
    monkeypatch.setattr("sys.argv", ["api_snapshot", "--record"])
    api_snapshot.write({"toy.f": ["a"]})
    grown = {"toy.f": ["a", "b=1"], "toy.g": None}
    monkeypatch.setattr(api_snapshot, "current", lambda: grown)
    api_snapshot.main()
    assert api_snapshot.recorded() == grown
    monkeypatch.setattr(api_snapshot, "current", lambda: {"toy.g": None, "toy.h": None})
    with pytest.raises(SystemExit, match=r"toy\.f: removed"):
        api_snapshot.main()
    assert api_snapshot.recorded() == grown
