"""Draws docs/replay.png: `net-core replay --level L1 --plot` of a run with a burst of uplink traffic."""

import tempfile
from pathlib import Path

import torch

from net_core import NetModule, NRConfig
from net_core._tools.cli import main

PICTURE = Path(__file__).parents[1] / "docs" / "replay.png"
ENVS, ROBOTS = 8, 12


def record(path: Path) -> None:
    torch.manual_seed(0)
    config = NRConfig(control_step_ms=20, msg_sizes=(1500,), timeout_ms=400, downlink=True)
    net, poses = NetModule("L2", ENVS, ROBOTS, "cpu", config), torch.rand(ENVS, ROBOTS, 2) * 60
    with net.record(path):
        for t in range(600):
            send = torch.rand(ENVS, ROBOTS) < (0.9 if 200 <= t < 350 else 0.15)
            net.step(poses, send.int(), dl_send_bytes=torch.full((ENVS, ROBOTS), 500))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(path := Path(folder) / "burst.rec")
        main(["replay", str(path), "--level", "L1", "--plot", str(PICTURE)])
