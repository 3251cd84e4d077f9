"""Configs of level L2 that follow a simulator, a measured network or a kind of site.

Each takes further fields of `NRConfig` as keywords, such as `presets.oai(control_step_ms=20)`.
"""

import math
from dataclasses import replace
from typing import Any, Literal

from net_core._config.channel import Box, ChannelConfig
from net_core._config.config import NRConfig
from net_core._config.nr import CarrierConfig, MacConfig, PhyConfig, StackConfig
from net_core._config.parameters import RadioConfig
from net_core._config.site import BackgroundConfig, SiteConfig
from net_core._standards.curves import ErrorCurves, default_curves

__all__ = ["campus", "factory", "lena", "oai", "srsran", "warehouse"]

# Fitted by tools/fit_lena_margin.py: how much more SINR 5G-LENA needs than the shipped curves, at MCS 0 and
# at MCS 28 with long blocks, and how much more again at 100 bits. That last part falls as 1 / √bits.
_LENA_MARGIN_DB = (3.25, 2.8, 0.25)


def _with_margin(lowest_db: float, highest_db: float, short_db: float) -> ErrorCurves:
    curves = default_curves(1)
    top = len(curves.midpoint_db) - 1
    midpoint_db = tuple(
        tuple(
            db + lowest_db + (highest_db - lowest_db) * mcs / top + short_db * (100 / bits) ** 0.5
            for db, bits in zip(row, curves.code_block_bits, strict=True)
        )
        for mcs, row in enumerate(curves.midpoint_db)
    )
    return replace(curves, midpoint_db=midpoint_db)


def lena(
    n_prb: int = 50,
    *,
    numerology: int = 1,
    rbg_prb: int | None = None,
    tdd_pattern: str = "DDDSU",
    scheduler: Literal["proportional_fair", "round_robin"] = "proportional_fair",
    max_mcs: int | None = None,
    **settings: Any,
) -> NRConfig:
    """ns-3 5G-LENA, defects included, on a flat channel of `n_prb` resource blocks.

    Without `rbg_prb`, an RBG has 10 of them, as in the uplink's reference runs, or more to make at most 20.
    """
    carrier = CarrierConfig(numerology=numerology, n_prb=n_prb, tdd_pattern=tdd_pattern, fading=False)
    carrier = replace(carrier, rbg_prb=min(max(10, -(-n_prb // 20)), n_prb) if rbg_prb is None else rbg_prb)
    if "S" in carrier.tdd_pattern:
        carrier = replace(carrier, special_symbols=(13, 0, 1))
    mac = MacConfig(scheduler=scheduler)
    config = NRConfig(
        queue_depth=32,
        radio=RadioConfig(noise_dbm=-101.44),
        carrier=carrier,
        phy=PhyConfig(curves=_with_margin(*_LENA_MARGIN_DB), outer_loop=False, max_mcs=max_mcs),
        mac=replace(
            mac,
            average_slots=99 if mac.scheduler == "proportional_fair" else mac.average_slots,
            request_period_ms=0.5,
            request_grant_bytes=17,
            buffer_report="lte",
            buffer_report_delay_ms=5,
            harq_round_trip_ms=2.5,
        ),
        stack=StackConfig(rlc="unacknowledged", packet_header_bytes=50, latency_ms=0.066),
        compatibility="5g-lena",
    )
    if settings.get("downlink"):
        config = replace(config, stack=replace(config.stack, dl_latency_ms=0.1))
    return replace(config, **settings)


def oai(**settings: Any) -> NRConfig:
    """OpenAirInterface's stock uplink at 20 MHz. The request's delay and grant and the latency are fitted."""
    mac = MacConfig(request_period_ms=5, request_delay_ms=12.5, request_grant_bytes=450)
    return replace(NRConfig(mac=mac, stack=StackConfig(latency_ms=2.1)), **settings)


def srsran(**settings: Any) -> NRConfig:
    """srsRAN's uplink at 20 MHz. The request's period and grant and the latency are fitted."""
    mac = MacConfig(request_period_ms=20, request_grant_bytes=1024)
    return replace(NRConfig(queue_depth=32, mac=mac, stack=StackConfig(latency_ms=2.5)), **settings)


def factory(downlink: bool = True, **settings: Any) -> NRConfig:
    """A shop floor's 100 MHz cell at 3.7 GHz. The configured grants and both latencies are fitted."""
    config = NRConfig(
        downlink=downlink,
        carrier=CarrierConfig(bandwidth_mhz=100, frequency_ghz=3.7),
        mac=MacConfig(configured_grant_period_ms=2.5, configured_grant_bytes=256),
        stack=StackConfig(latency_ms=4.5, dl_latency_ms=4.5),
    )
    return replace(config.for_level("L2"), **settings)


def warehouse(downlink: bool = True, **settings: Any) -> NRConfig:
    """A hall of 120 × 60 m from the origin, with 3 cells, 12 racks and other users. No value is measured."""
    racks = tuple(
        Box(low_m=(x_m, y_m, 0), high_m=(x_m + 45, y_m + 2.5, 7), loss_db=6, loss_db_per_m=0.5)
        for x_m in (10, 65)
        for y_m in (6, 15, 24, 33.5, 42.5, 51.5)
    )
    floor_m = (0, 120), (0, 60)
    site = SiteConfig(
        gnb_positions_m=((20, 21, 9), (60, 39, 9), (100, 21, 9)),
        channel=ChannelConfig(
            model="InF-SH", line_of_sight=True, obstacles=racks, robot_loss_db=6, max_obstruction_db=30
        ),
        background=(
            BackgroundConfig(users=2, position_m=(*floor_m, 8), traffic="video", rate_mbps=2),
            BackgroundConfig(users=4, position_m=(*floor_m, 1.5), rate_mbps=0.02, period_ms=100),
        ),
        p0_dbm=-80,
    )
    return _site_preset(site, 30, downlink, settings)


def campus(downlink: bool = True, **settings: Any) -> NRConfig:
    """Streets around 7 cells, 200 m apart in a hexagon about the origin, and phones. No value is measured."""
    angles = [n * math.pi / 3 for n in range(6)]
    ring_m = [(round(200 * math.cos(angle), 1), round(200 * math.sin(angle), 1), 10) for angle in angles]
    phones = BackgroundConfig(
        users=4, position_m=((-250, 250), (-250, 250), 1.5), traffic="bursty", rate_mbps=0.5, period_ms=1000
    )
    browsing = replace(phones, users=10, rate_mbps=4, direction="downlink")
    site = SiteConfig(
        gnb_positions_m=((0, 0, 10), *ring_m),
        channel=ChannelConfig(model="UMi"),
        background=(phones, browsing) if downlink else (phones,),
        p0_dbm=-80,
    )
    return _site_preset(site, 40, downlink, settings)


def _site_preset(
    site: SiteConfig, gnb_power_dbm: float, downlink: bool, settings: dict[str, Any]
) -> NRConfig:
    """40 MHz at 3.7 GHz. The noise in 10 PRBs is thermal, -108.4 dBm, plus a noise figure of 7 dB."""
    config = NRConfig(
        downlink=downlink,
        radio=RadioConfig(gnb_power_dbm=gnb_power_dbm, noise_dbm=-101.4),
        carrier=CarrierConfig(bandwidth_mhz=40, frequency_ghz=3.7),
        phy=PhyConfig(rx_antennas=2),
        site=site,
    )
    return replace(config.for_level("L2"), **settings)
