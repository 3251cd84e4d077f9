"""Robot fleet tasks with a 5G network in the loop. Importing this registers their Gymnasium ids.

The kinematic simulator is here. The others are subpackages, such as `fleet_envs.mjx`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fleet_envs._ids import register_shipped as _register_shipped
from fleet_envs._ids import register_task
from fleet_envs._learn.policy import load_policy
from fleet_envs.tasks._registry import make_task

if TYPE_CHECKING:
    from fleet_envs._gym import parallel_env
    from fleet_envs._kinematic.fleet import KinematicFleet

__all__ = ["KinematicFleet", "load_policy", "make_task", "parallel_env", "register_task"]

_NEED_TORCH = {"KinematicFleet": "fleet_envs._kinematic.fleet", "parallel_env": "fleet_envs._gym"}


def __getattr__(name: str) -> Any:
    if name not in _NEED_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_NEED_TORCH[name]), name)


_register_shipped()
