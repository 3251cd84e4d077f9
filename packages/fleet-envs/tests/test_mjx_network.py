"""The network inside the MJX environment: replay, resets, batches and gradients."""

import functools

import numpy as np
import pytest

pytest.importorskip("mujoco_playground")

import jax
import jax.numpy as jnp
from mujoco_playground import wrapper

from fleet_envs.mjx import MJXFleetEnv, wrap_for_training
from net_core import Engine, NRConfig
from net_mjx import Recording, replay

E, R, STEPS, LENGTH = 24, 6, 70, 25
ON_GPU = jax.default_backend() == "gpu"
FAST = "triton" if ON_GPU else "numba"
BACKENDS = [
    "reference",
    pytest.param("numba", marks=pytest.mark.skipif(ON_GPU, reason="JAX is on a GPU")),
    *(
        pytest.param(name, marks=[pytest.mark.gpu, pytest.mark.skipif(not ON_GPU, reason="needs a GPU")])
        for name in ("triton", "graph")
    ),
]
WRAPPERS = {
    "ours": wrap_for_training,
    "cached": functools.partial(wrapper.wrap_for_brax_training, full_reset=False),
    "full": functools.partial(wrapper.wrap_for_brax_training, full_reset=True),
}
STAGGERED = np.arange(E, dtype=np.float32) % 12 * 2
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (STEPS, E, 3 * R)).astype(np.float32)
FLOOD = np.where(np.arange(3 * R) % 3 == 2, 1, ACTIONS)  # a large frame from every robot in every step


@functools.cache
def compiled(level, backend, wrapping):
    env = MJXFleetEnv(level=level, num_robots=R, backend=backend, record=True)
    wrapped = WRAPPERS[wrapping](env, episode_length=LENGTH)

    def step(state, action):
        state = wrapped.step(state, action)
        trace = {name: getattr(state, name) for name in ("obs", "done", "task")}
        trace |= {"in": state.network_inputs, "out": state.network_outputs, "qpos": state.data.qpos}
        return state, trace | {"truncation": state.info["truncation"]} | env.network.counters(state.network)

    @jax.jit
    def run(keys, ages, actions):
        first = wrapped.reset(keys)
        first.info["steps"] = ages
        return first.network, jax.lax.scan(step, first, actions)[1]

    return env, run


def rollout(level="L2-legacy", backend=FAST, wrapping="ours", seed=0, ages=STAGGERED, actions=ACTIONS):
    """The network's first state, and a trace of [STEPS, E, ...] arrays."""
    keys = jax.random.split(jax.random.PRNGKey(seed), E)
    return jax.device_get(compiled(level, backend, wrapping)[1](keys, ages, actions))


@functools.cache
def replayed(level):
    first, trace = rollout(level)
    recording = Recording(level, compiled(level, FAST, "ours")[0].network_config, first, trace["in"])
    return trace["in"], replay(recording, backend="reference", device="cpu")


def assert_same_bits(got, want):
    for (path, a), b in zip(jax.tree.leaves_with_path(got), jax.tree.leaves(want), strict=True):
        assert (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes()), jax.tree_util.keystr(path)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("level", ["L2-legacy", "L0", "L1"])
def test_the_network_equals_a_direct_replay(level, backend):
    _, trace = rollout(level, backend)
    inputs, want = replayed(level)
    assert_same_bits(trace["in"], inputs)
    assert want.keys() >= {"feats", "delivered", "newest_cap", "last_cap", "aoi_s", "queue_len", "sinr_db"}
    assert_same_bits({name: trace["out"][name] for name in want}, want)
    assert want["delivered"].any() and want["tag_delivered"].any() and not want["fault"].any()


def test_the_task_and_the_network_see_each_other():
    _, trace = rollout()
    live = trace["done"] == 0
    obs = trace["obs"].reshape(STEPS, E, R, 12)
    np.testing.assert_array_equal(obs[live][..., 9:], trace["out"]["feats"][live][..., [2, 0, 1]])
    np.testing.assert_array_equal(trace["in"]["poses"][live][..., :2].reshape(-1, 2 * R), trace["qpos"][live])
    assert (trace["in"]["poses"][..., 2] == 0.5).all()
    known, told = trace["task"].known, trace["out"]["tag_delivered"]
    np.testing.assert_array_equal(known[1:] & ~known[:-1], told[1:] & ~known[:-1])
    detected = (trace["in"]["tag"] >= 0).any(-1)
    assert (detected & ~known).any()


