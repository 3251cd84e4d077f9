"""A slot-level 5G network for batches of robot fleets."""

from net_core._config.config import NRConfig
from net_core._config.parameters import DelayConfig, RadioConfig
from net_core._config.setting import LEVELS
from net_core._engine import Engine, make_engine
from net_core._module import NetModule

__all__ = ["LEVELS", "DelayConfig", "Engine", "NRConfig", "NetModule", "RadioConfig", "make_engine"]
