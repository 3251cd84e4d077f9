import pytest

from net_core._standards.carrier import N_PRB, rbg_size_prb


def test_common_carriers():
    assert (N_PRB[0][20], N_PRB[1][20], N_PRB[1][100], N_PRB[2][100]) == (106, 51, 273, 135)


@pytest.mark.parametrize("numerology", [0, 1, 2])
def test_carriers_fill_their_channel_but_for_the_guard_bands(numerology):
    prb_mhz = 12 * 0.015 * 2**numerology
    for bandwidth_mhz, n_prb in N_PRB[numerology].items():
        assert 0.5 <= bandwidth_mhz - n_prb * prb_mhz < 3.4


@pytest.mark.parametrize(
    ("n_prb", "sizes"),
    [
        (1, (2, 4)),
        (36, (2, 4)),
        (37, (4, 8)),
        (72, (4, 8)),
        (73, (8, 16)),
        (144, (8, 16)),
        (145, (16, 16)),
        (275, (16, 16)),
    ],
)
def test_group_size_at_each_boundary(n_prb, sizes):
    assert (rbg_size_prb(n_prb), rbg_size_prb(n_prb, configuration=2)) == sizes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0,), "n_prb must be from 1 to 275"),
        ((276,), "n_prb must be from 1 to 275"),
        ((51, 0), "configuration must be 1 or 2"),
    ],
)
def test_impossible_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        rbg_size_prb(*arguments)
