"""For users of Brax 0.14's own trainers, which call a function that JAX 0.10 removed."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def device_put_replicated(tree: Any, devices: Sequence[Any]) -> Any:
    """One copy per device, along a mesh axis named as in Brax's `pmap`."""
    sharding = jax.sharding.NamedSharding(jax.sharding.Mesh(np.array(devices), ("i",)), jax.P("i"))
    return jax.tree.map(lambda leaf: jax.device_put(jnp.stack([leaf] * len(devices)), sharding), tree)


if jax.__version_info__ >= (0, 10):
    vars(jax)["device_put_replicated"] = device_put_replicated
