"""One command at a time writes a folder. The system ends a claim with its process, also after `kill -9`."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

LOCK = ".fleet-envs.lock"
DRAFTS = ".*.tmp"  # what `atomic_write` leaves if it is killed


def contents(folder: Path) -> list[Path]:
    """What a folder holds, besides a claim and unfinished drafts."""
    return [path for path in folder.iterdir() if path.name != LOCK and not path.match(DRAFTS)]


@contextmanager
def claimed(folder: Path) -> Iterator[Path]:
    """Create the folder if need be, and keep other commands out. A new one that stays empty is removed."""
    with _created(folder), _locked(folder):
        yield folder


@contextmanager
def claimed_default(command: str) -> Iterator[Path]:
    """The same for runs/COMMAND-DATE-TIME, with a number after it if that is taken."""
    stem = f"{command}-{time.strftime('%Y%m%d-%H%M%S')}"
    with _created(runs := Path("runs")):
        for number in itertools.count(1):
            folder = runs / (stem if number == 1 else f"{stem}-{number}")
            with suppress(FileExistsError):
                folder.mkdir(parents=True)
                break
        try:
            with _locked(folder):
                yield folder
        finally:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def _created(folder: Path) -> Iterator[None]:
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):  # it is not empty
            for path in new:
                path.rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(
            f"{folder} is in use by another fleet-envs command; wait for it, or give --out a new folder"
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # while it is held: whoever has opened it meanwhile then starts again
            (folder / LOCK).unlink()
        lock.release()
