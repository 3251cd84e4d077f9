"""States that an earlier release saved still open. The files in data/ never change."""

from pathlib import Path

import numpy as np
import pytest
import torch
from released import LEVELS, is_current, opening

from net_core import NetModule, NRConfig

# Each file is a `state_dict` with this config, after three steps in which every robot sent 2,000 B each way.
CONFIG = NRConfig(control_step_ms=1000 / 240, downlink=True, queue_depth=4)


@pytest.mark.parametrize("level", LEVELS[1:])
def test_a_state_of_format_1_opens_whole_and_goes_on(level, assert_same_bits):
    with np.load(Path(__file__).parent / "data" / f"state-1-{level}.npz") as file:
        saved = {name: torch.from_numpy(array) for name, array in file.items()}
    net = NetModule(level, 2, 3, "cpu", CONFIG)
    with opening(level):
        net.load_state_dict(saved)
    if is_current(level):
        assert_same_bits({name: net.state_dict()[name] for name in saved}, saved)
    assert level == "ORACLE" or net.counters()["queued"].sum() > 0
    for _ in range(480):
        net.step(None, snr_db=torch.full((2, 3), 25.0))
    counts = net.counters()
    for prefix in ("", "dl_"):
        assert (
            counts[f"{prefix}delivered"] + counts[f"{prefix}expired"] + counts[f"{prefix}lost"] == 3
        ).all()
        assert counts[f"{prefix}delivered"].any() == (level != "NOCOMM")
