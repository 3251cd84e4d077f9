"""The engine against the reference data in tools/data."""

import numpy as np
import pytest
from replay import REGIMES, replay_legacy, replay_lena, replay_real_stacks, summarise

from net_core import presets


@pytest.mark.parametrize("robots", [1, 4, 16])
@pytest.mark.parametrize("level", ["L1", "L2-legacy"])
def test_the_legacy_levels_reproduce_their_statistics(level, robots):
    runs = replay_legacy(level, robots)
    assert len(runs) == 24
    for row, delivered_share, delay_mean_ms in runs:
        assert delivered_share == pytest.approx(float(row["delivered_frac"]), abs=0.04), row
        if int(row["delivered"]) >= 500:
            assert delay_mean_ms == pytest.approx(float(row["delay_mean_ms"]), rel=0.08), row


def test_the_lena_preset_reproduces_5g_lena():
    runs = replay_lena(presets.lena())
    errors = summarise(runs)
    assert len(runs) == 153 and errors["|p50 error|"] < 5.2 and errors["|p95 error|"] < 8.3
    for regime in REGIMES:
        assert summarise([run for run in runs if run.regime == regime])["mean |drop|"] < 3


def test_the_real_stack_presets_reproduce_their_medians():
    runs = replay_real_stacks()
    assert {run.preset for run in runs} == {"oai", "srsran", "factory"}
    assert np.abs([run.error for run in runs if run.size_bytes <= 4000]).max() < 0.2
