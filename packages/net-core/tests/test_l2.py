"""The mechanisms of L2, one at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from net_core import CarrierConfig, MacConfig, NetModule, NRConfig, PhyConfig, StackConfig, presets
from net_core._model.levels.nr.plan import plan_for
from net_core._standards.blocks import block_bits
from net_core._standards.curves import default_curves
from net_core._standards.mcs import MCS_TABLES

FLAT = CarrierConfig(fading=False)
BOTH = NRConfig(downlink=True)


def cell(config, snr_db, envs=1, **options):
    snr_db = torch.tensor(snr_db, dtype=torch.float32).expand(envs, -1)
    return NetModule("L2", *snr_db.shape, "cpu", config, messages=True, **options), snr_db


def run(net, snr_db, steps, size_bytes, prefix=""):
    """Offer `size_bytes` in each step. Returns the delays in ms."""
    sizes = {f"{prefix}send_bytes": torch.tensor(size_bytes).expand(snr_db.shape)}
    delays_s = torch.stack(
        [net.step(None, snr_db=snr_db, **sizes)[f"{prefix}msg_delay_s"] for _ in range(steps)]
    )
    return 1000 * delays_s[delays_s.isfinite()].numpy()


def counted(net, name):
    return net.counters()[name].double()


@pytest.mark.parametrize(
    ("size_bytes", "delay_ms", "blocks", "groups"), [(30_000, 52.57, 15, 64), (4000, 27.57, 5, 12)]
)
def test_the_single_ue_traces_of_5g_lena(size_bytes, delay_ms, blocks, groups):
    net, snr_db = cell(presets.lena(), [21.231362])
    run(net, snr_db, 1, size_bytes)  # its first block goes at MCS 0
    before = net.counters()
    assert run(net, snr_db, 10, size_bytes) == pytest.approx([delay_ms] * 10, abs=0.01)
    assert net.counters()["blocks"] - before["blocks"] == 10 * blocks
    assert net.counters()["airtime_s"] - before["airtime_s"] == pytest.approx(
        10 * groups / 5 * 13 / 28_000, rel=1e-4
    )
    assert net.state_dict()["uplink.mcs"] == 19


@pytest.mark.parametrize("n_prb", [20, 100, 273])
def test_the_lena_preset_scales_with_the_bandwidth(n_prb):
    """At equal SINR, a backlogged UE's goodput is in proportion to the resource blocks."""

    def goodput(n_prb):
        net, snr_db = cell(presets.lena(n_prb, timeout_ms=20_000), [14.24 + 10 * np.log10(n_prb / 10)])
        return len(run(net, snr_db, 100, 4000 * n_prb))

    assert goodput(n_prb) == pytest.approx(goodput(50), rel=0.08)


@pytest.mark.parametrize("prefix", ["", "dl_"])
@pytest.mark.parametrize("target", [0.1, 0.02])
def test_the_outer_loop_settles_at_its_target(target, prefix):
    config = replace(BOTH, phy=PhyConfig(target_bler=target), carrier=CarrierConfig(min_speed_mps=1))
    net, snr_db = cell(config, [16.0, 22.0] if not prefix else [0.0, 5.0], envs=8)
    run(net, snr_db, 30, 200_000, prefix)
    before = net.counters()
    run(net, snr_db, 100, 200_000, prefix)
    errors, blocks = (
        (counted(net, prefix + name) - before[prefix + name]).sum(0) for name in ("block_errors", "blocks")
    )
    assert (errors / blocks).tolist() == pytest.approx([target] * 2, rel=0.15)


def test_outage_takes_the_lowest_mcs_and_expiry_frees_harq():
    net, snr_db = cell(NRConfig(timeout_ms=300), [-30.0], envs=4)
    run(net, snr_db, 2, 5000)
    state = net.state_dict()
    assert state["uplink.harq_waiting"].min() > 0 and state["uplink.harq_mcs"].max() == 0
    run(net, snr_db, 2, 0)
    state, before = net.state_dict(), net.counters()
    assert state["uplink.rlc_gap_bytes"].max() == 0 and (before["expired"] == 2).all()
    run(net, snr_db, 3, 0)
    assert net.state_dict()["uplink.harq_waiting"].max() == 0
    assert torch.equal(net.counters()["retransmissions"], before["retransmissions"])
    assert len(run(net, snr_db + 60, 5, 5000)) == 20


