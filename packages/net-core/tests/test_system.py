"""Loaded cells, and the default scheduler and link adaptation, against Sionna SYS."""

import pytest
import validate_system as system
from published import radio_figures


def test_blocks_in_seven_loaded_cells_meet_the_oracles_sinr():
    rows = system.compare_sinr(system.LAYOUTS[1], fading=True)
    assert {row.direction for row in rows} == {"uplink", "downlink"}
    for row in rows:
        published_db = radio_figures(f"UMi, {row.direction}, fading")[-2]
        assert abs(row.ours_db - row.theirs_db).max() <= min(1.2 * published_db, 1)


def test_a_saturated_cell_carries_what_sionnas_does():
    """Sionna's draws depend on its batch, so the limit is the largest published error of these loads."""
    loads = [system.Load(4, (5, 25), 3.0), system.Load(4, (15, 15), 3.0), system.Load(4, (0, 10), 1.0)]
    rows = [radio_figures(load.title) for load in loads]
    limit = min(0.012 * max(abs(row[-1]) for row in rows), 0.1)
    for load, row, theirs in zip(loads, rows, system.sionna_throughput(loads, True, links=64), strict=True):
        ours = system.our_throughput(load)
        assert ours.mbps.sum() == pytest.approx(row[0], rel=0.03)
        assert ours.mbps.sum() == pytest.approx(theirs.mbps.sum(), rel=limit)
        assert ours.mbps[0] == pytest.approx(theirs.mbps[0], rel=0.2)
