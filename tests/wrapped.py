"""One toy environment behind each wrapper, and one way to play it.

The robot shows the number of its episode's step, from 1, in the entries "camera" and "joints". In step t the
policy sends 100 (t + 1), and adds 0, 1, ... along a chunk. So each value tells when it was made.
"""

from types import SimpleNamespace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from mujoco_playground import State, wrapper
from pettingzoo import ParallelEnv

import net_mjx
from net_core import Link, NetModule
from net_gym import NetworkWrapper, TorchNetworkWrapper, VectorNetworkWrapper
from net_gym.pettingzoo import ParallelNetworkWrapper
from net_isaac import SceneNetwork
from net_isaac._config import with_sizes

STEP_S, E, A = 0.02, 3, 2
SIZES = {"camera": 3, "joints": 1}


def box(size):
    return spaces.Box(-np.inf, np.inf, (size,))


class Clock(gymnasium.Env):
    """Its reward is the action that it was given."""

    dt = STEP_S

    def __init__(self, steps):
        self.observation_space = spaces.Dict({key: box(size) for key, size in SIZES.items()})
        self.action_space, self._steps = box(1), steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._now = 0
        return self._obs(), {}

    def step(self, action):
        self._now += 1
        return self._obs(), float(action[0]), False, self._now == self._steps, {}

    def _obs(self):
        return {key: np.full(size, self._now + 1, np.float32) for key, size in SIZES.items()}


class Clocks(ParallelEnv):
    dt = STEP_S

    def __init__(self, steps, agents):
        self.metadata, self._clocks = {}, {f"robot_{agent}": Clock(steps) for agent in range(agents)}
        self.possible_agents = list(self._clocks)

    def observation_space(self, agent):
        return self._clocks[agent].observation_space

    def action_space(self, agent):
        return self._clocks[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self._by_agent([clock.reset() for clock in self._clocks.values()])

    def step(self, actions):
        return self._by_agent([self._clocks[name].step(actions[name]) for name in self.agents])

    def _by_agent(self, results):
        return tuple(dict(zip(self.agents, column, strict=True)) for column in zip(*results, strict=True))


class TorchClock:
    """It refills its tensors in place, and restarts in the step that ends an episode."""

    step_dt = STEP_S

    def __init__(self, steps, agents=1, num_envs=E, device="cpu"):
        self.single_action_space, self._steps = box(agents), steps
        self.now = torch.zeros(num_envs, 1, device=device)
        self._obs = {key: torch.ones(num_envs, agents * size, device=device) for key, size in SIZES.items()}

    def reset(self, seed=None):
        self.now.zero_()
        return self._refilled(), {}

    def step(self, action):
        ended = self.now.add_(1) >= self._steps
        self.now.masked_fill_(ended, 0)
        return self._refilled(), action[:, -1], torch.zeros_like(ended[:, 0]), ended[:, 0], {}

    def _refilled(self):
        return {key: x.copy_(self.now + 1) for key, x in self._obs.items()}


@jax.tree_util.register_pytree_node_class
class Time(SimpleNamespace):
    def tree_flatten(self):
        return (self.time,), None

    @classmethod
    def tree_unflatten(cls, _, leaves):
        return cls(time=leaves[0])


class JaxClock:
    dt = STEP_S

    def __init__(self, agents):
        self.action_size = agents

    def reset(self, rng):
        return State(Time(time=jnp.zeros(())), self._obs(0.0), jnp.zeros(()), jnp.zeros(()), {}, {})

    def step(self, state, action):
        time = state.data.time + 1
        return state.replace(data=Time(time=time), obs=self._obs(time), reward=action[-1])

    def _obs(self, time):
        return {key: jnp.full((self.action_size, size), time + 1, jnp.float32) for key, size in SIZES.items()}


def sent(t, chunk, *agents):
    """[1], [H, 1], or with an axis of agents in place of the last."""
    steps = np.arange(chunk)[:, None] if chunk else 0
    return np.float32((100 * (t + 1) + steps) * np.ones(agents or 1))


def last(value):
    """Of the last environment's last agent."""
    return {key: last(x) for key, x in value.items()} if isinstance(value, dict) else np.ravel(value)[-1]


def gym_player(steps, level, config, **options):
    env = NetworkWrapper(Clock(steps), level, config, **options)

    def step(t):
        obs, applied, _, ended, info = env.step(sent(t, options.get("action_chunk")))
        return env.reset()[0] if ended else obs, applied, info["network"]

    return env.net, lambda seed: env.reset(seed=seed + E - 1)[0], step


def vector_player(steps, level, config, **options):
    clocks = SyncVectorEnv([lambda: Clock(steps)] * E, autoreset_mode="SameStep")
    env = VectorNetworkWrapper(clocks, level, config, **options)

    def step(t):
        obs, applied, *_, info = env.step(np.stack([sent(t, options.get("action_chunk"))] * E))
        return obs, applied, {key: x for key, x in info["network"].items() if key[0] != "_"}

    return env.net, lambda seed: env.reset(seed=seed)[0], step


def pettingzoo_player(steps, level, config, agents=A, **options):
    env = ParallelNetworkWrapper(Clocks(steps, agents), level, config, **options)
    name = env.possible_agents[-1]

    def step(t):
        obs, applied, _, ended, infos = env.step(
            dict.fromkeys(env.agents, sent(t, options.get("action_chunk")))
        )
        return (env.reset()[0] if ended[name] else obs)[name], applied[name], infos[name]["network"]

    return env.net, lambda seed: env.reset(seed=seed + E - 1)[0][name], step


def torch_player(steps, level, config, agents=A, **options):
    if "default_action" in options:
        options["default_action"] = options["default_action"] * agents
    env = TorchNetworkWrapper(TorchClock(steps, agents), level, config, num_agents=agents, **options)

    def step(t):
        action = torch.from_numpy(sent(t, options.get("action_chunk"), agents))
        obs, applied, *_, info = env.step(torch.stack([action] * E))
        return obs, applied, info["network"]

    return env.net, lambda seed: env.reset(seed=seed)[0], step


def playground_player(steps, level, config, agents=A, **options):
    if "default_action" in options:
        options["default_action"] = options["default_action"] * agents
    inner = net_mjx.NetworkWrapper(JaxClock(agents), level, config, num_agents=agents, **options)
    env, box = wrapper.wrap_for_brax_training(inner, steps), SimpleNamespace()
    jitted = jax.jit(env.step)

    def reset(seed):
        box.state = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(seed), E))
        return box.state.obs

    def step(t):
        box.state = jitted(box.state, np.stack([sent(t, options.get("action_chunk"), agents).ravel()] * E))
        return box.state.obs, box.state.reward, box.state.info["network"]

    net = SimpleNamespace(config=inner.net.config)
    net.counters = lambda: inner.net.counters(box.state.info["net_mjx"]["network"])
    return net, reset, step


