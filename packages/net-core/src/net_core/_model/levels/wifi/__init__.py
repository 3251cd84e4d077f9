"""WIFI: 802.11ac and ax, frame by frame. Start at `network.py`."""

import math

from net_core._config.config import NRConfig
from net_core._config.parameters import RadioConfig, ends
from net_core._model.channel.budget import THERMAL_DBM_PER_HZ
from net_core._model.channel.cells import site_parameters
from net_core._model.clock import microseconds
from net_core._model.levels.wifi.association import associate
from net_core._model.levels.wifi.network import serve
from net_core._model.parameters import Parameter
from net_core._model.registry import Level, MacTiming

_LINK_BUDGET = "tx_power_dbm", "ap_power_dbm", "path_loss_1m_db", "path_loss_exponent", "shadowing_db"
_TIMES = "latency_ms", "roam_threshold_dbm", "roam_hysteresis_db", "roam_gap_ms"


def _parameters(config: NRConfig) -> list[Parameter]:
    """The noise figure gives its range to `noise_dbm`, which is that of the whole channel."""
    wifi = config.wifi
    thermal_dbm = THERMAL_DBM_PER_HZ + 10 * math.log10(wifi.bandwidth_mhz * 1e6)
    low_dbm, high_dbm = (round(thermal_dbm + db, 4) for db in ends(wifi.noise_figure_db))
    return [
        *(Parameter.of(wifi, name) for name in (*_LINK_BUDGET, *_TIMES)),
        Parameter.of(RadioConfig(noise_dbm=(low_dbm, high_dbm)), "noise_dbm"),
        *(
            parameter for parameter in site_parameters(config) if parameter.shape
        ),  # the access points' positions
        *([Parameter.of(config.site, "background_load")] if config.site else []),
    ]


WIFI = Level(
    name="WIFI",
    summary="Wi-Fi 5 or 6 with contention, aggregation, hidden nodes and roaming",
    channel=associate,
    serve=serve,
    explain=lambda config, _: MacTiming(0, True, microseconds(config.timeout_ms), contends=True),
    settings=(
        "wifi",
        "radio.gnb_position_m",
        *(f"site.{name}" for name in ("gnb_positions_m", "channel", "background", "background_load")),
    ),
    parameters=_parameters,
)
