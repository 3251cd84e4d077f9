"""Recordings made inside MJX and Gymnasium replay with the engine alone."""

import hashlib
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from golden_files import CONFIG, record_in_mjx

import fleet_envs  # noqa: F401  (registers the ids)
from net_core import Playback

REPLAY = """
import hashlib, sys
sys.modules.update(jax=None, jaxlib=None, mujoco=None, net_mjx=None)
from net_core import Playback
for _, outputs in Playback(sys.argv[1]):
    print(hashlib.sha256(b"".join(outputs[name].numpy().tobytes() for name in sorted(outputs))).hexdigest())
"""


def test_a_recording_from_mjx_replays_bit_for_bit_without_jax(tmp_path):
    outputs = record_in_mjx(tmp_path / "run.rec", "L2-legacy", CONFIG, steps=30)
    arrays = [np.asarray(outputs[name]) for name in sorted(outputs)]
    seen = [hashlib.sha256(b"".join(x[:, t].tobytes() for x in arrays)).hexdigest() for t in range(30)]
    assert outputs["delivered"].any() and len(set(seen)) == 30
    replayed = subprocess.check_output([sys.executable, "-c", REPLAY, tmp_path / "run.rec"], text=True)
    assert replayed.split() == seen


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_fleet_task_records_through_its_seeds_and_autoresets(device, tmp_path):
    """On a GPU, the environment would replay a CUDA graph if it were not recording."""
    envs = gymnasium.make_vec("fleet_envs/Hazard-v0", 3, num_robots=4, device=device, max_episode_steps=4)
    envs.action_space.seed(0)
    with envs.unwrapped.fleet.net.record(tmp_path / "run.rec") as recorder:
        for seed in (1, [7, None, 9]):
            envs.reset(seed=seed)
            for _ in range(7):
                envs.step(envs.action_space.sample())
    for step, outputs in Playback(tmp_path / "run.rec"):
        assert all(x.numpy().tobytes() == step.outputs[name].tobytes() for name, x in outputs.items())
    assert recorder.steps == 14
