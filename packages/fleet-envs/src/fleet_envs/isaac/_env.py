"""A fleet task as a direct environment: Isaac Lab moves the robots, and the network carries their frames."""

from typing import Any

import torch
from isaaclab.envs import DirectRLEnv

from fleet_envs._tasks import make_task
from fleet_envs.isaac._cfg import FLEET, IsaacFleetEnvCfg, complete
from net_isaac import NetEnvMixin


class IsaacFleetEnv(NetEnvMixin, DirectRLEnv):
    """E fleets in Isaac Lab. Observations and actions are flat, robot by robot.

    Velocities are written directly, robots collide, and every episode has new starts. An episode terminates
    when a position is not finite, and is truncated at the task's time limit.

    Attributes:
        task: The task's rules.
        task_state: Its NamedTuple, with a leading [E].
        robot_reward: [E, R] in the last step; the environment's reward is its mean.
    """

    def __init__(self, cfg: IsaacFleetEnvCfg, render_mode: str | None = None, **kwargs: Any) -> None:
        self.task = task = make_task(cfg.task_id, cfg.num_robots)
        super().__init__(complete(cfg, task), render_mode, **kwargs)
        self._fleet = self.scene[FLEET]
        self._generator = torch.Generator(self.device).manual_seed(torch.initial_seed())
        self.task_state, _ = task.spawn(self._uniform(self.num_envs, task.spawn_draws))
        self.robot_reward = torch.zeros(self.num_envs, task.num_robots, device=self.device)
        self._returns = torch.zeros(self.num_envs, len(task.reward_terms), device=self.device)

    @property
    def max_episode_length(self) -> int:
        return self.task.episode_steps

    @property
    def position_m(self) -> torch.Tensor:
        """[E, R, 3], in each environment's own frame."""
        return self._fleet.data.body_link_pos_w.torch - self.scene.env_origins[:, None]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            seed = self.seed(seed)
            self._generator.manual_seed(seed)
        return super().reset(seed, options)

    def _setup_scene(self) -> None:
        self.net_setup(self.cfg.network)

    def _pre_physics_step(self, actions: torch.Tensor) -> None:
        task, expected = self.task, (self.num_envs, self.cfg.action_space)
        if actions.shape != expected:
            raise ValueError(f"action has shape {tuple(actions.shape)}; expected {expected}")
        position_m = self.position_m
        self._start_m, self._draws = position_m[..., :2], self._uniform(self.num_envs, task.step_draws)
        actions = actions.detach().float().reshape(self.num_envs, task.num_robots, -1)
        self.task_state, self._command = task.act(self.task_state, self._start_m, actions, self._draws)
        climb_mps = (task.robot_height_m - position_m[..., 2:]) / self.step_dt  # undoes a contact's lift
        self._velocity = torch.nn.functional.pad(
            torch.cat([self._command.velocity_mps, climb_mps], -1), (0, 3)
        )

    def _apply_action(self) -> None:
        self._fleet.write_body_com_velocity_to_sim_index(body_velocities=self._velocity)

    def _get_dones(self) -> tuple[torch.Tensor, torch.Tensor]:
        command, poses = self._command, self.position_m
        outputs = self.net_step(poses, command.send, command.tag, command.cur_tag)
        off = self.cfg.network.level == "off"  # any detection counts
        self._tag_delivered = (command.tag >= 0).any(-1) if off else outputs["tag_delivered"]
        self._end_m = poses[..., :2]
        return ~poses.isfinite().flatten(1).all(1), self.episode_length_buf >= self.max_episode_length

    def _get_rewards(self) -> torch.Tensor:
        self.task_state, reward, terms = self.task.reward(
            self.task_state, self._start_m, self._end_m, self._tag_delivered, self._draws
        )
        # A diverged step pays nothing: one NaN reward would spoil a whole training batch.
        diverged = self.reset_terminated[:, None]
        self.robot_reward = reward.masked_fill(diverged, 0)
        means = torch.stack([terms[name].mean(1) for name in self.task.reward_terms], 1)
        self._returns += means.masked_fill(diverged, 0)
        return self.robot_reward.mean(1)

    def _reset_idx(self, env_ids: torch.Tensor) -> None:
        super()._reset_idx(env_ids)
        task, ids = self.task, env_ids.long()
        start, position_m = task.spawn(self._uniform(len(ids), task.spawn_draws))
        self.task_state = type(start)(
            *(old.index_copy(0, ids, new) for old, new in zip(self.task_state, start, strict=True))
        )
        pose = torch.zeros(len(ids), task.num_robots, 7, device=self.device)  # position, and quaternion xyzw
        pose[..., :2] = position_m
        pose[..., 2].fill_(task.robot_height_m)
        pose[..., 6].fill_(1)
        pose[..., :3] += self.scene.env_origins[ids, None]
        at_rest = torch.zeros(len(ids), task.num_robots, 6, device=self.device)
        self._fleet.write_body_link_pose_to_sim_index(body_poses=pose, env_ids=env_ids)
        self._fleet.write_body_com_velocity_to_sim_index(body_velocities=at_rest, env_ids=env_ids)

        returns = zip(task.reward_terms, self._returns[ids].mean(0), strict=True)
        self.extras["log"] = {f"Episode_Reward/{name}": value for name, value in returns}
        self._returns.index_fill_(0, ids, 0)
        self.net_reset(env_ids)

    def _get_observations(self) -> dict[str, torch.Tensor]:
        return {
            "policy": self.task.observe(self.task_state, self.position_m[..., :2], self.net_obs()).flatten(1)
        }

    def _uniform(self, *shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=self._generator, device=self.device)