@pytest.mark.parametrize("scheduler", ["proportional_fair", "round_robin", "max_ci"])
def test_each_scheduler_shares_the_carrier_in_its_way(scheduler):
    config = replace(BOTH, mac=MacConfig(scheduler=scheduler), carrier=CarrierConfig(min_speed_mps=1))
    net, snr_db = cell(config, [-2.0, 2.0, 6.0, 10.0], envs=8)
    run(net, snr_db, 60, 400_000, "dl_")
    share = counted(net, "dl_airtime_s").sum(0) / counted(net, "dl_airtime_s").sum()
    assert net.cell_counters()["dl_resource_use"].min() > 0.99
    if scheduler == "max_ci":
        assert (share.diff() > 0).all() and share[-1] > 0.6
    else:
        assert share.tolist() == pytest.approx([0.25] * 4, abs=0.03)


def test_proportional_fair_is_fair_upward_and_rides_the_fading():
    def delivered(scheduler):
        net, snr_db = cell(
            NRConfig(mac=MacConfig(scheduler=scheduler), timeout_ms=60_000), [14.0] * 8, envs=8
        )
        run(net, snr_db, 200, 20_000)
        return counted(net, "delivered").sum(0)

    fair = delivered("proportional_fair")
    assert fair.sum() ** 2 / (8 * (fair**2).sum()) > 0.995  # Jain's index
    assert fair.sum() > 1.15 * delivered("round_robin").sum()


def test_a_retransmission_beats_a_robot_that_has_idled_long():
    config = NRConfig(downlink=True, carrier=FLAT, control_step_ms=2.5, mac=MacConfig(harq_round_trip_ms=2.5))
    net, snr_db = cell(config, [-60.0, 30.0])
    run(net, snr_db, 1000, 0, "dl_")
    run(net, snr_db, 1, [1_000_000, 0], "dl_")  # fills four slots, and all fail
    run(net, snr_db, 1, [0, 1_000_000], "dl_")
    assert net.counters()["dl_retransmissions"].tolist() == [[4, 0]] and counted(net, "dl_blocks")[0, 1] == 0


@pytest.mark.parametrize(
    ("carrier", "up_ms", "down_ms"),
    [
        (CarrierConfig(), 5.0, 0.5),  # request in the slot from 2 ms, data in that from 4.5 ms
        (CarrierConfig(numerology=0, tdd_pattern="DSUUU"), 8.0, 1.0),  # request from 2 ms, data from 7 ms
        (
            CarrierConfig(
                numerology=2, bandwidth_mhz=100, tdd_pattern="UDDDDDDDSU", special_symbols=(6, 4, 4)
            ),
            2.75,
            0.5,
        ),
    ],
)
def test_delay_never_beats_the_frame_structure(carrier, up_ms, down_ms):
    config = replace(
        BOTH, carrier=carrier, phy=PhyConfig(mcs_table=2), stack=StackConfig(latency_ms=0, dl_latency_ms=0)
    )
    for prefix, least_ms in (("", up_ms), ("dl_", down_ms)):
        assert run(*cell(config, [45.0, 20.0, 5.0], envs=30), 5, 20, prefix).min() == pytest.approx(least_ms)


