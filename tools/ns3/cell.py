"""Builds cell.cc against the ns-3 wheel, and drives it over pipes."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).with_suffix(".cc")
BUILD = Path(__file__).parents[2] / "build" / "ns3"
MODULES = "core", "network", "internet", "mobility", "propagation", "wifi", "traffic-control"
ACCESS_POINT = -1


class Fate(IntEnum):
    DELIVERED, REFUSED, EXPIRED, LOST, REPLACED = range(5)


class Queue(NamedTuple):
    """What ns-3 needs to know of a stream."""

    downlink: bool
    priority: int
    depth: int
    keep_newest: bool
    timeout_ns: int


class Ns3Error(RuntimeError):
    """ns-3's process has ended."""


@cache
def program() -> Path:
    """The scenario, compiled once for each version of its source and each place of the wheel."""
    wheel = Path(str(distribution("ns3").locate_file("ns3")))
    path = BUILD / f"cell-{hashlib.sha256(SOURCE.read_bytes() + bytes(wheel)).hexdigest()[:12]}"
    if not path.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        partial, libraries = path.with_suffix(f".{os.getpid()}"), wheel / "lib64"
        command = ["g++", "-std=c++20", "-O2", f"-I{wheel / 'include'}", str(SOURCE), "-o", str(partial)]
        command += [f"-L{libraries}", f"-Wl,-rpath,{libraries}", *(f"-lns3.44-{name}" for name in MODULES)]
        subprocess.run(command, check=True)
        partial.replace(path)
    return path


class Cell:
    """An access point and its robots, in a process of their own. Times are ns since they associated.

    Args:
        poses: [R][3] in m, where the robots associate.
        settings: Those of `Settings` in cell.cc.
    """

    def __init__(
        self,
        queues: Sequence[Queue],
        poses: Sequence[Sequence[float]],
        access_point: Sequence[float] = (0, 0, 0),
        **settings: object,
    ) -> None:
        options = [f"--{name}={value}" for name, value in (settings | {"robots": len(poses)}).items()]
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            [program(), *options], stdin=pipe, stdout=pipe, stderr=self._errors, text=True
        )
        self.now_ns = 0
        self._commands = [f"stream {' '.join(str(int(x)) for x in queue)}" for queue in queues]
        self.move([access_point, *poses], ACCESS_POINT)
        self._commands.append("start")

    def move(self, poses: Iterable[Sequence[float]], first: int = 0) -> None:
        self._commands += [f"move {robot} {x} {y} {z}" for robot, (x, y, z) in enumerate(poses, first)]

    def send(self, at_ns: int, key: int, stream: int, robot: int, size_bytes: int, age_ns: int = 0) -> None:
        self._commands.append(f"send {at_ns} {key} {stream} {robot} {size_bytes} {age_ns}")

    def start_run(self, until_ns: int, watched: int = -1) -> None:
        """Simulate until then, or until stream `watched` delivers a message, without waiting for it."""
        commands, self._commands = [*self._commands, f"run {until_ns} {watched}\n"], []
        with suppress(BrokenPipeError):  # `finish_run` says why
            self.process.stdin.write("\n".join(commands))
            self.process.stdin.flush()

    def finish_run(self) -> list[tuple[int, Fate, int]]:
        """The key, fate and time of each message that ended."""
        ended = []
        while (line := self.process.stdout.readline()).endswith("\n"):
            if line.startswith("now"):
                self.now_ns = int(line.split()[1])
                return ended
            key, fate, at_ns = map(int, line.split())
            ended.append((key, Fate(fate), at_ns))
        status = self.process.wait()
        self._errors.seek(0)
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        raise Ns3Error(f"ns-3 {how}, {self.now_ns / 1e9:g} s into its run. {self._errors.read(500)}".strip())

    def run(self, until_ns: int) -> list[tuple[int, Fate, int]]:
        self.start_run(until_ns)
        return self.finish_run()

    def close(self) -> None:
        self.process.kill()
        with suppress(BrokenPipeError), self._errors, self.process:
            pass
