"""Contention, aggregation, hidden nodes and streams at one access point. validation-wifi.md has ns-3."""

from dataclasses import replace

import pytest
import torch
from access_point import HIDDEN_M, IN_SIGHT_M, run, wifi

from net_core import EdgeConfig, NetModule, NRConfig, StreamConfig

FLOOD = 14 * 10**6
CLASSES = tuple(
    StreamConfig(name, priority=n) for n, name in enumerate(("voice", "video", "data", "background"))
)


def frame_us(packets):
    return round(43.2 + 13.6 * -(-(packets * 1472 * 8 + 22) // 1170))


@pytest.mark.parametrize(
    ("settings", "packets", "overhead_us"),
    [
        ({}, 39, 43 + 67.5 + 16 + 40),  # AIFS, the mean backoff, SIFS, the acknowledgement
        ({"max_ampdu_bytes": 0}, 1, 43 + 67.5 + 16 + 28),
        ({"max_ampdu_bytes": 6000}, 4, 43 + 67.5 + 16 + 40),
        ({"max_ampdu_bytes": 0, "aifsn": 10}, 1, 106 + 67.5 + 16 + 28),
        ({"max_ampdu_bytes": 0, "cw_min": 3}, 1, 43 + 13.5 + 16 + 28),
        ({"max_ampdu_bytes": 0, "control_rate_mbps": 6}, 1, 43 + 67.5 + 16 + 44),
        ({"max_ampdu_bytes": 0, "rts_threshold_bytes": 1000}, 1, 43 + 67.5 + 3 * (16 + 28)),
        ({"max_ampdu_bytes": 0, "rts_threshold_bytes": 2000}, 1, 43 + 67.5 + 16 + 28),
        (
            {"max_ampdu_bytes": 0, "txop_ms": 1},
            1,
            (43 + 67.5 + 4 * 44 + 3 * 16) / 4,
        ),  # with no time for CF-End
        ({"max_ampdu_bytes": 0, "txop_ms": 1.1}, 1, (43 + 67.5 + 4 * 44 + 4 * 16 + 52) / 4),
    ],
)
def test_a_lone_sender_carries_what_its_exchanges_add_up_to(settings, packets, overhead_us):
    expected_mbps = pytest.approx(packets * 1400 * 8 / (frame_us(packets) + overhead_us), rel=0.006)
    assert run(wifi(**settings), up=FLOOD).mbps() == expected_mbps
    assert run(wifi(**settings), down=FLOOD).mbps("dl_") == expected_mbps


def test_the_window_limits_an_aggregate_of_small_packets():
    for standard, window in (("ac", 64), ("ax", 256)):
        result = run(wifi(standard=standard, packet_bytes=100), up=FLOOD, steps=2)
        assert result.total("packets") == window * result.total("frames")


def test_beacons_take_their_share_of_the_medium():
    quiet, busy = (run(wifi(max_ampdu_bytes=0, beacon_interval_ms=x), up=FLOOD).mbps() for x in (None, 2))
    assert 1 - busy / quiet == pytest.approx((25 + 288) / 2000, abs=0.02)


def test_a_window_that_cannot_double_collides_as_theory_says():
    """The other sends in a slot with the probability 2 / (CW + 2)."""

    def collisions(robots, cw_max):
        result = run(wifi(max_ampdu_bytes=0, cw_max=cw_max), robots, up=FLOOD)
        return result.total("frame_errors") / result.total("frames")

    assert collisions(2, 15) == pytest.approx(2 / 17, rel=0.05)
    assert collisions(8, 1023) < 0.7 * collisions(8, 15)


def test_the_access_point_is_one_contender_and_all_robots_fare_alike():
    result = run(wifi(max_ampdu_bytes=0), 4, up=FLOOD, down=140_000, envs=32)
    assert result.mbps("dl_") == pytest.approx(result.mbps() / 4, rel=0.06)
    for name in ("packets", "dl_packets"):
        each = result.counts[name].float().mean(0)
        assert each.max() < 1.1 * each.min()


def test_robots_that_send_at_one_instant_collide_first_unless_one_is_much_nearer():
    assert (run(wifi(), 2, up=200).counts["frame_errors"] >= 10).all()
    errors = run(wifi(mcs=3), 2, up=200, snr_db=[50.0, 20.0]).counts["frame_errors"]
    assert not errors[:, 0].any() and (errors[:, 1] == 10).all()


def test_a_missed_block_acknowledgement_is_asked_for_before_the_data_goes_again():
    counts = run(wifi(), 2, up=2800, snr_db=[50.0, 20.0], steps=1).counts
    assert counts["frames"][0].tolist() == [1, 3] and counts["packets"][0].tolist() == [2, 4]


def test_hidden_robots_spoil_each_others_frames_and_rts_mends_that():
    def spoilt(places_m, **settings):
        result = run(wifi(mcs=3, max_ampdu_bytes=6000, **settings), places_m, up=FLOOD)
        return result.total("packet_errors") / result.total("packets")

    in_sight = spoilt(IN_SIGHT_M)
    assert spoilt(HIDDEN_M) > 2 * in_sight and spoilt(HIDDEN_M, rts_threshold_bytes=0) < in_sight / 3
    assert spoilt(HIDDEN_M, sensitivity_dbm=-88) == in_sight


def test_a_ring_of_hidden_robots_fares_alike_all_round():
    """It takes receivers that remember every hidden frame that is still on the air."""
    net = NetModule("WIFI", 64, 8, "cpu", NRConfig(control_step_ms=20, downlink=True), messages=True)
    angles, sizes = torch.arange(8) * torch.pi / 4, torch.full((64, 8), 12_000)
    poses = (30 * torch.stack([angles.cos(), angles.sin()], 1)).expand(64, 8, 2)
    ages_s = sum(net.step(poses, send_bytes=sizes)["aoi_s"].mean(0) for _ in range(50))
    assert ages_s.max() < 1.2 * ages_s.min()


def test_a_robot_that_decodes_nothing_does_not_block_the_downlink_of_the_others():
    result = run(wifi(), 2, down=3000, snr_db=[50.0, 14.0])
    assert result.counts["dl_delivered"][0].tolist() == [10, 0] and result.delays_us["dl_"].max() < 30_000


def test_a_message_expires_at_its_timeout_and_the_next_does_not_wait_for_its_bytes():
    result = run(wifi(timeout_ms=30), up=FLOOD)
    assert result.total("expired") == 10 and result.total("airtime_s") == pytest.approx(0.32, abs=0.02)
    assert result.total("energy_j") == pytest.approx(result.total("airtime_s") * 10**-1.4, rel=1e-3)


def test_priorities_are_access_categories():
    def shares(**settings):
        """Of four robots that each flood one category."""
        config = replace(wifi(max_ampdu_bytes=0, txop_ms=0, **settings), streams=CLASSES)
        streams = {x.name: [FLOOD * (n == x.priority) for n in range(4)] for x in CLASSES}
        counts = run(config, 4, streams=streams, steps=5).counts
        passed = (counts["packets"] - counts["packet_errors"]).sum(0)
        return (passed / passed.sum()).tolist()

    voice, video, data, background = shares()
    assert voice > 2 * video > 4 * data > 8 * background
    assert shares(cw_min=15, cw_max=1023, aifsn=3) == pytest.approx([0.25] * 4, abs=0.025)


def test_a_robots_own_categories_never_collide_and_streams_of_one_share_a_frame_oldest_first():
    config = replace(wifi(), streams=CLASSES)
    result = run(config, streams=dict.fromkeys(("voice", "video", "data"), 200), up=200)
    assert result.total("frame_errors") == 0 and result.total("frames") == 30
    assert result.delays_us["voice/"].max() < result.delays_us["video/"].min()
    assert torch.equal(result.delays_us["data/"], result.delays_us[""])

    behind = run(config, streams={"data": 1_000_000}, up=200, steps=20).delays_us
    assert (
        behind[""].max() == pytest.approx(behind["data/"].max() - 100_000, abs=6000)
        and behind[""].max() > 30_000
    )


def test_the_control_period_changes_no_message():
    streams = (
        StreamConfig("camera", size_bytes=40_000, rate_hz=30, size_spread=0.5, jitter_ms=5, priority=1),
        StreamConfig("joints", size_bytes=100, rate_hz=70, priority=0, timeout_ms=2),
        StreamConfig("commands", direction="downlink", size_bytes=3000),
    )
    edge = EdgeConfig(request="camera", reply="commands", batch_size=3, max_wait_ms=4, latency_ms=9)
    found = []
    for step_ms in (100, 1000 / 60, 1):
        config = replace(
            wifi(mcs=None, beacon_interval_ms=102.4), control_step_ms=step_ms, streams=streams, edge=edge
        )
        result = run(config, [*HIDDEN_M, [5.0, 5.0]], steps=round(1000 / step_ms), envs=2)
        found.append({name: x.sort().values.tolist() for name, x in result.delays_us.items()})
        assert result.total("joints/expired") > 5 and result.total("frame_errors") > 20
    assert found[0] == found[1] == found[2] and len(found[0]["commands/"]) > 50
