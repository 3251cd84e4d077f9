"""One control step, from the inputs to the observation features."""

from collections.abc import Callable

from net_core._config.config import NRConfig
from net_core._lanes import Machine, where
from net_core._model.abstract import no_communication, oracle, random_delay
from net_core._model.clock import Clock, start_episode
from net_core._model.fluid import fluid
from net_core._model.legacy import legacy
from net_core._model.link import Link
from net_core._model.nr import new_radio
from net_core._model.parameters import Parameters
from net_core._model.ports import read_health, read_offer, write_blank, write_link
from net_core._model.queue import Arrivals, Queue
from net_core._model.radio import link_budget
from net_core._model.site.attachment import attach
from net_core._model.site.mac import SiteMac
from net_wire import OUTPUTS

_LEVELS: dict[str, Callable[[Link], Arrivals]] = {
    "ORACLE": oracle,
    "NOCOMM": no_communication,
    "L0": random_delay,
    "L0DR": random_delay,
    "L1": fluid,
    "L2-legacy": legacy,
    "L2": new_radio,
}


def step(k: Machine, level: str, config: NRConfig) -> None:
    with k.group(""):
        episode_key = start_episode(k)
        if level == "off":
            for name in filter(OUTPUTS.__contains__, k.ports):
                write_blank(k, name)
            return
        parameters = Parameters(k, episode_key)
        with k.group(""):
            clock = Clock(k, config, episode_key)
            healthy = read_health(k, config)
            if config.site is None:
                (snr_db, moved_m2), attachment = link_budget(k, parameters, episode_key, healthy), None
            else:
                (snr_db, moved_m2), attachment = attach(
                    k, config, config.site, parameters, clock, episode_key, healthy
                )
        k.output("fault").set(0, ~healthy)

        for prefix in ("", "dl_") if config.downlink else ("",):
            if prefix:
                snr_db += where(healthy, parameters["gnb_power_dbm"] - parameters["tx_power_dbm"], 0.0)
            log = None
            if "msg_cap" in k.ports:
                log = write_blank(k, f"{prefix}msg_cap"), write_blank(k, f"{prefix}msg_delay_s")
            with k.group("downlink." if prefix else "uplink."):
                link = Link(
                    k=k,
                    config=config,
                    clock=clock,
                    parameters=parameters,
                    uplink=not prefix,
                    key=clock.key.fold(prefix + "link"),
                    snr_db=snr_db,
                    moved_m2=moved_m2,
                    healthy=healthy,
                    offer=read_offer(k, config, prefix, healthy),
                    cur_tag=k.input("cur_tag", -1),
                    queue=Queue(k, config, clock),
                    log=log,
                    attachment=attachment,
                )
                arrivals = _LEVELS[level](link) if attachment is None else SiteMac(link, attachment).step()
                write_link(link, prefix, arrivals)
