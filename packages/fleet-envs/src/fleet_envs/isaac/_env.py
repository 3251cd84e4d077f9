"""A fleet task as a direct environment: Isaac Lab moves the robots, and the network carries messages."""

from typing import Any

import torch
from isaaclab.envs import DirectRLEnv

from fleet_envs.isaac._cfg import FLEET, IsaacFleetEnvCfg, complete
from fleet_envs.tasks._arrays import map_state
from fleet_envs.tasks._draws import Draws, check_env_offset, seed_words
from fleet_envs.tasks._mail import Mail, empty_mail, with_mail
from fleet_envs.tasks._registry import make_task
from fleet_envs.tasks._step import draw_count, finish_step, network_inputs, shaped
from net_isaac import NetEnvMixin

_SEED_STRIDE = 2**32 + 1  # keeps the environments of neighbouring seeds apart


class IsaacFleetEnv(NetEnvMixin, DirectRLEnv):
    """E fleets in Isaac Lab. Observations and actions are flat, robot by robot.

    Velocities are written directly, robots collide, and every episode has new starts. An episode terminates
    when a position is not finite, and is truncated at the task's time limit.

    Attributes:
        task: The task's rules.
        task_state: Its NamedTuple, with a leading [E].
        robot_reward: [E, R] in the last step; the environment's reward is its mean.
        terms: [E] in the last step: each reward term's mean over robots, under "reward/NAME".
    """

    def __init__(self, cfg: IsaacFleetEnvCfg, render_mode: str | None = None, **kwargs: Any) -> None:
        self.task = task = make_task(cfg.task_id, cfg.num_robots)
        if cfg.env_offset is not None:
            check_env_offset(cfg.env_offset, cfg.scene.num_envs)
        super().__init__(complete(cfg, task), render_mode, **kwargs)
        self._fleet = self.scene[FLEET]
        self._random = _OneStream(self) if cfg.env_offset is None else _StreamEach(self, cfg.env_offset)
        self._random.seed(torch.initial_seed())
        self.task_state, _, self._mail = self._spawn(torch.arange(self.num_envs, device=self.device))
        self.terms = {
            f"reward/{name}": torch.zeros(self.num_envs, device=self.device) for name in task.reward_terms
        }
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
            self._random.seed(seed)
        return super().reset(seed, options)

    def _setup_scene(self) -> None:
        self.net_setup(self.cfg.network)
        self.net.module.state["env"][:, 2] += self.cfg.env_offset or 0  # the ids

    def _pre_physics_step(self, actions: torch.Tensor) -> None:
        task, expected = self.task, (self.num_envs, self.cfg.action_space)
        if actions.shape != expected:
            raise ValueError(f"action has shape {tuple(actions.shape)}; expected {expected}")
        position_m = self.position_m
        self._start_m, self._draws = position_m[..., :2], shaped(self._random.step(), task.step_draws)
        actions = actions.detach().float().reshape(self.num_envs, task.num_robots, -1)
        self.task_state, self._command = task.act(self.task_state, self._start_m, actions, self._draws)
        climb_mps = (task.robot_height_m - position_m[..., 2:]) / self.step_dt  # undoes a contact's lift
        self._velocity = torch.nn.functional.pad(
            torch.cat([self._command.velocity_mps, climb_mps], -1), (0, 3)
        )

    def _apply_action(self) -> None:
        self._fleet.write_body_com_velocity_to_sim_index(body_velocities=self._velocity)

    def _get_dones(self) -> tuple[torch.Tensor, torch.Tensor]:
        poses = self.position_m
        self._end_m = poses[..., :2]
        self.net_step(**network_inputs(self.task, self._command, self._end_m) | {"poses": poses})
        return ~poses.isfinite().flatten(1).all(1), self.episode_length_buf >= self.max_episode_length

    def _get_rewards(self) -> torch.Tensor:
        outputs = None if self.cfg.network.level == "off" else self.net.outputs
        step = self._command, self._start_m, self._end_m, outputs, self._draws
        self.task_state, self._mail, self.robot_reward, self.terms, *_ = finish_step(
            self.task, self.task_state, self._mail, *step
        )
        self._returns += torch.stack([self.terms[f"reward/{name}"] for name in self.task.reward_terms], 1)
        return self.robot_reward.mean(1)

    def _spawn(self, ids: torch.Tensor) -> tuple[Any, torch.Tensor, Mail]:
        state, position_m = self.task.spawn(shaped(self._random.start(ids), self.task.spawn_draws))
        return state, position_m, empty_mail(self.task, self.net.module.config, position_m)

    def _reset_idx(self, env_ids: torch.Tensor) -> None:
        super()._reset_idx(env_ids)
        task, ids = self.task, env_ids.long()
        start, position_m, mail = self._spawn(ids)
        self.task_state, self._mail = map_state(
            lambda old, new: old.index_copy(0, ids, new), (self.task_state, self._mail), (start, mail)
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
        net = with_mail(self.net.outputs, self._mail)
        return {"policy": self.task.observe(self.task_state, self.position_m[..., :2], net).flatten(1)}


class _OneStream:
    """The task's random numbers from one generator for the whole batch."""

    def __init__(self, env: IsaacFleetEnv) -> None:
        self._task, self._num_envs, self._generator = env.task, env.num_envs, torch.Generator(env.device)

    def seed(self, seed: int) -> None:
        self._generator.manual_seed(seed)

    def start(self, ids: torch.Tensor) -> torch.Tensor:
        return self._uniform(len(ids), draw_count(self._task.spawn_draws))

    def step(self) -> torch.Tensor:
        return self._uniform(self._num_envs, draw_count(self._task.step_draws))

    def _uniform(self, *shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=self._generator, device=self._generator.device)


class _StreamEach:
    """The same from a stream for each environment, keyed by the seed and its index in the whole batch."""

    def __init__(self, env: IsaacFleetEnv, env_offset: int) -> None:
        self._task, self._env_offset = env.task, env_offset
        self._envs = torch.arange(env.num_envs, device=env.device)
        with torch.inference_mode(False):
            most = max(map(draw_count, (env.task.spawn_draws, env.task.step_draws)))
            self._draws = Draws(env.num_envs, most, self._envs.device)

    def seed(self, seed: int) -> None:
        first = seed_words([seed * _SEED_STRIDE % 2**64], self._env_offset, self._envs.device)
        self._draws.seed(self._envs, first + self._envs)

    def start(self, ids: torch.Tensor) -> torch.Tensor:
        mask = torch.zeros_like(self._envs, dtype=torch.bool).index_fill_(0, ids, True)
        return self._draws.next_episode(mask, draw_count(self._task.spawn_draws))[ids]

    def step(self) -> torch.Tensor:
        return self._draws.draw(draw_count(self._task.step_draws))
