"""Sites for the tests. Configs that differ only in numbers share a kernel."""

from dataclasses import replace

import numpy as np
import torch

from net_core import (
    BackgroundConfig,
    Box,
    CarrierConfig,
    ChannelConfig,
    MacConfig,
    NetModule,
    NRConfig,
    PhyConfig,
    RadioConfig,
    RadioMap,
    SiteConfig,
    StackConfig,
    Trace,
    level_summaries,
)

CARRIER = CarrierConfig(n_prb=46)
# Every grant takes all of it, so a robot with a full queue shows by its airtime when it is on the air.
NARROW = CarrierConfig(duplex="fdd", n_prb=10, rbg_prb=10)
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

PLAIN = NRConfig(control_step_ms=20, downlink=True, carrier=CARRIER, radio=RadioConfig(shadowing_db=0))
PAIR = replace(PLAIN, site=SiteConfig(gnb_positions_m=((0, 0, 0), (60, 0, 0)), time_to_trigger_ms=100))


def build(config, envs, robots, **options):
    return NetModule("L2", envs, robots, "cpu", config, messages=True, **options)


def on_the_axis(envs, *x_m):
    return torch.tensor([[x, 0.0] for x in x_m]).repeat(envs, 1, 1)


def saturate(net, steps):
    """Keep all queues full through `steps` of inputs. Returns the ms on air: [up or down, step, E, R]."""
    full, airtimes_s = torch.full((net.num_envs, net.num_robots), 10**6), []
    for inputs in steps:
        net.step(**{"poses": None} | inputs, send_bytes=full, dl_send_bytes=full)
        counts = net.counters()
        airtimes_s.append(torch.stack([counts["airtime_s"], counts["dl_airtime_s"]]))
    totals_ms = torch.stack(airtimes_s, 1) * (1000 * 14 / 13)
    return totals_ms.diff(dim=1, prepend=0 * totals_ms[:, :1])


CROWD = replace(
    PLAIN,
    site=SiteConfig(
        gnb_positions_m=[(0, 0, 0)],
        background=(
            *(
                BackgroundConfig(position_m=((5, 10), 0, 0), traffic=kind, rate_mbps=2, period_ms=50)
                for kind in ("periodic", "bursty", "video")
            ),
            BackgroundConfig(position_m=(8, 0, 0), rate_mbps=20, period_ms=1, direction="downlink"),
        ),
    ),
)


MAP = RadioMap(
    gain_db=np.random.default_rng(0).uniform(-125, -85, (7, 30, 40)), spacing_m=(2, 3), origin_m=(5, 0)
)
SITES = {
    "busy": NRConfig(
        control_step_ms=1000 / 60,
        msg_sizes=(900, 20_000),
        timeout_ms=150,
        queue_depth=4,
        downlink=True,
        **BUSY_SITE,
    ),
    "seven cells on a map": NRConfig(
        control_step_ms=5,
        queue_depth=3,
        msg_sizes=(300, 2000),
        carrier=replace(CARRIER, fading=False),
        phy=PhyConfig(link_failure_db=-2, link_failure_ms=12, reestablishment_ms=7),
        mac=MacConfig(scheduler="max_ci", harq_processes=4),
        stack=StackConfig(rlc="unacknowledged"),
        site=SiteConfig(
            gnb_positions_m=[(0, 0, 5)] * 7,
            channel=ChannelConfig(radio_map=MAP),
            hysteresis_db=0,
            time_to_trigger_ms=0,
            interruption_ms=3,
        ),
    ),
    "streets": NRConfig(
        control_step_ms=5,
        queue_depth=3,
        msg_sizes=(300, 2000),
        carrier=CARRIER,
        phy=PhyConfig(rx_antennas=2, layers=2, outage_rate_hz=(0, 10), outage_ms=(5, 30)),
        mac=MacConfig(slot_sharing="equal", configured_grant_period_ms=(5, 20)),
        site=SiteConfig(
            gnb_positions_m=[(-60, 0, 25), (150, 90, 25)],
            channel=ChannelConfig(model="UMa"),
            hysteresis_db=0,
            time_to_trigger_ms=0,
        ),
    ),
}


TRACE = Trace(
    interval_s=[0.003, 0.05, 0.0111, 0.004, 0.007],
    delay_ms=[1, 2.5, np.nan, 3, 22],
    rate_mbps=[10, 2.5, 2, 0, 30],
    dl_rate_mbps=[0, 30, 3, 0.5, 20],
)


ALL_LEVELS = tuple(level_summaries())


def for_level(level, config):
    """What `level` reads of `config`, and the trace that TRACE needs."""
    return replace(config, trace=TRACE).for_level(level)