def isaac_player(steps, level, config, edge=None, action_chunk=None, default_action=None, obs_streams=None):
    """The layer's tensor code, driven as its terms drive it. An entry takes the stream of its own name."""
    config, unsized = with_sizes(Link.configure(config, 1000 * STEP_S, edge))
    module = NetModule(level, E, A, "cpu", type(config)(**vars(config) | {"downlink": True}), messages=True)
    net = SceneNetwork(module, action_chunk=action_chunk, measured_streams=unsized)
    streams = {stream.name: stream.name for stream in config.streams} | (obs_streams or {})
    clock = TorchClock(steps, A)
    down = net.channel("downlink", torch.zeros(E, A), hold=default_action is None)
    ups = {key: net.channel("uplink", x, stream=streams.get(key)) for key, x in clock.reset()[0].items()}

    def reset(seed):
        net.reset(seed=seed)
        return {key: ups[key](x) for key, x in clock.reset()[0].items()}

    def step(t):
        obs, applied, _, ended, _ = clock.step(
            down(torch.from_numpy(np.stack([sent(t, action_chunk, A)] * E)))
        )
        net.step(torch.full((E, A, 3), 10.0))
        net.reset(ended)
        return {key: ups[key](x) for key, x in obs.items()}, applied, net.report()

    return module, reset, step


WRAPPERS = {
    "gymnasium": gym_player,
    "vector": vector_player,
    "pettingzoo": pettingzoo_player,
    "torch": torch_player,
    "playground": playground_player,
}
PLAYERS = WRAPPERS | {"isaac": isaac_player}


def play(kind, level, config=None, *, steps=30, episode_steps=1000, seed=0, **options):
    """By name, a value for each step t: the entries that the policy saw before it, the action "applied" in
    it, and the report after it. Also the "net"."""
    net, reset, step = PLAYERS[kind](episode_steps, level, config, **options)
    obs, rows = last(reset(seed)), []
    for t in range(steps):
        after, applied, report = step(t)
        rows.append(obs | {"applied": last(applied)} | last(report))
        obs = last(after)
    return {key: np.array([row[key] for row in rows]) for key in rows[0]} | {"net": net}
