import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from net_core import DelayConfig, NetModule, NRConfig, Playback
from net_mjx import Mailboxes, Network

E, R, T = 5, 3, 4
CONFIG = NRConfig(delay=DelayConfig(log_sigma=0))
POSES, SEND = np.full((R, 2), 20, np.float32), np.ones(R, np.int32)


@pytest.fixture(scope="module")
def net():
    return Network("L0", R, CONFIG, messages=True)


def first_state(net):
    return jax.vmap(lambda env_id: net.init(7, env_id))(jnp.arange(E))


def assert_same_bits(got, expected):
    assert got.keys() == expected.keys()
    for name in got:
        assert got[name].shape == expected[name].shape, name
        assert np.asarray(got[name]).tobytes() == np.asarray(expected[name]).tobytes(), name


def test_under_jit_vmap_and_scan_it_gives_the_bits_of_torch_and_plays_back(net, tmp_path):
    rng = np.random.default_rng(0)
    median_ms = rng.uniform(1, 90, (T, E)).astype(np.float32)
    masks, places = rng.random((T, E)) < 0.6, rng.integers(0, 50, (T, E, 3), np.int32)
    masks[0] = True

    def values(median_ms, place):
        return {"median_ms": median_ms, "noise_dbm": (-100, -median_ms), "gnb_position_m": place, "loss": 0}

    def step(state, given):
        state = net.randomize(state, given[0], **values(*given[1:]))
        state, outputs = net.step(state, POSES, SEND)
        return state, (outputs, net.params(state))

    with net.record(tmp_path / "run.rec", E):
        _, seen = jax.jit(lambda x: jax.lax.scan(jax.vmap(step), x, (masks, median_ms, places)))(
            first_state(net)
        )
    np.testing.assert_allclose(
        np.nansum(seen[0]["msg_delay_s"][0, :, 0], -1), median_ms[0] / 1000, rtol=1e-4, atol=2e-6
    )

    twin = NetModule("L0", E, R, "cpu", CONFIG, seed=7, messages=True)
    for t, (_, replayed) in zip(range(T), Playback(tmp_path / "run.rec"), strict=True):
        twin.randomize(masks[t], **values(jnp.asarray(median_ms[t]), jnp.asarray(places[t])))
        expected = twin.step(torch.tensor(POSES).expand(E, R, 2), torch.tensor(SEND).expand(E, R))
        outputs, params = ({name: x[t] for name, x in part.items()} for part in seen)
        assert_same_bits(outputs, expected)
        assert_same_bits(replayed, expected)
        assert_same_bits(params, twin.params())


def test_a_batch_takes_arrays_and_a_traced_bad_value_changes_nothing(net):
    state, values = first_state(net), jnp.array([-91, jnp.nan, 1, -94, -95], jnp.bfloat16)
    after = jax.jit(lambda x: net.randomize(state, jnp.arange(E) < 4, shadowing_db=1, noise_dbm=x))(values)
    params = net.params(after)
    assert params["noise_dbm"].tolist() == [-91, -90, -90, -94, -90]
    assert params["shadowing_db"].tolist() == [1, 6, 6, 1, 6]
    if jax.default_backend() == "cpu":
        with pytest.raises(ValueError, match="noise_dbm has nan for environment 1"):
            net.randomize(state, noise_dbm=values)
    for options, message in [
        ({"noise_dbm": 3}, "from -180 to 0"),
        ({"noise_db": -80}, "Did you mean 'noise_dbm'"),
        ({"noise_dbm": np.array([-99, -80])}, "A range is a tuple"),
        ({"mask": np.arange(E)}, r"expected bool\[5\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            jax.eval_shape(lambda state, options=options: net.randomize(state, **options), state)


def test_mailboxes_deliver_by_each_environments_own_value():
    mail = Mailboxes("L0", R, CONFIG, uplink=jnp.zeros(2))

    def arrives(loss):
        state = mail.randomize(mail.init(0), loss=loss)
        return mail.read(mail.step(state, POSES, uplink=jnp.ones((R, 2)))[0], "uplink").fresh

    assert jax.jit(jax.vmap(arrives))(jnp.array([0, 1, 0])).tolist() == [[True] * R, [False] * R, [True] * R]
