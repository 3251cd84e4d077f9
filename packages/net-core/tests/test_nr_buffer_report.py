import numpy as np
import pytest

from net_core._standards.buffer_report import LEVELS


@pytest.mark.parametrize(
    ("name", "count", "top_bytes", "terms"),
    [("nr-8bit", 254, 81_338_368, 254), ("nr-5bit", 31, 150_000, 30), ("lte", 63, 150_000, 62)],
)
def test_levels_are_a_geometric_series_rounded_up(name, count, top_bytes, terms):
    # The standards list the levels without this rule, so it checks every digit independently. Two terms of
    # the 8-bit series round up to 13, which its table lists once.
    series = np.ceil(np.geomspace(10, top_bytes, terms)).astype(int)
    assert len(LEVELS[name]) == count
    assert LEVELS[name] == (0, *np.unique(series).tolist())