@pytest.mark.parametrize("wrapping", WRAPPERS)
class TestAutoreset:
    def test_exactly_the_restarted_environments_reset(self, wrapping):
        _, trace = rollout(wrapping=wrapping)
        reset = trace["in"]["reset"]
        assert reset[0].all()
        np.testing.assert_array_equal(reset[1:], trace["done"][:-1] > 0)
        assert (reset.any(1) & ~reset.all(1)).sum() >= 5
        assert (trace["out"]["last_cap"][reset] == 0).all()
        np.testing.assert_allclose(trace["out"]["aoi_s"][reset], 0.1)

    def test_the_episode_starts_as_its_first_observation_shows(self, wrapping):
        _, trace = rollout(wrapping=wrapping)
        ended = trace["done"][:-1] > 0
        obs = trace["obs"][:-1][ended].reshape(-1, R, 12)
        assert not obs[..., 4:].any()
        np.testing.assert_allclose(
            150 * obs[..., :2].reshape(-1, 2 * R), trace["qpos"][:-1][ended], atol=1e-3
        )
        task = jax.tree.map(lambda leaf: leaf[1:][ended], trace["task"])
        far = 150 * np.linalg.norm(obs[..., 2:4], axis=-1) > 4  # a near goal may be reached and redrawn
        np.testing.assert_allclose(150 * (obs[..., :2] + obs[..., 2:4])[far], task.goal_m[far], atol=1e-3)
        assert trace["task"].hazard_age[:-1][ended].max() > 1 >= task.hazard_age.max()

    def test_no_message_outlives_its_episode(self, wrapping):
        silent_later = np.where(np.arange(STEPS)[:, None, None] < LENGTH, FLOOD, -np.abs(FLOOD))
        _, trace = rollout(wrapping=wrapping, ages=0 * STAGGERED, actions=silent_later)
        assert np.median(trace["queued"][LENGTH - 1]) >= 15
        for name in ("delivered", "queue_len", "tag_delivered"):
            assert not trace["out"][name][LENGTH:].any()
        assert not any(trace[name][LENGTH:].any() for name in ("offered", "delivered", "expired", "queued"))

    def test_resets_leave_live_environments_alone(self, wrapping):
        even = np.arange(E) % 2 == 0
        never = np.full(E, -STEPS, np.float32)
        _, quiet = rollout(wrapping=wrapping, ages=never)
        _, busy = rollout(wrapping=wrapping, ages=np.where(even, never, STAGGERED))
        assert not quiet["done"].any() and busy["done"][:, ~even].any(0).all()
        assert_same_bits(*(jax.tree.map(lambda leaf: leaf[:, even], trace) for trace in (busy, quiet)))

    def test_episodes_differ_and_the_seed_reproduces_them(self, wrapping):
        play = functools.partial(rollout, wrapping=wrapping, ages=0 * STAGGERED, actions=0 * ACTIONS)
        _, trace = play()
        assert_same_bits(play()[1], trace)
        assert (play(seed=1)[1]["qpos"] != trace["qpos"]).all()

        poses = trace["in"]["poses"][::LENGTH]
        path_loss_db = 40 + 35 * np.log10(np.linalg.norm(poses - [0, 0, 6], axis=-1))
        shadowing_db = 113 - path_loss_db - trace["out"]["sinr_db"][::LENGTH]
        assert 4 < shadowing_db.std() < 8
        assert (np.abs(np.diff(shadowing_db, axis=0)).max(-1) > 1).all()
        moved = np.diff(poses[..., :2], axis=0) != 0
        assert not moved.any() if wrapping == "cached" else moved.all()


def test_our_wrapper_keeps_truncation():
    _, trace = rollout()
    at_limit = (STAGGERED + np.arange(1, STEPS + 1)[:, None]) % LENGTH == 0
    np.testing.assert_array_equal(trace["truncation"], at_limit)
    np.testing.assert_array_equal(trace["done"], at_limit)


