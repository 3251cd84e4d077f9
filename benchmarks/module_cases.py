"""The network alone, beside isaac-net's, with random sends from robots that wander in a 150 m arena."""

import gc
from collections.abc import Callable
from functools import partial

from measure import Report, Run, interleave, stepper

# isort: split
import torch

from net_core import NetModule, NRConfig

CASES = {
    "cuda": {
        "L2-legacy": [(256, 16), (4096, 16), (4096, 100)],
        "L2": [(4096, 16), (4096, 100)],
        "L2+downlink": [(4096, 16)],
    },
    "cpu": {"L2-legacy": [(1, 16), (256, 16)], "L2": [(1, 16), (256, 16)]},
}
INPUT_SETS = 8
LIGHT_BYTES = 200
Traffic = list[tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]]


def traffic(envs: int, robots: int, device: str, load: str = "saturated") -> Traffic:
    """Poses, message classes and sizes to cycle through. A light load is a small message in every step."""
    generator = torch.Generator().manual_seed(0)
    home = torch.rand(envs, robots, 3, generator=generator) * torch.tensor([150.0, 150.0, 0.0])
    moves = torch.rand(INPUT_SETS, envs, robots, 3, generator=generator) * 0.3
    sends = torch.randint(0, 3, (INPUT_SETS, envs, robots), generator=generator).to(device)
    sizes = torch.full((envs, robots), LIGHT_BYTES, device=device) if load == "light" else None
    return [(poses, send, sizes) for poses, send in zip((home + moves).to(device), sends, strict=True)]


def run_of(net: NetModule, inputs: Traffic) -> Run:
    def step(t: int) -> object:
        poses, send, sizes = inputs[t % INPUT_SETS]
        if net.config.downlink:
            return net.step(poses, send, send_bytes=sizes, dl_send=send, dl_send_bytes=sizes)
        return net.step(poses, send, send_bytes=sizes)

    return stepper(step, net.device.type)


def ours(work: str, inputs: Traffic, device: str) -> Run:
    level, downlink = work.removesuffix("+downlink"), work.endswith("+downlink")
    return run_of(NetModule(level, *inputs[0][1].shape, device, NRConfig(downlink=downlink)), inputs)


def peer(work: str, inputs: Traffic, device: str, backend: str) -> Run:
    """Its defaults are ours too: 20 MHz, 13 groups, 16 HARQ processes. Only its engine has a downlink."""
    import isaac_net.isaac

    shape = inputs[0][1].shape
    if work.endswith("+downlink"):
        engine = isaac_net.make_engine("L2", *shape, device, isaac_net.NRConfig(dl=True), backend, seed=0)
        sizes = [torch.tensor([0.0, 4000.0, 30000.0], device=device)[send] for _, send, _ in inputs]

        def step(t: int) -> object:
            poses, send, _ = inputs[t % INPUT_SETS]
            engine.submit(None, isaac_net.Requests(send))
            engine.add_dl_frames(None, sizes[t % INPUT_SETS])
            return engine.step(None, poses)

    else:
        net = isaac_net.isaac.NetModule(work, *shape, device, isaac_net.NRConfig(), backend, seed=0)

        def step(t: int) -> object:
            poses, send, _ = inputs[t % INPUT_SETS]
            net.submit(None, isaac_net.isaac.TrafficRequest(send))
            return net.step(None, poses), net.obs()

    return stepper(step, device)


def with_peak_bytes(build: Callable[[], Run], device: str) -> tuple[Run, int]:
    """The contender, and on a GPU the most memory that building and stepping it took."""
    if device != "cuda":
        return build(), 0
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run = build()
    run(3)
    return run, torch.cuda.max_memory_allocated() - before


def run_module_cases(report: Report, device: str, levels: list[str]) -> None:
    for work, sizes in CASES[device].items():
        peer_backends = ["triton"] if device == "cuda" else ["reference", *["eager"] * (work == "L2-legacy")]
        for envs, robots in sizes if work.removesuffix("+downlink") in levels else []:
            inputs = traffic(envs, robots, device)
            builders = {"ours": partial(ours, work, inputs, device)}
            builders |= {name: partial(peer, work, inputs, device, name) for name in peer_backends}
            built = {name: with_peak_bytes(build, device) for name, build in builders.items()}
            times_ms = interleave({name: run for name, (run, _) in built.items()})
            fastest = min(peer_backends, key=times_ms.__getitem__)
            row = {"work": work, "envs": envs, "robots": robots, "ms": times_ms["ours"]}
            row |= {"peer_ms": times_ms[fastest], "speedup": times_ms[fastest] / times_ms["ours"]}
            if device == "cuda":
                row["B_per_robot"], row["peer_B_per_robot"] = (
                    built[name][1] // (envs * robots) for name in ("ours", fastest)
                )
            report.add(**row)
            del built
