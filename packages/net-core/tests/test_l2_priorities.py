"""Priorities in NR: requests, grants, error targets, and blocks that several streams share."""

from dataclasses import replace

import pytest
import torch
from streams import delays_ms, run

from net_core import CarrierConfig, MacConfig, NRConfig, PhyConfig, StreamConfig

VIDEO = StreamConfig("video", size_bytes=60_000, rate_hz=15, timeout_ms=500)
BEAT = StreamConfig("beat", size_bytes=200, rate_hz=100, priority=0, queue_depth=64)
STILL = CarrierConfig(fading=False)


def both(direction="uplink", priority=0, **settings):
    streams = replace(VIDEO, direction=direction), replace(BEAT, direction=direction, priority=priority)
    return NRConfig(streams=streams, **settings)


def beat_ms(config, video, quantile=0.99, steps=40, envs=16, **options):
    net, out = run("L2", config, steps, envs, 6, streams={"video": video}, **options)
    counts = net.counters()
    missing = (counts["beat/expired"] + counts["beat/refused"] + counts["beat/lost"]).sum()
    delays = torch.cat([delays_ms(out, "beat"), torch.full((missing,), 1e6)])
    return delays.quantile(quantile).item(), net


@pytest.mark.parametrize(("direction", "video_bytes"), [("uplink", 60_000), ("downlink", 200_000)])
def test_a_priority_heartbeat_hardly_feels_six_robots_saturating_the_cell(direction, video_bytes):
    alone_ms, _ = beat_ms(both(direction), 0)
    loaded_ms, net = beat_ms(both(direction), video_bytes)
    assert (net.cell_counters()["resource_use" if direction == "uplink" else "dl_resource_use"] > 0.9).all()
    assert loaded_ms <= 1.5 * alone_ms
    assert beat_ms(both(direction, priority=2), video_bytes)[0] > 10 * alone_ms


@pytest.mark.parametrize("sharing", ["best", "equal"])
def test_a_class_is_served_in_all_robots_before_the_next_in_any(sharing):
    """Three robots have only the urgent stream and three only the other, and either could fill the cell."""
    streams = replace(VIDEO, name="high", priority=1), replace(VIDEO, name="low", priority=3)
    config = NRConfig(streams=streams, carrier=STILL, mac=MacConfig(slot_sharing=sharing))
    first = (torch.arange(6) < 3).expand(2, 6)
    net, _ = run("L2", config, 20, 2, 6, streams={"high": first * 200_000, "low": ~first * 200_000})
    airtime_s = net.counters()["airtime_s"]
    assert airtime_s[~first].sum() < 0.05 * airtime_s[first].sum()


def test_a_higher_class_asks_although_its_robot_waits_for_grants():
    """Max C/I never serves the weak robot's video. Only a request of its own can tell of a heartbeat."""
    config = both(carrier=STILL, mac=MacConfig(scheduler="max_ci"))
    net, out = run("L2", config, 20, 2, 2, snr_db=torch.tensor([35.0, 15.0]), streams={"video": 400_000})
    assert not net.counters()["video/delivered"][:, 1].any()
    assert (
        out["beat/msg_delay_s"][:, :, 1].nanmedian() < 0.008
        and (net.counters()["beat/delivered"] > 195).all()
    )


def test_one_block_carries_several_streams_and_takes_one_grant():
    streams = [StreamConfig(name, size_bytes=20, priority=n) for n, name in enumerate("abc")]
    config = NRConfig(
        streams=[replace(x, direction="downlink") for x in streams],
        carrier=STILL,
        mac=MacConfig(max_grants_per_slot=1),
    )
    net, out = run("L2", config, 20, 1, 1, snr_db=40.0, streams=dict.fromkeys("abc", True))
    assert net.counters()["dl_blocks"] == 20 and torch.equal(delays_ms(out, "a"), delays_ms(out, "c"))


@pytest.mark.parametrize(("priority", "target"), [(0, 0.01), (1, 0.1)])
def test_blocks_with_priority_0_aim_at_one_percent(priority, target):
    config = NRConfig(
        streams=(replace(BEAT, priority=priority, size_bytes=600, rate_hz=200),),
        carrier=CarrierConfig(min_speed_mps=1),
    )
    counts = run("L2", config, 200, 16, 2, snr_db=15.0)[0].counters()
    assert counts["block_errors"].sum() / counts["blocks"].sum() == pytest.approx(target, rel=0.35)


def test_each_stream_has_its_own_rlc_mode_in_shared_blocks():
    kept = replace(BEAT, name="kept", priority=2)
    streams = kept, replace(kept, name="lossy", rlc="unacknowledged")
    config = NRConfig(
        streams=streams, carrier=STILL, phy=PhyConfig(target_bler=0.3), mac=MacConfig(max_transmissions=1)
    )
    counts = {name: x.sum() for name, x in run("L2", config, 40, snr_db=10.0)[0].counters().items()}
    assert counts["kept/lost"] == 0 and counts["kept/delivered"] > 0.97 * counts["kept/offered"]
    assert 0.2 < counts["lossy/lost"] / counts["lossy/offered"] < 0.7


def test_harq_repairs_every_part_of_a_block_when_processes_are_few():
    streams = [replace(BEAT, name=name, priority=n, rlc="unacknowledged") for n, name in enumerate("abc", 1)]
    mac = MacConfig(harq_processes=2, max_transmissions=16)
    net, _ = run(
        "L2",
        NRConfig(streams=streams, carrier=STILL, phy=PhyConfig(target_bler=0.4), mac=mac),
        30,
        snr_db=15.0,
    )
    counts = {name: x.sum() for name, x in net.counters().items()}
    assert counts["retransmissions"] > 1000
    assert all(counts[f"{x}/delivered"] + counts[f"{x}/queued"] == counts[f"{x}/offered"] for x in "abc")
    assert all(counts[f"{x}/queued"] < 0.02 * counts[f"{x}/offered"] for x in "abc")


def test_a_configured_grant_of_a_stream_follows_its_phase_and_carries_it_first():
    mac = MacConfig(configured_grant_period_ms=10, configured_grant_bytes=250, request_period_ms=40)
    shared = both(priority=3, carrier=STILL, mac=mac)
    owned = replace(shared, mac=replace(mac, configured_grant_stream="beat"))
    assert (
        beat_ms(owned, 60_000, 0.7, 20, 4)[0] <= 2.5 + 0.5 + 0.5
    )  # to the next uplink slot, the slot, the core
    assert beat_ms(shared, 60_000, 0.7, 20, 4)[0] > 500
