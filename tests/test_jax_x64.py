import jax
import jax.numpy as jnp
from mujoco_playground import wrapper

from fleet_envs.mjx import MJXFleetEnv


def test_a_fleet_in_64_bits_keeps_its_types_through_a_scan():
    with jax.enable_x64():
        env = wrapper.wrap_for_brax_training(MJXFleetEnv(level="L0", num_robots=2))

        def rollout(keys):
            actions = jnp.zeros((3, 2, env.action_size))
            return jax.lax.scan(
                lambda state, action: (env.step(state, action), None), env.reset(keys), actions
            )[0]

        state = jax.eval_shape(rollout, jax.random.split(jax.random.PRNGKey(0), 2))
    assert state.data.qpos.dtype == jnp.float64
