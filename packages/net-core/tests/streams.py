"""What the tests of streams and of the edge share."""

import torch

from net_core import NetModule


def run(level, config, steps, envs=4, robots=4, snr_db=25.0, seed=0, **inputs):
    """The module, and each output over the steps, [T, E, R, ...]."""
    net = NetModule(level, envs, robots, "cpu", config, messages=True, seed=seed)
    snr_db = torch.as_tensor(snr_db).expand(envs, robots).contiguous()
    outputs = [net.step(None, snr_db=snr_db, **inputs) for _ in range(steps)]
    return net, {name: torch.stack([out[name] for out in outputs]) for name in outputs[0]}


def delays_ms(outputs, name):
    delays_s = outputs[f"{name}/msg_delay_s"]
    return delays_s[~delays_s.isnan()].double() * 1000


def arrivals(outputs, name, config, env=0):
    """Sorted (capture in us, robot, delay in us) of one environment's delivered messages."""
    steps, offsets_s, delays_s = (outputs[f"{name}/msg_{x}"][:, env] for x in ("cap", "offset_s", "delay_s"))
    arrived = ~delays_s.isnan()
    captures_us = (steps.double() * config.control_step_ms * 1000 + offsets_s.double() * 1e6)[arrived]
    columns = (
        captures_us.round().long(),
        arrived.nonzero()[:, 1],
        (delays_s[arrived].double() * 1e6).round().long(),
    )
    return sorted(zip(*(column.tolist() for column in columns), strict=True))
