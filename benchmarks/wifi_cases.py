"""Wi-Fi at one access point, beside isaac-net's, which is a mean-field uplink."""

from measure import Report, Run, interleave, stepper

# isort: split
import torch
from module_cases import INPUT_SETS, Traffic

import net_core

SHAPES = {"cuda": (4096, 16), "cpu": (64, 16)}
# The side of the arena, with the access point at a corner, and each robot's bytes in a step and direction.
# In the larger arena some robots are hidden from each other, and all are in range.
LOADS = {"saturated": (20, 60_000), "saturated, far": (35, 30_000), "light": (20, 200)}


def traffic(envs: int, robots: int, device: str, side_m: float, size_bytes: int) -> Traffic:
    generator = torch.Generator().manual_seed(0)
    home = torch.rand(envs, robots, 3, generator=generator) * torch.tensor([side_m, side_m, 0.0])
    moves = torch.rand(INPUT_SETS, envs, robots, 3, generator=generator) * 0.3
    send = torch.ones(envs, robots, dtype=torch.int64, device=device)
    return Traffic([*(home + moves).to(device)], [send] * INPUT_SETS, (size_bytes, size_bytes))


def ours(inputs: Traffic, device: str) -> tuple[Run, net_core.NetModule]:
    config = net_core.NRConfig(downlink=True, msg_sizes=inputs.msg_sizes)
    net = net_core.NetModule("WIFI", *inputs.shape, device, config)

    def step(t: int) -> object:
        poses, send = inputs.at(t)
        return net.step(poses, send, dl_send=send)

    return stepper(step, device), net


def peer(inputs: Traffic, device: str) -> Run:
    """It has no downlink, and no Triton backend."""
    import isaac_net

    config = isaac_net.NRConfig(msg_sizes=tuple(map(float, inputs.msg_sizes)))
    backend = "graph" if device == "cuda" else "reference"
    engine = isaac_net.make_engine("WIFI", *inputs.shape, device, config, backend, seed=0)

    def step(t: int) -> object:
        poses, send = inputs.at(t)
        engine.submit(None, isaac_net.Requests(send))
        return engine.step(None, poses)

    return stepper(step, device)


def run_wifi_cases(report: Report, device: str) -> None:
    """`delivered` is the share of the offered messages, which shows that a load saturates."""
    envs, robots = SHAPES[device]
    for load, (side_m, size_bytes) in LOADS.items():
        inputs = traffic(envs, robots, device, side_m, size_bytes)
        run, net = ours(inputs, device)
        run(40)
        times_ms = interleave({"ours": run, "peer": peer(inputs, device)}, rounds=3, warm_up_s=1.0)
        counts = net.counters()
        delivered, offered, frames = (
            float(counts[x].sum() + counts[f"dl_{x}"].sum()) for x in ("delivered", "offered", "frames")
        )
        row = {"work": "WIFI+downlink", "envs": envs, "robots": robots, "load": load, "ms": times_ms["ours"]}
        row |= {"peer_uplink_ms": times_ms["peer"], "speedup": times_ms["peer"] / times_ms["ours"]}
        report.add(**row, delivered=delivered / offered, frames_per_step=frames / offered * 2 * robots)
