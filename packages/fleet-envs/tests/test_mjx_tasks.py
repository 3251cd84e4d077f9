"""The tasks with a downlink in MJX."""

import numpy as np
import pytest

pytest.importorskip("mujoco_playground")

import jax

from fleet_envs.mjx import MJXFleetEnv, wrap_for_training

E, R, LENGTH = 4, 2, 60


def rollout(task_id, level):
    env = wrap_for_training(MJXFleetEnv(task_id, level=level, num_robots=R, record=True), LENGTH)

    def step(state, _):
        state = env.step(state, env.task.scripted_policy(state.obs.reshape(E, R, -1)).reshape(E, -1))
        return state, (env.task.headline.of(state.metrics), state.task, state.network_outputs)

    return lambda keys: jax.lax.scan(step, env.reset(keys), length=2 * LENGTH)[1]


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("task_id", ["Hazard-v1", "RemoteControl-v0", "Crossing-v0"])
def test_a_step_keeps_the_states_types(task_id, x64):
    with jax.enable_x64(x64):
        headline, *_ = jax.eval_shape(rollout(task_id, "off"), jax.random.split(jax.random.key(0), E))
    assert headline.shape == (2 * LENGTH, E)


def test_the_edge_holds_robots_on_their_paths_and_no_mail_outlives_its_episode():
    keys = jax.random.split(jax.random.key(0), E)
    error_cm, states, outputs = jax.device_get(jax.jit(rollout("RemoteControl-v0", "L0"))(keys))
    assert error_cm.reshape(2, LENGTH, E)[:, 30:].mean() < 5  # a robot left alone is 80 cm off by then
    for mailbox, prefix in ((states.scans, ""), (states.commands, "dl_")):
        np.testing.assert_allclose(0.02 * mailbox.age_steps, outputs[f"{prefix}aoi_s"], atol=1e-6)
    assert (
        states.scans.waiting[LENGTH - 1, ..., :2].all() and not states.scans.waiting[LENGTH, :, :, 1:].any()
    )
