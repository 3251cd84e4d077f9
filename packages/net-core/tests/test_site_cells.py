"""Several cells: schedulers, interference, power control and handovers."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sites import CARRIER, PAIR, PLAIN, build, on_the_axis

from net_core import (
    ChannelConfig,
    MacConfig,
    NRConfig,
    PhyConfig,
    RadioConfig,
    SiteConfig,
    StackConfig,
)


def test_a_site_of_one_cell_gives_the_bits_of_no_site(traffic, assert_same_bits):
    lone = replace(PLAIN, radio=RadioConfig(gnb_position_m=(30, 40, 6)))
    nets = (
        build(lone, 5, 6),
        build(replace(lone, radio=RadioConfig(), site=SiteConfig(gnb_positions_m=[(30, 40, 6)])), 5, 6),
    )
    source = traffic(5, 6, downlink=True)
    for _ in range(100):
        inputs = source()
        expected, got = (net.step(**inputs) for net in nets)
        assert not got.pop("serving_cell").any() and not got.pop("handovers").any()
        assert_same_bits(got, expected)
    assert_same_bits(nets[1].counters(), nets[0].counters())
    torch.testing.assert_close(*(net.cell_counters()["resource_use"] for net in nets))


def test_two_cells_far_apart_are_two_single_cells(traffic, assert_same_bits):
    both, source = build(PAIR, 5, 8), traffic(5, 8, downlink=True)
    both.randomize(gnb_positions_m=((0, 0, 0), (50_000, 0, 0)))
    far = torch.arange(8) % 2 == 1
    singles = [build(PLAIN, 5, 8) for _ in range(2)]
    singles[1].randomize(gnb_position_m=(50_000, 0, 0))
    for _ in range(100):
        inputs = source()
        inputs["poses"] = inputs["poses"] + far[:, None] * torch.tensor([50_000, 0, 0])
        got = both.step(**inputs)
        assert (got.pop("serving_cell") == far).all() and not got.pop("handovers").any()
        for net, own in zip(singles, (~far, far), strict=True):
            expected = net.step(**{name: x * own if "send" in name else x for name, x in inputs.items()})
            assert_same_bits(
                *({name: x[:, own] for name, x in out.items() if x.dim() > 1} for out in (got, expected))
            )
    for name, by_cell in both.cell_counters().items():
        if name != "robots":
            torch.testing.assert_close(by_cell, torch.cat([net.cell_counters()[name] for net in singles], 1))
    assert both.counters()["delivered"].sum() > 100


@pytest.mark.parametrize("prefix", ["", "dl_"])
def test_a_busy_neighbour_interferes_as_the_geometry_says(prefix):
    net, full = build(PAIR, 2, 2), torch.full((2, 2), 150_000 if prefix else 30_000)
    full[1, 1] = 0  # the second environment's neighbour is idle
    for _ in range(100):
        out = net.step(on_the_axis(2, 20, 45), **{f"{prefix}send_bytes": full})
    # Both hold all 46 PRBs. The other robot is 45 m from this one's cell, and the other cell 40 m from it.
    budget_db, distance_m = (40 + 90 - 40, 40) if prefix else (23 + 90 - 40, 45)
    clear_db = budget_db - 35 * np.log10(20)
    rise_db = 10 * np.log10(1 + 10 ** ((budget_db - 35 * np.log10(distance_m)) / 10) * 10 / 46)
    assert out[f"{prefix}sinr_db"][:, 0].tolist() == pytest.approx([clear_db - rise_db, clear_db], abs=0.1)
    busy, idle = net.counters()[f"{prefix}airtime_s"][:, 0] / net.counters()[f"{prefix}delivered"][:, 0]
    errors = net.counters()[f"{prefix}block_errors"][0, 0] / net.counters()[f"{prefix}blocks"][0, 0]
    assert errors == pytest.approx(0.1, abs=0.04)  # the blocks meet what the scheduler expects
    assert rise_db > 9 and busy > 1.5 * idle
    assert (net.cell_counters()[f"{prefix}resource_use"][0] > 0.95).all()  # each cell has its own scheduler


def test_only_the_same_slot_interferes():
    net = build(PAIR, 1, 2)
    for t in range(60):
        send = torch.tensor([[t % 6 == 0, t % 6 == 3]]) * 2000
        out = net.step(on_the_axis(1, 20, 45), send_bytes=send, dl_send_bytes=send)
        if t == 0:
            first = out
        assert torch.equal(out["sinr_db"], first["sinr_db"]) and torch.equal(
            out["dl_sinr_db"], first["dl_sinr_db"]
        )
    assert (net.counters()["delivered"] == 10).all()


def test_narrow_grants_at_the_cell_edge_miss_each_other():
    net = build(PAIR, 8, 2)
    for t in range(200):
        net.step(on_the_axis(8, 29, 31), send_bytes=torch.full((8, 2), 1500 * (t < 150)))
    assert (net.counters()["delivered"] == 150).all()
    for _ in range(100):
        out = net.step(on_the_axis(8, 29, 31), dl_send_bytes=torch.full((8, 2), 40))
    assert out["dl_sinr_db"].mean() > 40 + 90 - 40 - 35 * np.log10(29) - 8  # a collision costs 31 dB


def test_the_expected_interference_fades_and_stays_behind_in_a_handover():
    net, clear_db = build(PAIR, 1, 2), 23 + 90 - 40 - 35 * np.log10(20)
    for _ in range(20):
        out = net.step(on_the_axis(1, 20, 40), send_bytes=torch.full((1, 2), 6000))
    assert (out["sinr_db"] < clear_db - 5).all()
    while not out["handovers"][0, 0]:
        out = net.step(on_the_axis(1, 40, 40))
    assert out["sinr_db"][0, 0] == pytest.approx(clear_db, abs=0.01) and out["sinr_db"][0, 1] < clear_db - 1
    for _ in range(250):
        out = net.step(on_the_axis(1, 40, 40))
    assert out["sinr_db"][0, 1] == pytest.approx(clear_db, abs=0.01)


def drive(config, envs=64):
    """From one cell to the other at 5 m/s, sending both ways in every step. Then the queues drain."""
    net, x_m, outs = build(config, envs, 1), [*np.arange(10, 50, 0.1), *[50] * 50], []
    for t, x in enumerate(x_m):
        send = torch.full((envs, 1), 1500 * (t < 400))
        outs.append(net.step(on_the_axis(envs, float(x)), send_bytes=send, dl_send_bytes=send))
    return (
        net,
        x_m,
        {
            name: torch.stack([out[name] for out in outs])[:, :, 0]
            for name in ("serving_cell", "handovers", "delivered", "dl_delivered")
        },
    )


def test_a_robot_hands_over_once_where_the_geometry_says_and_loses_nothing():
    net, x_m, outs = drive(PAIR)
    ratio = 10 ** (3 / 35)  # of the distances at which the neighbour leads by the hysteresis
    # The log-distance model takes the mean along the step, half a stride behind the pose.
    step = int(np.argmax(np.array(x_m) - 0.05 > 60 * ratio / (1 + ratio))) + 100 // 20
    expected = (torch.arange(len(x_m)) >= step).int()[:, None].expand(-1, 64)
    assert torch.equal(outs["serving_cell"], expected) and torch.equal(outs["handovers"], expected)
    counts = net.counters()
    for prefix in ("", "dl_"):
        assert (counts[f"{prefix}delivered"] == 400).all()
        # Off the air for 40 ms. What was sent just before may still arrive in the first of those steps.
        assert (
            not outs[f"{prefix}delivered"][step + 1].any()
            and outs[f"{prefix}delivered"][step + 2].float().mean() > 0.5
        )
    cells = net.cell_counters()
    assert (cells["robots"] == torch.tensor([0, 1])).all() and (cells["airtime_s"] > 0).all()
    torch.testing.assert_close(cells["airtime_s"].sum(1), counts["airtime_s"][:, 0])


def test_a_handover_loses_the_waiting_blocks_in_unacknowledged_mode():
    config = replace(
        PAIR,
        stack=StackConfig(rlc="unacknowledged"),
        mac=MacConfig(max_transmissions=16),
        phy=PhyConfig(target_bler=0.4),
    )
    net, _, outs = drive(config)
    lost = net.counters()["lost"] + net.counters()["dl_lost"]
    assert outs["handovers"].max() == 1 and lost.sum() > 0 and lost.max() <= 4
    net.reset()
    net.randomize(gnb_positions_m=((0, 0, 0), (600, 0, 0)))
    for _ in range(400):
        net.step(on_the_axis(64, 35), send_bytes=torch.full((64, 1), 1500))
    assert net.counters()["lost"].sum() == 0  # without a handover


def test_a_short_lead_triggers_nothing():
    net = build(PAIR, 1, 1)
    cells = [net.step(on_the_axis(1, x))["serving_cell"].item() for x in ([20] + [40] * 6) * 3 + [40]]
    assert cells == [0] * 21 + [1]


def test_power_control_compensates_a_fraction_of_the_path_loss():
    site = SiteConfig(gnb_positions_m=[(0, 0, 0)], p0_dbm=-70, path_loss_compensation=0.7)
    net, x_m = build(replace(PLAIN, site=site, downlink=False), 3, 1), torch.tensor([5.0, 20.0, 140.0])
    for _ in range(50):
        net.step(torch.stack([x_m, 0 * x_m], 1)[:, None], send_bytes=torch.full((3, 1), 30_000))
    counts = net.counters()
    whole_dbm = -70 + 0.7 * (40 + 35 * x_m.log10()) + 10 * np.log10(2 * 46)  # in all 46 PRBs of 360 kHz
    used_dbm = 10 * (counts["energy_j"] / counts["airtime_s"])[:, 0].log10() + 30
    assert used_dbm[:2].tolist() == pytest.approx(whole_dbm[:2].tolist(), abs=0.01)
    full_j = 0.2 * 50 * 8 * 13 / 14 * 0.0005  # 23 dBm in every uplink slot
    assert whole_dbm[2] > 23 + 3 and 0.9 * full_j < counts["energy_j"][2] <= full_j


@pytest.mark.parametrize(("sight", "ratio"), [(False, 0.0), (True, 10**0.7)])
def test_fading_is_rician_in_line_of_sight(sight, ratio):
    from scipy import stats

    site = SiteConfig(gnb_positions_m=[(0, 0, 8)], channel=ChannelConfig(model="InF-SH", line_of_sight=sight))
    net = build(NRConfig(control_step_ms=2.5, carrier=CARRIER, site=site), 200, 20, backend="reference")
    net.step(on_the_axis(200, *[30] * 20))
    codes = net.state_dict()["uplink.pending_gains_0"].numpy().view(np.uint8).ravel().astype(np.int32)
    for code in np.quantile(codes, [0.01, 0.1, 0.5, 0.9]).astype(np.int32):
        gain = np.int32((code + (104 << 3)) << 20).view(np.float32)  # the lowest gain with that report
        expected = stats.rice.cdf(np.sqrt(2 * (ratio + 1) * gain), np.sqrt(2 * ratio))
        assert np.mean(codes < code) == pytest.approx(expected, rel=0.2, abs=0.002)
