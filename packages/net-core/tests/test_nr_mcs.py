import pytest

from net_core._standards.mcs import EESM_BETA, MCS_TABLES


@pytest.mark.parametrize("is_pusch", [False, True])
@pytest.mark.parametrize(("table", "count"), [(1, 29), (2, 28)])
def test_schemes_match_sionna(table, count, is_pusch):
    pytest.importorskip("sionna")
    import torch
    from sionna.phy.nr.utils import decode_mcs_index

    orders, rates = decode_mcs_index(torch.arange(count), table, is_pusch=is_pusch, device="cpu")
    assert MCS_TABLES[table] == tuple(zip(orders.tolist(), rates.tolist(), strict=True))


def test_weights_match_sionna():
    pytest.importorskip("sionna")
    from sionna.sys import EESM

    theirs = EESM(device="cpu").beta_table["index"]
    assert {table: tuple(betas) for table, betas in theirs.items()} == EESM_BETA


def test_a_scheme_has_the_same_weight_in_both_tables():
    first, second = (dict(zip(MCS_TABLES[table], EESM_BETA[table], strict=True)) for table in (1, 2))
    common = first.keys() & second.keys()
    assert len(common) == 20
    assert all(first[mcs] == second[mcs] for mcs in common)
