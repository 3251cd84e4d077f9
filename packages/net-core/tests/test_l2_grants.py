"""How the uplink gets its grants: requests, buffer reports and configured grants."""

import numpy as np
import pytest
import torch
from lone_cell import CLEAR_DB, FADING, FLAT, PRB_SLOT_S, Cell, block_bytes, tuned

from net_core._standards.buffer_report import LEVELS

CONFIGURED = tuned(FLAT, downlink=False, configured_grant_period_ms=2.5)


def next_uplink_ms(time_ms):
    return np.ceil((time_ms - 2) / 2.5 - 1e-9) * 2.5 + 2


@pytest.mark.parametrize(("delay_ms", "data_ms"), [(0.25, 4.5), (2.5, 4.5), (3, 7), (12.5, 14.5)])
def test_a_request_is_granted_after_its_delay(delay_ms, data_ms):
    """It goes in the slot from 2 ms. The data's slot and the core network add 1 ms."""
    assert Cell(FLAT, [CLEAR_DB], request_delay_ms=delay_ms).run(3, 50) == pytest.approx([data_ms + 1] * 3)


def test_a_request_waits_for_an_occasion_of_its_environment():
    cell = Cell(FLAT, [CLEAR_DB], 16, request_period_ms=(5, 80))
    cell.run(1, 0)
    period_ms = cell.net.params()["request_period_ms"].double().numpy().round(3)
    occasion_ms = (99.5 // period_ms + 1) * period_ms  # the first after the last step's last uplink slot
    expected_ms = next_uplink_ms(occasion_ms) - 100 + 3.5
    assert np.nanmax(cell.log_ms(1, 50), (0, 2, 3)) == pytest.approx(expected_ms) and expected_ms.std() > 5


@pytest.mark.parametrize(("grant_bytes", "delay_ms", "blocks"), [(128, 8.0, 2), (1100, 5.5, 1)])
def test_a_message_that_fits_the_first_grant_needs_no_report(grant_bytes, delay_ms, blocks):
    cell = Cell(FLAT, [CLEAR_DB], request_grant_bytes=grant_bytes)
    assert cell.run(1, 1000) == pytest.approx([delay_ms]) and cell["blocks"] == blocks


@pytest.mark.parametrize(("delay_ms", "second_ms"), [(2.5, 7), (4, 9.5), (20, 24.5)])
def test_a_buffer_report_takes_effect_after_its_delay(delay_ms, second_ms):
    """The first block goes at 4.5 ms."""
    cell = Cell(FLAT, [CLEAR_DB], buffer_report_delay_ms=delay_ms)
    assert cell.run(3, 1000) == pytest.approx([second_ms + 1] * 3) and cell["blocks"] == 6


@pytest.mark.parametrize("delay_ms", [2.5, 10])
def test_no_byte_is_granted_twice_while_reports_are_under_way(delay_ms):
    cell = Cell(FLAT, [CLEAR_DB], buffer_report_delay_ms=delay_ms, packet_header_bytes=0)
    assert len(cell.run(1, 50_000)) == 1
    needed_prbs = 50_000 / (block_bytes(28) - 8) * 51
    assert 1 < cell["airtime_s"] / PRB_SLOT_S / needed_prbs < 1.04  # a report rounds up by as much as 6.5%


@pytest.mark.parametrize("table", LEVELS)
def test_buffer_reports_round_up_to_the_standards_levels(table):
    cell = Cell(FLAT, [CLEAR_DB], 3000, control_step_ms=5, buffer_report=table)
    levels = np.array(LEVELS[table])
    cell.run(1, torch.logspace(2, 7, 3000).int()[:, None])
    state = cell.net.state_dict()
    backlog = (state["uplink.tail_offset"] - state["uplink.sent_offset"]).numpy()
    expected = levels[np.minimum(np.searchsorted(levels, backlog), len(levels) - 1)]
    assert np.array_equal(state["uplink.estimate_bytes"].numpy(), expected)


def test_configured_grants_save_the_request_and_cost_airtime():
    granted, asking = Cell(CONFIGURED, [40.0]), Cell(FLAT, [40.0])
    assert granted.run(5, 50) == pytest.approx([3.0] * 5) and asking.run(5, 50) == pytest.approx([5.5] * 5)
    assert granted["blocks"] == 200 and asking["blocks"] == 5


@pytest.mark.parametrize(("grant_bytes", "prbs", "delay_ms"), [(128, 2, 5.5), (1000, 11, 3.0)])
def test_a_configured_grant_holds_its_bytes(grant_bytes, prbs, delay_ms):
    assert block_bytes(28, prbs - 1) < grant_bytes + 8 <= block_bytes(28, prbs)
    cell = Cell(CONFIGURED, [CLEAR_DB], configured_grant_bytes=grant_bytes)
    cell.run(1, 0)
    assert cell.prbs_per_block() == pytest.approx(prbs, rel=1e-4)
    assert cell.run(1, 900) == pytest.approx([delay_ms])


def test_each_environment_has_its_own_period_of_configured_grants():
    cell = Cell(CONFIGURED, [CLEAR_DB] * 2, 8, configured_grant_period_ms=(3, 40))
    cell.run(10, 0)
    expected = 1000 / cell.net.params()["configured_grant_period_ms"].numpy()
    assert cell["blocks"] == pytest.approx(np.stack([expected] * 2, 1), abs=1.01) and expected.std() > 10


@pytest.mark.parametrize(("pattern", "period_ms", "slots"), [("DDDSU", 10, 4), ("DDSUU", 5, 4), ("U", 4, 8)])
def test_configured_grants_are_spread_over_all_uplink_slots(pattern, period_ms, slots):
    settings = {"tdd_pattern": pattern, "configured_grant_period_ms": period_ms, "request_delay_ms": 50}
    delays_ms = np.nanmax(Cell(CONFIGURED, [CLEAR_DB] * 16, 40, **settings).log_ms(1, 50), (0, 3))
    for robots_ms in delays_ms:
        assert np.unique(robots_ms, return_counts=True)[1].tolist() == [16 // slots] * slots
    assert len(np.unique(delays_ms[:, 0])) == slots  # no robot is always first


def test_configured_grants_need_no_control_channel():
    cell = Cell(CONFIGURED, [CLEAR_DB] * 10, max_grants_per_slot=1)
    assert cell.run(1, 50) == pytest.approx([3.0] * 10)


def heartbeats_ms(others_bytes, **settings):
    """Of one robot with configured grants, beside eight others."""
    settings |= {"configured_grant_period_ms": 5, "configured_grant_bytes": 200, "control_step_ms": 10}
    cell = Cell(FADING, [30.0] * 9, 128, downlink=False, **settings)
    delays_ms = cell.log_ms(200, [100] + [others_bytes] * 8)[:, :, 0]
    assert (cell.net.cell_counters()["resource_use"].mean() > 0.98) == (others_bytes > 0)
    return delays_ms[np.isfinite(delays_ms)]


def test_a_saturated_cell_leaves_the_tail_of_configured_grants_alone():
    calm, busy = (np.quantile(heartbeats_ms(x), [0.5, 0.99, 0.999]) for x in (0, 100_000))
    assert busy == pytest.approx(calm)


def test_without_dynamic_grants_it_leaves_the_share_of_late_messages_alone():
    """Otherwise a calm cell also helps out with those, when a retransmission has taken an occasion."""
    slow = {"request_delay_ms": 1000, "request_period_ms": 1000, "buffer_report_delay_ms": 20}
    calm, busy = ((heartbeats_ms(x, **slow) > 10).mean() for x in (0, 100_000))
    assert busy == pytest.approx(calm, rel=0.02) and calm > 0.01


def test_a_wide_retransmission_neither_takes_a_configured_grant_nor_starves():
    """A block fails in all that the other robot's grant leaves. Then its signal drops and it needs more."""
    cell = Cell(CONFIGURED, [CLEAR_DB] * 2, control_step_ms=2.5)
    cell.run(4, [50_000, 0], every=4)
    state = cell.net.state_dict()
    state["uplink.offset_db"][0, 0] = 25  # the first robot overrates its channel
    cell.net.load_state_dict(state)

    def prbs(steps, *snr_db):
        cell.snr_db = torch.tensor([snr_db])
        cell.count_from_here()
        cell.run(steps, 0)
        return (cell["airtime_s"][0] / PRB_SLOT_S).round().tolist()

    assert prbs(1, 12.0, CLEAR_DB)[0] > 47 and cell["block_errors"].tolist() == [[1, 0]]
    _, due, later = (prbs(1, CLEAR_DB, 1.0) for _ in range(3))
    assert due[0] == 0 and due[1] > 4
    assert sum(later) == 51 and later[1] > 4 and cell["retransmissions"].tolist() == [[1, 0]]
