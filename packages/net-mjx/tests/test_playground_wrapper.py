import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from net_core import DelayConfig, NRConfig
from net_mjx import NetworkWrapper

playground = pytest.importorskip("mujoco_playground")
brax = pytest.importorskip("brax.envs")
struct = pytest.importorskip("flax.struct")

E = 3
DELAYED = NRConfig(delay=DelayConfig(median_ms=35, log_sigma=0))
needs_stock_brax = pytest.mark.skipif(
    not hasattr(mujoco.MjModel, "geom_solmix"), reason="Brax's loader reads a field that this MuJoCo lacks"
)


@struct.dataclass
class Data:
    time: jax.Array
    x: jax.Array


class Adder:
    """Adds its actions up at 50 Hz, from a settled start."""

    dt, action_size, _mjx_model = 0.02, 1, jnp.ones(())
    mjx_model, unwrapped = property(lambda self: self._mjx_model), property(lambda self: self)

    def reset(self, rng):
        data = Data(jnp.float32(0.5), jnp.full(1, 100.0))
        return playground.State(data, self._obs(data), jnp.zeros(()), jnp.zeros(()), {}, {})

    def step(self, state, action):
        data = Data(state.data.time + self.dt, state.data.x + self._mjx_model * action)
        return state.replace(data=data, obs=self._obs(data))

    def _obs(self, data):
        return {"state": data.x, "privileged_state": data.x}


def rollout(env, steps):
    def step(state, t):
        state = env.step(state, jnp.full((E, env.action_size), t))
        return state, (state.obs, state.info.get("network"))

    first = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), E))
    return jax.jit(lambda state: jax.lax.scan(step, state, jnp.arange(1.0, steps + 1)))(first)[1]


@pytest.mark.parametrize("full_reset", [False, True])
def test_both_ways_are_delayed_and_nothing_crosses_an_autoreset(full_reset):
    env = NetworkWrapper(Adder(), "L0", DELAYED)
    obs, report = rollout(playground.wrapper.wrap_for_brax_training(env, 6, full_reset=full_reset), 11)
    np.testing.assert_array_equal(obs["privileged_state"][:, 0, 0] - 100, [0, 0, 1, 3, 6, 0, 0, 0, 7, 15, 24])
    np.testing.assert_array_equal(obs["state"][:, 0, 0], [0, 100, 100, 100, 101, 0, 0, 100, 100, 100, 107])
    np.testing.assert_allclose(report["obs_delay_s"][-1], 0.035)


def test_domain_randomisation_keeps_the_network():
    def randomise(model):
        return model * jnp.arange(E), 0

    env = NetworkWrapper(
        Adder(), "NOCOMM", default_action=[2.0], other_robots=2, position_fn=lambda s: jnp.ones(2)
    )
    obs, report = rollout(playground.wrapper.wrap_for_brax_training(env, randomization_fn=randomise), 4)
    np.testing.assert_array_equal(obs["privileged_state"][-1, :, 0], [100, 108, 116])
    assert not obs["state"].any() and report["obs_empty"].all()


def test_an_ideal_link_gives_the_unwrapped_rollout():
    envs = Adder(), NetworkWrapper(Adder(), "oracle")
    plain, seen = (rollout(playground.wrapper.wrap_for_brax_training(env, 5), 8)[0] for env in envs)
    np.testing.assert_array_equal(seen["state"], plain["state"])


def test_a_stock_environment_keeps_its_shapes_through_a_scan():
    stock = playground.registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    env = playground.wrapper.wrap_for_brax_training(NetworkWrapper(stock, "L0"))
    obs, _ = jax.eval_shape(lambda: rollout(env, 8))
    assert obs.shape == (8, E, 5)


def test_a_batch_is_refused_with_the_right_order_of_wrappers():
    for batch in (playground.wrapper.wrap_for_brax_training(Adder()), brax.training.VmapWrapper(Adder(), 2)):
        with pytest.raises(ValueError, match=r"wrap_for_brax_training\(NetworkWrapper\(env\)\)"):
            NetworkWrapper(batch, "L0")


@struct.dataclass
class Joints:
    q: jax.Array
    qd: jax.Array


