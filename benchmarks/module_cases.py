"""The network alone, beside isaac-net's, under a light and a saturating load."""

import gc
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from measure import Report, Run, interleave, stepper

# isort: split
import torch

import net_core

CASES = {
    "cuda": {
        "L2-legacy": [(256, 16), (4096, 16), (4096, 100)],
        "L2": [(4096, 16), (4096, 100)],
        "L2+downlink": [(4096, 16)],
    },
    "cpu": {"L2-legacy": [(1, 16), (256, 16)], "L2": [(1, 16), (256, 16)]},
}
INPUT_SETS = 8
LOADS = ("light", "saturated")
LIGHT_BYTES = 200


class Traffic(NamedTuple):
    """Poses and message classes to cycle through, and the classes' sizes."""

    poses: list[torch.Tensor]
    sends: list[torch.Tensor]
    msg_sizes: tuple[int, ...]

    @property
    def shape(self) -> torch.Size:
        return self.sends[0].shape

    def at(self, t: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.poses[t % INPUT_SETS], self.sends[t % INPUT_SETS]


def traffic(envs: int, robots: int, device: str, load: str = "saturated") -> Traffic:
    """Robots wander in an arena with the base station at a corner.

    Under the light load, it is 45 m wide and each sends a small message in every step. Under the other it is
    150 m wide, and each sends nothing, 4,000 B or 30,000 B at random.
    """
    generator, light = torch.Generator().manual_seed(0), load == "light"
    home = (
        torch.rand(envs, robots, 3, generator=generator)
        * torch.tensor([1.0, 1.0, 0.0])
        * (45 if light else 150)
    )
    moves = torch.rand(INPUT_SETS, envs, robots, 3, generator=generator) * 0.3
    sends = torch.randint(int(light), 3, (INPUT_SETS, envs, robots), generator=generator)
    sizes = (LIGHT_BYTES, LIGHT_BYTES) if light else (4000, 30_000)
    return Traffic([*(home + moves).to(device)], [*sends.to(device)], sizes)


def run_of(core: Any, level: str, config: Any, inputs: Traffic, device: str) -> Run:
    """`core` is a checkout's `net_core`."""
    net = core.NetModule(level, *inputs.shape, device, replace(config, msg_sizes=inputs.msg_sizes))

    def step(t: int) -> object:
        poses, send = inputs.at(t)
        return net.step(poses, send, dl_send=send if config.downlink else None)

    return stepper(step, device)


def ours(work: str, inputs: Traffic, device: str) -> Run:
    config = net_core.NRConfig(downlink=work.endswith("+downlink"))
    return run_of(net_core, work.removesuffix("+downlink"), config, inputs, device)


def peer(work: str, inputs: Traffic, device: str, backend: str) -> Run:
    """Its defaults are ours too: 20 MHz and 16 HARQ processes. Only its engine has a downlink."""
    import isaac_net.isaac

    shape, msg_sizes = inputs.shape, tuple(map(float, inputs.msg_sizes))
    if work.endswith("+downlink"):
        engine = isaac_net.make_engine(
            "L2", *shape, device, isaac_net.NRConfig(dl=True, msg_sizes=msg_sizes), backend, seed=0
        )
        sizes = [torch.tensor([0.0, *msg_sizes], device=device)[send] for send in inputs.sends]

        def step(t: int) -> object:
            poses, send = inputs.at(t)
            engine.submit(None, isaac_net.Requests(send))
            engine.add_dl_frames(None, sizes[t % INPUT_SETS])
            return engine.step(None, poses)

    else:
        net = isaac_net.isaac.NetModule(
            work, *shape, device, isaac_net.NRConfig(msg_sizes=msg_sizes), backend, seed=0
        )

        def step(t: int) -> object:
            poses, send = inputs.at(t)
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
        loads = LOADS[work == "L2-legacy" :] if work.removesuffix("+downlink") in levels else ()
        for (envs, robots), load in product(sizes, loads):
            inputs = traffic(envs, robots, device, load)
            builders = {"ours": partial(ours, work, inputs, device)}
            builders |= {name: partial(peer, work, inputs, device, name) for name in peer_backends}
            built = {name: with_peak_bytes(build, device) for name, build in builders.items()}
            times_ms = interleave({name: run for name, (run, _) in built.items()})
            fastest = min(peer_backends, key=times_ms.__getitem__)
            row = {"work": work, "envs": envs, "robots": robots, "load": load, "ms": times_ms["ours"]}
            row |= {"peer_ms": times_ms[fastest], "speedup": times_ms[fastest] / times_ms["ours"]}
            if device == "cuda":
                row["B_per_robot"], row["peer_B_per_robot"] = (
                    built[name][1] // (envs * robots) for name in ("ours", fastest)
                )
            report.add(**row)
            del built
