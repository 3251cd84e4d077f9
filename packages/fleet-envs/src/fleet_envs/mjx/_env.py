"""A fleet task as a Playground environment: MJX moves the robots, and the network carries their messages."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import mujoco_playground
from flax import struct
from ml_collections import config_dict
from mujoco import mjx
from mujoco_playground import MjxEnv, State

from fleet_envs.mjx._model import fleet_model
from fleet_envs.tasks._checks import check_name
from fleet_envs.tasks._mail import Mail, empty_mail, with_mail
from fleet_envs.tasks._network import network_config, task_level
from fleet_envs.tasks._physics import IMPLS, substeps
from fleet_envs.tasks._registry import TaskName, make_task
from fleet_envs.tasks._step import draw_count, finish_step, network_inputs, shaped
from net_core import NRConfig
from net_mjx import Network


@struct.dataclass
class FleetState(State):
    """Playground's state, and the episode's beside it, where no autoreset wrapper copies or selects it.

    A wrapper restarts an episode by replacing `data`, `obs` and perhaps `info`. The next step sees
    `data.time == 0`, takes its task state from `info["start"]` and tells the network to reset. Until
    then, the fields below describe the step that ended the old episode.
    """

    task: Any  # the task's NamedTuple
    network: dict[str, jax.Array] | None  # None at level "off"
    rng: jax.Array
    robot_reward: jax.Array  # [R]; `reward` is its mean
    network_inputs: dict[str, jax.Array] | None  # of the last step, with `record=True`
    network_outputs: dict[str, jax.Array] | None
    mail: Mail = struct.field(default_factory=dict)  # the payloads of the task's streams


class MJXFleetEnv(MjxEnv):
    """One fleet in MJX. The object has no batch size, so it serves training and evaluation alike.

    Observations and actions are flat, robot by robot. `done` marks a position that is not finite;
    the time limit belongs to the training wrapper. Under `jax_enable_x64` the physics, observations and
    rewards are float64, as Brax expects, while the task and the network still compute in float32.

    Args:
        task_id: the task, as in `make_task`.
        level: the network's level, by default the task's. At "off" every message arrives at once, and the
            tasks of this package build no network.
        num_robots: R.
        config: replaces the task's own network settings.
        backend: the network's backend.
        impl: MJX's implementation, "jax" or "warp".
        njmax: constraint rows that "warp" allocates per world.
        record: keep each step's network inputs and outputs in the state, per-message delays included.
    """

    def __init__(
        self,
        task_id: TaskName = "Hazard-v0",
        *,
        level: str | None = None,
        num_robots: int = 16,
        config: NRConfig | None = None,
        backend: str = "auto",
        impl: str = "jax",
        njmax: int = 8,
        record: bool = False,
    ) -> None:
        impl = check_name("impl", impl, IMPLS)
        if impl == "warp" and njmax < 1:
            raise ValueError(f"njmax is {njmax}; expected 1 or more, or under impl='warp' nothing moves")
        self.task = make_task(task_id, num_robots)
        self.level = level = task_level(self.task, level)
        self.network: Network | None = None
        if level != "off":
            config = network_config(self.task, level, config)
            self.network = Network(level, num_robots, config, backend=backend, messages=record)
        elif config is not None:
            raise ValueError("config was given, but level 'off' builds no network; expected None")
        self.network_config = config
        self._record = record

        step_ms = self.task.control_step_ms
        super().__init__(
            config_dict.create(ctrl_dt=step_ms / 1000, sim_dt=substeps(step_ms)[1], impl=impl, njmax=njmax)
        )
        self._mj_model = fleet_model(self.task)
        self._device = jax.local_devices()[0]  # MJX's default may be another process's
        if impl == "jax" and self._device.platform == "cpu":
            # A dense step has two batched Cholesky calls at once. In jaxlib 0.10, each holds a thread of the
            # pool while it waits for another, so they never end on two cores.
            self._mj_model.opt.jacobian = mujoco.mjtJacobian.mjJAC_SPARSE
        self._mjx_model = mjx.put_model(self._mj_model, self._device, impl=impl)

    def reset(self, rng: jax.Array) -> FleetState:
        rng, spawn_key, network_key = jax.random.split(rng, 3)
        start, position_m, obs = self._spawn(spawn_key)
        data = mjx.make_data(self._mj_model, self._device, impl=self._config.impl, njmax=self._config.njmax)
        data = data.replace(qpos=position_m.ravel().astype(data.qpos.dtype))
        inputs = outputs = None
        if self._record and self.network is not None:
            idle = jnp.zeros((self.task.num_robots, self.task.robot_action_size), jnp.float32)
            command = self.task.act(start, position_m, idle, jnp.zeros(self.task.step_draws, jnp.float32))[1]
            inputs = {
                name: x if name == "poses" else jnp.full_like(x, -name.endswith("tag"))
                for name, x in network_inputs(self.task, command, position_m).items()
            } | {"reset": jnp.bool_(False)}
            outputs = self.network.blank_outputs()
        return FleetState(
            data=data,
            obs=obs,
            reward=jnp.zeros(()),
            done=jnp.zeros(()),
            metrics={f"reward/{term}": jnp.zeros(()) for term in self.task.reward_terms},
            info={"start": start},
            task=start,
            network=None if self.network is None else self.network.init(network_key),
            rng=rng,
            robot_reward=jnp.zeros(self.task.num_robots),
            network_inputs=inputs,
            network_outputs=outputs,
            mail=self._empty_mail(),
        )

    def step(self, state: FleetState, action: jax.Array) -> FleetState:
        if action.shape != (self.action_size,):
            raise ValueError(f"action has shape {action.shape}; expected ({self.action_size},)")
        task = self.task
        fresh = state.data.time == 0
        episode, mail = jax.tree.map(
            lambda new, old: jnp.where(fresh, new, old),
            (state.info["start"], self._empty_mail()),
            (state.task, state.mail),
        )
        rng, key = jax.random.split(state.rng)
        uniform = _uniform(key, task.step_draws)

        start_m, action = _position_m(state.data), jnp.asarray(action, jnp.float32)
        episode, command = task.act(episode, start_m, action.reshape(task.num_robots, -1), uniform)
        ctrl = command.velocity_mps.ravel().astype(state.data.ctrl.dtype)
        data = self._move(state.data, ctrl)
        end_m = _position_m(data)

        outputs = None
        if self.network is not None and state.network is not None:
            inputs = network_inputs(task, command, end_m) | {"reset": fresh}
            network, outputs = self.network.step(state.network, **inputs)
            state = state.replace(network=network)
            if self._record:
                state = state.replace(network_inputs=inputs, network_outputs=outputs)

        episode, mail, reward, terms, seen, diverged = finish_step(
            task, episode, mail, command, start_m, end_m, outputs, uniform
        )
        obs = task.observe(episode, end_m, with_mail(seen, mail)).ravel()
        obs, reward, done, terms = jax.tree.map(lambda x: x.astype(float), (obs, reward, diverged, terms))
        return state.replace(
            data=data,
            obs=obs,
            reward=reward.mean(),
            done=done,
            metrics=state.metrics | terms,
            info=dict(state.info),  # Brax's wrappers write into it
            task=episode,
            mail=mail,
            rng=rng,
            robot_reward=reward,
        )

    def _move(self, data: mjx.Data, ctrl: jax.Array) -> mjx.Data:
        return mujoco_playground.step(self._mjx_model, data, ctrl, self.n_substeps)

    def _restart_if_done(self, state: FleetState) -> FleetState:
        """Draw a new start where `state.done`, touching only what the next step reads."""
        rng, key = jax.random.split(state.rng)
        start, position_m, obs = self._spawn(key)

        def pick(new: Any, old: Any) -> jax.Array:
            return jnp.where(state.done > 0, new, old)

        data = state.data
        at_rest = {name: pick(0.0, getattr(data, name)) for name in ("time", "qvel", "qacc_warmstart")}
        return state.replace(
            data=data.replace(qpos=pick(position_m.ravel(), data.qpos), **at_rest),
            obs=pick(obs, state.obs),
            info=state.info | {"start": jax.tree.map(pick, start, state.info["start"])},
            rng=rng,
        )

    def _spawn(self, key: jax.Array) -> tuple[Any, jax.Array, jax.Array]:
        """An episode's first task state, positions [R, 2] and observation."""
        start, position_m = self.task.spawn(_uniform(key, self.task.spawn_draws))
        if self.network is None:
            blank = {"feats": jnp.zeros((self.task.num_robots, 4), jnp.float32)}
        else:
            blank = with_mail(self.network.blank_outputs(), self._empty_mail())
        return start, position_m, self.task.observe(start, position_m, blank).ravel().astype(float)

    def _empty_mail(self) -> Mail:
        if self.network is None:
            return {}
        return empty_mail(self.task, self.network.config, jnp.zeros((self.task.num_robots, 2), jnp.float32))

    @property
    def observation_size(self) -> int:
        return self.task.num_robots * self.task.robot_observation_size

    @property
    def action_size(self) -> int:
        return self.task.num_robots * self.task.robot_action_size

    @property
    def xml_path(self) -> str:
        """Empty: the model is generated for the fleet's size."""
        return ""

    @property
    def mj_model(self) -> mujoco.MjModel:
        return self._mj_model

    @property
    def mjx_model(self) -> mjx.Model:
        return self._mjx_model


def _uniform(key: jax.Array, draws: int | tuple[int, ...]) -> jax.Array:
    return shaped(jax.random.uniform(key, (draw_count(draws),), jnp.float32), draws)


def _position_m(data: mjx.Data) -> jax.Array:
    """[R, 2], as the task and the network take it."""
    return data.qpos.reshape(-1, 2).astype(jnp.float32)
