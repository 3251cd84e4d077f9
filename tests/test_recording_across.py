"""A recording made inside a running MJX program replays where JAX cannot be imported."""

import hashlib
import subprocess
import sys

import numpy as np
from golden_files import record_in_mjx

REPLAY = """
import hashlib, sys
sys.modules.update(jax=None, jaxlib=None, mujoco=None, net_mjx=None)
from net_core import Playback
for _, outputs in Playback(sys.argv[1]):
    print(hashlib.sha256(b"".join(outputs[name].numpy().tobytes() for name in sorted(outputs))).hexdigest())
"""


def test_a_recording_from_mjx_replays_bit_for_bit_without_jax(tmp_path):
    outputs = record_in_mjx(tmp_path / "run.rec", "L2-legacy", steps=30)
    arrays = [np.asarray(outputs[name]) for name in sorted(outputs)]
    seen = [hashlib.sha256(b"".join(x[:, t].tobytes() for x in arrays)).hexdigest() for t in range(30)]
    assert outputs["delivered"].any() and len(set(seen)) == 30
    replayed = subprocess.check_output([sys.executable, "-c", REPLAY, tmp_path / "run.rec"], text=True)
    assert replayed.split() == seen
