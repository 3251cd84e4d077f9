import jax
import jax.numpy as jnp
import numpy as np
import pytest

from net_core import DelayConfig, NRConfig
from net_mjx import Mailboxes

R = 3
POSES = jnp.zeros((R, 2))


@pytest.fixture(scope="module")
def boxes():
    config = NRConfig(control_step_ms=20, delay=DelayConfig(median_ms=35, log_sigma=0))
    return Mailboxes("L0", R, config, uplink=jnp.float32(-1), downlink=jnp.zeros(2))


@pytest.fixture(scope="module")
def step(boxes):
    return jax.jit(lambda state, value: boxes.step(state, POSES, uplink=jnp.full(R, value, jnp.float32))[0])


def test_a_payload_appears_after_its_delay_and_a_step_can_run_twice(boxes, step):
    state = step(boxes.init(0), 7)
    assert boxes.read(state, "uplink").empty.all()
    for value in (8, 9):
        mail = boxes.read(step(state, value), "uplink")
        np.testing.assert_array_equal(mail.payload, [7] * R)
        np.testing.assert_allclose([mail.age_s, mail.delay_s], [[0.04] * R, [0.035] * R], rtol=1e-6)


def test_nothing_in_flight_survives_a_reset(boxes, step):
    state = boxes.reset(step(step(boxes.init(0), 1), 2))
    seen = []
    for value in (3, 4, 5):
        seen.append(boxes.read(state, "uplink").payload[0])
        state = step(state, value)
    np.testing.assert_array_equal(seen, [-1, -1, 3])
    np.testing.assert_array_equal(boxes.net.counters(state["network"])["offered"], [3] * R)


@pytest.mark.parametrize("x64", [False, True])
def test_off_is_an_ideal_link(x64):
    with jax.enable_x64(x64):
        boxes = Mailboxes("Off", R, uplink=jnp.zeros(()))

        def step(state, value):
            state, _ = boxes.step(state, jnp.zeros((R, 2)), uplink=jnp.full(R, value))
            return state, boxes.read(state, "uplink")

        _, mail = jax.lax.scan(step, boxes.init(0), jnp.arange(1.0, 4))
    assert mail.payload[:, 0].tolist() == [1, 2, 3] and not mail.delay_s.any()


def test_bad_input_is_refused(boxes):
    state = boxes.init(0)
    with pytest.raises(ValueError, match=r"uplink has shape \[2\], expected \[3\]"):
        boxes.step(state, POSES, uplink=jnp.zeros(2))
    with pytest.raises(ValueError, match="no peer mailbox"):
        boxes.read(state, "peer")
    with pytest.raises(ValueError, match="vmap"):
        boxes.read(jax.vmap(lambda env_id: boxes.init(0, env_id))(jnp.arange(2)), "uplink")
