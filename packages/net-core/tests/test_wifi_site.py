"""Several access points, roaming and other users, and what the commands make of Wi-Fi."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from access_point import run, wifi

from net_core import (
    BackgroundConfig,
    Box,
    ChannelConfig,
    NetModule,
    Playback,
    RadioMap,
    SiteConfig,
    presets,
    save_config,
)
from net_core._model.registry import level_named
from net_core._tools.cli import main
from net_core._tools.explain import account
from net_core._tools.explain.journey import Sender, follow

FLOOD = 14 * 10**6
NOISE_DBM = -93.99


def site(apart_m=40, wall_db=0, load=0, radio_map=None, **settings):
    """Two access points on the x axis, a wall halfway, and a user beside the first."""
    wall = Box(low_m=(apart_m / 2, -99, -9), high_m=(apart_m / 2 + 0.1, 99, 9), loss_db=wall_db)
    users = [
        BackgroundConfig(position_m=(0, 3, 0), rate_mbps=10, period_ms=10, direction=x)
        for x in ("uplink", "downlink")
    ]
    floor = SiteConfig(
        gnb_positions_m=((0, 0, 0), (apart_m, 0, 0)),
        channel=ChannelConfig(obstacles=(wall,), radio_map=radio_map),
        background=users,
        background_load=load,
    )
    return replace(wifi(), site=floor, wifi=replace(wifi().wifi, **{"fading": False} | settings))


@pytest.mark.parametrize("prefix", ["", "dl_"])
def test_access_points_share_a_channel_only_within_earshot(prefix):
    def mbps(apart_m=40, **settings):
        places_m, flood = [[2.0, 0.0], [apart_m - 2.0, 0.0]], {"down" if prefix else "up": FLOOD}
        result = run(site(apart_m, **settings), places_m, steps=5, **flood)
        assert result.last["serving_cell"][0].tolist() == [0, 1]
        return result.mbps(prefix)

    apart = mbps()
    assert apart == pytest.approx(2 * 78.6, rel=0.02) and mbps(channels=(1, 6)) == apart
    assert 0.5 * apart < mbps(channels=(1, 1)) < 0.6 * apart  # those who begin together are both heard
    assert mbps(channels=(1, 1), wall_db=20) == mbps(70, channels=(1, 1)) == apart


def test_a_hidden_access_point_on_the_same_channel_jams_the_edge():
    def errors(channels):
        config = site(60, channels=channels, mcs=3)
        counts = run(config, [[25.0, 0.0], [62.0, 0.0]], down=[20_000, FLOOD], steps=3).counts
        return (counts["dl_frame_errors"].sum(0) / counts["dl_frames"].sum(0)).tolist()

    assert errors((1, 6)) == [0, 0] and errors((1, 1))[0] > 0.5


def test_background_users_take_their_airtime_from_their_own_access_point():
    net = NetModule("WIFI", 8, 2, "cpu", site(load=1), messages=True)
    poses = torch.tensor([[2.0, 0.0], [38.0, 0.0]]).expand(8, 2, 2)
    for _ in range(10):
        net.step(poses)
    cells = net.cell_counters()
    for name in ("resource_use", "dl_resource_use"):  # 10 Mbit/s and headers, at 86 Mbit/s
        assert cells[name].mean(0).tolist() == pytest.approx([0.13, 0], abs=0.01)
    passed = run(site(load=1), poses[0].tolist(), up=FLOOD).counts["packets"].float().mean(0)
    assert 0.6 < passed[0] / passed[1] < 0.85


def roam(step_ms=100, **settings):
    """Where a robot at 10 m/s leaves the first access point, and the longest delay in ms."""
    config = replace(site(60, mcs=0, **settings), control_step_ms=step_ms)
    net, left_m, longest_ms = NetModule("WIFI", 1, 1, "cpu", config, messages=True), None, 0
    for step in range(round(5000 / step_ms)):
        x_m, send = 8 + (step + 1) * step_ms / 100, torch.tensor([[100]])
        out = net.step(torch.tensor([[[x_m, 0.0]]]), send_bytes=send, dl_send_bytes=send)
        left_m = left_m or (x_m if out["serving_cell"].item() else None)
        longest_ms = max(
            longest_ms, *(1000 * out[x].nan_to_num().max().item() for x in ("msg_delay_s", "dl_msg_delay_s"))
        )
    counts = net.counters()
    assert out["handovers"].item() == 1 and counts["delivered"] == counts["dl_delivered"] == counts["offered"]
    return left_m, longest_ms


@pytest.mark.parametrize(
    ("settings", "expected_m"),
    [
        ({}, 60 / (1 + 10 ** (-5 / 30))),
        ({"roam_hysteresis_db": 0}, 30),
        ({"roam_threshold_dbm": -80}, 10 ** ((80 + 16 - 46.7) / 30)),
        ({"roam_threshold_dbm": -100}, 10 ** ((82 + 16 - 46.7) / 30)),  # until it is out of range
    ],
)
def test_a_robot_roams_below_the_threshold_once_another_leads_by_the_hysteresis(settings, expected_m):
    assert 0 <= roam(20, **settings)[0] - expected_m <= 0.21


@pytest.mark.parametrize("gap_ms", [50, 150])
def test_messages_wait_through_the_roaming_gap(gap_ms):
    assert gap_ms - 20 < roam(20, roam_gap_ms=gap_ms)[1] < gap_ms + 3


def test_the_gap_ends_at_one_instant_whatever_the_control_period():
    """The robot is at 35.7 m after 2,769 ms. The first message that waits is the next step's."""
    ends_ms = [first_ms + roam(step_ms)[1] for step_ms, first_ms in ((100, 2800), (20, 2780))]
    assert ends_ms == pytest.approx([2769 + 150] * 2, abs=5)


