"""Isaac Lab, for the commands."""

import io
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from fleet_envs._cli.simulators.in_torch import TorchSimulator
from fleet_envs._learn.checkpoint import Checkpoint
from fleet_envs._learn.fleets import own_device, own_share
from fleet_envs._learn.plan import Plan
from fleet_envs._results.episodes import Snapshot, snapshot
from fleet_envs._results.run_folder import ISAAC_CHECKPOINT
from fleet_envs._results.setup import Setup
from fleet_envs.isaac._cfg import IsaacFleetEnvCfg
from fleet_envs.isaac._env import IsaacFleetEnv
from net_isaac import load_checkpoint
from net_wire import atomic_write

if TYPE_CHECKING:
    from fleet_envs._learn.rsl_rl_ppo import Trainer

FORMAT_VERSION = 1  # of the `infos` in rsl-rl's own checkpoint


class IsaacFleets:
    """An `IsaacFleetEnv` as `Fleets`."""

    def __init__(self, setup: Setup, num_envs: int, offset: int) -> None:
        cfg = IsaacFleetEnvCfg(task_id=setup.task_id, num_robots=setup.robots, seed=setup.seed)
        cfg.scene.num_envs, cfg.sim.device = num_envs, own_device()
        cfg.env_offset = offset
        cfg.network.level, cfg.network.backend, cfg.network.messages = setup.level, setup.backend, True
        if setup.config is not None:
            cfg.network.config = setup.config
        with redirect_stdout(io.StringIO()):  # Isaac Lab describes itself at length
            self.env = env = IsaacFleetEnv(cfg)
        self.task, self.network, self.num_envs, self.offset = env.task, env.net.module, num_envs, offset
        self._prefixes = setup.prefixes

    def restart(self, seed: int, first_step: torch.Tensor) -> None:
        self.env.reset(seed=seed)
        self.env.episode_length_buf.copy_(first_step)

    def observe(self) -> torch.Tensor:
        return self.env.obs_buf["policy"].view(self.num_envs, self.task.num_robots, -1)

    def step(self, action: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        _, _, terminated, truncated, _ = self.env.step(action.flatten(1))
        return self.env.robot_reward, terminated, truncated

    def snapshot(self) -> Snapshot:
        env = self.env
        outputs = None if self.network.level == "off" else env.net.outputs
        kept = env.task_state, env.position_m[..., :2], env.reward_buf, env.terms, outputs
        return snapshot(self.task, self._prefixes, *kept)


class IsaacSimulator(TorchSimulator):
    """A process has only one simulation, so evaluations borrow the training environments."""

    def __init__(self, setup: Setup, plan: Plan | None) -> None:
        fleets = IsaacFleets(setup, *((setup.episodes, 0) if plan is None else own_share(plan.envs)))
        self._env = fleets.env
        super().__init__("Isaac Lab (Newton, MuJoCo Warp)", setup, plan, fleets)
        self.facts["isaaclab"] = version("isaaclab")
        self._identity = {
            "format_version": FORMAT_VERSION,
            "task": setup.task.id,
            "level": setup.level,
            "robots": setup.robots,
            "envs": fleets.num_envs,
        }

    def _make_trainer(self, plan: Plan) -> "Trainer":
        from fleet_envs._learn.rsl_rl_ppo import Trainer

        return Trainer(self._fleets, plan, self._setup.seed, "net_isaac:NetworkPPO", self._env)

    def convert(self, checkpoint: Path) -> Checkpoint:
        """From rsl-rl's own file, which is all that a run of release 0.1 left."""
        trainer = self.trainer
        saved = load_checkpoint(trainer.runner, checkpoint, load_cfg={})
        if not isinstance(saved, dict) or "format_version" not in saved:
            raise ValueError(f"{checkpoint} was not written by `fleet-envs train`")
        for name, value in self._identity.items():
            if saved.get(name) != value:
                raise ValueError(f"{checkpoint} has {name} {saved.get(name)!r}, but this run has {value!r}")
        load_checkpoint(trainer.runner, checkpoint)
        updates = trainer.runner.current_learning_iteration
        trainer.env_steps = updates * trainer.runner.cfg["num_steps_per_env"] * saved["envs"]
        return trainer.checkpoint()

    def export(self, folder: Path) -> None:
        """rsl-rl's own checkpoint, for its tools."""
        content = io.BytesIO()  # torch would hide a full disk behind an error of its own
        self.trainer.runner.save(content, self._identity)
        with atomic_write(folder / ISAAC_CHECKPOINT) as file:
            file.write(content.getbuffer())

    def close(self) -> None:
        self._env.close()
