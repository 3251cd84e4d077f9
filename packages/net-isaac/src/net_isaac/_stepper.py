"""Steps, resets and logs the network of a manager-based environment.

Terminations are the only terms that run exactly once in a step, after the physics and before rewards and
resets. So the network rides on a termination term that never fires.
"""

from typing import Any

import torch
from isaaclab.managers import ManagerTermBase, TerminationTermCfg
from isaaclab.utils import configclass

from net_isaac._network import EnvIds
from net_isaac._scene import get_network, log, scene_poses


class NetworkStep(ManagerTermBase):
    def __init__(self, cfg: TerminationTermCfg, env: Any) -> None:
        super().__init__(cfg, env)
        self._network = get_network(env)
        self._never = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)

    def __call__(self, env: Any) -> torch.Tensor:
        self._network.step(scene_poses(env))
        return self._never

    def reset(self, env_ids: EnvIds = None) -> None:
        log(self._env, self._network.reset(env_ids))


@configclass
class NetworkStepCfg(TerminationTermCfg):
    """The termination term that runs the network. List it before any termination that reads the outputs."""

    func: Any = NetworkStep
