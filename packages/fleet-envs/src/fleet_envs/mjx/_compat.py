"""What Brax 0.14's trainers need of JAX: `jax.device_put_replicated`, which JAX 0.10 removed, and a `pmap`
whose results can be computed with in several processes."""

from collections.abc import Callable, Sequence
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


_pmap = jax.pmap


def pmap(*args: Any, **kwargs: Any) -> Callable[..., Any]:
    """In several processes, JAX 0.9's results claim to be local, but `jnp.mean` of one raises."""
    mapped = _pmap(*args, **kwargs)
    if jax.process_count() == 1:
        return mapped

    def local(array: jax.Array) -> jax.Array:
        shards = [shard.data for shard in array.addressable_shards]
        return jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)

    return lambda *inputs: jax.tree.map(local, mapped(*inputs))


if jax.__version_info__ >= (0, 10):
    vars(jax)["device_put_replicated"] = device_put_replicated
