"""Configs that follow a simulator, a measured network or a kind of site.

Those that begin with `wifi_` are for level WIFI, and the others for L2. Each takes further fields of
`NRConfig` as keywords, such as `presets.oai(control_step_ms=20)`.
"""

import math
from dataclasses import replace
from typing import Any, Literal

from net_core._config.channel import Box, ChannelConfig
from net_core._config.checks import check_name
from net_core._config.config import NRConfig
from net_core._config.nr import LENA_SPECIAL_SYMBOLS, CarrierConfig, MacConfig, PhyConfig, StackConfig
from net_core._config.parameters import RadioConfig
from net_core._config.site import BackgroundConfig, SiteConfig
from net_core._config.wifi import WifiConfig
from net_core._standards.curves import ErrorCurves, default_curves

__all__ = ["campus", "factory", "lena", "oai", "srsran", "warehouse", "wifi_lab", "wifi_warehouse"]

# Fitted by tools/fit_lena_margin.py: how much more SINR 5G-LENA needs than our curves, at MCS 0 and at 28.
_LENA_MARGIN_DB = (3.0, 2.75)


def _with_margin(lowest_db: float, highest_db: float) -> ErrorCurves:
    curves = default_curves(1)
    top = len(curves.midpoint_db) - 1
    midpoint_db = tuple(
        tuple(db + lowest_db + (highest_db - lowest_db) * mcs / top for db in row)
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

    Ask for its downlink here, with `downlink=True`, which also sets that direction's symbols and latency.

    Args:
        n_prb, numerology, tdd_pattern: As in `CarrierConfig`. The MAC's delays keep their length in slots.
        rbg_prb: None is 10, as in the uplink's reference runs, or more to make at most 20 groups.
        scheduler: Either gives out one group at a time, so backlogged robots share each slot.
        max_mcs: As in `PhyConfig`.
        settings: Further fields of `NRConfig`. A section such as `carrier=` replaces the preset's whole.
    """
    for section, name, value in (
        ("carrier", "numerology", numerology),
        ("carrier", "rbg_prb", rbg_prb),
        ("carrier", "tdd_pattern", tdd_pattern),
        ("mac", "scheduler", scheduler),
        ("phy", "max_mcs", max_mcs),
    ):
        if section in settings and value != lena.__kwdefaults__[name]:  # type: ignore[index]
            raise ValueError(f"{name} would be ignored with {section}=. Set it in that section")

    carrier = CarrierConfig(numerology=numerology, n_prb=n_prb, tdd_pattern=tdd_pattern, fading=False)
    carrier = replace(carrier, rbg_prb=min(max(10, -(-n_prb // 20)), n_prb) if rbg_prb is None else rbg_prb)
    slot_ms = 2.0**-carrier.numerology
    mac = MacConfig(
        scheduler=check_name("scheduler", scheduler, ("proportional_fair", "round_robin")),
        request_period_ms=slot_ms,
        request_delay_ms=5 * slot_ms,
        request_grant_bytes=17,
        buffer_report="lte",
        buffer_report_delay_ms=10 * slot_ms,
        harq_round_trip_ms=5 * slot_ms,
    )
    stack = StackConfig(rlc="unacknowledged", packet_header_bytes=50, latency_ms=0.066)
    if settings.get("downlink"):
        stack = replace(stack, dl_latency_ms=0.1)
        if "S" in carrier.tdd_pattern:
            carrier = replace(carrier, special_symbols=LENA_SPECIAL_SYMBOLS)
    config = NRConfig(
        queue_depth=32,
        radio=RadioConfig(noise_dbm=-101.44),
        carrier=carrier,
        phy=PhyConfig(curves=_with_margin(*_LENA_MARGIN_DB), outer_loop=False, max_mcs=max_mcs),
        mac=replace(mac, average_slots=99) if mac.scheduler == "proportional_fair" else mac,
        stack=stack,
        compatibility="5g-lena",
    )
    return replace(config, **settings)


def oai(**settings: Any) -> NRConfig:
    """OpenAirInterface's stock uplink at 20 MHz, with the one antenna of its example for a USRP B210.

    The request's delay and grant and the latency are fitted, by tools/fit_real_stacks.py.
    """
    mac = MacConfig(request_period_ms=5, request_delay_ms=12.5, request_grant_bytes=450)
    return replace(NRConfig(mac=mac, stack=StackConfig(latency_ms=2.4)), **settings)


def srsran(**settings: Any) -> NRConfig:
    """srsRAN's uplink at 20 MHz, with its default of one antenna.

    The request's period and grant and the latency are fitted, by tools/fit_real_stacks.py.
    """
    mac = MacConfig(request_period_ms=20, request_grant_bytes=256)
    return replace(NRConfig(queue_depth=32, mac=mac, stack=StackConfig(latency_ms=6.3)), **settings)


def factory(downlink: bool = True, **settings: Any) -> NRConfig:
    """A shop floor's 100 MHz cell at 3.7 GHz, with the four antennas that TS 38.101-1 asks of a UE there.

    The configured grants and both latencies are fitted, by tools/fit_real_stacks.py.
    """
    config = NRConfig(
        downlink=downlink,
        carrier=CarrierConfig(bandwidth_mhz=100, frequency_ghz=3.7),
        phy=PhyConfig(rx_antennas=4),
        mac=MacConfig(configured_grant_period_ms=2.5, configured_grant_bytes=256),
        stack=StackConfig(latency_ms=4.7, dl_latency_ms=4.5),
    )
    return replace(config.for_level("L2"), **settings)


def warehouse(downlink: bool = True, **settings: Any) -> NRConfig:
    """A hall of 120 × 60 m from the origin, with 3 cells, 12 racks and other users.

    Its two antennas are those on which a small indoor radio unit receives. No value is measured.
    """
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
    return _site_preset(site, 30, 2, downlink, settings)


def campus(downlink: bool = True, **settings: Any) -> NRConfig:
    """Streets around 7 cells, 200 m apart in a hexagon about the origin, and phones.

    Its four antennas are those that TS 38.101-1 asks of a UE in this band. No value is measured.
    """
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
    return _site_preset(site, 40, 4, downlink, settings)


def _site_preset(
    site: SiteConfig, gnb_power_dbm: float, rx_antennas: int, downlink: bool, settings: dict[str, Any]
) -> NRConfig:
    """40 MHz at 3.7 GHz. The noise in 10 PRBs is thermal, -108.4 dBm, plus a noise figure of 7 dB."""
    config = NRConfig(
        downlink=downlink,
        radio=RadioConfig(gnb_power_dbm=gnb_power_dbm, noise_dbm=-101.4),
        carrier=CarrierConfig(bandwidth_mhz=40, frequency_ghz=3.7),
        phy=PhyConfig(rx_antennas=rx_antennas),
        site=site,
    )
    return replace(config.for_level("L2"), **settings)


def wifi_lab(downlink: bool = True, **settings: Any) -> NRConfig:
    """Wi-Fi 6 in a lab of 20 × 12 m from the origin: one access point on the ceiling, and two laptops.

    It has 80 MHz and two spatial streams. No value is measured.
    """
    laptops = BackgroundConfig(
        users=2, position_m=((0, 20), (0, 12), 1), traffic="bursty", rate_mbps=2, period_ms=200
    )
    site = SiteConfig(
        gnb_positions_m=((10, 6, 2.8),),
        channel=ChannelConfig(model="InH-open"),
        background=(replace(laptops, direction="downlink" if downlink else "uplink"),),
    )
    return _wifi_preset(site, WifiConfig(bandwidth_mhz=80, spatial_streams=2), downlink, settings)


def wifi_warehouse(downlink: bool = True, **settings: Any) -> NRConfig:
    """The hall of `warehouse` on Wi-Fi 6: 6 access points, two on each of 3 channels.

    It has 20 MHz and two spatial streams. No value is measured.
    """
    hall = warehouse().site
    assert hall is not None
    positions_m = tuple((x_m, y_m, 9) for y_m in (12, 48) for x_m in (20, 60, 100))
    site = SiteConfig(gnb_positions_m=positions_m, channel=hall.channel, background=hall.background)
    wifi = WifiConfig(spatial_streams=2, channels=(36, 44, 149, 149, 36, 44))
    return _wifi_preset(site, wifi, downlink, settings)


def _wifi_preset(site: SiteConfig, wifi: WifiConfig, downlink: bool, settings: dict[str, Any]) -> NRConfig:
    """Products hear more than the standard asks of them, and have a switch and a host behind them."""
    wifi = replace(wifi, tx_power_dbm=17, ap_power_dbm=20, sensitivity_dbm=-88, latency_ms=0.5)
    return replace(NRConfig(downlink=downlink, wifi=wifi, site=site), **settings)