def test_one_object_serves_two_batches_and_recording_changes_nothing():
    env = wrap_for_training(MJXFleetEnv(num_robots=R), LENGTH)
    keys = jax.random.split(jax.random.PRNGKey(0), E)
    rows = (slice(None), slice(7, 9))
    reset, step = jax.jit(env.reset), jax.jit(env.step)
    states = [reset(keys[some]) for some in rows]
    assert states[0].network_outputs is None
    _, want = rollout(ages=0 * STAGGERED)
    for t in range(LENGTH + 5):
        states = [step(state, ACTIONS[t, some]) for state, some in zip(states, rows, strict=True)]
        for state, some in zip(states, rows, strict=True):
            np.testing.assert_allclose(state.obs, want["obs"][t, some], atol=1e-4)


def test_gradients_pass_through_the_environment_with_and_without_checkpoints():
    env = MJXFleetEnv(num_robots=2)
    first = jax.jit(env.reset)(jax.random.key(0))
    actions = jnp.full((3, env.action_size), 0.2)

    def total_reward(actions, transform):
        def step(state, action):
            state = env.step(state, action)
            return state, state.reward

        last, rewards = jax.lax.scan(transform(step), first, actions)
        return rewards.sum(), last.network

    (plain, network), (recomputed, same_network) = (
        jax.jit(jax.grad(functools.partial(total_reward, transform=transform), has_aux=True))(actions)
        for transform in (lambda step: step, jax.checkpoint)
    )
    np.testing.assert_allclose(recomputed, plain, atol=1e-6)
    assert_same_bits(same_network, network)
    assert (env.network.counters(network)["offered"] == 3).all()
    # The first action moves its robot 0.3 m per unit, and the reward is the mean progress of two robots.
    to_goal = np.asarray(first.obs).reshape(2, 12)[:, 2:4]
    want = 0.15 * to_goal / np.linalg.norm(to_goal, axis=-1, keepdims=True)
    np.testing.assert_allclose(plain[0].reshape(2, 3), np.pad(want, ((0, 0), (0, 1))), atol=5e-3)


def test_it_runs_under_x64_and_the_network_still_equals_its_replay():
    with jax.enable_x64(True):
        env = wrap_for_training(MJXFleetEnv(num_robots=R, record=True), 4)

        def step(state, action):
            state = env.step(state, action)
            return state, (state.obs, state.network_inputs, state.network_outputs)

        first = jax.jit(env.reset)(jax.random.split(jax.random.key(0), E))
        obs, inputs, outputs = jax.device_get(jax.lax.scan(step, first, ACTIONS[:6].astype(float))[1])
    assert obs.dtype == np.float64 and outputs["delivered"].any() and inputs["reset"][4].all()
    recording = Recording("L2-legacy", env.network_config, first.network, inputs)
    assert_same_bits(outputs, replay(recording, "auto", messages=True))


def test_settings_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="Did you mean 'L2-legacy'"):
        MJXFleetEnv(level="l2_legacy")
    with pytest.raises(ValueError, match="control_step_ms is 20"):
        MJXFleetEnv(config=NRConfig(msg_sizes=(10, 20), control_step_ms=20.0))
    with pytest.raises(ValueError, match="needs 2 sizes"):
        MJXFleetEnv(config=NRConfig(msg_sizes=(10,)))


@pytest.mark.gpu
@pytest.mark.skipif(not ON_GPU, reason="needs a GPU")
def test_a_rollout_on_a_gpu_runs_no_python_per_step(monkeypatch):
    env, calls, launch = wrap_for_training(MJXFleetEnv(num_robots=R)), [], Engine.launch
    monkeypatch.setattr(Engine, "launch", lambda *args: calls.append(launch(*args)))
    state = jax.jit(env.reset)(jax.random.split(jax.random.key(0), E))
    state, _ = jax.lax.scan(lambda state, action: (env.step(state, action), None), state, FLOOD)
    assert (env.network.counters(state.network)["offered"] == STEPS).all()
    assert len(calls) < 10


def test_the_network_runs_beside_warp():
    pytest.importorskip("warp")
    env = wrap_for_training(MJXFleetEnv(num_robots=R, impl="warp", record=True), 4)

    def step(state, action):
        state = env.step(state, action)
        return state, (state.network_inputs, state.network_outputs)

    first = jax.jit(env.reset)(jax.random.split(jax.random.key(0), E))
    inputs, outputs = jax.device_get(jax.lax.scan(step, first, ACTIONS[:6])[1])
    assert outputs["delivered"].any() and inputs["reset"][4].all()
    recording = Recording("L2-legacy", env.network_config, first.network, inputs)
    assert_same_bits(outputs, replay(recording, "auto", messages=True))
