"""Configs of level L2 that follow a simulator or a measured network.

Each takes further fields of `NRConfig` as keywords, such as `presets.oai(control_step_ms=20)`.
"""

from dataclasses import replace
from typing import Any

from net_core._config.config import NRConfig
from net_core._config.nr import MAX_GROUPS, CarrierConfig, MacConfig, PhyConfig, StackConfig
from net_core._config.parameters import RadioConfig
from net_core._nr.curves import ErrorCurves, default_curves

__all__ = ["factory", "lena", "oai", "srsran"]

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


def lena(n_prb: int = 50, **settings: Any) -> NRConfig:
    """The uplink of ns-3 5G-LENA v5.1, defects included, on a flat channel of `n_prb` resource blocks.

    Groups have 10 resource blocks, as in the reference runs, or more where that would make over 20 groups.
    """
    carrier = CarrierConfig(n_prb=n_prb, fading=False)
    config = NRConfig(
        queue_depth=32,
        radio=RadioConfig(noise_dbm=-101.44),
        carrier=replace(carrier, rbg_prb=min(max(10, -(-n_prb // MAX_GROUPS)), n_prb)),
        phy=PhyConfig(curves=_with_margin(*_LENA_MARGIN_DB), outer_loop=False),
        mac=MacConfig(
            average_slots=99,
            request_period_ms=0.5,
            request_grant_bytes=17,
            buffer_report="lte",
            buffer_report_delay_ms=5,
            harq_round_trip_ms=2.5,
        ),
        stack=StackConfig(rlc="unacknowledged", packet_header_bytes=50, latency_ms=0.066),
        compatibility="5g-lena",
    )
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
