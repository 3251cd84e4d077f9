"""Training in two processes on loopback."""

import os
import runpy
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from fleet_envs._learn.checkpoint import load_checkpoint
from fleet_envs._learn.plan import make_plan
from fleet_envs._results.curve import read_curve
from fleet_envs._results.setup import Setup

WORKER = Path(__file__).with_name("process_worker.py")
ROBOTS, ENVS, SEED = 3, 4, 5
OPTIONS = f"--robots {ROBOTS} --envs {ENVS} --seed {SEED} --steps 40 --evals 0".split()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_together(*commands, **variables):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", **variables}
    with ExitStack() as stack:
        processes = [stack.enter_context(subprocess.Popen(c, env=environment)) for c in commands]
        for process in processes:
            stack.callback(process.terminate)
        assert [process.wait() for process in processes] == [0] * len(commands)


def one_process(rollout, **options):
    setup = Setup(robots=ROBOTS, seed=SEED, **options)
    return runpy.run_path(str(WORKER))[rollout](setup, make_plan(setup.task, 40, ENVS))


def check(folder, expected, obs_tolerance=0):
    """The rollouts equal `expected`, and one update of all fleets left both with the same weights."""
    ranks = [np.load(folder / f"{rank}.npz") for rank in range(2)]
    assert expected["done"].any() and len(np.unique(expected["obs"], axis=0)) == ENVS
    for name, array in expected.items():
        joined = np.concatenate([rank[name] for rank in ranks])
        if name == "obs" and obs_tolerance:
            np.testing.assert_allclose(joined, array, rtol=0, atol=obs_tolerance)
        else:
            assert joined.tobytes() == array.tobytes(), name
    np.testing.assert_array_equal(ranks[0]["weights"], ranks[1]["weights"])

    assert [path.name for path in folder.glob("run*")] == ["run0"]
    before, after = map(load_checkpoint, sorted((folder / "run0" / "checkpoints").iterdir()))
    assert after.env_steps - before.env_steps == 40
    weights = [name for name in before.arrays if name.endswith(("weight", "kernel"))]
    assert weights and all(0 < abs(after.arrays[name] - before.arrays[name]).max() < 0.1 for name in weights)
    counts = [int(n) for name, n in after.arrays.items() if name.endswith(("normalizer.count", "count/lo"))]
    assert set(counts) == {after.env_steps * ROBOTS}  # the normaliser saw the steps of all fleets
    assert np.isfinite(read_curve(folder / "run0")[-1]["loss/entropy"])


def test_two_processes_under_torchrun(tmp_path):
    pytest.importorskip("rsl_rl")
    expected = one_process("torch_rollout", task_id="RemoteControl-v0", level="L2", sim="kinematic")
    torchrun = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    )
    train = ["train", "RemoteControl-v0", "--sim", "kinematic", *OPTIONS]
    run_together([sys.executable, *torchrun.split(), WORKER, tmp_path, *train])
    check(tmp_path, expected)


def test_two_processes_of_two_devices_under_jax_distributed(tmp_path):
    pytest.importorskip("mujoco_playground")
    expected = one_process("jax_rollout")
    address = f"127.0.0.1:{free_port()}"
    train = ["train", *OPTIONS, "--coordinator", address, "--processes", "2", "--process-id"]
    commands = ([sys.executable, WORKER, tmp_path, *train, rank] for rank in "01")
    run_together(*commands, JAX_COORDINATOR_BIND_ADDRESS=address, JAX_NUM_CPU_DEVICES="2")
    check(tmp_path, expected, obs_tolerance=2e-7)  # XLA's rounding of a fresh goal follows the batch's size
