"""A slot-level 5G network for batches of robot fleets."""

from net_core import presets
from net_core._config.channel import Box, ChannelConfig
from net_core._config.config import NRConfig
from net_core._config.nr import CarrierConfig, MacConfig, PhyConfig, StackConfig
from net_core._config.parameters import DelayConfig, RadioConfig
from net_core._config.radio_map import RadioMap
from net_core._config.setting import LEVELS
from net_core._config.site import BackgroundConfig, SiteConfig
from net_core._courier import Courier
from net_core._engine import Engine, make_engine
from net_core._files.plain import config_from_dict, config_to_dict
from net_core._files.playback import Playback
from net_core._files.recorder import Recorder
from net_core._files.toml import load_config, save_config
from net_core._mailbox import Mailboxes
from net_core._module import NetModule
from net_core._nr.curves import ErrorCurves
from net_core._payloads import Mail

__all__ = [
    "LEVELS",
    "BackgroundConfig",
    "Box",
    "CarrierConfig",
    "ChannelConfig",
    "Courier",
    "DelayConfig",
    "Engine",
    "ErrorCurves",
    "MacConfig",
    "Mail",
    "Mailboxes",
    "NRConfig",
    "NetModule",
    "PhyConfig",
    "Playback",
    "RadioConfig",
    "RadioMap",
    "Recorder",
    "SiteConfig",
    "StackConfig",
    "config_from_dict",
    "config_to_dict",
    "load_config",
    "make_engine",
    "presets",
    "save_config",
]
