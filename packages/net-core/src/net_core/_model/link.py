"""What a level is given to serve one direction for one step."""

from dataclasses import dataclass
from typing import NamedTuple

from net_core._config.config import NRConfig
from net_core._config.site import SiteConfig
from net_core._lanes import Array, Machine, Value
from net_core._model.clock import Clock
from net_core._model.draws import Key
from net_core._model.parameters import Parameters
from net_core._model.queue import Arrivals, Offer, Queue


class Attachment(NamedTuple):
    """A robot's place in a site, in this step.

    Attributes:
        cell, source: The cell that serves it, and the one that did in the last step, or -1.
        pause_us: How long into the step a handover keeps it off the air.
        snrs: The linear uplink SNR at each cell.
        path_loss_db: To its own cell.
        direct: The amplitudes of the direct and of the scattered paths, or None for Rayleigh fading.
    """

    site: SiteConfig
    cell: Value
    source: Value
    handed_over: Value
    pause_us: Value
    snrs: Array
    path_loss_db: Value
    direct: tuple[Value, Value] | None


@dataclass(frozen=True)
class Link:
    """A level is a function from a `Link` to `Arrivals`: it admits the offer, serves the queue and settles.

    Attributes:
        key: The stream of this step, robot and direction.
        snr_db: With all of the sender's power in 10 PRBs.
        moved_m2: The square of the distance that the robot moved in this step.
        healthy: False for a robot that sits the step out.
        log: The outputs `msg_cap` and `msg_delay_s`, if wanted.
    """

    k: Machine
    config: NRConfig
    clock: Clock
    parameters: Parameters
    uplink: bool
    key: Key
    snr_db: Value
    moved_m2: Value
    healthy: Value
    offer: Offer
    cur_tag: Value
    queue: Queue
    log: tuple[Array, Array] | None
    attachment: Attachment | None

    def settle(self, end_is_next: bool = False) -> Arrivals:
        """End the step at a level that keeps no bytes in flight."""
        arrivals = self.queue.settle(self.cur_tag, self.queue.sent.now, self.log, end_is_next)
        self.queue.drop_expired_bytes()
        return arrivals
