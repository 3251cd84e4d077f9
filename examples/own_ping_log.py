"""Run a fleet on your own ping log, and see what a log-normal fit of it would miss.

    ping -D -i 0.05 -c 6000 SERVER > ping.log
    python examples/own_ping_log.py ping.log

Without a file it takes synthetic_ping.log, whose numbers are made up.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from net_core import DelayConfig, NetModule, NRConfig, Trace

ENVS, ROBOTS, STEPS, STEP_MS = 32, 8, 500, 20


def run(level: str, config: NRConfig) -> dict[str, float]:
    """Every robot sends in every step."""
    net = NetModule(level, ENVS, ROBOTS, "cpu", config, seed=0, messages=True)
    poses, send = torch.zeros(ENVS, ROBOTS, 3), torch.ones(ENVS, ROBOTS, dtype=torch.int32)
    delays_s, ages_s = [], []
    for _ in range(STEPS):
        out = net.step(poses, send)
        delays_s.append(out["msg_delay_s"][out["msg_delay_s"].isfinite()])
        ages_s.append(out["aoi_s"].clone())
    p50_ms, p99_ms = np.quantile(torch.cat(delays_s).numpy() * 1000, [0.5, 0.99])
    counts = net.counters()
    return {
        "delay p50 (ms)": p50_ms,
        "delay p99 (ms)": p99_ms,
        "lost (%)": float(100 * counts["lost"].sum() / counts["offered"].sum()),
        "age p99.9 (ms)": np.quantile(torch.stack(ages_s).numpy() * 1000, 0.999),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", nargs="?", type=Path, default=Path(__file__).with_name("synthetic_ping.log"))
    parser.add_argument("--interval-s", type=float, help="ping's -i, for a log without timestamps")
    args = parser.parse_args()
    trace = Trace.load(args.log, interval_s=args.interval_s)

    replied = np.isfinite(trace.delay_ms)
    logs = np.log(trace.delay_ms[replied].clip(min=0.001))
    fit = DelayConfig(median_ms=np.exp(logs.mean()), log_sigma=logs.std(), loss=1 - replied.mean())
    shared = {"control_step_ms": STEP_MS, "msg_sizes": (200,), "queue_depth": 64}
    replayed, fitted = run("TRACE", NRConfig(trace=trace, **shared)), run("L0", NRConfig(delay=fit, **shared))

    print(f"{args.log.name}: {len(replied):,} probes in {trace.interval_s.sum():.0f} s, one way")
    print(f"{'':16}{'TRACE':>10}{'L0, fitted':>12}")
    for name, value in replayed.items():
        print(f"{name:16}{value:10.1f}{fitted[name]:12.1f}")


if __name__ == "__main__":
    main()
