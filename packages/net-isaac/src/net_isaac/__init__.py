"""The fleetnet network inside Isaac Lab. Names that need Isaac Lab or rsl-rl are imported on first use."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from net_core import NetModule, NRConfig
from net_isaac import mdp
from net_isaac._checkpoint import load_checkpoint
from net_isaac._mixin import NetEnvMixin
from net_isaac._network import SceneNetwork
from net_isaac._scene import get_network

if TYPE_CHECKING:
    from net_isaac._action import DownlinkActionCfg as DownlinkActionCfg
    from net_isaac._cfg import NetworkCfg as NetworkCfg
    from net_isaac._observation import UplinkObservationCfg as UplinkObservationCfg
    from net_isaac._ppo import NetworkPPO as NetworkPPO
    from net_isaac._stepper import NetworkStepCfg as NetworkStepCfg

__all__ = ["NRConfig", "NetEnvMixin", "NetModule", "SceneNetwork", "get_network", "load_checkpoint", "mdp"]

_LAZY = {
    "DownlinkActionCfg": ("_action", "isaaclab"),
    "NetworkCfg": ("_cfg", "isaaclab"),
    "NetworkPPO": ("_ppo", "rsl_rl"),
    "NetworkStepCfg": ("_stepper", "isaaclab"),
    "UplinkObservationCfg": ("_observation", "isaaclab"),
}
_INSTALL = {
    "isaaclab": "Isaac Lab 3.0: `pip install isaaclab==3.0.0` on Python 3.12, "
    "or `python tools/install_isaac_lab.py` in a clone of fleetnet for a smaller install",
    "rsl_rl": "rsl-rl: `pip install rsl-rl-lib==5.5.1`",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'net_isaac' has no attribute {name!r}")
    module, needs = _LAZY[name]
    if find_spec(needs) is None:
        raise ModuleNotFoundError(f"net_isaac.{name} needs {_INSTALL[needs]}", name=needs)
    return getattr(import_module(f"net_isaac.{module}"), name)
