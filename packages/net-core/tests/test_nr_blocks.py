from itertools import product

import numpy as np
import pytest

from net_core._standards.blocks import block_bits, code_blocks, lena_block_bytes
from net_core._standards.mcs import MCS_TABLES, Mcs

TABLE_1 = MCS_TABLES[1]


@pytest.mark.parametrize("dmrs_re_per_prb", [0, 6, 12, 18])
def test_sizes_and_segmentation_match_sionna_everywhere(dmrs_re_per_prb):
    pytest.importorskip("sionna")
    import torch
    from sionna.phy.nr.utils import calculate_tb_size

    grants = list(product(sorted({*TABLE_1, *MCS_TABLES[2]}), range(1, 274), range(2, 15)))
    ours = []
    for mcs, n_prb, n_symbols in grants:
        bits = block_bits(mcs, n_prb, n_symbols, dmrs_re_per_prb)
        ours.append((bits, *code_blocks(bits, mcs.code_rate)))

    order, rate, n_prb, n_symbols = torch.tensor([(*mcs, *rest) for mcs, *rest in grants]).T
    bits, each, count, *_ = calculate_tb_size(
        order.int(),
        rate,
        num_prbs=n_prb.int(),
        num_ofdm_symbols=n_symbols.int(),
        num_dmrs_per_prb=dmrs_re_per_prb,
        return_cw_length=False,
        device="cpu",
    )
    np.testing.assert_array_equal(ours, torch.stack([bits, count, each], dim=1).numpy())


def test_a_tie_rounds_up():
    # 5,208 information bits less the CRC are 40.5 steps of 128.
    assert block_bits(Mcs(2, 0.5), 42, 11, 8) == 41 * 128


def test_a_prb_counts_at_most_156_resource_elements():
    assert block_bits(TABLE_1[20], 100, 14, 0) == block_bits(TABLE_1[20], 100, 13, 0)


def test_an_empty_grant_carries_nothing():
    assert block_bits(TABLE_1[28], 0, 13, 12) == 0
    assert lena_block_bytes(TABLE_1[28], 0, 13) == 0


@pytest.mark.parametrize(
    ("bits", "code_rate", "expected"),
    [
        (24, 0.9, (1, 40)),
        (3824, 0.2, (1, 3840)),
        (3840, 0.25, (2, 1956)),
        (3840, 0.26, (1, 3864)),
        (8424, 0.5, (1, 8448)),
        (8456, 0.5, (2, 4264)),
        (8457, 0.5, (2, 4265)),
    ],
)
def test_segmentation_at_its_boundaries(bits, code_rate, expected):
    assert code_blocks(bits, code_rate) == expected


@pytest.mark.parametrize(
    ("mcs_index", "n_prb", "traced_bytes"),
    [(0, 10, 38), (19, 10, 538), (19, 40, 2156), (19, 50, 2698), (10, 50, 1181)],
)
def test_lena_sizes_match_its_traces(mcs_index, n_prb, traced_bytes):
    assert lena_block_bytes(TABLE_1[mcs_index], n_prb, 13) == traced_bytes


def test_lena_splits_low_rate_blocks_sooner():
    # 876 bytes at rate 251/1024 need two code blocks; 860 bytes at rate 308/1024 fit in one.
    assert lena_block_bytes(TABLE_1[3], 100, 13) == 876 - 6
    assert lena_block_bytes(TABLE_1[4], 80, 13) == 860 - 3


def test_a_lena_grant_smaller_than_its_crc_carries_nothing():
    assert lena_block_bytes(TABLE_1[0], 4, 1) == 0


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (block_bits, (TABLE_1[0], 276, 13, 12), "n_prb must be from 0 to 275"),
        (block_bits, (TABLE_1[0], 10, 15, 12), "n_symbols must be from 1 to 14"),
        (block_bits, (TABLE_1[0], 10, 2, 24), "dmrs_re_per_prb must be from 0 to 23"),
        (lena_block_bytes, (TABLE_1[0], -1, 13), "n_prb must be from 0 to 275"),
        (code_blocks, (-8, 0.5), "block_bits must be 0 or more"),
        (code_blocks, (800, 517), "code_rate must be between 0 and 1"),
    ],
)
def test_impossible_arguments_are_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
