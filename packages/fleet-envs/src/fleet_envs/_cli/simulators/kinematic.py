"""The kinematic simulator, for the commands."""

from typing import TYPE_CHECKING

import torch

from fleet_envs._cli.simulators.in_torch import TorchSimulator
from fleet_envs._kinematic.fleet import KinematicFleet
from fleet_envs._learn.fleets import own_device, own_share
from fleet_envs._learn.plan import Plan
from fleet_envs._results.episodes import Snapshot, snapshot
from fleet_envs._results.setup import Setup

if TYPE_CHECKING:
    from fleet_envs._learn.rsl_rl_ppo import Trainer


class KinematicFleets:
    """A `KinematicFleet` with the task's time limit, as `Fleets`."""

    def __init__(self, setup: Setup, num_envs: int, offset: int = 0, messages: bool = False) -> None:
        self._fleet = fleet = KinematicFleet(
            setup.task_id,
            num_envs,
            level=setup.level,
            num_robots=setup.robots,
            config=setup.config,
            device=own_device(),
            backend=setup.backend,
            messages=messages,
            env_offset=offset,
            server=setup.server,
        )
        self.task, self.network, self.num_envs, self.offset = fleet.task, fleet.net, num_envs, offset
        self._prefixes = setup.prefixes
        self._steps = torch.zeros(num_envs, dtype=torch.int64, device=fleet.device)

    def restart(self, seed: int, first_step: torch.Tensor) -> None:
        self._fleet.seed({env: seed + env for env in range(self.num_envs)})
        self._fleet.reset(self.network.env_mask(None))
        self._steps.copy_(first_step)

    def observe(self) -> torch.Tensor:
        return self._fleet.observe()

    def step(self, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        self._reward, terminated, self._info = self._fleet.step(action)
        self._steps += 1
        truncated = self._steps >= self.task.episode_steps
        done = terminated | truncated
        if not done.is_cpu or done.any():  # on a GPU, asking would cost more than resetting none
            self._fleet.reset(done)
            self._steps.masked_fill_(done, 0)
        return self._reward, terminated, truncated

    def snapshot(self) -> Snapshot:
        fleet = self._fleet
        kept = fleet.task_state, fleet.position_m, self._reward.mean(1), self._info, fleet.outputs
        return snapshot(self.task, self._prefixes, *kept)


class KinematicSimulator(TorchSimulator):
    def __init__(self, setup: Setup, plan: Plan | None) -> None:
        super().__init__("kinematic", setup, plan, KinematicFleets(setup, setup.episodes, messages=True))
        self.facts["revision"] = self._fleets.network.engine.revision  # a server's may differ

    def close(self) -> None:
        self._fleets.network.close()

    def _make_trainer(self, plan: Plan) -> "Trainer":
        from fleet_envs._learn.rsl_rl_ppo import Trainer

        return Trainer(KinematicFleets(self._setup, *own_share(plan.envs)), plan, self._setup.seed)
