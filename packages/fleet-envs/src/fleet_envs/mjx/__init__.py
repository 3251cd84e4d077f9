"""The fleet tasks in MJX, as MuJoCo Playground environments. Needs `fleet-envs[mjx]`."""

from fleet_envs.mjx import _compat  # noqa: F401
from fleet_envs.mjx._env import FleetState, MJXFleetEnv
from fleet_envs.mjx._wrappers import wrap_for_training

__all__ = ["FleetState", "MJXFleetEnv", "wrap_for_training"]
