"""Who is served: the three policies, ties, the control channel and the sharing of a slot."""

import numpy as np
import pytest
from lone_cell import CLEAR_DB, FADING, FLAT, Cell, block_bytes


@pytest.mark.parametrize("scheduler", ["proportional_fair", "round_robin", "max_ci"])
def test_each_scheduler_shares_the_carrier_in_its_way(scheduler):
    cell = Cell(FADING, [-2.0, 2.0, 6.0, 10.0], 8, scheduler=scheduler, min_speed_mps=1)
    cell.run(60, 400_000, "dl_")
    share = cell["dl_airtime_s"].sum(0) / cell["dl_airtime_s"].sum()
    assert cell.net.cell_counters()["dl_resource_use"].min() > 0.99
    if scheduler == "max_ci":
        assert (np.diff(share) > 0).all() and share[-1] > 0.6
    else:
        assert share == pytest.approx([0.25] * 4, abs=0.03)


def test_proportional_fair_is_fair_upward_and_rides_the_fading():
    def delivered(scheduler):
        channel = {"delay_spread_ns": 30, "min_speed_mps": 0.5}  # with fades well within its memory
        cell = Cell(FADING, [14.0] * 8, 8, scheduler=scheduler, timeout_ms=60_000, **channel)
        cell.run(200, 20_000)
        return cell["delivered"].sum(0)

    fair = delivered("proportional_fair")
    assert fair.sum() ** 2 / (8 * (fair**2).sum()) > 0.995  # Jain's index
    assert fair.sum() > 1.15 * delivered("round_robin").sum()


@pytest.mark.parametrize("slots", [20, 100, 400])
def test_a_newcomer_has_the_carrier_until_the_averages_meet(slots):
    """The other's average falls from 1 as its own rises from 0, so they meet after ln 2 memories."""
    cell = Cell(FLAT, [CLEAR_DB] * 2, duplex="fdd", control_step_ms=1, average_slots=slots)
    cell.run(1000, [2**24, 0], "dl_", every=1000)
    cell.count_from_here()
    cell.run(1, [0, 2**24], "dl_")
    while cell["dl_blocks"][0, 0] == 0:
        cell.run(1, 0, "dl_")
    assert cell["dl_blocks"][0, 1] == pytest.approx(slots * np.log(2), abs=1.5, rel=0.03)


@pytest.mark.parametrize("prefix", ["", "dl_"])
def test_a_robots_index_does_not_set_its_delay(prefix):
    delays_ms = Cell(FADING, [40.0] * 60, 256).log_ms(5, 100, prefix)
    tens_ms = np.nanmean(delays_ms, (0, 1, 3)).reshape(6, 10).mean(1)
    assert tens_ms.max() < 1.03 * tens_ms.min()
    assert np.nanmax(delays_ms) > 2 * np.nanmin(delays_ms)  # they do queue


def test_of_several_tied_robots_each_goes_first_equally_often():
    cell = Cell(FLAT, [CLEAR_DB] * 4, 8192, duplex="fdd", max_grants_per_slot=1)
    firsts = np.nanargmin(np.nanmin(cell.log_ms(1, 20, "dl_")[0], -1), -1)
    assert np.bincount(firsts) == pytest.approx([2048] * 4, rel=0.06)


@pytest.mark.parametrize("grants", [1, 5, 16, 20])
def test_the_control_channel_limits_the_grants_of_a_slot(grants):
    """Twenty messages of one PRB each, in slots of 0.5 ms."""
    cell = Cell(FLAT, [CLEAR_DB] * 20, duplex="fdd", max_grants_per_slot=grants, dl_latency_ms=0)
    assert sorted(cell.run(1, 20, "dl_")) == pytest.approx([(n // grants + 1) * 0.5 for n in range(20)])


def test_the_best_robot_gets_all_that_it_needs_or_all_get_equal_shares():
    """Each of three messages fills three slots, or a third of nine."""
    size_bytes = 3 * (block_bytes(28, 17) - 8)
    settings = {"duplex": "fdd", "packet_header_bytes": 0, "dl_latency_ms": 0}
    best, equal = (Cell(FLAT, [CLEAR_DB] * 3, slot_sharing=x, **settings) for x in ("best", "equal"))
    assert size_bytes <= block_bytes(28) - 8
    assert sorted(best.run(1, size_bytes, "dl_")) == pytest.approx([0.5, 1.0, 1.5])
    assert equal.run(1, size_bytes, "dl_") == pytest.approx([1.5] * 3)
    assert equal.prbs_per_block("dl_") == pytest.approx([17] * 3, rel=1e-4)


def test_what_a_small_need_leaves_of_its_share_goes_to_the_others():
    cell = Cell(FLAT, [CLEAR_DB] * 3, duplex="fdd", control_step_ms=1, slot_sharing="equal")
    cell.run(1, [20, 2**20, 2**20], "dl_")
    assert cell.prbs_per_block("dl_") == pytest.approx([1, 25.25, 25.25], abs=0.26)
    assert cell.net.cell_counters()["dl_resource_use"] == pytest.approx(1, rel=1e-4)


def test_equal_shares_pool_the_power_of_several_robots():
    """Alone in 51 PRBs a robot has 3 dB. Eight at once have 12 dB, in an eighth each."""

    def sent_bytes(snr_db, robots, **settings):
        cell = Cell(FLAT, [snr_db] * robots, 4, timeout_ms=60_000, **settings)
        cell.run(20, 200_000)
        return cell.sent_bytes().sum()

    alone = sent_bytes(10.0, 1)
    assert sent_bytes(10.0, 8) == pytest.approx(alone, rel=0.1)
    assert sent_bytes(10.0, 8, slot_sharing="equal") == pytest.approx(sent_bytes(19.03, 1), rel=0.12)
    assert sent_bytes(19.03, 1) > 2 * alone


def test_a_retransmission_beats_a_robot_that_has_idled_long():
    cell = Cell(FLAT, [-60.0, 30.0], control_step_ms=2.5, harq_round_trip_ms=2.5)
    cell.run(1000, 0, "dl_")
    cell.run(1, [1_000_000, 0], "dl_")  # fills four slots, and all fail
    cell.run(1, [0, 1_000_000], "dl_")
    assert cell["dl_retransmissions"].tolist() == [[4, 0]]
    assert cell["dl_airtime_s"][0, 1] < 0.05 * cell["dl_airtime_s"][0, 0]  # only what those leave