def test_the_peak_rate_is_that_of_the_standards_blocks():
    net, snr_db = cell(NRConfig(carrier=FLAT), [60.0])
    block_bytes, packets = block_bits(MCS_TABLES[1][28], 51, 13, 12) // 8, 1000
    slots = -(-packets * 1438 // (block_bytes - 8))
    delay_ms = np.concatenate([run(net, snr_db, 1, packets * 1400), run(net, snr_db, 12, 0)])
    assert delay_ms == pytest.approx([5 + slots * 2.5 + 0.5], abs=2.5)
    assert counted(net, "energy_j") == pytest.approx(counted(net, "blocks") * 0.1995 * 13 / 28_000, rel=1e-3)


def test_configured_grants_save_the_request_and_cost_airtime():
    granted, snr_db = cell(NRConfig(carrier=FLAT, mac=MacConfig(configured_grant_period_ms=2.5)), [40.0])
    asking, _ = cell(NRConfig(carrier=FLAT), [40.0])
    assert run(granted, snr_db, 5, 50) == pytest.approx([3.0] * 5)
    assert run(asking, snr_db, 5, 50) == pytest.approx([5.5] * 5)
    assert counted(granted, "blocks") == 200 and counted(asking, "blocks") == 5


def test_one_harq_process_stops_and_waits():
    def blocks(processes):
        net, snr_db = cell(
            NRConfig(carrier=FLAT, mac=MacConfig(harq_processes=processes, harq_round_trip_ms=10)), [60.0]
        )
        run(net, snr_db, 10, 1_000_000)
        return counted(net, "blocks").item()

    assert [blocks(1), blocks(2), blocks(16)] == pytest.approx([100, 200, 400], abs=2)


def test_combining_rescues_a_block_that_one_transmission_cannot():
    """4 dB under the lowest MCS's midpoint, two transmissions (3 dB) fail and three (4.8 dB) suffice."""
    midpoint_db = plan_for(NRConfig(carrier=FLAT, downlink=True), False).midpoint_db[-1, 0]
    snr_db = midpoint_db - 4 - 17 + 10 * np.log10(5.1)
    net, snr_db = cell(NRConfig(carrier=FLAT, downlink=True), [snr_db], envs=20)
    assert len(run(net, snr_db, 10, 3000, "dl_")) > 190
    assert counted(net, "dl_block_errors").sum() == counted(net, "dl_blocks").sum()
    assert counted(net, "dl_retransmissions").sum() / counted(net, "dl_blocks").sum() == pytest.approx(
        2.1, abs=0.2
    )


@pytest.mark.parametrize("rlc", ["acknowledged", "unacknowledged"])
def test_only_unacknowledged_mode_loses_what_harq_gives_up(rlc):
    config = NRConfig(mac=MacConfig(max_transmissions=1), stack=StackConfig(rlc=rlc))
    net, snr_db = cell(config, [20.0, 25.0], envs=50)
    order = []
    for t in range(60):
        out = net.step(None, snr_db=snr_db, send_bytes=torch.full((50, 2), 3000 * (t < 40)))
        order += [out["newest_cap"][0, 0].item()] * out["delivered"][0, 0].item()
    lost = counted(net, "lost").sum()
    assert counted(net, "block_errors").sum() > 200 and order == sorted(order)
    assert counted(net, "delivered").sum() + lost == 4000
    assert lost == 0 if rlc == "acknowledged" else 0.5 < lost / counted(net, "block_errors").sum() <= 1


@pytest.mark.parametrize("speed_mps", [0.5, 3.0, 200.0])
def test_fading_is_rayleigh_at_a_rate_that_follows_each_robots_speed(speed_mps):
    net, taps = NetModule("L2", 1000, 2, "cpu", NRConfig(control_step_ms=10)), []
    for t in range(8):
        net.step(torch.tensor([[speed_mps * 0.01 * t, 0], [5, 5]]).expand(1000, 2, 2))
        taps.append(
            torch.stack([x / 4096 for name, x in net.state_dict().items() if "fading_" in name]).numpy()
        )
    for robot, speed in enumerate((speed_mps, 0.1)):
        now, before = taps[-1][..., robot], taps[-2][..., robot]
        coherence_s = 0.242 / (speed * 3.5e9 / 3e8)
        assert np.corrcoef(now.ravel(), before.ravel())[0, 1] == pytest.approx(
            0.5 ** (0.01 / coherence_s), abs=0.02
        )
        assert stats.kstest((now[0::2] ** 2 + now[1::2] ** 2).ravel(), "expon").statistic < 0.04


def test_older_channel_reports_cost_throughput():
    def delivered(delay_ms):
        phy = PhyConfig(report_period_ms=max(delay_ms, 2.5), report_delay_ms=delay_ms)
        net, snr_db = cell(replace(BOTH, phy=phy, carrier=CarrierConfig(min_speed_mps=1)), [0.0] * 6, envs=8)
        return len(run(net, snr_db, 30, 120_000, "dl_"))

    assert delivered(0) > 1.3 * delivered(40)


def test_a_users_curves_move_the_link():
    curves = default_curves(1)
    deaf = replace(curves, midpoint_db=np.array(curves.midpoint_db) + 6)
    ours, theirs = (NRConfig(carrier=FLAT, downlink=True, phy=PhyConfig(curves=x)) for x in (None, deaf))
    expected = run(*cell(ours, [0.0], envs=20), 10, 100_000, "dl_").mean()
    assert run(*cell(theirs, [6.0], envs=20), 10, 100_000, "dl_").mean() == pytest.approx(expected, rel=0.02)
    assert run(*cell(theirs, [0.0], envs=20), 10, 100_000, "dl_").mean() > 1.5 * expected


@pytest.mark.parametrize("table", ["nr-8bit", "nr-5bit", "lte"])
def test_buffer_reports_round_up_to_the_standards_levels(table):
    from net_core._standards.buffer_report import LEVELS

    config = NRConfig(carrier=FLAT, control_step_ms=5, mac=MacConfig(buffer_report=table))
    net, snr_db = cell(config, [60.0], envs=3000)
    net.step(None, snr_db=snr_db, send_bytes=torch.logspace(2, 7, 3000).int()[:, None])
    state, levels = net.state_dict(), np.array(LEVELS[table])
    backlog = (state["uplink.tail_offset"] - state["uplink.sent_offset"]).numpy()
    expected = levels[np.minimum(np.searchsorted(levels, backlog), len(levels) - 1)]
    assert np.array_equal(state["uplink.buffer_report_0"].numpy(), expected)
