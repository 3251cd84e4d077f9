"""Writing that an interruption cannot spoil, and reading that runs no code."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from net_wire import atomic_write


class DamagedFile(ValueError):
    """Its bytes are not those that were written."""


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Give `path` to a system error that names no file, as that of a full disk does not."""
    try:
        yield
    except OSError as error:
        if error.errno is None or error.filename is not None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write((json.dumps(content, indent=2, default=str) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON: {error}") from error


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return {name: archive[name].view() for name in archive}  # what is no array comes as bytes
        except Exception as error:  # zipfile and NumPy raise almost anything on foreign bytes
            raise DamagedFile(f"{path} is damaged: {error}") from error


def check_format(path: Path, header: Any, readable: int) -> None:
    match header:
        case {"format_version": version} if version != readable:
            raise ValueError(f"{path} has format version {version!r}; this release reads {readable}")
        case {"format_version": _}:
            return
    raise ValueError(f"{path} has no format_version; expected a file written by `fleet-envs train`")
