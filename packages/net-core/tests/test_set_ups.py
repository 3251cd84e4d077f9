"""Machines as users have them: caches that are read-only, full or damaged, other Tritons, little memory."""

import os
import resource
import subprocess
import sys
import warnings
from importlib.metadata import requires
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from packaging.requirements import Requirement

from net_core import Mailboxes, NetModule, NRConfig

# Each trial is a fork, which has the imports and no kernel. It prints its warnings.
NUMBA_TRIALS = """
import os, resource, sys, warnings
from pathlib import Path
import numba, torch
from net_core import NetModule

def trial(name, prepare=lambda: None):
    if child := os.fork():
        print(name, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), sep="\\t", flush=True)
        return
    try:
        prepare()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            for level in ("off", "ORACLE")[: 1 + (name == "read-only")]:
                NetModule(level, 1, 1, "cpu").step(torch.ones(1, 1, 2))
        print([str(x.message) for x in caught if x.category is RuntimeWarning], end="\\t", flush=True)
        os._exit(0)
    finally:
        os._exit(1)

def damage(suffix, change):
    (file,) = Path(sys.argv[1]).rglob(f"*{suffix}")
    file.write_bytes(change(file.read_bytes()))

def zero_the_code(data):
    start = data.index(b"\\x7fELF") + 64
    return data[:start] + bytes(256) + data[start + 256 :]

def read_only():  # permissions do not bind root
    def refuse(path, *_, **__):
        raise PermissionError(13, "Read-only file system", path)
    os.makedirs = refuse

def no_compiler():
    import llvmlite.binding
    parse = llvmlite.binding.parse_assembly
    llvmlite.binding.parse_assembly = lambda text, *a: os._exit(2) if "@step_" in text else parse(text, *a)

trial("read-only", read_only)
trial("full", lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)))
trial("first")
trial("cut", lambda: damage(".nbi", lambda data: data[: len(data) // 2]))
trial("zeroed", lambda: damage(".nbc", zero_the_code))
trial("mended", no_compiler)
"""


def test_numba_runs_whatever_state_its_cache_is_in(tmp_path):
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    text = subprocess.check_output([sys.executable, "-c", NUMBA_TRIALS, tmp_path], env=variables, text=True)
    rows = [line.split("\t") for line in text.splitlines()]
    assert [row[-1] for row in rows] == ["0"] * 6, text
    said = {name: warned for warned, name, _ in rows}
    assert said["first"] == said["mended"] == "[]"
    assert [said[name].count("Set NUMBA_CACHE_DIR") for name in ("read-only", "full")] == [1, 1]
    assert [said[name].count("was damaged") for name in ("cut", "zeroed")] == [1, 1]


def test_triton_compiles_whatever_state_its_cache_is_in(tmp_path, monkeypatch):
    pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from net_core._lanes.backends import caches
    from net_core._lanes.backends.triton_kernel import choose_tiling, compile_step
    from net_core._model.spec import make_spec

    program = make_spec("off", NRConfig(), False).program

    def compiled(folder):
        monkeypatch.setenv("TRITON_CACHE_DIR", str(folder))
        caches._warn_once.cache_clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            kernel = caches.triton_compiled(
                lambda: compile_step(program, 4, choose_tiling(program, 4), GPUTarget("cuda", 90, 32)),
                load=lambda _: None,
            )
        assert os.environ["TRITON_CACHE_DIR"] == str(folder)
        return kernel.asm["cubin"], [str(x.message) for x in caught if x.category is RuntimeWarning]

    cubin, said = compiled(tmp_path)
    assert not said
    for name, change in (("step.cubin", lambda data: bytes(len(data))), ("step.json", lambda data: data[:9])):
        (file,) = tmp_path.rglob(name)
        file.write_bytes(change(file.read_bytes()))
        again, (message,) = compiled(tmp_path)
        assert again == cubin and "was damaged" in message
        assert compiled(tmp_path) == (cubin, [])
    again, (message,) = compiled(file / "no folder can be here")
    assert again == cubin and "Set TRITON_CACHE_DIR" in message


def test_auto_takes_triton_only_in_its_declared_range(monkeypatch):
    from net_core._runtime.backends import resolve

    (declared,) = (x.specifier for x in map(Requirement, requires("net-core")) if x.name == "triton")
    lowest, cuda = next(x.version for x in declared if x.operator == ">="), torch.device("cuda")
    for triton, cause in (
        (SimpleNamespace(__version__="3.3.1"), "3.3.1 is too old"),
        (SimpleNamespace(__version__="3.0.0", knobs=None), "3.0.0 is untested"),
        (None, "cannot be imported"),
    ):
        monkeypatch.setitem(sys.modules, "triton", triton)
        with pytest.warns(RuntimeWarning, match=f"'graph'.*{cause}.*>={lowest}"):
            assert resolve("auto", cuda) == "graph"
        if "untested" not in cause:
            with pytest.raises(ValueError, match=cause):
                resolve("triton", cuda)
    monkeypatch.setitem(sys.modules, "triton", SimpleNamespace(__version__=f"{lowest}+git1", knobs=None))
    assert resolve("auto", cuda) == "triton"


@pytest.fixture
def little_memory():
    """A GiB more than is in use."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**30, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)


def test_sizes_that_do_not_fit_in_memory_are_named(little_memory):
    with pytest.raises(MemoryError, match=r"of 16 robots need \d\.\d GiB on cpu, .*: take fewer") as caught:
        NetModule("L0", 2**17, 16, "cpu", NRConfig(queue_depth=64), "reference")
    assert isinstance(caught.value, torch.OutOfMemoryError)
    # Each of these arrays might be granted, and their sum would get the process killed.
    with pytest.raises(MemoryError, match=r"the payloads need 18,432\.0 GiB on cpu, which has"):
        Mailboxes("L0", 2**14, 16, "cpu", None, "reference", uplink=torch.zeros(2**20))
