"""Drive one fleet through the warehouse on Wi-Fi and on private 5G, and plot its delays over the floor.

    python examples/wifi_or_5g.py --envs 16 --seconds 240

Each robot sends a camera's frames, and its state at 50 Hz with priority. The maps are of the state's delay.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from net_core import NetModule, NRConfig, StreamConfig, presets

STEP_MS, SPEED_MPS, TILE_M = 100, 2.0, 5
STREAMS = (
    StreamConfig("camera", size_bytes=10_000, rate_hz=10, queue_policy="keep_newest"),
    StreamConfig("state", size_bytes=200, rate_hz=50, priority=0, queue_depth=32, deadline_ms=50),
)
AISLES_M = 3, 12, 21, 30, 39, 48, 57
# Up one aisle and down the next, and back along the wall.
CORNERS_M = np.array(
    [(x_m, y_m) for n, y_m in enumerate(AISLES_M) for x_m in ((5, 115), (115, 5))[n % 2]]
    + [(118, 57), (118, 3), (5, 3)]
)


def drive(envs: int, robots: int, steps: int) -> np.ndarray:
    """[steps, envs, robots, 3]: each robot follows the route from its own random place."""
    along_m = np.concatenate([[0], np.linalg.norm(np.diff(CORNERS_M, axis=0), axis=1).cumsum()])
    first_m = np.random.default_rng(0).uniform(0, along_m[-1], (envs, robots))
    now_m = (first_m + np.arange(steps)[:, None, None] * SPEED_MPS * STEP_MS / 1000) % along_m[-1]
    floor_m = [np.interp(now_m, along_m, axis) for axis in CORNERS_M.T]
    return np.stack([*floor_m, np.ones_like(now_m)], -1).astype(np.float32)


def run(name: str, level: str, config: NRConfig, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each delivered state was captured [N, 2], and its delay in ms [N]."""
    net = NetModule(level, *poses.shape[1:3], "cpu", config, messages=True)
    places_m, delays_ms = [], []
    for now in poses:
        out = net.step(torch.from_numpy(now))
        arrived = out["state/msg_delay_s"].isfinite()
        envs, robots, _ = arrived.nonzero().T.numpy()
        places_m.append(poses[out["state/msg_cap"][arrived].numpy(), envs, robots, :2])
        delays_ms.append(out["state/msg_delay_s"][arrived].numpy() * 1000)
    counts = {key: float(count.sum()) for key, count in net.counters().items()}
    p50_ms, p99_ms, p999_ms = np.quantile(np.concatenate(delays_ms), [0.5, 0.99, 0.999])
    on_time = counts["state/on_time"] / (counts["state/offered"] - counts["state/queued"])
    frames = counts["camera/delivered"] / counts["camera/offered"]
    print(f"{name}: {out['handovers'].sum()} handovers, {frames:.1%} of the camera's frames delivered")
    print(f"  state: p50 {p50_ms:.1f} ms, p99 {p99_ms:.1f} ms, p99.9 {p999_ms:.0f} ms, {on_time:.2%} on time")
    return np.concatenate(places_m), np.concatenate(delays_ms)


def by_tile(places_m: np.ndarray, delays_ms: np.ndarray, share: float) -> np.ndarray:
    """[y, x]: that quantile of the delays in each tile, or NaN where no robot came."""
    tiles_ms, tiles = np.full((60 // TILE_M, 120 // TILE_M), np.nan), (places_m // TILE_M).astype(int)
    for x, y in np.unique(tiles, axis=0):
        tiles_ms[y, x] = np.quantile(delays_ms[(tiles == (x, y)).all(1)], share)
    return tiles_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--envs", type=int, default=2, help="warehouses, each with its own shadowing")
    parser.add_argument("--robots", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=45)
    parser.add_argument("--out", type=Path, default=Path("wifi_or_5g.png"))
    args = parser.parse_args()
    poses = drive(args.envs, args.robots, round(args.seconds * 1000 / STEP_MS))
    networks = {"Wi-Fi 6": ("WIFI", presets.wifi_warehouse), "Private 5G": ("L2", presets.warehouse)}

    figure = Figure(figsize=(11, 5.6), layout="compressed")
    axes = figure.subplots(2, 2, sharex=True, sharey=True)
    for column, (name, (level, preset)) in zip(axes.T, networks.items(), strict=True):
        config = preset(downlink=False, control_step_ms=STEP_MS, streams=STREAMS)
        measured = run(name, level, config, poses)
        for ax, (label, share) in zip(column, {"median": 0.5, "p99": 0.99}.items(), strict=True):
            tiles_ms = by_tile(*measured, share)
            image = ax.imshow(tiles_ms, "magma_r", LogNorm(0.5, 300), origin="lower", extent=(0, 120, 0, 60))
            for box in config.site.channel.obstacles:
                ax.add_patch(Rectangle(box.low_m[:2], *np.subtract(box.high_m, box.low_m)[:2], color="0.6"))
            ax.plot(*np.transpose(config.gnb_centres_m())[:2], "^", color="tab:cyan", mec="k")
            ax.set(title=f"{name}: {label}", xlabel="x (m)", ylabel="y (m)")
            ax.label_outer()
    figure.colorbar(image, ax=axes, label="Delay of the robot's state (ms)")
    figure.savefig(args.out, dpi=90)
    print(f"wrote {args.out}")


if __name__ == "__main__":
    main()
