"""The shipped curves against Sionna's tables, and the tool that makes one from the other."""

import importlib.util
import json
import math
from pathlib import Path

import numpy as np
import pytest

from net_core._standards.curves import default_curves
from net_core._standards.mcs import MCS_TABLES

TOOL = Path(__file__).parents[3] / "tools/fit_error_curves.py"


@pytest.fixture(scope="module")
def tool():
    pytest.importorskip("sionna")
    spec = importlib.util.spec_from_file_location("fit_error_curves", TOOL)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def shipped_tenth_db(mcs, code_block_bits):
    table = 1 if mcs in MCS_TABLES[1] else 2
    index = MCS_TABLES[table].index(mcs)
    midpoint_db, slope_per_db = default_curves(table).block_curve(index, code_block_bits - 16, mcs.code_rate)
    return midpoint_db + math.log2(9) / slope_per_db


@pytest.mark.parametrize(
    ("bits", "rms_db", "worst_db"), [(100, 0.25, 0.7), (500, 0.15, 0.4), (1000, 0.15, 0.3), (2000, 0.2, 0.3)]
)
def test_tenth_points_are_near_sionnas(tool, bits, rms_db, worst_db):
    errors_db = [
        shipped_tenth_db(curve.mcs, bits) - theirs_db
        for curve in tool.load_sionna()
        if curve.bits == bits and (theirs_db := tool.measured_tenth_db(curve)) is not None
    ]
    assert len(errors_db) >= 10
    assert np.sqrt(np.mean(np.square(errors_db))) < rms_db
    assert np.abs(errors_db).max() < worst_db


def test_the_shortest_blocks_are_near_sionnas_where_it_ran_the_nominal_rate(tool):
    # Sionna rounds up to whole symbols: at 24 bits, its 256QAM curves all have rate 0.75 or 0.6.
    errors_db = [
        shipped_tenth_db(curve.mcs, 24) - tool.measured_tenth_db(curve)
        for curve in tool.load_sionna()
        if curve.bits == 24 and tool.as_simulated(curve).code_rate > 0.98 * curve.mcs.code_rate
    ]
    assert len(errors_db) >= 10
    assert np.abs(errors_db).max() < 0.7


def test_tenth_points_lie_between_the_samples_that_bracket_them(tool):
    # This also covers the long blocks, whose waterfall is often narrower than Sionna's grid.
    for curve in tool.load_sionna():
        if curve.bits >= 500:
            lowest_db = curve.sinr_db[curve.error_rate > 0.1].max()
            highest_db = curve.sinr_db[curve.error_rate <= 0.1].min(initial=math.inf)
            assert lowest_db - 0.25 < shipped_tenth_db(curve.mcs, curve.bits) < highest_db + 0.25


def test_computed_limits_match_the_known_one_for_binary_signalling(tool):
    # Rate 1/2 needs Eb/N0 = 0.187 dB, which for QPSK is also the SINR.
    limit_db, _ = tool.limit_and_spread_db(tool.Mcs(2, 0.5), 1000)
    assert limit_db == pytest.approx(0.187, abs=0.002)


def test_the_tool_reproduces_the_shipped_file(tool, tmp_path, monkeypatch):
    output = tmp_path / "curves.json"
    monkeypatch.setattr("sys.argv", [str(TOOL), "--output", str(output)])
    tool.main()
    refitted = json.loads(output.read_text())
    for table in MCS_TABLES:
        shipped, again = default_curves(table), refitted["tables"][str(table)]
        assert tuple(refitted["code_block_bits"]) == shipped.code_block_bits
        np.testing.assert_allclose(again["midpoint_db"], shipped.midpoint_db, atol=0.002)
        np.testing.assert_allclose(again["slope_per_db"], shipped.slope_per_db, rtol=0.002)
