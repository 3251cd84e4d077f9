"""Write examples/synthetic_ping.log: made-up round trips, in the format of Linux's `ping -D -i 0.05`."""

from pathlib import Path

import numpy as np

PATH = Path(__file__).parents[1] / "examples" / "synthetic_ping.log"
INTERVAL_S = 0.05


def round_trips_ms(probes: int, seed: int) -> np.ndarray:
    """A wandering delay with busy spells, and NaN in spells of loss."""
    rng = np.random.default_rng(seed)
    values, level, busy, down = np.empty(probes), 0.0, False, False
    for probe in range(probes):
        level = 0.8 * level + 0.6 * rng.normal()
        busy, down = rng.random() < (0.9 if busy else 0.006), rng.random() < (0.75 if down else 0.007)
        delay_ms = 14 * np.exp(0.3 * level) + busy * rng.uniform(70, 200)
        values[probe] = np.nan if down and 0 < probe < probes - 1 else round(delay_ms, 1)
    return values


def log(delays_ms: np.ndarray) -> str:
    """Replies stand in the order in which they come."""
    replies = sorted(
        (1.7e9 + probe * INTERVAL_S + delay_ms / 1000, (probe + 1) % 2**16, delay_ms)
        for probe, delay_ms in enumerate(delays_ms)
        if np.isfinite(delay_ms)
    )
    lines = [
        "# SYNTHETIC: no network was measured. tools/synthetic_ping.py made these numbers up.",
        "PING 192.0.2.1 (192.0.2.1) 56(84) bytes of data.",
        *("[{:.6f}] 64 bytes from 192.0.2.1: icmp_seq={} ttl=64 time={:g} ms".format(*x) for x in replies),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PATH.write_text(log(round_trips_ms(1200, seed=0)), encoding="utf-8")
