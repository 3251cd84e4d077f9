"""What tools/released_files.py stored with release 0.2.0. Those files never change."""

import math
import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch

from net_core import NRConfig
from net_core._model.registry import REGISTERED

FOLDER = Path(__file__).parent / "data" / "0.2.0"
ENVS, ROBOTS = 2, 3
LEVELS = ("off", "ORACLE", "NOCOMM", "L0", "L0DR", "L1", "L2-legacy", "L2")
NAMES = (*LEVELS, "site", "lena")
ROUTES = ("uplink", "downlink", "peer")
# Of each level's files, but for a longer delay at L0, and of the mailboxes.
CONFIG = NRConfig(
    control_step_ms=1000 / 60, msg_sizes=(900, 20_000), timeout_ms=150, queue_depth=4, downlink=True
)


def tensors(name):
    with np.load(FOLDER / f"{name}.npz") as file:
        return as_tensors(file)


def as_tensors(arrays):
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def only(tensors, names):
    return {name: tensors[name] for name in names}


def is_current(level, revision=0):
    """Whether files of that revision go on bit for bit. Otherwise they migrate."""
    return REGISTERED[level].revision == revision


def opening(level, revision=0):
    """Expects the warning about an older revision, if that is one."""
    return nullcontext() if is_current(level, revision) else pytest.warns(UserWarning, match="revision")


def assert_carried_over(net, saved, delivered="delivered"):
    """Of a module that has just migrated `saved`: nothing is lost, and each queued message meets its end."""
    state, prefixes = net.state_dict(), ("", "dl_") if net.config.downlink else ("",)
    for name in saved:
        if re.search(r"^(seed_.*|env_id|episode|step|serving_cell|range\..*)$|\.queued$|\.count\.", name):
            assert torch.equal(state[name], saved[name]), name
    before = net.counters()
    for _ in range(math.ceil(net.config.timeout_ms / net.config.control_step_ms)):
        net.step(torch.full((net.num_envs, net.num_robots, 2), 15.0))
    after = net.counters()
    for prefix in prefixes:
        ended = sum(after[prefix + end] - before[prefix + end] for end in ("delivered", "expired", "lost"))
        assert torch.equal(ended, before[f"{prefix}queued"])
    assert (after[delivered] > before[delivered]).any() or not before["queued"].any()
