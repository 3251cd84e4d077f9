"""The lane language on each backend, with small models whose results NumPy can state."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from net_core._lanes import to_float, to_int
from net_core._lanes.backends.numba_kernel import NumbaKernel
from net_core._lanes.backends.reference import ReferenceKernel
from net_core._lanes.memory import Buffer
from net_core._lanes.trace import trace

ENVS = 3


def triton_kernel(*arguments):
    from net_core._lanes.backends.triton_kernel import TritonKernel

    return TritonKernel(*arguments)


KERNELS = [triton_kernel] if "TRITON_INTERPRET" in os.environ else [ReferenceKernel, NumbaKernel]


def run(kernel, model, inputs, robots, steps=1):
    """The output "y", [E, R]."""
    ports = {name: Buffer(name, "int32", "rows", x.shape[2]) for name, x in inputs.items()}

    def step(k):
        k.fresh = k.lift(False, bool)
        with k.holding():
            model(k)

    program = trace(step, ports, {"y": Buffer("y", "int32", "rows", 1)})
    state = {"env": torch.zeros(ENVS, 1, dtype=torch.int32)}
    for name, dtype in (("robot", torch.int32), ("half", torch.int16)):
        state[name] = torch.zeros(ENVS, max(program.layout.buffers[name].width, 1), robots, dtype=dtype)
    outputs = {"y": torch.full((ENVS, robots), -99, dtype=torch.int32)}
    launch = kernel(program, robots, torch.device("cpu"))
    for _ in range(steps):
        launch(state, inputs, outputs)
    return outputs["y"].numpy()


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_step_takes_many_inputs_of_many_columns(kernel):
    values = np.random.default_rng(0).integers(-1000, 1000, (20, ENVS, 5, 7))
    inputs = {
        f"stream/{n}": torch.tensor(x, dtype=(torch.int32, torch.int64)[n % 2]) for n, x in enumerate(values)
    }

    def model(k):
        k.output("y").set(0, sum(k.input(name, 0, n % 7) * (n + 1) for n, name in enumerate(inputs)))

    expected = sum(x[..., n % 7] * (n + 1) for n, x in enumerate(values))
    assert np.array_equal(run(kernel, model, inputs, 5), expected)


@pytest.mark.parametrize("robots", [5, 33, 100, 150])
@pytest.mark.parametrize("kernel", KERNELS)
def test_each_runs_for_just_its_robots_however_they_share_threads(kernel, robots):
    x = np.random.default_rng(robots).integers(0, 6, (ENVS, robots))

    def model(k):
        given, busy = k.input("x", 0), k.var(0)
        whole, small, real = k.field("whole"), k.field("small", 0, "half"), k.field("real", 0.0)
        for turn in k.loop(k.number(4)):
            most = k.max(busy)
            for _ in k.each(given > turn):
                for _ in k.loop_while(lambda index: index < given, 8):
                    whole.add(k.robot)
                small.add(turn)
                real.add(to_float(most))
                busy.add(1)
        k.output("y").set(0, whole + (small + to_int(real)) * 10_000 + k.sum(busy))

    turns = np.minimum(x, 4)
    expected = 2 * (turns * x * np.arange(robots) + turns * (turns - 1) * 10_000) + turns.sum(
        1, keepdims=True
    )
    assert np.array_equal(run(kernel, model, {"x": torch.tensor(x[..., None])}, robots, steps=2), expected)


def test_triton_passes_these_in_its_interpreter():
    pytest.importorskip("triton")  # which reads the variable once, on import
    command = [sys.executable, "-m", "pytest", "-q", "-W", "ignore", __file__, "-k", "triton_kernel"]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert "5 passed" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("declare", "kind"),
    [
        (lambda k: k.field("a"), "field"),
        (lambda k: k.array("a", 3), "field"),
        (lambda k: k.table("a", [1], int), "table"),
    ],
)
def test_a_second_declaration_of_a_name_raises(declare, kind):
    def model(k):
        with k.namespace("other."):
            declare(k)
        declare(k)

    def twice(k):
        model(k)
        declare(k)

    run(ReferenceKernel, model, {}, 1)
    with pytest.raises(ValueError, match=f"a second {kind} named 'a'"):
        run(ReferenceKernel, twice, {}, 1)


def test_each_refuses_a_reduction():
    with pytest.raises(RuntimeError, match="use `when`"):
        run(ReferenceKernel, lambda k: [k.sum(k.robot) for _ in k.each(k.robot > 0)], {}, 2)
