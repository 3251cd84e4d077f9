"""Any Gymnasium environment over the fleetnet network, and robot fleets as Gymnasium environments.

The PettingZoo adapter is in `net_gym.pettingzoo`.
"""

from net_gym._fleet import Fleet
from net_gym._fleet_env import FleetEnv
from net_gym._fleet_vector import FleetVectorEnv
from net_gym._legacy import from_gym
from net_gym._wrappers import NetworkWrapper, VectorNetworkWrapper

__all__ = ["Fleet", "FleetEnv", "FleetVectorEnv", "NetworkWrapper", "VectorNetworkWrapper", "from_gym"]
