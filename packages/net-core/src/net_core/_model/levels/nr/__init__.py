"""L2: 5G NR, slot by slot. Start at `mac.py`."""

from net_core._config.config import NRConfig
from net_core._model.channel.attachment import attach
from net_core._model.channel.cells import site_parameters
from net_core._model.clock import microseconds
from net_core._model.direction import Direction, in_turn
from net_core._model.levels.nr.frame import pattern_of
from net_core._model.levels.nr.lena import LENA
from net_core._model.levels.nr.mac import Mac
from net_core._model.levels.nr.migration import migrate
from net_core._model.levels.nr.stages import STANDARD
from net_core._model.parameters import Parameter
from net_core._model.registry import Level, MacTiming


def _serve(direction: Direction) -> None:
    Mac(direction, (LENA if direction.config.compatibility else STANDARD)[direction.name]).step()


def _parameters(config: NRConfig) -> list[Parameter]:
    names = [
        (config.carrier, ("usable_share",)),
        (config.phy, ("outage_rate_hz", "outage_ms")),
        (config.mac, ("request_period_ms", "configured_grant_period_ms")),
        (config.stack, ("latency_ms", "dl_latency_ms")),
        (config.site, ("background_load",)),
    ]
    own = [Parameter.of(section, name) for section, some in names if section is not None for name in some]
    return [*site_parameters(config), *(parameter for parameter in own if parameter.value is not None)]


def _timing(config: NRConfig, uplink: bool) -> MacTiming:
    timeout_us = None if config.compatibility and uplink else microseconds(config.timeout_ms)
    return MacTiming(pattern_of(config.carrier, config.mac, uplink).slot_us, True, timeout_us)


L2 = Level(
    name="L2",
    summary="5G NR with its carrier, link adaptation, HARQ and RLC",
    channel=attach,
    serve=in_turn(_serve),
    explain=_timing,
    settings=("radio", "carrier", "phy", "mac", "stack", "rlc", "compatibility", "site"),
    parameters=_parameters,
    revision=1,
    migrate=migrate,
)
