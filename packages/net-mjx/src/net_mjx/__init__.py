"""The fleetnet network inside jitted JAX programs."""

from net_mjx._module import NetModuleMJX
from net_mjx._network import Network
from net_mjx._replay import Recording, replay

__all__ = ["NetModuleMJX", "Network", "Recording", "replay"]
