"""WIFI against ns-3's results and Bianchi's model, as docs/validation-wifi.md publishes them."""

from functools import cache

import pytest
from published import figures, table_rows
from validate_wifi import bianchi_mbps, compare, delay_errors, reference, throughputs, unaggregated_mbps
from wifi_runs import RUNS

PAGE = "validation-wifi.md"
GROUPS = "saturated", "hidden pair", "other radios"  # the rest take too long, or each a kernel of their own


@cache
def compared(group):
    return [row for run in RUNS.values() if run.group == group for row in compare(run)]


def test_ns3_has_a_result_for_every_flow():
    assert reference().keys() == {(run.name, flow.name) for run in RUNS.values() for flow in run.flows}
    for name, count, *_ in table_rows(PAGE, "Delay"):
        assert sum(name.lower() in (run.group, "all") for run in RUNS.values()) == int(count)


@pytest.mark.parametrize("group", GROUPS)
def test_the_delays_are_as_near_ns3s_as_published(group):
    (cells,) = [row[-3:] for row in table_rows(PAGE, "Delay") if row[0].lower() == group]
    assert list(delay_errors(compared(group)).values()) == figures(*cells)


def test_saturated_throughput_is_as_near_ns3s_as_published():
    measured = throughputs(row for group in GROUPS for row in compared(group))
    rows = {name.strip("`"): cells for name, *cells in table_rows(PAGE, "Saturated throughput")}
    assert len(measured) == 24
    for name, (ours, theirs) in measured.items():
        assert ours == pytest.approx(float(rows[name][0]), rel=0.015), name
        assert theirs == pytest.approx(float(rows[name][1]), abs=0.06), name


def test_saturation_agrees_with_bianchis_model():
    assert bianchi_mbps(1) == pytest.approx(1400 * 8 / (43 + 7.5 * 9 + 193.6 + 16 + 28))
    rows = table_rows(PAGE, "Bianchi's model")
    assert len(rows) == 4
    for robots, ours, theirs, _ in rows:
        measured = unaggregated_mbps(int(robots)), bianchi_mbps(int(robots))
        assert measured[0] == pytest.approx(measured[1], rel=0.03)
        assert measured == pytest.approx((float(ours), float(theirs)), rel=0.015)
