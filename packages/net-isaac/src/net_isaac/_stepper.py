"""Steps, resets and logs the network of a manager-based environment.

Terminations are the only terms that run exactly once in a step, after the physics and before rewards and
resets. So the network rides on a termination term that never fires.
"""

from typing import Any

import torch
from isaaclab.managers import ManagerTermBase, TerminationTermCfg
from isaaclab.utils import configclass

from net_isaac._network import EnvIds
from net_isaac._roles import StepsNetwork
from net_isaac._scene import get_network, log, publish, scene_poses


class NetworkStep(ManagerTermBase):
    def __init__(self, cfg: TerminationTermCfg, env: Any) -> None:
        super().__init__(cfg, env)
        self._network = get_network(env)
        self._never = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
        # `env.reset(seed=...)` passes its seed to no term, but calls `env.seed` before it resets them.
        self._seed: int | None = None
        self._seed_env, env.seed = env.seed, self._note_seed

    def _note_seed(self, seed: int = -1) -> int:
        self._seed = used = self._seed_env(seed)
        return used

    def __call__(self, env: Any) -> torch.Tensor:
        self._seed = None  # no reset followed it, and it is not for the next autoreset
        self._network.step(scene_poses(env))
        publish(env)
        return self._never

    def reset(self, env_ids: EnvIds = None) -> None:
        seed, self._seed = self._seed, None
        log(self._env, self._network.reset(env_ids, seed=seed))
        publish(self._env)


@configclass
class NetworkStepCfg(TerminationTermCfg, StepsNetwork):
    """The termination term that runs the network. List it before any termination that reads the outputs."""

    func: Any = NetworkStep
