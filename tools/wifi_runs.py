"""The runs in which WIFI is compared with ns-3, and what is measured in each."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

REFERENCE = Path(__file__).parent / "data" / "wifi_ns3.csv"
STEP_MS, QUEUE_DEPTH, TIMEOUT_MS = 10, 32, 2000
VOICE, VIDEO, BEST_EFFORT, BACKGROUND = range(4)
QUANTILES = {"p50_ms": 50, "p95_ms": 95, "p99_ms": 99}


@dataclass(frozen=True)
class Flow:
    """Each robot's stream. Arrivals are Poisson, unless all robots send `together`, at a step's start."""

    direction: str
    size_bytes: int
    rate_hz: float
    priority: int = BEST_EFFORT
    together: bool = False
    saturated: bool = False

    @property
    def name(self) -> str:
        return f"{self.direction}{self.priority}"

    @property
    def period_steps(self) -> int:
        return round(1000 / self.rate_hz / STEP_MS)


@dataclass(frozen=True)
class Run:
    """Robots stand evenly on a circle around the access point. `mcs=None` adapts the rate."""

    group: str
    name: str
    robots: int
    flows: tuple[Flow, ...]
    seconds: float  # after the warm-up
    standard: str = "ax"
    bandwidth_mhz: int = 20
    spatial_streams: int = 1
    mcs: int | None = 7
    rts: bool = False
    distance_m: float = 5

    @property
    def warm_up_s(self) -> float:
        return 1.0 if any(flow.saturated for flow in self.flows) else 0.2

    @property
    def steps(self) -> int:
        return round((self.warm_up_s + self.seconds) * 1000 / STEP_MS)

    @property
    def poses(self) -> np.ndarray:
        """[R, 3] in m, from the access point."""
        angles = 2 * np.pi * np.arange(self.robots) / self.robots
        return self.distance_m * np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)


def measure(flow: Flow, delays_ms: np.ndarray, seconds: float) -> dict[str, float]:
    """From the delays of the messages that arrived in the `seconds` after the warm-up."""
    quantiles = np.percentile(delays_ms, list(QUANTILES.values())) if len(delays_ms) else [math.nan] * 3
    mbps = len(delays_ms) * flow.size_bytes * 8 / seconds / 1e6
    return {"delivered": len(delays_ms), "mbps": mbps, **dict(zip(QUANTILES, quantiles, strict=True))}


def _flows(way: str, robots: int, size_bytes: int, total_hz: float, **options: bool) -> tuple[Flow, ...]:
    """`total_hz` messages a second, shared among the robots and the directions."""
    directions = ("uplink", "downlink") if way == "both" else (f"{way}link",)
    rate_hz = total_hz / robots / len(directions)
    return tuple(Flow(direction, size_bytes, rate_hz, **options) for direction in directions)


def _loaded() -> list[Run]:
    runs = []
    for group, rates_hz in (("light", (800, 600, 60)), ("heavy", (4000, 3500, 190))):
        for size_bytes, total_hz in zip((200, 1400, 30_000), rates_hz, strict=True):
            for robots in (1, 4, 16, 32):
                hz = min(total_hz, 2000 * robots)  # a step's messages must fit the queue
                messages = (1000 if robots > 4 else 2000) * (1 if size_bytes > 1400 else 3)
                for way in ("up", "down", "both"):
                    name, flows = f"{group}-{way}-{robots}x{size_bytes}", _flows(way, robots, size_bytes, hz)
                    runs.append(Run(group, name, robots, flows, round(messages / hz, 1)))
    return runs


def _saturated() -> list[Run]:
    runs = []
    for way, robots, size_bytes, seconds in (
        *(("up", robots, 30_000, seconds) for robots, seconds in ((1, 2), (2, 8), (4, 12))),
        *(("up", robots, 4200, 14) for robots in (8, 16, 32)),
        *(("up", robots, 1400, 6) for robots in (8, 16)),
        ("up", 16, 200, 2),
        *(("down", robots, size_bytes, 2) for robots, size_bytes in ((1, 30_000), (4, 30_000), (32, 4200))),
        ("both", 1, 30_000, 8),
        ("both", 4, 4200, 12),
        ("both", 16, 4200, 12),
    ):
        total_hz = min(200e6 / 8 / size_bytes, 3000 * robots)
        flows = _flows(way, robots, size_bytes, total_hz, saturated=True)
        runs.append(Run("saturated", f"saturated-{way}-{robots}x{size_bytes}", robots, flows, seconds))
    return runs


def _together() -> list[Run]:
    runs = []
    for way, robots, size_bytes, rate_hz, seconds in (
        ("up", 4, 200, 50, 10),
        ("up", 16, 200, 50, 3),
        ("up", 32, 200, 50, 2),
        ("up", 4, 30_000, 25, 12),
        ("up", 16, 30_000, 10, 6),
        ("up", 32, 4200, 10, 4),
        ("down", 16, 1400, 50, 2),
        ("both", 4, 1400, 50, 8),
        ("both", 16, 4200, 20, 4),
    ):
        flows = _flows(way, robots, size_bytes, rate_hz * robots * (1 + (way == "both")), together=True)
        runs.append(Run("together", f"together-{way}-{robots}x{size_bytes}", robots, flows, seconds))
    return runs


def _classes() -> list[Run]:
    runs = []
    for robots in (4, 16):
        camera = Flow("uplink", 30_000, 140 / robots)
        bulk = Flow("uplink", 4200, 6000 / robots, saturated=True)
        for name, flows in {
            "voice-camera": (Flow("uplink", 200, 400 / robots, VOICE), camera),
            "voice-bulk": (Flow("uplink", 200, 400 / robots, VOICE), bulk),
            "voice-down-camera": (Flow("downlink", 200, 400 / robots, VOICE), camera),
            "video-camera": (Flow("uplink", 8400, 200 / robots, VIDEO), camera),
            "background-camera": (Flow("uplink", 1400, 300 / robots, BACKGROUND), camera),
        }.items():
            runs.append(Run("two classes", f"{name}-{robots}", robots, flows, 6))
    return runs


def _hidden() -> list[Run]:
    """70 m apart, two robots hear each other at -86 dBm, under the -82 dBm at which they would defer."""
    runs = []
    for rts in (False, True):
        for load, size_bytes, total_hz, seconds in (
            ("light", 1400, 200, 20),
            ("heavy", 1400, 700, 10),
            ("large", 30_000, 20, 60),
            ("saturated", 4200, 2000, 30),
        ):
            flows = _flows("up", 2, size_bytes, total_hz, saturated=load == "saturated")
            name = f"hidden-{load}{'-rts' * rts}"
            runs.append(Run("hidden pair", name, 2, flows, seconds, mcs=3, rts=rts, distance_m=35))
    return runs


def _radios() -> list[Run]:
    runs = []
    for name, rate_mbps, seconds, radio in (
        ("ac20", 65, 8, {"standard": "ac"}),
        ("ac80x2", 585, 1.5, {"standard": "ac", "bandwidth_mhz": 80, "spatial_streams": 2}),
        ("ax40", 172, 5, {"bandwidth_mhz": 40}),
        ("ax160x2", 1441, 1, {"bandwidth_mhz": 160, "spatial_streams": 2}),
        ("rts", 86, 4, {"rts": True}),
        ("adapted-5m", 143, 6, {"mcs": None}),
        ("adapted-20m", 86, 8, {"mcs": None, "distance_m": 20}),
    ):
        for load, share in (("heavy", 0.4), ("saturated", 2)):
            flows = _flows("up", 4, 30_000, share * rate_mbps * 1e6 / 8 / 30_000, saturated=share > 1)
            runs.append(Run("other radios", f"{name}-{load}", 4, flows, seconds, **radio))
    return runs


RUNS = {run.name: run for run in _loaded() + _saturated() + _together() + _classes() + _hidden() + _radios()}
