"""A slot-level 5G network for batches of robot fleets."""

from net_core import presets
from net_core._api.depth import queue_depth_for
from net_core._api.engine import Engine, make_engine
from net_core._api.link.link import Link
from net_core._api.mail.courier import Courier
from net_core._api.mail.inbox import Inbox
from net_core._api.mail.mailboxes import Mailboxes
from net_core._api.mail.payloads import Mail
from net_core._api.module import NetModule
from net_core._api.playback import Playback
from net_core._config.channel import Box, ChannelConfig
from net_core._config.config import NRConfig
from net_core._config.nr import CarrierConfig, MacConfig, PhyConfig, StackConfig
from net_core._config.parameters import DelayConfig, RadioConfig
from net_core._config.plain import config_from_dict, config_to_dict
from net_core._config.radio_map import RadioMap
from net_core._config.site import BackgroundConfig, SiteConfig
from net_core._config.streams import EdgeConfig, StreamConfig
from net_core._config.toml import load_config, save_config
from net_core._config.trace import Trace
from net_core._config.wifi import WifiConfig
from net_core._model.levels import LEVELS
from net_core._model.registry import level_summaries
from net_core._runtime.backends import BACKENDS
from net_core._standards.curves import ErrorCurves
from net_core._storage.configs import load_stored_config
from net_core._storage.recorder import Recorder
from net_core._tools.assess.accumulator import Accumulator
from net_core._tools.assess.assessment import Assessment
from net_core._tools.assess.study import assess

__all__ = [
    "BACKENDS",
    "LEVELS",
    "Accumulator",
    "Assessment",
    "BackgroundConfig",
    "Box",
    "CarrierConfig",
    "ChannelConfig",
    "Courier",
    "DelayConfig",
    "EdgeConfig",
    "Engine",
    "ErrorCurves",
    "Inbox",
    "Link",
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
    "StreamConfig",
    "Trace",
    "WifiConfig",
    "assess",
    "config_from_dict",
    "config_to_dict",
    "level_summaries",
    "load_config",
    "load_stored_config",
    "make_engine",
    "presets",
    "queue_depth_for",
    "save_config",
]
