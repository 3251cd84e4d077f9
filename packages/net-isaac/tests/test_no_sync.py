"""The layer's own code adds no host sync to a step or a reset."""

import inspect

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from net_isaac import NetModule, NRConfig, SceneNetwork
from net_isaac._network import local_poses

E, R = 5, 3
LEVELS = ["off", "ORACLE", "L0", "L2-legacy"]


def make_cycle(level, device):
    """A function that runs every tensor operation of the mixin and the terms, and returns what they see."""
    module = NetModule(level, E, R, device, NRConfig(downlink=True), messages=True, check=False)
    net = SceneNetwork(module, uplink_bytes=2000, downlink_period_steps=2)
    value = torch.arange(E * R * 3.0, device=device).view(E, R, 3)
    world_m, origins_m = [4 * value[:, :2], 4 * value[:, 2]], value[:, 0]
    channels = [
        net.channel("uplink", value),
        net.channel("uplink", value, robots=1),
        net.channel("downlink", value, hold=False),
    ]
    ids = torch.tensor([3, 0], device=device)
    resets = [ids, ids.int(), ids[:0], slice(1, 3), slice(None), None]
    ranges = {"noise_dbm": (-95, -85), "gnb_position_m": ((0, 9), 0, 6), "tx_power_dbm": value[:, 0, 0]}
    ranges = {} if level == "off" else ranges

    def cycle():
        rows = []
        for env_ids in resets:
            for t in range(3):
                rows += [channel(value + t) for channel in channels]
                net.step(local_poses(world_m, origins_m))
                rows.append(net.output("feats").reshape(E, -1).float())
            module.randomize(env_ids, **ranges)
            net.reset(env_ids)
        net.reset(seed=5)
        return rows

    cycle()  # the first launch loads the kernel
    return cycle


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("level", LEVELS)
def test_no_sync_on_a_gpu_and_the_same_bits_as_on_the_cpu(level, assert_same):
    cycle = make_cycle(level, "cuda")
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        rows = cycle()
        with pytest.raises(RuntimeError, match="synchronizing"):
            rows[0].sum().item()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same([row.cpu() for row in rows], make_cycle(level, "cpu")())


class HostTraffic(TorchDispatchMode):
    """Lists what would sync on a GPU. The kernel is left out, and the check of indices on the CPU."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        by_mask = name in ("index", "index_put_") and any(
            x is not None and x.dtype is torch.bool for x in args[1]
        )
        by_value = name in ("_local_scalar_dense", "nonzero", "masked_select", "equal", "lift_fresh")
        if (by_mask or by_value) and not any(f.function in ("env_mask", "launch") for f in inspect.stack(0)):
            self.found.append(name)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("level", LEVELS)
def test_no_operation_needs_the_host(level):
    cycle = make_cycle(level, "cpu")
    with HostTraffic() as traffic:
        cycle()[0].sum().item()
    assert traffic.found == ["_local_scalar_dense"]  # that of the line above