class BraxAdder:
    """`Adder` in Brax's terms. It is at rest until an action arrives."""

    dt, action_size, sys = jnp.float32(0.02), 1, jnp.ones(())
    unwrapped = property(lambda self: self)

    def reset(self, rng):
        joints = Joints(jnp.full(1, 100.0), jnp.zeros(1))
        return brax.State(joints, joints.q, jnp.zeros(()), jnp.zeros(()))

    def step(self, state, action):
        joints = state.pipeline_state.replace(q=state.pipeline_state.q + self.sys * action)
        return state.replace(pipeline_state=joints, obs=joints.q)


def test_a_brax_environment_is_delayed_restarted_and_randomised():
    env = NetworkWrapper(BraxAdder(), "L0", DELAYED)
    assert env.net.config.control_step_ms == 20
    obs, _ = rollout(brax.training.wrap(env, 6, randomization_fn=lambda sys: (sys * jnp.arange(E), 0)), 11)
    np.testing.assert_array_equal(obs[:, 2, 0], [0, 100, 100, 100, 102, 0, 0, 100, 100, 100, 114])


@needs_stock_brax
def test_a_stock_brax_environment_gives_its_period_as_an_array():
    env = NetworkWrapper(brax.get_environment("inverted_pendulum"), "L0")
    assert env.net.config.control_step_ms == 40


@needs_stock_brax
def test_a_stock_brax_environment_runs_a_step_behind_at_15_ms_and_unchanged_at_oracle():
    stock = brax.get_environment("inverted_pendulum", backend="spring")
    stock.reset, stock.pipeline_step = jax.jit(stock.reset), jax.jit(stock.pipeline_step)  # compiled once
    ideal = NetworkWrapper(stock, "ORACLE")
    slow = NetworkWrapper(stock, "L0", {"delay": {"median_ms": 15, "log_sigma": 0}}, observe_ages=True)
    assert slow.net.config.control_step_ms == 20 and slow.observation_size == 4 + 3
    same, late, true, twin = (env.reset(jax.random.PRNGKey(0)) for env in (ideal, slow, stock, stock))
    waiting = jnp.zeros(1)
    for action in jnp.linspace(-1, 1, 4)[:, None]:
        same, true = ideal.step(same, action), stock.step(true, action)
        np.testing.assert_array_equal(same.obs, true.obs)
        late = slow.step(late, action)
        np.testing.assert_array_equal(late.obs[:4], twin.obs)
        twin, waiting = stock.step(twin, waiting), action


def test_sizes_follow_chunks_and_ages():
    env = NetworkWrapper(Adder(), "L0", action_chunk=4, observe_ages="state", control_step_ms=60)
    assert (env.action_size, env.observation_size) == (4, {"state": (4,), "privileged_state": (1,)})
    assert env.net.config.control_step_ms == 60


def test_a_size_of_zero_silences_that_direction():
    obs, report = rollout(
        playground.wrapper.wrap_for_brax_training(NetworkWrapper(Adder(), "L0", obs_bytes=0)), 3
    )
    assert not obs["state"].any() and obs["privileged_state"][-1].min() > 100
    assert report["obs_age_s"][-1].min() == pytest.approx(0.06)


@pytest.mark.filterwarnings("error:The .*link is overloaded")
def test_a_load_that_the_link_cannot_carry_gives_one_warning():
    with pytest.warns(UserWarning, match=r"uplink is overloaded.* offers 120 Mbit/s.* carried") as caught:
        NetworkWrapper(Adder(), "L1", obs_bytes=300_000)
    assert len(caught) == 1 and "downlink" not in str(caught[0].message)
    NetworkWrapper(Adder(), "L1", obs_bytes=3000, distance_m=10)
    NetworkWrapper(Adder(), "L0", NRConfig(delay=DelayConfig(loss=0.9)), obs_bytes=300_000)


@pytest.mark.filterwarnings("error:.*queue_depth")
def test_the_queue_grows_to_hold_a_long_delay():
    env = NetworkWrapper(Adder(), "L0", NRConfig(delay=DelayConfig(median_ms=590, log_sigma=0)))
    assert env.net.config.queue_depth == 30


def test_another_control_period_is_refused():
    with pytest.raises(ValueError, match="steps every 20 ms"):
        NetworkWrapper(Adder(), "L0", NRConfig(control_step_ms=50))
