"""The control period changes nothing: the same traffic, ten times a second, in steps of any length."""

import numpy as np
import pytest
from lone_cell import FADING, FLAT, Cell

STEPS_MS = 10, 20, 1000 / 60
SNR_DB, SIZE_BYTES = [2.0, 8.0, 14.0, 20.0, 30.0], [10_000, 9000, 20_000, 200, 25_000]
COUNTERS = "delivered", "expired", "lost", "blocks", "block_errors", "retransmissions"


def outcome(config, step_ms, prefix, **settings):
    """Each robot's delays in order of size, and the counters."""
    every, snr_db = round(100 / step_ms), [db - 21 * bool(prefix) for db in SNR_DB]
    cell = Cell(config, snr_db, 32, control_step_ms=step_ms, **settings)
    log_ms = cell.log_ms(20 * every, SIZE_BYTES, prefix, every)
    delays_ms = np.sort(log_ms.transpose(1, 2, 0, 3).reshape(32, len(snr_db), -1))[..., :20]
    return delays_ms, np.stack([cell[prefix + name] for name in COUNTERS])


@pytest.mark.parametrize("prefix", ["", "dl_"])
@pytest.mark.parametrize("timeout_ms", [37, 143.2, 2500])
def test_on_a_flat_channel_every_message_has_the_same_fate(prefix, timeout_ms):
    settings = {"timeout_ms": timeout_ms, "max_transmissions": 2, "request_period_ms": 7}
    delays_ms, counts = outcome(FLAT, 100, prefix, **settings)
    assert counts[0].sum() > 500 and (counts[1].sum() > 100) == (timeout_ms < 2500)
    assert np.nanmax(delays_ms) <= timeout_ms
    for step_ms in STEPS_MS:
        other_ms, other_counts = outcome(FLAT, step_ms, prefix, **settings)
        assert np.array_equal(other_counts, counts)
        np.testing.assert_allclose(other_ms, delays_ms, atol=0.002)


@pytest.mark.parametrize("prefix", ["", "dl_"])
def test_with_fading_the_errors_delays_and_expiry_are_the_same(prefix):
    """Each step rounds the distance travelled, so the fading, and then each message's fate, drifts apart."""
    delays_ms, counts = outcome(FADING, 100, prefix, timeout_ms=143.2)
    heard = counts[0].sum(0) > 100  # the robots with enough delays for a mean
    assert heard.sum() >= 3
    for step_ms in STEPS_MS:
        other_ms, other_counts = outcome(FADING, step_ms, prefix, timeout_ms=143.2)
        assert other_counts.sum((1, 2)) == pytest.approx(counts.sum((1, 2)), rel=0.03)
        means_ms = [np.nanmean(x[:, heard], (0, 2)) for x in (other_ms, delays_ms)]
        assert means_ms[0] == pytest.approx(means_ms[1], rel=0.05)
