"""Robot fleet tasks with a 5G network in the loop. Simulators are subpackages, such as `fleet_envs.mjx`."""

from fleet_envs._policy import load_policy
from fleet_envs._tasks import make_task

__all__ = ["load_policy", "make_task"]
