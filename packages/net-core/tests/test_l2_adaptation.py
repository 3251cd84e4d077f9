"""Link adaptation: the error target, the outer loop, reports, antennas and a robot's power."""

from dataclasses import replace

import numpy as np
import pytest
from lone_cell import DOWNLINK_DB, FADING, FLAT, Cell, block_bytes, midpoint_db, tuned

from net_core._standards.curves import default_curves

OPEN_LOOP = tuned(FLAT, outer_loop=False)


def saturated(config, snr_db, prefix, envs=8, steps=10, **settings):
    cell = Cell(config, snr_db, envs, timeout_ms=60_000, **settings)
    cell.run(steps, 2**22, prefix)
    return cell


@pytest.mark.parametrize("prefix", ["", "dl_"])
@pytest.mark.parametrize("target", [0.1, 0.02])
def test_the_outer_loop_settles_at_its_target(target, prefix):
    snr_db = [0.0, 5.0] if prefix else [16.0, 22.0]
    cell = saturated(FADING, snr_db, prefix, steps=30, target_bler=target, min_speed_mps=1)
    cell.count_from_here()
    cell.run(100, 2**22, prefix)
    assert cell.error_rate(prefix) == pytest.approx([target] * 2, rel=0.15)


@pytest.mark.parametrize("target", [0.3, 0.01])
def test_without_the_outer_loop_the_target_is_a_ceiling(target):
    """These curves are so gentle that the steps between MCSs and CQIs change the odds by less than half."""
    curves = default_curves(1)
    gentle = replace(curves, slope_per_db=np.full_like(curves.slope_per_db, 0.5))
    settings = {"curves": gentle, "target_bler": target, "n_prb": 10}
    for snr_db in (-5.0, -2.2, 1.4):
        cell = saturated(OPEN_LOOP, [snr_db], "dl_", envs=30, **settings)
        assert 0.5 * target < cell.error_rate("dl_") < 1.05 * target


def test_the_outer_loop_spends_what_steep_curves_leave_of_the_target():
    closed, open_loop = (saturated(config, [0.3], "dl_") for config in (FLAT, OPEN_LOOP))
    assert closed.error_rate("dl_") == pytest.approx(0.1, rel=0.1) and open_loop.error_rate("dl_") < 0.02


def test_a_better_signal_makes_fewer_heartbeats_late():
    delays_ms = [Cell(FADING, [db], 256, control_step_ms=10).run(200, 100) for db in (10.0, 20.0, 30.0)]
    for limit_ms in (10, 20):
        late = [(x > limit_ms).mean() for x in delays_ms]
        assert late[0] > 1.5 * late[1] > 1.5**2 * late[2]


@pytest.mark.parametrize(("min_sinr_db", "prbs"), [(0, 31), (3, 15), (7, 6), (-3, 51)])
def test_an_uplink_grant_is_as_wide_as_the_power_lasts(min_sinr_db, prbs):
    """5 dB in 10 PRBs is 0 dB in 31.6, 3 dB in 15.8 and 7 dB in 6.3. A lower MCS may make it narrower."""
    cell = saturated(OPEN_LOOP, [5.1], "", envs=1, steps=1, min_sinr_db=min_sinr_db)
    cell.count_from_here()
    cell.run(2, 0)
    assert 0.8 * prbs <= cell.prbs_per_block() <= prbs + 0.001


def test_a_link_far_out_of_range_takes_the_lowest_mcs():
    cell = saturated(FLAT, [-60.0], "dl_", envs=1, steps=1, tdd_pattern="DU", max_transmissions=1)
    resent_bytes = cell.net.state_dict()["downlink.rlc_gap_bytes"].item()
    assert cell["dl_blocks"] == cell["dl_block_errors"] == 100 and resent_bytes == cell.sent_bytes("dl_")
    assert resent_bytes == 25 * (block_bytes(0) - 8)  # the blocks of RLC's first 25 ms, going round


@pytest.mark.parametrize("antennas", [2, 4])
def test_antennas_add_their_power(antennas):
    def sent_bytes(snr_db, **settings):
        return saturated(FLAT, [snr_db], "dl_", **settings).sent_bytes("dl_").mean()

    assert sent_bytes(-4.0, rx_antennas=antennas) == pytest.approx(
        sent_bytes(-4.0 + 10 * np.log10(antennas)), rel=0.01
    )


def test_a_second_layer_is_used_only_where_it_carries_more():
    """With two antennas, each of two layers has a quarter of the SINR of one."""

    def sent_bytes(snr_db, layers):
        return saturated(FLAT, [snr_db], "dl_", rx_antennas=2, layers=layers).sent_bytes("dl_").mean()

    assert sent_bytes(-13.0, 2) == pytest.approx(sent_bytes(-13.0, 1), rel=0.01)
    assert sent_bytes(10.0, 2) == pytest.approx(2 * sent_bytes(10 - 6.02, 1), rel=0.04)


def test_rarer_and_older_channel_reports_cost_throughput():
    """At 1 m/s and 3.5 GHz, the correlation of the power has halved after 15 ms."""

    def sent_bytes(period_ms, delay_ms):
        settings = {"report_period_ms": period_ms, "report_delay_ms": delay_ms, "delay_spread_ns": 0}
        return (
            saturated(FADING, [0.0] * 6, "dl_", steps=20, min_speed_mps=1, **settings).sent_bytes("dl_").sum()
        )

    rare = sent_bytes(20, 0)
    assert sent_bytes(2.5, 0) > 1.2 * rare
    assert rare > 1.3 * sent_bytes(20, 20)


def test_a_users_curves_move_the_link():
    curves = default_curves(1)
    deaf = replace(curves, midpoint_db=np.array(curves.midpoint_db) + 6)

    def delay_ms(snr_db, curves):
        return Cell(FLAT, [snr_db], 20, curves=curves).run(10, 100_000, "dl_").mean()

    assert delay_ms(6.0, deaf) == pytest.approx(delay_ms(0.0, None), rel=0.02)
    assert delay_ms(0.0, deaf) > 1.5 * delay_ms(0.0, None)


def test_half_of_the_blocks_fail_at_the_curves_midpoint():
    cell = saturated(FLAT, [midpoint_db(0) - DOWNLINK_DB], "dl_", tdd_pattern="DU", max_mcs=0)
    assert cell.error_rate("dl_") == pytest.approx(0.5, abs=0.03)
