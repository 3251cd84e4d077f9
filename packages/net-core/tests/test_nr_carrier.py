import pytest

from net_core._standards.carrier import N_PRB


def test_common_carriers():
    assert (N_PRB[0][20], N_PRB[1][20], N_PRB[1][100], N_PRB[2][100]) == (106, 51, 273, 135)


@pytest.mark.parametrize("numerology", [0, 1, 2])
def test_carriers_fill_their_channel_but_for_the_guard_bands(numerology):
    prb_mhz = 12 * 0.015 * 2**numerology
    for bandwidth_mhz, n_prb in N_PRB[numerology].items():
        assert 0.5 <= bandwidth_mhz - n_prb * prb_mhz < 3.4
