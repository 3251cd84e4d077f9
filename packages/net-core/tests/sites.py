"""Sites for the tests. Their carrier has four groups, so that each compiles quickly."""

from net_core import BackgroundConfig, Box, CarrierConfig, ChannelConfig, RadioConfig, SiteConfig

CARRIER = CarrierConfig(n_prb=46, rbg_prb=12)
FLOOR_M = (0, 90), (0, 90), 1.5

# Settings of `NRConfig` that use every part of a site, and hand over often.
BUSY_SITE = {
    "carrier": CARRIER,
    "radio": RadioConfig(tx_power_dbm=(15, 23), noise_dbm=-101),
    "site": SiteConfig(
        gnb_positions_m=((10, 10, 8), ((60, 80), 20, 8), (40, 80, (6, 9))),
        channel=ChannelConfig(
            model="InF-DH",
            obstacles=(Box(low_m=(30, 30, 0), high_m=(60, 34, 6), loss_db_per_m=1),),
            robot_loss_db=5,
            robot_radius_m=3,
            robot_height_m=4,
        ),
        background=(
            BackgroundConfig(position_m=FLOOR_M, traffic="video", rate_mbps=0.5, period_ms=20),
            BackgroundConfig(position_m=FLOOR_M, traffic="bursty", rate_mbps=0.3, period_ms=2),
            BackgroundConfig(position_m=FLOOR_M, rate_mbps=3, period_ms=7, direction="downlink"),
        ),
        p0_dbm=-80,
        hysteresis_db=1,
        time_to_trigger_ms=10,
        interruption_ms=22,
    ),
}
