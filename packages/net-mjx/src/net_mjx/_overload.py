"""Tries a wrapper's load before training, since a compiled step cannot warn without a host sync."""

import math
import warnings

import jax
import jax.numpy as jnp

from net_mjx._bridge import Arrays
from net_mjx._network import Network

_TRIAL_S, _TRIAL_STEPS, _EPISODES = 5.0, 50, 8
_LIGHT_MBPS = 1.0  # for the whole cell; a lighter load is not worth a trial
_SIDES = (("", "uplink", "obs_bytes"), ("dl_", "downlink", "action_bytes"))


def warn_if_overloaded(net: Network, poses: jax.Array, sizes: Arrays) -> None:
    """Warn if under half as many of robot 0's messages arrive as would if each had one byte.

    Args:
        net: With `messages=True` and a downlink.
        poses: [R, 3].
        sizes: `send_bytes` and `dl_send_bytes`, each [R].
    """
    step_s = net.config.control_step_ms / 1000
    if max(sum(size.tolist()) for size in sizes.values()) * 8e-6 / step_s < _LIGHT_MBPS:
        return
    steps = max(_TRIAL_STEPS, math.ceil(_TRIAL_S / step_s))

    def arrivals(sizes: Arrays, env_id: jax.Array) -> jax.Array:
        def step(state: Arrays, _: None) -> tuple[Arrays, jax.Array]:
            state, outputs = net.step(state, poses, **sizes)
            return state, jnp.stack([(outputs[f"{side[0]}msg_delay_s"][0] >= 0).sum() for side in _SIDES])

        return jax.lax.scan(step, net.init(0, env_id), length=steps)[1].sum(0)

    trial = jax.jit(lambda sizes: jax.vmap(arrivals, (None, 0))(sizes, jnp.arange(_EPISODES)).mean(0) / steps)
    shares, best = (trial(given).tolist() for given in (sizes, jax.tree.map(jnp.sign, sizes)))
    least = 0.05 if net.config.queue_policy == "keep_newest" else 0.5  # which drops messages by design
    findings = []
    for (prefix, direction, name), share, best_share in zip(_SIDES, shares, best, strict=True):
        if share < least * best_share:
            size_bytes = int(sizes[f"{prefix}send_bytes"][0])
            offered_mbps = 8e-6 * size_bytes / step_s
            findings.append(
                f"The {direction} is overloaded: {name}={size_bytes:,} in every step offers "
                f"{offered_mbps:.3g} Mbit/s, and in a trial it carried {offered_mbps * share:.3g} Mbit/s in "
                "whole messages. "
            )
    if findings:
        warnings.warn(
            f"{''.join(findings)}To get more through, set obs_bytes and action_bytes to the sizes after "
            "compression, lengthen the control period, lower other_robots or distance_m, or widen the "
            "config's carrier. NRConfig(queue_policy='keep_newest') spends the link on fresh messages only",
            stacklevel=3,
        )
