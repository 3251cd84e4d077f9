"""PPO on fleets in JAX, with one policy shared by all robots, over all devices.

The networks, the rollouts and the loss are Brax's. The loop is ours, since Brax's keeps the optimiser to
itself. Keys are split in the order of Brax 0.14's, so a seed trains the policy that it would there.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from brax.training import acting, pmap
from brax.training.acme import running_statistics
from brax.training.agents.ppo import losses, networks
from mujoco_playground import State, wrapper

from fleet_envs._learn.checkpoint import Checkpoint
from fleet_envs._learn.notice import warn
from fleet_envs._learn.plan import (
    CLIPPING,
    EPOCHS,
    HIDDEN_SIZES,
    MAX_GRAD_NORM,
    MINIBATCHES,
    TRAINING,
    OnRound,
    Plan,
    Round,
    derived_seed,
)
from fleet_envs._learn.policy import Policy, folded_policy
from fleet_envs.tasks._protocol import Task

LEARNER = "brax"
STD_EPS = 1e-2  # so that a feature which hardly varies in training does not explode elsewhere
LOSSES = ("entropy", "policy", "total", "v")
_DEVICES = "devices"  # the axis of `pmap`


class Learner(NamedTuple):
    """All that training changes. A checkpoint's arrays are named by their paths in here."""

    normalizer: running_statistics.RunningStatisticsState
    policy: Any
    value: Any
    adam: optax.OptState


class RobotsAsEnvs(wrapper.Wrapper):
    """Shows E wrapped fleets to a trainer as E·R environments of one robot each.

    The trainer then fits one policy for all robots and credits each with its own reward, not with
    the fleet's mean, in which its action is one voice of R. The fleets' state rides in `data`.

    `reset` takes a key for each fleet.
    """

    def reset(self, rng: jax.Array) -> State:
        return self._by_robot(self.env.reset(rng))

    def step(self, state: State, action: jax.Array) -> State:
        return self._by_robot(self.env.step(state.data, action.reshape(-1, self.env.action_size)))

    def _by_robot(self, fleets: Any) -> State:
        done, truncation = (
            jnp.repeat(x, self.task.num_robots) for x in (fleets.done, fleets.info["truncation"])
        )
        obs = fleets.obs.reshape(-1, self.task.robot_observation_size)
        return State(fleets, obs, fleets.robot_reward.ravel(), done, {}, {"truncation": truncation})


def local_devices(envs: int) -> int:
    """The most of this process's devices that can share its part of `envs` fleets evenly."""
    share = envs // jax.process_count()
    return max(count for count in range(1, jax.local_device_count() + 1) if share % count == 0)


def fleet_keys(envs: int, robots: int, seed: int) -> np.ndarray:
    """This process's part [devices, fleets, 2] of keys that do not depend on how the fleets are spread."""
    keys = np.asarray(jax.random.split(_process_keys(seed, 0)[1], envs * robots))[::robots]
    return keys.reshape(jax.process_count(), local_devices(envs), -1, 2)[jax.process_index()]


def _process_keys(seed: int, process: int) -> jax.Array:
    """The first is for exploration, and the second for the fleets."""
    return jax.random.split(jax.random.fold_in(jax.random.split(jax.random.PRNGKey(seed))[1], process), 3)


