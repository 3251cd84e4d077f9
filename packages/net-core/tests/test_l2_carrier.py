"""The carrier and its frame, against the standard's block sizes and worked slot times."""

import numpy as np
import pytest
import torch
from lone_cell import CLEAR_DB, FADING, FLAT, Cell, block_bytes, tuned

from net_core import NetModule
from net_core._standards.mcs import MCS_TABLES

HEADER_BYTES = 8


def peak_bytes(prefix="", **settings):
    """What a lone robot with a perfect channel sends in 100 ms."""
    cell = Cell(FLAT, [CLEAR_DB], **settings)
    cell.run(1, 2**24, prefix)
    before = cell.sent_bytes(prefix)
    cell.run(1, 0, prefix)
    return (cell.sent_bytes(prefix) - before).item()


@pytest.mark.parametrize(
    ("settings", "up", "down"),
    [
        # For each direction, (slots in 100 ms, PRBs, data symbols) of each kind of slot.
        ({}, [(40, 51, 13)], [(120, 51, 13), (40, 51, 9)]),
        ({"numerology": 0}, [(20, 106, 13)], [(60, 106, 13), (20, 106, 9)]),
        ({"numerology": 2}, [(80, 24, 13)], [(240, 24, 13), (80, 24, 9)]),
        ({"bandwidth_mhz": 100}, [(40, 273, 13)], [(120, 273, 13), (40, 273, 9)]),
        ({"n_prb": 7}, [(40, 7, 13)], [(120, 7, 13), (40, 7, 9)]),
        ({"usable_share": 0.4}, [(40, 20, 13)], [(120, 20, 13), (40, 20, 9)]),
        ({"tdd_pattern": "DUUU"}, [(150, 51, 13)], [(50, 51, 13)]),
        ({"special_symbols": (3, 5, 6)}, [(40, 51, 13), (40, 51, 5)], [(120, 51, 13)]),
        ({"control_symbols": 2}, [(40, 51, 12)], [(120, 51, 12), (40, 51, 8)]),
        ({"duplex": "fdd"}, [(200, 51, 13)], [(200, 51, 13)]),
    ],
    ids=str,
)
def test_the_peak_rate_is_that_of_the_standards_blocks(settings, up, down):
    for prefix, kinds in (("", up), ("dl_", down)):
        expected = sum(slots * (block_bytes(28, *grant) - HEADER_BYTES) for slots, *grant in kinds)
        assert peak_bytes(prefix, **settings) == expected


@pytest.mark.parametrize(
    ("settings", "size_bytes"),
    [
        ({"dmrs_re_per_prb": 18}, block_bytes(28, dmrs_re_per_prb=18) - HEADER_BYTES),
        ({"mcs_table": 2}, block_bytes(27, table=2) - HEADER_BYTES),
        ({"max_mcs": 9}, block_bytes(9) - HEADER_BYTES),
        ({"max_mcs": 0}, block_bytes(0) - HEADER_BYTES),
        ({"block_header_bytes": 30}, block_bytes(28) - 30),
    ],
    ids=str,
)
def test_a_blocks_payload_follows_its_settings(settings, size_bytes):
    assert peak_bytes(**settings) == 40 * size_bytes != peak_bytes()


