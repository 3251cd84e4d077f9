"""The fleetnet network inside jitted JAX programs."""

from net_mjx._mailbox import Mailboxes
from net_mjx._module import NetModuleMJX
from net_mjx._network import Network
from net_mjx._replay import Recording, replay
from net_mjx._wrapper import NetworkWrapper

__all__ = ["Mailboxes", "NetModuleMJX", "Network", "NetworkWrapper", "Recording", "replay"]
