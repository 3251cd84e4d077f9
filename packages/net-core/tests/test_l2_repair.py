"""What follows a failure: HARQ, combining, RLC and expiry. Also what the stack adds to a message."""

import numpy as np
import pytest
import torch
from lone_cell import CLEAR_DB, DOWNLINK_DB, FADING, FLAT, Cell, block_bytes, midpoint_db, tuned

DEAF_DB = -60.0
EVERY_SLOT = tuned(FLAT, duplex="fdd", dl_latency_ms=0)


def after_a_dead_start(dead_ms, size_bytes=20, **settings):
    """The delay of a downlink message whose link is dead for so long, and the cell."""
    cell = Cell(EVERY_SLOT, [DEAF_DB], control_step_ms=1, **settings)
    cell.run(dead_ms, size_bytes, "dl_", every=1000)
    cell.snr_db = torch.tensor([[CLEAR_DB]])
    return cell.run(150, 0, "dl_"), cell


@pytest.mark.parametrize("round_trip_ms", [1, 5, 7.5])
def test_a_failed_block_goes_again_after_a_round_trip(round_trip_ms):
    delays_ms, cell = after_a_dead_start(1, harq_round_trip_ms=round_trip_ms)
    assert delays_ms == pytest.approx([round_trip_ms + 0.5]) and cell["dl_retransmissions"] == 1


@pytest.mark.parametrize(("tries", "retry_ms"), [(1, 25), (4, 25), (4, 60), (7, 3)])
def test_rlc_sends_again_what_harq_has_given_up(tries, retry_ms):
    last_try_ms = (tries - 1) * 5
    delays_ms, cell = after_a_dead_start(last_try_ms + 1, max_transmissions=tries, rlc_retry_ms=retry_ms)
    assert delays_ms == pytest.approx([last_try_ms + retry_ms + 0.5])
    assert (cell["dl_blocks"], cell["dl_retransmissions"]) == (2, tries - 1)


@pytest.mark.parametrize("processes", [1, 2, 16])
def test_each_harq_process_stops_and_waits(processes):
    cell = Cell(FLAT, [CLEAR_DB], harq_processes=processes, harq_round_trip_ms=10, downlink=False)
    cell.run(10, 1_000_000)
    assert cell["blocks"] == pytest.approx(100 * min(processes, 4), abs=2)  # 4 uplink slots in 10 ms


def test_a_process_also_waits_after_its_last_try():
    cell = Cell(EVERY_SLOT, [DEAF_DB], harq_round_trip_ms=16, max_transmissions=1)
    cell.run(8, 1_000_000, "dl_")
    assert cell["dl_blocks"] == 800  # 16 processes, each once in 16 ms


def test_combining_rescues_a_block_that_one_transmission_cannot():
    """4 dB under the lowest MCS's midpoint, two transmissions (3 dB) fail and three (4.8 dB) suffice."""
    cell = Cell(EVERY_SLOT, [midpoint_db(0) - 4 - DOWNLINK_DB], 20)
    assert len(cell.run(10, 3000, "dl_")) > 190
    assert cell.error_rate("dl_") == 1
    assert cell["dl_retransmissions"].sum() / cell["dl_blocks"].sum() == pytest.approx(2.1, abs=0.2)


@pytest.mark.parametrize(("pattern", "tries"), [("DDDDU", 2), ("DDDSU", 3)])
def test_a_retransmission_in_a_short_slot_adds_less(pattern, tries):
    """The second try is in the fourth slot. With 3 symbols of 13 it adds 0.9 dB, and not 3."""
    settings = {"special_symbols": (4, 8, 2)} if "S" in pattern else {}
    snr_db, size_bytes = midpoint_db(0) - 2.2 - DOWNLINK_DB, block_bytes(0) - 8 - 38 - 4
    cell = Cell(FLAT, [snr_db], 50, tdd_pattern=pattern, harq_round_trip_ms=1.5, **settings)
    assert len(cell.run(4, size_bytes, "dl_")) == cell["dl_blocks"].sum() == 200
    assert cell["dl_retransmissions"].sum() / 200 == pytest.approx(tries - 1, abs=0.2)


