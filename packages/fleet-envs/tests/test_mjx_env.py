"""The MJX environment without a network."""

from importlib.util import find_spec

import numpy as np
import pytest

pytest.importorskip("mujoco_playground")

import jax
import jax.numpy as jnp
import mujoco
from mujoco_playground import wrapper

from fleet_envs.mjx import MJXFleetEnv, wrap_for_training

E, R, LENGTH = 5, 3, 100
NO_WARP = pytest.mark.skipif(find_spec("warp") is None, reason="needs warp")


@pytest.fixture(scope="module", params=["jax", pytest.param("warp", marks=NO_WARP)])
def fleet(request):
    env = wrap_for_training(MJXFleetEnv(level="off", num_robots=R, impl=request.param), LENGTH)
    return env, jax.jit(env.reset)(jax.random.split(jax.random.key(0), E)), jax.jit(env.step)


def test_motion_matches_mujoco(fleet):
    env, state, step = fleet
    actions = np.random.default_rng(0).uniform(-1, 1, (2, E, R, 3)).astype(np.float32)
    worlds = [mujoco.MjData(env.mj_model) for _ in range(E)]
    start = np.asarray(state.data.qpos)
    for world, qpos in zip(worlds, start, strict=True):
        world.qpos = qpos
    for action in actions:
        state = step(state, action.reshape(E, -1))
        for world, own in zip(worlds, action, strict=True):
            world.ctrl = 3 * own[:, :2].ravel()
            mujoco.mj_step(env.mj_model, world, 5)
    moved = np.stack([world.qpos for world in worlds]) - start
    assert np.abs(moved).max() > 0.2
    np.testing.assert_allclose(state.data.qpos - start, moved, atol=1e-4)
    np.testing.assert_allclose(state.reward, state.robot_reward.mean(-1), atol=1e-6)
    np.testing.assert_allclose(state.reward, sum(state.metrics.values()), atol=1e-6)


def test_level_off_has_no_network_and_any_detection_counts(fleet):
    env, state, step = fleet
    assert env.network is None and state.network is None
    send_large = np.tile(np.float32([0, 0, 1]), (E, R))
    hazards = 0
    for _ in range(LENGTH - 1):
        state = step(state, send_large)
        assert not np.asarray(state.obs).reshape(E, R, 12)[..., 9:].any()
        np.testing.assert_array_equal(state.task.known, state.task.active)
        hazards += int(state.task.active.sum())
    assert hazards


def test_a_diverged_fleet_terminates_and_recovers(fleet):
    _, first, step = fleet
    action = np.full((E, 3 * R), 0.5, np.float32)
    broken = action.copy()
    broken[2, 0] = np.nan
    state = step(first, broken)
    np.testing.assert_array_equal(state.done, np.arange(E) == 2)
    assert not state.info["truncation"].any() and state.reward[2] == 0
    state = step(state, action)
    assert np.isfinite(state.obs).all() and np.isfinite(state.reward).all() and not state.done.any()
    np.testing.assert_array_equal(state.obs[3], step(step(first, action), action).obs[3])


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="njmax is 0"):
        MJXFleetEnv(level="off", impl="warp", njmax=0)
    with pytest.raises(ValueError, match="unknown impl 'wrap'"):
        MJXFleetEnv(level="off", impl="wrap")
    env = MJXFleetEnv(level="OFF", num_robots=R, impl="JAX")
    assert env.network is None
    with pytest.raises(ValueError, match=r"action has shape \(3, 3\); expected \(9,\)"):
        env.step(jax.eval_shape(env.reset, jax.random.key(0)), jnp.zeros((R, 3)))
    with pytest.raises(TypeError, match="expected an MJXFleetEnv"):
        wrap_for_training(wrapper.Wrapper(env))
    with pytest.raises(ValueError, match="episode_length is 0"):
        wrap_for_training(env, 0)
