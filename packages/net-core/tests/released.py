"""What tools/released_files.py stored with release 0.2.0. Those files never change."""

from pathlib import Path

import numpy as np
import torch

from net_core import NRConfig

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
