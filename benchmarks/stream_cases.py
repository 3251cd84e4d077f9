"""Three streams and an edge server, beside the same bytes as one message a step in each direction."""

from dataclasses import replace
from functools import partial

from measure import Report, Run, interleave, stepper

# isort: split
import torch
from module_cases import Traffic, traffic, with_peak_bytes

from net_core import EdgeConfig, NetModule, NRConfig, StreamConfig

SIZES = {"cuda": (4096, 16), "cpu": (64, 16)}
FRAME_BYTES = {"busy": 2000, "overloaded": 60_000}
FRAME_HZ, JOINT_HZ, JOINT_BYTES, COMMAND_BYTES = 15, 100, 200, 1000


def offloading(frame_bytes: int) -> NRConfig:
    streams = (
        StreamConfig("camera", size_bytes=frame_bytes, rate_hz=FRAME_HZ, queue_policy="keep_newest"),
        StreamConfig("joints", size_bytes=JOINT_BYTES, rate_hz=JOINT_HZ, priority=0, deadline_ms=20),
        StreamConfig("commands", direction="downlink", size_bytes=COMMAND_BYTES),
    )
    edge = EdgeConfig(request="camera", reply="commands", latency_ms=20, batch_size=8)
    return NRConfig(streams=streams, edge=edge)


def run_of(config: NRConfig, inputs: Traffic, device: str, **sizes_bytes: int) -> Run:
    net = NetModule("L2", *inputs.shape, device, config)
    sizes = {
        name: torch.full(inputs.shape, x, dtype=torch.int32, device=device) for name, x in sizes_bytes.items()
    }
    return stepper(lambda t: net.step(inputs.at(t)[0], **sizes), device)


def run_stream_cases(report: Report, device: str) -> None:
    """The robots stay within 45 m, and the size of their frames sets the load."""
    envs, robots = SIZES[device]
    inputs, step_s = traffic(envs, robots, device, "light"), NRConfig.control_step_ms / 1000
    for load, frame_bytes in FRAME_BYTES.items():
        same = {
            "send_bytes": round((frame_bytes * FRAME_HZ + JOINT_BYTES * JOINT_HZ) * step_s),
            "dl_send_bytes": round(COMMAND_BYTES * FRAME_HZ * step_s),
        }
        plain, plain_bytes = with_peak_bytes(
            partial(run_of, NRConfig(downlink=True), inputs, device, **same), device
        )
        configs = offloading(frame_bytes), replace(offloading(frame_bytes), edge=None)
        (streams, all_bytes), (_, streams_bytes) = (
            with_peak_bytes(partial(run_of, config, inputs, device), device) for config in configs
        )
        plain_ms, ms = interleave({"plain": plain, "streams": streams}).values()
        row = {"work": "3 streams, edge", "envs": envs, "robots": robots, "load": load, "ms": ms}
        row |= {"plain_ms": plain_ms, "ratio": ms / plain_ms}
        if device == "cuda":
            row["B_per_stream"] = (streams_bytes - plain_bytes) // (3 * envs * robots)
            row["B_for_edge"] = (all_bytes - streams_bytes) // (envs * robots)
        report.add(**row)
        del plain, streams, _
