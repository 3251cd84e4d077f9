"""What a client of `net-core serve` adds to a step, on a Unix socket and on loopback."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from measure import Report, interleave, stepper

# isort: split
import numpy as np
import torch

from net_core import NetModule
from net_wire import Client

CASES = [("L0", 64, 16), ("L2-legacy", 64, 16), ("L2-legacy", 1024, 16)]


@contextmanager
def server(*options: str) -> Iterator[str]:
    """A running server's address. It has this process's packages and as many threads."""
    variables = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [sys.executable, "-m", "net_core", "serve", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables) as process:
        try:
            yield process.stdout.readline().removeprefix("Serving on ").strip()
        finally:
            process.terminate()


def step_times_ms(addresses: dict[str, str], level: str, envs: int, robots: int) -> dict[str, float]:
    generator = np.random.default_rng(0)
    poses = (150 * generator.random((envs, robots, 2))).astype(np.float32)
    send = generator.integers(0, 2, (envs, robots), np.int32)
    net, tensors = NetModule(level, envs, robots, "cpu"), (torch.from_numpy(poses), torch.from_numpy(send))
    runs = {"local": stepper(lambda t: net.step(*tensors), "cpu")}
    with ExitStack() as stack:
        for name, address in addresses.items():
            client = stack.enter_context(Client(address, level, envs, robots))
            runs[name] = stepper(lambda t, client=client: client.step(poses, send), "cpu")
        return interleave(runs, rounds=25, window_s=0.03)


def run_serve_cases(report: Report) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        server("--socket", f"{folder}/net.sock") as unix,
        server("--port", "0") as loopback,
    ):
        addresses = {"unix": unix, "loopback": loopback}
        for level, envs, robots in CASES:
            ms = step_times_ms(addresses, level, envs, robots)
            for name in addresses:
                row = {"work": f"serve {level}", "envs": envs, "robots": robots, "transport": name}
                report.add(**row, local_ms=ms["local"], ms=ms[name], added_ms=ms[name] - ms["local"])