@pytest.mark.parametrize(("table", "n_prb"), [(1, 3), (1, 51), (2, 106)])
def test_blocks_of_two_layers_have_sionnas_sizes(table, n_prb):
    from sionna.phy.nr.utils import calculate_tb_size

    order, rate = MCS_TABLES[table][-1]
    grant = {"num_prbs": n_prb, "num_ofdm_symbols": 13, "num_dmrs_per_prb": 12}
    bits = calculate_tb_size(order, rate, num_layers=2, return_cw_length=False, device="cpu", **grant)[0]
    sent_bytes = peak_bytes(n_prb=n_prb, mcs_table=table, rx_antennas=2, layers=2)
    assert sent_bytes == 40 * (int(bits) // 8 - HEADER_BYTES)


def test_a_long_message_takes_its_slots_and_their_energy():
    cell, packets = Cell(FLAT, [CLEAR_DB]), 1000
    slots = -(-(packets * 1438 - 128) // (block_bytes(28) - HEADER_BYTES))  # after the request's own grant
    assert cell.run(13, packets * 1400, every=13) == pytest.approx([5 + slots * 2.5 + 0.5])
    assert cell["energy_j"] == pytest.approx(cell["blocks"] * 0.1995 * 13 / 28_000, rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "up_ms", "down_ms"),
    [
        ({}, 5.0, 0.5),  # request in the slot from 2 ms, data in that from 4.5 ms
        ({"numerology": 0, "tdd_pattern": "DSUUU"}, 8.0, 1.0),  # request from 2 ms, data from 7 ms
        ({"numerology": 2, "tdd_pattern": "UDDDDDDDSU", "special_symbols": (6, 4, 4)}, 2.75, 0.5),
    ],
)
def test_delay_never_beats_the_frame_structure(settings, up_ms, down_ms):
    for prefix, least_ms in (("", up_ms), ("dl_", down_ms)):
        cell = Cell(FADING, [45.0, 20.0, 5.0], 30, mcs_table=2, latency_ms=0, dl_latency_ms=0, **settings)
        assert cell.run(5, 20, prefix).min() == pytest.approx(least_ms)


def test_with_fdd_no_direction_waits_for_its_turn():
    cell = Cell(FLAT, [CLEAR_DB], duplex="fdd", latency_ms=0, dl_latency_ms=0)
    assert cell.run(3, 20) == pytest.approx([3.0] * 3)  # request at 0, data from 2.5 ms
    assert cell.run(3, 20, "dl_") == pytest.approx([0.5] * 3)


@pytest.mark.parametrize(("rbg_prb", "prbs"), [(None, 2), (1, 2), (3, 3), (16, 16)])
def test_a_grant_is_the_narrowest_that_holds_the_data(rbg_prb, prbs):
    assert block_bytes(28, 1) < 138 + HEADER_BYTES <= block_bytes(28, 2)
    for prefix in ("", "dl_"):
        cell = Cell(FLAT, [CLEAR_DB], rbg_prb=rbg_prb)
        cell.run(5, 100, prefix)
        assert cell[prefix + "blocks"] == 5 and cell.prbs_per_block(prefix) == pytest.approx(prbs, rel=1e-4)


def test_heartbeats_take_little_of_a_wide_carrier():
    """Each takes 2 of the 4 × 273 PRBs in 10 ms."""
    cell = Cell(FADING, [55.0] * 60, 4, control_step_ms=10, bandwidth_mhz=100)
    assert len(cell.run(100, 100)) > 0.99 * 100 * 4 * 60
    assert cell.net.cell_counters()["resource_use"].numpy() == pytest.approx(60 * 2 / (4 * 273), rel=0.1)


def test_each_environment_has_its_own_usable_share():
    cell = Cell(FLAT, [CLEAR_DB], 8, usable_share=(0.1, 1))
    cell.run(1, 2**24, "dl_")
    prbs = np.round(cell.net.params()["usable_share"].numpy() * 51).astype(int)
    expected = [120 * block_bytes(28, n) + 40 * block_bytes(28, n, 9) - 160 * HEADER_BYTES for n in prbs]
    assert cell.sent_bytes("dl_")[:, 0].tolist() == expected and len(set(prbs)) > 4
    assert cell.net.cell_counters()["dl_resource_use"].numpy() == pytest.approx(1, rel=1e-4)


def test_without_fading_an_adapted_link_is_steady_and_with_it_not():
    def spread(config):
        cell = Cell(config, [5.0], 50)
        cell.run(2, 2**24, "dl_")
        return cell.sent_bytes("dl_").std() / cell.sent_bytes("dl_").mean()

    assert spread(FLAT) < 0.07 and spread(FADING) > 0.2


@pytest.mark.parametrize(("numerology", "thermal_dbm"), [(0, -111.45), (1, -108.44), (2, -105.43)])
def test_a_noise_figure_lies_above_the_thermal_noise_of_the_numerology(numerology, thermal_dbm):
    """-174 dBm/Hz in 10 PRBs of 180, 360 or 720 kHz. At 10 m, 23 dBm arrive as -52."""
    config = tuned(FLAT, numerology=numerology, noise_figure_db=7, shadowing_db=0)
    out = NetModule("L2", 1, 1, "cpu", config, messages=True).step(torch.tensor([[[10.0, 0]]]))
    assert out["sinr_db"].item() == pytest.approx(-52 - thermal_dbm - 7, abs=0.02)
    assert out["dl_sinr_db"].item() == pytest.approx(-35 - thermal_dbm - 7, abs=0.02)


def test_each_environment_draws_its_own_noise_figure():
    config = tuned(FLAT, noise_figure_db=(5, 9), shadowing_db=0)
    out = NetModule("L2", 500, 1, "cpu", config, messages=True).step(
        torch.tensor([10.0, 0]).repeat(500, 1, 1)
    )
    figures_db = -52 + 108.44 - out["sinr_db"].numpy()
    assert np.quantile(figures_db, [0, 0.5, 1]) == pytest.approx([5, 7, 9], abs=0.25)