class Trainer:
    """Trains in rounds, each one compiled call.

    Args:
        fleets: As `wrap_for_training` gives them.
    """

    def __init__(self, fleets: wrapper.Wrapper, plan: Plan, seed: int) -> None:
        self._env, self._plan, self._seed, self.env_steps = RobotsAsEnvs(fleets), plan, seed, 0
        self._task: Task = fleets.task
        task = self._task
        self.networks = networks.make_ppo_networks(
            task.robot_observation_size,
            task.robot_action_size,
            running_statistics.normalize,
            policy_hidden_layer_sizes=HIDDEN_SIZES,
            value_hidden_layer_sizes=HIDDEN_SIZES,
            activation=jnp.tanh,
        )
        self._optimizer = optax.chain(
            optax.clip_by_global_norm(MAX_GRAD_NORM), optax.adam(plan.learning.learning_rate)
        )
        policy_key, value_key = jax.random.split(jax.random.split(jax.random.PRNGKey(seed))[0])
        policy, value = (
            self.networks.policy_network.init(policy_key),
            self.networks.value_network.init(value_key),
        )
        normalizer = running_statistics.init_state(jnp.zeros(task.robot_observation_size), std_eps=STD_EPS)
        adam = self._optimizer.init(losses.PPONetworkParams(policy, value))
        self.learner = jax.device_get(_strongly_typed(Learner(normalizer, policy, value, adam)))

    def train(self, on_round: OnRound) -> Policy:
        plan, seed, devices = self._plan, self._seed, local_devices(self._plan.envs)
        if self.env_steps:  # a resumed run does not meet its first episodes again
            seed = derived_seed(seed, TRAINING, self.env_steps) // 2
        key = _process_keys(seed, jax.process_index())[0]
        # The axis's name is part of the state's sharding, so with another, round 2 would compile again.
        reset = jax.pmap(lambda keys: _strongly_typed(self._env.reset(keys)), _DEVICES)
        one_round = jax.pmap(self._round, _DEVICES, donate_argnums=1)
        state = reset(fleet_keys(plan.envs, self._task.num_robots, seed))
        on_round(Round(self.policy(), self.checkpoint(), {}))
        for _ in range(plan.rounds):
            round_key, key = jax.random.split(key)
            copies = jax.tree.map(lambda leaf: np.stack([leaf] * devices), self.learner)
            copies, state, means = one_round(copies, state, jax.random.split(round_key, devices))
            copies, means = jax.device_get((copies, means))
            self.learner = jax.tree.map(lambda leaf: leaf[0], copies)
            self.env_steps += plan.round_steps
            on_round(Round(self.policy(), self.checkpoint(), {k: float(x.mean()) for k, x in means.items()}))
        pmap.synchronize_hosts()  # none leaves while the first still evaluates
        return self.policy()

    def _round(self, learner: Learner, state: Any, key: jax.Array) -> tuple[Learner, Any, dict[str, Any]]:
        """On one device: the learner and the fleets after a round, and its mean losses."""
        carry, figures = jax.lax.scan(self._update, (learner, state, key), length=self._plan.round_updates)
        return carry[0], _strongly_typed(carry[1]), {name: figures[f"{name}_loss"].mean() for name in LOSSES}

    def _update(self, carry: tuple[Learner, Any, jax.Array], _: None) -> tuple[Any, dict[str, Any]]:
        """One unroll of every robot, and several epochs on it."""
        learner, state, key = carry
        epochs_key, unroll_key, key = jax.random.split(key, 3)
        act = networks.make_inference_fn(self.networks)(learner[:3])
        steps, unroll_key = self._plan.learning.unroll_steps, jax.random.split(unroll_key)[0]
        state, unroll = acting.generate_unroll(self._env, state, act, unroll_key, steps, ("truncation",))
        unroll = jax.tree.map(lambda x: x.swapaxes(0, 1), unroll)  # [robots, steps, ...]
        seen = running_statistics.update(learner.normalizer, unroll.observation, pmap_axis_name=_DEVICES)
        (learner, _), figures = jax.lax.scan(
            partial(self._epoch, unroll),
            (learner._replace(normalizer=seen), epochs_key),
            length=EPOCHS,
        )
        return (learner, state, key), figures

    def _epoch(self, unroll: Any, carry: tuple[Learner, jax.Array], _: None) -> tuple[Any, dict[str, Any]]:
        learner, key = carry
        key, order_key, steps_key = jax.random.split(key, 3)
        robots = len(unroll.reward)
        order = jax.random.permutation(order_key, robots).reshape(math.gcd(robots, MINIBATCHES), -1)
        minibatches = jax.tree.map(lambda x: x[order], unroll)
        (learner, _), figures = jax.lax.scan(self._descend, (learner, steps_key), minibatches)
        return (learner, key), figures

    def _descend(self, carry: tuple[Learner, jax.Array], minibatch: Any) -> tuple[Any, dict[str, Any]]:
        (learner, key), learning = carry, self._plan.learning
        key, entropy_key = jax.random.split(key)
        weights = losses.PPONetworkParams(learner.policy, learner.value)
        gradient, figures = jax.grad(losses.compute_ppo_loss, has_aux=True)(
            weights,
            learner.normalizer,
            minibatch,
            entropy_key,
            self.networks,
            entropy_cost=learning.entropy_cost,
            discounting=learning.discount,
            gae_lambda=learning.gae_lambda,
            clipping_epsilon=CLIPPING,
        )
        change, adam = self._optimizer.update(jax.lax.pmean(gradient, _DEVICES), learner.adam)
        weights = optax.apply_updates(weights, change)
        return (Learner(learner.normalizer, weights.policy, weights.value, adam), key), figures

    def checkpoint(self) -> Checkpoint:
        leaves = jax.tree.leaves_with_path(self.learner)
        arrays = {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
        return Checkpoint(self._task.id, LEARNER, self.env_steps, arrays)

    def restore(self, checkpoint: Checkpoint) -> None:
        own = self.checkpoint().arrays
        has_adam = any(name.startswith("adam/") for name in checkpoint.arrays)
        needed = {name: leaf for name, leaf in own.items() if has_adam or not name.startswith("adam/")}
        checkpoint.check_fits(self._task.id, LEARNER, needed)
        if checkpoint.env_steps and not has_adam:
            warn(f"{checkpoint.source} is of release 0.2.0, which kept no optimiser: Adam starts afresh")
        leaves = [checkpoint.arrays.get(name, leaf).astype(leaf.dtype) for name, leaf in own.items()]
        self.learner = jax.tree.unflatten(jax.tree.structure(self.learner), leaves)
        self.env_steps = checkpoint.env_steps

    def policy(self) -> Policy:
        """The deterministic policy."""
        normalizer, dense = self.learner.normalizer, self.learner.policy["params"]
        layers = [(dense[f"hidden_{i}"]["kernel"], dense[f"hidden_{i}"]["bias"]) for i in range(len(dense))]
        means = slice(self._task.robot_action_size)  # the other outputs are the exploration noise's scale
        layers[-1] = layers[-1][0][:, means], layers[-1][1][means]
        count = int(normalizer.count)
        variance = normalizer.summed_variance / count if count else np.ones_like(normalizer.std)
        return folded_policy(self._task.id, layers, normalizer.mean, variance, normalizer.std)


def _strongly_typed(tree: Any) -> Any:
    """A call whose inputs lose a weak type would compile again."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)
