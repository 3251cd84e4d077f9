"""Several cells: schedulers, interference, link adaptation and power control."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from sites import CARRIER, PAIR, PLAIN, build, on_the_axis

from net_core import NRConfig, PhyConfig, RadioConfig, SiteConfig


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


FLAT_PAIR = replace(
    PAIR, carrier=replace(CARRIER, fading=False), phy=PhyConfig(target_bler=0.001, outer_loop=False)
)


@pytest.mark.parametrize("prefix", ["", "dl_"])
def test_only_the_same_slot_and_the_same_prbs_interfere(prefix):
    """At the cell edge: wide grants at once, wide grants in turn, and narrow grants at once."""
    net, sizes = build(FLAT_PAIR, 3, 2), torch.tensor([[6000], [6000], [40]])
    for t in range(200):
        sends = torch.tensor([[0, 0], [0, 10], [0, 0]]) == t % 20
        net.step(on_the_axis(3, 29, 31), **{f"{prefix}send_bytes": sizes * sends})
    errors, delivered = (net.counters()[prefix + name] for name in ("block_errors", "delivered"))
    assert (errors[0] >= 10).all() and not errors[1:].any() and (delivered[1:] == 10).all()


def test_cells_share_one_grid_of_groups():
    """Of three groups, the second cell starts at the second. So its two never reach the first cell's one."""
    config = replace(FLAT_PAIR, carrier=replace(FLAT_PAIR.carrier, n_prb=48, rbg_prb=16, usable_share=2 / 3))
    net, sizes = build(config, 1, 2), torch.tensor([[40, 20_000]])
    for t in range(200):
        net.step(on_the_axis(1, 29, 31), dl_send_bytes=sizes * (t % 20 == 0))
    assert net.counters()["dl_block_errors"][0, 0] == 0 and net.counters()["dl_delivered"][0, 0] == 10


def test_the_expected_interference_halves_in_50_ms_and_is_that_of_the_serving_cell():
    net, clear_db = build(FLAT_PAIR, 1, 2), 23 + 90 - 40 - 35 * np.log10(20)

    def ratios(steps, x_m, size_bytes):
        for _ in range(steps):
            out = net.step(on_the_axis(1, x_m, 40), send_bytes=torch.tensor([[0, size_bytes]]))
        return 10 ** ((clear_db - out["sinr_db"][0]) / 10) - 1

    loud = ratios(50, 20, 1500)  # the first robot only listens
    assert loud[0] > 1 and abs(loud[1]) < 1e-3
    assert (ratios(2, 20, 0)[0] / ratios(5, 20, 0)[0]).item() == pytest.approx(4, rel=0.02)
    assert ratios(50, 20, 1500)[0] > 1 and abs(ratios(10, 40, 1500)[0]) < 1e-3  # after a handover


def third_robot(step_ms, period_ms, envs, seconds):
    """The downlink's block error rate and SINR with 100 B in each period, beside two full cells."""
    config = NRConfig(
        control_step_ms=step_ms,
        downlink=True,
        radio=RadioConfig(noise_dbm=-101.4, shadowing_db=0, gnb_power_dbm=24),
        site=SiteConfig(gnb_positions_m=[(x_m, 0, 8) for x_m in (0, 60, 120)]),
    )
    net = build(config, envs, 3)
    for now_ms in range(0, seconds * 1000, step_ms):
        sizes = torch.tensor([100 * (now_ms % period_ms == 0), 10_000 * step_ms, 10_000 * step_ms])
        out = net.step(on_the_axis(envs, 25, 40, 110), dl_send_bytes=sizes.repeat(envs, 1))
    assert (net.cell_counters()["dl_resource_use"][:, 1:] > 0.99).all()
    errors, blocks = (net.counters()[name][:, 0].sum() for name in ("dl_block_errors", "dl_blocks"))
    return (errors / blocks).item(), out["dl_sinr_db"][:, 0]


