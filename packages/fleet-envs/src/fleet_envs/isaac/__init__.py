"""The fleet tasks in Isaac Lab."""

from importlib.util import find_spec

if find_spec("net_isaac") is None:
    raise ModuleNotFoundError(
        "fleet_envs.isaac needs the `isaac` extra of fleet-envs: see docs/install.md", name="net_isaac"
    )

from fleet_envs.isaac._cfg import IsaacFleetEnvCfg
from fleet_envs.isaac._env import IsaacFleetEnv

__all__ = ["IsaacFleetEnv", "IsaacFleetEnvCfg"]
