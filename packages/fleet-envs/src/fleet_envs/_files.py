"""Writing that an interruption cannot spoil, and reading that runs no code."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from net_wire import atomic_write


def write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write((json.dumps(content, indent=2, default=str) + "\n").encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from error


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is damaged: it is not an npz archive")
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def check_format(path: Path, header: Any, readable: int) -> None:
    match header:
        case {"format_version": version} if version != readable:
            raise ValueError(f"{path} has format version {version!r}; this release reads {readable}")
        case {"format_version": _}:
            return
    raise ValueError(f"{path} has no format_version; expected a file written by `fleet-envs train`")