@pytest.mark.parametrize(("period_ms", "envs", "seconds"), [(1000, 40, 15), (100, 20, 8), (10, 10, 3)])
def test_a_quiet_robot_measures_interference_and_meets_the_error_target(period_ms, envs, seconds):
    errors, sinr_db = third_robot(min(period_ms, 100), period_ms, envs, seconds)
    own, *others = 10 ** ((24 + 101.4 - 40 - 35 * np.log10(np.hypot([25, 35, 95], 8))) / 10)
    assert sinr_db.tolist() == pytest.approx(
        [10 * np.log10(own / (1 + sum(others) * 10 / 51))] * envs, abs=0.1
    )
    assert errors == pytest.approx(0.1, abs=0.04)


def test_block_errors_do_not_follow_the_control_period():
    assert third_robot(10, 100, 20, 4)[0] == pytest.approx(third_robot(100, 100, 20, 4)[0], abs=0.01)


@cache
def seven_loaded_cells(antennas):
    ring_m = [(60 * np.cos(angle), 60 * np.sin(angle), 8) for angle in np.arange(6) * np.pi / 3]
    config = NRConfig(
        downlink=True,
        radio=RadioConfig(noise_dbm=-101.4),
        phy=PhyConfig(target_bler=0.01, rx_antennas=antennas),
        site=SiteConfig(gnb_positions_m=[(0, 0, 8), *ring_m]),
    )
    net, sizes = build(config, 8, 28), torch.full((8, 28), 20_000)
    poses = torch.rand(8, 28, 2, generator=torch.Generator().manual_seed(0)) * 150 - 75
    for _ in range(60):
        out = net.step(poses, send_bytes=sizes, dl_send_bytes=3 * sizes)
    assert min(net.cell_counters()[f"{prefix}resource_use"].mean() for prefix in ("", "dl_")) > 0.75
    return net.counters(), out["dl_sinr_db"] - 10 * np.log10(51 / 10)


@pytest.mark.parametrize(("antennas", "prefix"), [(1, ""), (2, ""), (2, "dl_")])
def test_seven_loaded_cells_meet_a_low_error_target(antennas, prefix):
    counts, _ = seven_loaded_cells(antennas)
    assert 0.005 < counts[f"{prefix}block_errors"].sum() / counts[f"{prefix}blocks"].sum() < 0.015


def test_with_one_antenna_the_downlink_misses_a_low_target_only_at_the_edge():
    """There even MCS 0 fails in the fades, and a base station cannot narrow its power as a robot does."""
    counts, sinr_db = seven_loaded_cells(1)
    inner, edge = (
        counts["dl_block_errors"][x].sum() / counts["dl_blocks"][x].sum() for x in (sinr_db > 6, sinr_db < 3)
    )
    assert 0.005 < inner < 0.015 < edge


@pytest.mark.parametrize(("p0_dbm", "compensation"), [(-70, 0.7), (-85, 0.9)])
def test_power_control_compensates_a_fraction_of_the_path_loss(p0_dbm, compensation):
    site = SiteConfig(gnb_positions_m=[(0, 0, 0)], p0_dbm=p0_dbm, path_loss_compensation=compensation)
    net, x_m = build(replace(PLAIN, site=site, downlink=False), 3, 1), torch.tensor([5.0, 20.0, 140.0])
    for _ in range(50):
        net.step(torch.stack([x_m, 0 * x_m], 1)[:, None], send_bytes=torch.full((3, 1), 30_000))
    counts = net.counters()
    whole_dbm = (
        p0_dbm + compensation * (40 + 35 * x_m.log10()) + 10 * np.log10(2 * 46)
    )  # in all 46 PRBs of 360 kHz
    used_dbm = 10 * (counts["energy_j"] / counts["airtime_s"])[:, 0].log10() + 30
    assert used_dbm[:2].tolist() == pytest.approx(whole_dbm[:2].tolist(), abs=0.01)
    full_j = 0.2 * 50 * 8 * 13 / 14 * 0.0005  # 23 dBm in every uplink slot
    assert whole_dbm[2] > 23 + 3 and 0.9 * full_j < counts["energy_j"][2] <= full_j