def test_a_map_gives_the_signal_and_a_site_fades_unless_told_not_to():
    gain_db = np.stack([np.full((2, 2), -89.0), np.full((2, 2), -120.0)])
    config = site(radio_map=RadioMap(gain_db=gain_db, spacing_m=50), fading=None)
    result = run(config, [[2.0, 0.0]], up=1400, steps=3, envs=32)
    assert result.last["sinr_db"][0, 0] == pytest.approx(16 - 89 - NOISE_DBM, abs=0.01)
    assert result.total("packet_errors") > 0.3 * result.total(
        "packets"
    )  # at 21 dB, MCS 7 loses 0.2% in white noise


def test_the_lab_carries_a_fleet_beside_its_laptops():
    net = NetModule("WIFI", 1, 2, "cpu", presets.wifi_lab(control_step_ms=10), "reference")
    send = torch.ones(1, 2, dtype=torch.int32)
    out = net.step(torch.tensor([[[1.0, 1.0, 0.5], [19.0, 11.0, 0.5]]]), send, dl_send=send)
    assert out["delivered"].all() and out["dl_delivered"].all()


def test_coverage_gives_the_engines_signal_and_the_rate_that_it_would_pick(tmp_path, capsys):
    def told(x_m, *options):
        spot = f"--area-m {x_m} {x_m + 0.001} 0 0.001 --height-m 0 --samples 2 --out {tmp_path / 'map.png'}"
        main(["coverage", str(tmp_path / "site.toml"), *spot.split(), *options])
        return capsys.readouterr().out

    pytest.importorskip("matplotlib")
    save_config(tmp_path / "site.toml", config := site(200, mcs=None, ap_power_dbm=20))
    signal_dbm = run(config, [[20.0, 0.0]], steps=1).last["dl_sinr_db"][0, 0] + NOISE_DBM
    near = told(20)
    assert (
        f"median {signal_dbm:.1f} dBm" in near and "median 86.0 Mbit/s" in near and "out of range: 0%" in near
    )
    assert "out of range: 100%" in told(60) and "10 PRBs" in told(20, "--level", "l2")


def test_replay_tells_collisions_roaming_and_range_and_the_causes_add_up(tmp_path, capsys):
    config = replace(site(60, mcs=3, roam_gap_ms=25, latency_ms=1), control_step_ms=10)
    net, send = NetModule("WIFI", 1, 3, "cpu", config, messages=True), torch.full((1, 3), 3000)
    with net.record(tmp_path / "run"):
        for step in range(9):
            poses = [[5.0, 0.0], [5.0 if step < 3 else 55.0, 1.0], [0.0, 99.0 if step in (2, 3, 4) else 5.0]]
            net.step(
                torch.tensor([poses]), send_bytes=send * (step in (1, 3)), dl_send_bytes=send * (step == 4)
            )
    playback, causes = Playback(tmp_path / "run"), set()
    for robot, direction, step in ((0, "uplink", 1), (1, "uplink", 3), (1, "downlink", 4), (2, "uplink", 3)):
        journey = follow(playback, Sender(0, robot, direction), step)
        spent_us = account.account_for(journey, level_named("WIFI").explain(config, True)).spent_us
        assert min(spent_us.values()) >= 0 and sum(spent_us.values()) == pytest.approx(
            journey.delay_s * 1e6, abs=1
        )
        causes |= {cause for cause, us in spent_us.items() if us}
    assert causes >= {
        account.GRANTS,
        account.AIR,
        account.REPEATS,
        account.HANDOVER,
        account.OUTAGE,
        account.LATENCY,
    }
    main(["replay", str(tmp_path / "run"), "--robot", "0", "--step", "1"])
    told = capsys.readouterr().out
    assert all(
        x in told for x in ("in 3 packets, MCS 3", "hears or sends another frame", "waiting for the medium")
    )
