"""The engine against the reference data in tools/data."""

from functools import partial

import numpy as np
import pytest
from published import figures, table_rows
from replay import (
    REAL_STACKS,
    replay_legacy,
    replay_lena,
    replay_lena_downlink,
    replay_real_stack,
    summarise,
    summarise_downlink,
)

from net_core import presets

published = partial(table_rows, "validation.md")


@pytest.mark.parametrize("robots", [1, 4, 16])
@pytest.mark.parametrize("level", ["L1", "L2-legacy"])
def test_the_legacy_levels_reproduce_their_statistics(level, robots):
    runs = replay_legacy(level, robots)
    assert len(runs) == 24
    for row, delivered_share, delay_mean_ms in runs:
        assert delivered_share == pytest.approx(float(row["delivered_frac"]), abs=0.04), row
        if int(row["delivered"]) >= 500:
            assert delay_mean_ms == pytest.approx(float(row["delay_mean_ms"]), rel=0.08), row


def test_the_lena_preset_reproduces_5g_lenas_uplink():
    runs = replay_lena(presets.lena())
    errors = summarise(runs)
    assert len(runs) == 153 and errors["|p50 error|"] <= 3.6 and errors["|p95 error|"] <= 3.2
    rows = published("ns-3 5G-LENA uplink")
    assert len(rows) == 4
    for name, count, *cells in rows:
        group = [run for run in runs if name.lower() in (run.regime, "all")]
        assert len(group) == int(count) and list(summarise(group).values()) == figures(*cells), name


def test_the_lena_preset_reproduces_5g_lenas_downlink():
    runs = replay_lena_downlink()
    errors = summarise_downlink(runs)
    assert len(runs) == 87 and all(ours == theirs for ours, theirs in (run.delivered for run in runs))
    assert max(errors[f"|p{n} error|"] for n in (50, 95, 99)) <= 2 and errors["nine in ten"] <= 10
    rows = published("ns-3 5G-LENA downlink")
    assert len(rows) == 3
    for name, count, *cells in rows:
        group = [run for run in runs if name.lower().replace(" ", "_") in (run.scheduler, "all")]
        assert len(group) == int(count) and list(summarise_downlink(group).values()) == figures(*cells), name


def test_the_real_stack_presets_reproduce_their_measurements():
    runs = [run for preset in REAL_STACKS for run in replay_real_stack(preset)]
    *_, p50_cells, _, p95_cells, _ = zip(*published("Real stacks"), strict=True)
    assert [run.ours_ms for run in runs] == figures(*p50_cells)
    assert [run.p95_ms[0] for run in runs] == figures(*p95_cells)
    errors = {name: np.abs([run.error for run in runs if run.preset == name]).max() for name in REAL_STACKS}
    assert errors["oai"] < 1.2 * 0.16 and errors["srsran"] < 0.02 and errors["factory"] < 0.02
