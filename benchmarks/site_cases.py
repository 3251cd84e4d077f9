"""Several cells: three beside isaac-net's, the presets, and how seven grow with the batch."""

import math
from functools import partial

from measure import Report, Run, interleave, stepper

# isort: split
import isaac_net
from module_cases import Traffic, run_of, traffic, with_peak_bytes

import net_core
from net_core import ChannelConfig, NRConfig, RadioConfig, SiteConfig, presets

SIZES = {  # E × R beside the peer; the E of the presets; the E at which seven cells serve 100 robots
    "cuda": ((1024, 16), 4096, (1024, 4096)),
    "cpu": ((16, 16), 64, (4, 16)),
}
# Its preset simplifies the cell to 5 groups and one HARQ process. The other has its defaults.
PEER_CONFIGS = {
    "preset": partial(isaac_net.core.multicell, 3),
    "defaults": partial(isaac_net.NRConfig, n_cells=3, cell_layout="hex", noise_model="thermal", ul_pc=True),
}


def ring(cells: int, radius_m: float, height_m: float = 0) -> list[tuple[float, float, float]]:
    angles = [math.tau * cell / cells for cell in range(cells)]
    return [(75 + radius_m * math.cos(angle), 75 + radius_m * math.sin(angle), height_m) for angle in angles]


def uplink(positions_m: list[tuple[float, float, float]], model: str) -> NRConfig:
    site = SiteConfig(gnb_positions_m=positions_m, channel=ChannelConfig(model=model), p0_dbm=-80)
    return NRConfig(site=site, radio=RadioConfig(noise_dbm=-101.4))


THREE_CELLS = uplink(ring(3, 100 / math.sqrt(3)), "log-distance")
THREE_CELLS_INF = uplink(ring(3, 100 / math.sqrt(3), 8), "InF-SH")
SEVEN_CELLS = uplink([(75, 75, 8), *ring(6, 55, 8)], "InF-SH")


def ours(config: NRConfig, inputs: Traffic, device: str) -> Run:
    return run_of(net_core, "L2", config, inputs, device)


def peer(name: str, inputs: Traffic, device: str) -> Run:
    """Its Triton backend has no cells."""
    backend = "graph" if device == "cuda" else "reference"
    engine = isaac_net.make_engine("L2", *inputs.shape, device, PEER_CONFIGS[name](), backend, seed=0)

    def step(t: int) -> object:
        poses, send = inputs.at(t)
        engine.submit(None, isaac_net.Requests(send))
        return engine.step(None, poses)

    return stepper(step, device)


def run_site_cases(report: Report, device: str) -> None:
    (envs, robots), preset_envs, growing_envs = SIZES[device]
    inputs = traffic(envs, robots, device)
    configs = {"3 cells": THREE_CELLS, "3 cells, InF-SH": THREE_CELLS_INF}
    runs = {work: ours(config, inputs, device) for work, config in configs.items()}
    times_ms = interleave(runs | {name: peer(name, inputs, device) for name in PEER_CONFIGS})
    peer_ms = {f"peer_{name}_ms": times_ms[name] for name in PEER_CONFIGS}
    for work in configs:
        speedup = min(peer_ms.values()) / times_ms[work]
        report.add(work=work, envs=envs, robots=robots, ms=times_ms[work], **peer_ms, speedup=speedup)

    alone = [("7 cells, InF-SH", SEVEN_CELLS, envs, 100) for envs in growing_envs]
    alone += [(preset.__name__, preset(), preset_envs, 16) for preset in (presets.warehouse, presets.campus)]
    for work, config, envs, robots in alone:
        run, peak_bytes = with_peak_bytes(
            partial(ours, config, traffic(envs, robots, device), device), device
        )
        memory = {"B_per_robot": peak_bytes // (envs * robots)} if peak_bytes else {}
        report.add(work=work, envs=envs, robots=robots, ms=interleave({work: run})[work], **memory)
        del run
