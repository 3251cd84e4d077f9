"""A fleet with streams of every kind and a busy edge server. Tests share it, and so its compiled kernels."""

from dataclasses import replace

import torch

from net_core import DelayConfig, EdgeConfig, NRConfig, StreamConfig

E, R, STEP_S = 4, 3, 0.02
POSES = torch.full((E, R, 2), 25.0)
STREAMS = (
    StreamConfig("camera", size_bytes=9000, rate_hz=35, queue_depth=3, queue_policy="keep_newest"),
    StreamConfig(
        "joints", size_bytes=16, rate_hz=130, arrivals="poisson", priority=0, queue_depth=5, timeout_ms=60
    ),
    StreamConfig("alarms", size_bytes=4000, queue_depth=2),
    StreamConfig("commands", direction="downlink", size_bytes=16, queue_depth=2),
)
NAMES = [stream.name for stream in STREAMS]
EDGE = EdgeConfig(request="camera", reply="commands", latency_ms=25, batch_size=2, queue_depth=2)
CONFIG = NRConfig(control_step_ms=1000 * STEP_S, streams=STREAMS, edge=EDGE)
LOSSY = replace(CONFIG, delay=DelayConfig(median_ms=25, log_sigma=1, loss=0.2))
RANGES = {"camera/rate_hz": (20, 45), "alarms/size_bytes": 900, "edge/latency_ms": torch.arange(10.0, 10 + E)}


def told(t):
    """`streams` for step t, in each of its forms by turns."""
    sizes = torch.randint(-2000, 6000, (E, R), generator=torch.Generator().manual_seed(t)).clamp(min=0)
    forms = {"alarms": sizes}, {"alarms": sizes > 0, "joints": 40}, {"alarms": True, "camera": False}, {}
    return forms[t % len(forms)]
