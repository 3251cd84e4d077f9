"""The torch and the JAX mailboxes hold the same mail."""

import numpy as np
import pytest
import torch

from net_core import DelayConfig, Mailboxes, NRConfig

jax = pytest.importorskip("jax")
net_mjx = pytest.importorskip("net_mjx")

E, R, T = 4, 3, 30
ROUTES = ("uplink", "downlink", "peer")
EXAMPLE = {"x": np.zeros((2, 5), np.float32), "more": {"n": np.array(-1, np.int32)}}


@pytest.mark.parametrize(
    ("level", "config"),
    [
        (
            "L0",
            NRConfig(queue_depth=4, timeout_ms=700, delay=DelayConfig(median_ms=200, log_sigma=1, loss=0.2)),
        ),
        ("L2-legacy", NRConfig(queue_depth=4, timeout_ms=700)),
    ],
)
def test_a_jitted_scan_equals_torch(level, config):
    rng = np.random.default_rng(0)
    inputs = {"poses": 60 * rng.random((T, E, R, 2), np.float32), "reset": rng.random((T, E)) < 0.05}
    for route in ROUTES:
        numbers = rng.integers(99, size=(T, E, R), dtype=np.int32)
        inputs[route] = {"x": rng.random((T, E, R, 2, 5), np.float32), "more": {"n": numbers}}
    for route in ROUTES[1:]:
        inputs[f"{route}_bytes"] = rng.integers(-9000, 30_000, (T, E, R), np.int32).clip(0)
    options = dict.fromkeys(ROUTES, EXAMPLE) | {"hears": [[1, 2], [0, 2], [0, 1]]}

    pure = net_mjx.Mailboxes(level, R, config, **options)

    def step(state, now):
        state, _ = pure.step(state, **now)
        return state, [pure.read(state, route) for route in ROUTES]

    first = jax.vmap(lambda env_id: pure.init(5, env_id))(np.arange(E))
    _, got = jax.jit(lambda state: jax.lax.scan(jax.vmap(step), state, inputs))(first)
    got = jax.tree.map(np.asarray, got)

    boxes = Mailboxes(level, E, R, "cpu", config, seed=5, **options)
    for t in range(T):
        boxes.step(**jax.tree.map(lambda x, t=t: torch.from_numpy(x[t]), inputs))
        for route, mails in zip(ROUTES, got, strict=True):
            mail, expected = jax.tree.map(lambda x, t=t: x[t], mails), boxes.read(route)
            if route == "peer":  # XLA may fuse the multiply and add that join the two hops
                np.testing.assert_allclose(mail.delay_s, expected.delay_s, rtol=2e-7)
                mail = mail._replace(delay_s=expected.delay_s.numpy())
            jax.tree.map(
                lambda a, b: np.testing.assert_array_equal(a, b.numpy(), strict=True), mail, expected
            )
    assert all(mails.fresh.any() and not mails.fresh.all() for mails in got)
