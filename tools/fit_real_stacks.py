"""Fits `presets.oai()`, `srsran()` and `factory()` to the lone UEs of real_stack.csv. Takes a few minutes.

Two settings of the MAC are tried on a grid. For each pair, each direction takes the latency that makes its
worst error in the median smallest. The pair with the smallest such error wins, and where that leaves several,
as one median does, the 95th percentile decides, and then the order of the grid.
"""

from dataclasses import replace
from itertools import groupby, product

import numpy as np
from replay import StackRun, replay_real_stack

from net_core import StackConfig, presets

GRIDS = {
    "oai": {"request_delay_ms": (7.5, 10, 12.5, 15), "request_grant_bytes": (128, 256, 450, 1024)},
    "srsran": {"request_period_ms": (10, 20, 40), "request_grant_bytes": (256, 512, 1024)},
    "factory": {"configured_grant_period_ms": (2.5, 5), "configured_grant_bytes": (256, 128)},
}
LATENCIES_MS = np.arange(101) / 10
TIE = 0.01  # errors under this count as equal


def delayed(runs: list[StackRun], latency_ms: float) -> list[StackRun]:
    return [
        run._replace(ours_ms=run.ours_ms + latency_ms, p95_ms=(run.p95_ms[0] + latency_ms, run.p95_ms[1]))
        for run in runs
    ]


def worst_error(runs: list[StackRun]) -> float:
    return max(abs(run.error) for run in runs)


def trial(preset: str, settings: dict[str, float]) -> tuple[tuple[float, float], dict[str, float]]:
    """The cost of these settings, and the latency that goes with them in each direction."""
    config = getattr(presets, preset)()
    stack = StackConfig(latency_ms=0, **{"dl_latency_ms": 0} if config.downlink else {})
    runs, latencies_ms = [], {}
    undelayed = replay_real_stack(preset, mac=replace(config.mac, **settings), stack=stack)
    for direction, group in groupby(undelayed, lambda run: run.direction):
        own = list(group)
        latencies_ms[direction] = float(
            LATENCIES_MS[np.argmin([worst_error(delayed(own, ms)) for ms in LATENCIES_MS])]
        )
        runs += delayed(own, latencies_ms[direction])
    tail_error = float(np.mean([abs(run.p95_ms[0] / run.p95_ms[1] - 1) for run in runs]))
    return (round(max(worst_error(runs), TIE), 3), round(tail_error, 3)), latencies_ms


def main() -> None:
    for preset, grid in GRIDS.items():
        trials = []
        for values in product(*grid.values()):
            settings = dict(zip(grid, values, strict=True))
            trials.append((*trial(preset, settings), settings))
            print(preset, *trials[-1], flush=True)
        _, latencies_ms, settings = min(trials, key=lambda result: result[0])
        print(f"fitted {preset}: {settings}, latencies in ms {latencies_ms}")


if __name__ == "__main__":
    main()
