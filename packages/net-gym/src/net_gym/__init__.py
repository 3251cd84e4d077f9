"""Any Gymnasium environment over the fleetnet network, and robot fleets as Gymnasium environments.

The PettingZoo wrapper and adapter are in `net_gym.pettingzoo`.
"""

from net_gym._fleet import Fleet
from net_gym._fleet_env import FleetEnv
from net_gym._fleet_vector import FleetVectorEnv
from net_gym._legacy import from_gym
from net_gym._torch import TorchNetworkWrapper
from net_gym._wrappers import NetworkWrapper, VectorNetworkWrapper

__all__ = [
    "Fleet",
    "FleetEnv",
    "FleetVectorEnv",
    "NetworkWrapper",
    "TorchNetworkWrapper",
    "VectorNetworkWrapper",
    "from_gym",
]