def test_a_retransmission_is_whole_or_waits():
    """Two blocks of 30 PRBs fail at 0 and 1 ms. Both are due at 5 ms, and the next slot is at 6."""
    assert block_bytes(0, 29) < 80 + 38 + 8 <= block_bytes(0, 30)
    cell = Cell(FLAT, [DEAF_DB] * 2, tdd_pattern="DUDUUUUUUU", harq_round_trip_ms=2, control_step_ms=1)
    cell.run(1, [80, 0], "dl_")
    cell.run(5, [0, 80], "dl_", every=5)
    assert cell["dl_retransmissions"].sum() == 1
    cell.run(1, 0, "dl_")
    assert cell["dl_retransmissions"].sum() == 2
    assert cell.prbs_per_block("dl_") == pytest.approx([30, 30], rel=1e-4)


@pytest.mark.parametrize("rlc", ["acknowledged", "unacknowledged"])
def test_only_unacknowledged_mode_loses_what_harq_gives_up(rlc):
    cell = Cell(FADING, [20.0, 25.0], 50, max_transmissions=1, rlc=rlc)
    outs = [
        cell.net.step(None, snr_db=cell.snr_db, send_bytes=torch.full((50, 2), 3000 * (t < 40)))
        for t in range(60)
    ]
    newest = torch.stack([out["newest_cap"] for out in outs])
    assert ((newest == newest.cummax(0).values) | (newest < 0)).all()  # in order
    lost, errors = cell["lost"].sum(), cell["block_errors"].sum()
    assert errors > 200 and cell["delivered"].sum() + lost == 4000
    assert lost == 0 if rlc == "acknowledged" else 0.5 < lost / errors <= 1


def test_a_message_waits_for_the_one_before_it():
    cell = Cell(EVERY_SLOT, [DEAF_DB], control_step_ms=1)
    cell.run(1, 20, "dl_")
    cell.snr_db = torch.tensor([[CLEAR_DB]])
    assert cell.run(10, 20, "dl_", every=10) == pytest.approx([5.5, 4.5])


def test_expiry_frees_harq_and_ends_the_grants():
    cell = Cell(FADING, [-30.0], 4, timeout_ms=300)
    cell.run(2, 5000)
    assert cell["retransmissions"].min() > 0
    cell.run(3, 0)
    assert (cell["expired"] == 2).all()
    cell.count_from_here()
    cell.run(3, 0)
    assert cell["airtime_s"].max() == 0
    cell.snr_db = cell.snr_db + 60
    assert len(cell.run(5, 5000)) == 20


@pytest.mark.parametrize(("timeout_ms", "delivered"), [(5.4, 0), (5.5, 3), (30, 3)])
def test_a_message_expires_at_its_timeout_within_the_step(timeout_ms, delivered):
    cell = Cell(FLAT, [CLEAR_DB], timeout_ms=timeout_ms)
    assert cell.run(3, 50) == pytest.approx([5.5] * delivered) and cell["expired"] == 3 - delivered


def test_expired_bytes_take_no_more_slots():
    cell = Cell(EVERY_SLOT, [CLEAR_DB], timeout_ms=130)
    cell.run(3, 2**24, "dl_", every=3)
    assert cell["dl_blocks"] == 260 and cell["dl_expired"] == 1


@pytest.mark.parametrize(
    ("settings", "size_bytes"),
    [({}, 3000 + 3 * 38), ({"packet_bytes": 500}, 3000 + 6 * 38), ({"packet_header_bytes": 100}, 3300)],
)
def test_each_packet_brings_a_header(settings, size_bytes):
    cell = Cell(FLAT, [CLEAR_DB], **settings)
    for prefix in ("", "dl_"):
        assert len(cell.run(1, 3000, prefix)) == 1 and cell.sent_bytes(prefix) == size_bytes


def test_each_environment_and_direction_has_its_own_latency():
    cell = Cell(FLAT, [CLEAR_DB], 8, latency_ms=(0, 250), dl_latency_ms=(20, 40))
    cell.net.randomize([0], latency_ms=7, dl_latency_ms=150)
    for prefix, radio_ms, first_ms in (("", 5, 7), ("dl_", 0.5, 150)):
        delays_ms = np.nanmax(cell.log_ms(3, 50, prefix, every=3), (0, 2, 3))
        latency_ms = cell.net.params()[prefix + "latency_ms"].numpy()
        assert delays_ms == pytest.approx(radio_ms + latency_ms, abs=0.001)
        assert latency_ms[0] == first_ms and latency_ms[1:].std() > 3
