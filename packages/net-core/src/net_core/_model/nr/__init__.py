"""L2: a 5G NR cell, slot by slot. Start at `mac.py`."""

from net_core._model.link import Link
from net_core._model.nr.lena import LenaMac
from net_core._model.nr.mac import Mac
from net_core._model.queue import Arrivals


def new_radio(link: Link) -> Arrivals:
    return (LenaMac if link.config.compatibility and link.uplink else Mac)(link).step()
