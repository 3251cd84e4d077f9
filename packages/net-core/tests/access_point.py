"""Runs of WIFI for its tests. Configs that differ only in numbers share a kernel."""

from typing import NamedTuple

import torch

from net_core import NetModule, NRConfig, WifiConfig

HIDDEN_M = [[35.0, 0.0], [-35.0, 0.0]]  # both at -77 dBm at the access point, and at -86 dBm at each other
IN_SIGHT_M = [[35.0, 0.0], [0.0, 35.0]]


class Result(NamedTuple):
    """`delays_us` has those of the delivered messages by their stream's prefix, and `counts` is [E, R]."""

    delays_us: dict[str, torch.Tensor]
    counts: dict[str, torch.Tensor]
    seconds: float
    last: dict[str, torch.Tensor]

    def total(self, name):
        """In each environment, on average."""
        return self.counts[name].sum(1).float().mean().item()

    def mbps(self, prefix=""):
        """Of full packets."""
        return (
            (self.total(f"{prefix}packets") - self.total(f"{prefix}packet_errors"))
            * 1400
            * 8e-6
            / self.seconds
        )


def wifi(timeout_ms=2000, **settings):
    """MCS 7 and no beacons, unless told otherwise."""
    settings = {"mcs": 7, "beacon_interval_ms": None} | settings
    return NRConfig(downlink=True, timeout_ms=timeout_ms, wifi=WifiConfig(**settings))


def run(config, robots=1, up=0, down=0, steps=10, envs=8, snr_db=50.0, streams=None):
    """`robots` is a number at `snr_db`, or their positions, or a function from the step to those."""
    place = robots if callable(robots) else lambda _: robots
    shape = envs, robots if isinstance(robots, int) else len(place(0))
    net, seen = NetModule("WIFI", *shape, "cpu", config, messages=True), {}

    def filled(value, dtype):
        return torch.tensor(value, dtype=dtype).expand(shape)

    sends = {"send_bytes": filled(up, torch.int32)}
    sends |= {"dl_send_bytes": filled(down, torch.int32)} if config.downlink else {}
    sends |= {"streams": {name: filled(x, torch.int32) for name, x in streams.items()}} if streams else {}
    for step in range(steps):
        if isinstance(robots, int):
            out = net.step(None, snr_db=filled(snr_db, torch.float32), **sends)
        else:
            out = net.step(torch.tensor(place(step)).expand(*shape, -1), **sends)
        for name, delays_s in out.items():
            if name.endswith("msg_delay_s"):
                seen.setdefault(name.removesuffix("msg_delay_s"), []).append(delays_s[delays_s >= 0])
    delays_us = {prefix: (torch.cat(parts).double() * 1e6).round() for prefix, parts in seen.items()}
    return Result(delays_us, net.counters(), steps * config.control_step_ms / 1000, out)
