"""L2: a 5G NR cell, slot by slot. Start at `mac.py`."""

from net_core._config.config import NRConfig
from net_core._model.channel.attachment import attach, site_parameters
from net_core._model.channel.budget import Budget, link_budget
from net_core._model.clock import microseconds
from net_core._model.direction import Direction, in_turn
from net_core._model.levels.nr.lena import LenaMac
from net_core._model.levels.nr.mac import Mac
from net_core._model.levels.nr.plan import plan_for
from net_core._model.levels.nr.site import SiteMac
from net_core._model.registry import Level, MacTiming
from net_core._model.step import Step
from net_core._model.traffic.queue import Arrivals


def _channel(step: Step) -> Budget:
    return link_budget(step) if step.config.site is None else attach(step, step.config.site)


def _serve(direction: Direction) -> Arrivals:
    if direction.budget.attachment is not None:
        return SiteMac(direction, direction.budget.attachment).step()
    return (LenaMac if direction.config.compatibility and direction.uplink else Mac)(direction).step()


def _timing(config: NRConfig, uplink: bool) -> MacTiming:
    latency_ms = config.stack.latency_ms if uplink else config.stack.dl_latency_ms
    return MacTiming(plan_for(config, uplink).slot_us, microseconds(latency_ms), adds_headers=True)


L2 = Level(
    name="L2",
    summary="5G NR with its carrier, link adaptation, HARQ and RLC",
    channel=_channel,
    serve=in_turn(_serve),
    explain=_timing,
    settings=("radio", "carrier", "phy", "mac", "stack", "compatibility", "site"),
    parameters=site_parameters,
)
