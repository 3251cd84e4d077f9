"""Streams under JAX give the bits of torch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from offloading import LOSSY, NAMES, POSES, RANGES, E, R, told

import net_core
from net_core import NetModule, NRConfig, StreamConfig
from net_mjx import Mailboxes, NetModuleMJX, Network

T = 16


def in_jax(tree):
    return jax.tree.map(lambda x: jnp.asarray(x.numpy()) if isinstance(x, torch.Tensor) else x, tree)


def assert_same_bits(got, expected):
    assert got.keys() == expected.keys()
    for name in got:
        assert np.asarray(got[name]).tobytes() == expected[name].numpy().tobytes(), name


def test_both_forms_take_streams_and_their_parameters_as_a_module_does():
    twin = NetModule("L0", E, R, "cpu", LOSSY, seed=7, messages=True)
    pure = Network("L0", R, LOSSY, messages=True)
    stateful = NetModuleMJX("L0", E, R, "cpu", LOSSY, seed=7, messages=True)
    twin.randomize(**RANGES), stateful.module.randomize(**RANGES)
    state = jax.vmap(lambda env_id: pure.init(7, env_id))(jnp.arange(E))
    state = jax.jit(lambda state, ranges: pure.randomize(state, **ranges))(state, in_jax(RANGES))
    for t in range(T):
        expected, streams = twin.step(POSES, streams=told(t)), in_jax(told(t))
        state, got = pure.step(state, in_jax(POSES), streams=streams)
        assert_same_bits(got, expected)
        assert_same_bits(stateful.step_batched(in_jax(POSES), streams=streams), expected)
    assert_same_bits(pure.counters(state), twin.counters())
    assert_same_bits(pure.params(state), twin.params())
    assert twin.counters()["commands/delivered"].any()


def test_a_scan_over_mailboxes_holds_the_mail_of_torch():
    rng, examples = np.random.default_rng(0), dict.fromkeys(NAMES, np.zeros(2, np.float32))
    inputs = {
        "streams": {name: rng.random((T, E, R, 2), np.float32) for name in NAMES},
        "stream_bytes": {
            "alarms": rng.integers(0, 3, (T, E, R), np.int32),
            "camera": rng.random((T, E, R)) < 0.8,
        },
        "reset": np.arange(T)[:, None] == 4 * np.arange(E),
    }
    pure = Mailboxes("L0", R, LOSSY, streams=examples)

    def step(state, now):
        state, _ = pure.step(state, in_jax(POSES[0]), **now)
        return state, {name: (pure.read(state, name), pure.age_steps(state, name)) for name in NAMES}

    first = jax.vmap(lambda env_id: pure.init(5, env_id))(np.arange(E))
    got = jax.tree.map(
        np.asarray, jax.jit(lambda state: jax.lax.scan(jax.vmap(step), state, inputs)[1])(first)
    )
    boxes = net_core.Mailboxes("L0", E, R, "cpu", LOSSY, seed=5, streams=examples)
    for t in range(T):
        boxes.step(POSES, **jax.tree.map(lambda x, t=t: torch.from_numpy(x[t]), inputs))
        for name, (mail, age_steps) in got.items():
            expected = boxes.read(name)._asdict()
            # XLA may fuse the multiply and subtract that give the age.
            np.testing.assert_allclose(mail.age_s[t], expected.pop("age_s"), atol=1e-7)
            assert_same_bits({field: getattr(mail, field)[t] for field in expected}, expected)
            np.testing.assert_array_equal(age_steps[t], boxes.age_steps(name).numpy(), strict=True)
    assert all(mail.fresh.any() for mail, _ in got.values())


@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ({"alarm": 5}, "Did you mean 'alarms'"),
        ({"alarms": True}, "has no size_bytes"),
        ({"alarms": -1}, r"alarms/send_bytes\[0\] is -1"),
        ({"alarms": 2.5}, "has dtype float32"),
        ({"alarms": np.ones(R + 1, np.int32)}, "has shape"),
        ([5], "expected a dict"),
    ],
)
def test_bad_streams_are_refused_also_under_jit(streams, message):
    net = Network("L0", R, NRConfig(streams=(StreamConfig("alarms"),)), backend="reference")
    with pytest.raises((TypeError, ValueError), match=message):
        jax.jit(lambda state: net.step(state, jnp.zeros((R, 2)), streams=streams))(net.init(0))
