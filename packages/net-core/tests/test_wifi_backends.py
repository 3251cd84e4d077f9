"""WIFI gives the reference's bits. The reference pays for every event, so these steps are short."""

from dataclasses import replace

import pytest

from net_core import (
    BackgroundConfig,
    Box,
    ChannelConfig,
    EdgeConfig,
    NRConfig,
    SiteConfig,
    StreamConfig,
    WifiConfig,
)

LONE = NRConfig(
    control_step_ms=1000 / 480,
    msg_sizes=(300, 5000),
    queue_depth=3,
    timeout_ms=12,
    downlink=True,
    wifi=WifiConfig(tx_power_dbm=(20, 26), ap_power_dbm=25, shadowing_db=3, max_transmissions=2),
)
SITE = SiteConfig(
    gnb_positions_m=((20, 30, 8), (70, 30, 8), (45, 75, 8)),
    channel=ChannelConfig(model="InF-SH", obstacles=(Box(low_m=(44, 0, 0), high_m=(46, 60, 9), loss_db=25),)),
    background=(BackgroundConfig(position_m=((0, 90), 40, 2), period_ms=3, direction="downlink"),),
)
EVERYTHING = replace(
    LONE,
    control_step_ms=2,
    site=SITE,
    streams=(
        StreamConfig("camera", size_bytes=4000, rate_hz=100, queue_policy="keep_newest"),
        StreamConfig("commands", direction="downlink", size_bytes=200, priority=0),
    ),
    edge=EdgeConfig(request="camera", reply="commands", latency_ms=1),
    wifi=WifiConfig(channels=(1, 1, 2), rts_threshold_bytes=3000, roam_threshold_dbm=-40, roam_gap_ms=3),
)


@pytest.mark.parametrize(("robots", "steps"), [(1, 300), (6, 300), (100, 12)])
def test_backends_agree_at_one_access_point(compare, robots, steps):
    compare("WIFI", LONE, robots, steps)


def test_backends_agree_in_a_site_with_streams_and_roaming(compare, traffic):
    class Jumping(traffic):
        def __call__(self):
            self.poses[:, 0, :2] = self.uniform(self.shape[0], 2) * 90
            return super().__call__() | {"poses": self.poses.clone()}

    outputs = compare("WIFI", EVERYTHING, 5, 60, source=Jumping(5, 5, downlink=True))
    assert outputs[-1]["handovers"].any() and any(out["commands/delivered"].any() for out in outputs)
