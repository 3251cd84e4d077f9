"""Brax 0.14's trainers call `jax.device_put_replicated`, which JAX 0.10 removed."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

PMAP_AXIS = "i"  # Brax's


def device_put_replicated(tree: Any, devices: Sequence[Any]) -> Any:
    """One copy per device, along a mesh axis named as in Brax's `pmap`."""
    sharding = jax.sharding.NamedSharding(
        jax.sharding.Mesh(np.array(devices), (PMAP_AXIS,)), jax.P(PMAP_AXIS)
    )
    return jax.tree.map(lambda leaf: jax.device_put(jnp.stack([leaf] * len(devices)), sharding), tree)


if jax.__version_info__ >= (0, 10):
    vars(jax)["device_put_replicated"] = device_put_replicated
