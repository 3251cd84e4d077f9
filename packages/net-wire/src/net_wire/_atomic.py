"""Replaces a file whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def naming(path: str | os.PathLike[str], draft: Path | None = None, outcome: str = "") -> Iterator[None]:
    """Name `path` in an `OSError` that names no file, as a full disk's does, or that names its `draft`."""
    try:
        yield
    except OSError as error:
        if error.filename is not None and str(error.filename) != str(draft):
            raise
        if error.errno is not None:
            raise OSError(error.errno, f"{error.strerror}{outcome}", os.fspath(path)) from None
        if type(error) is OSError:  # NumPy and Pillow report a short write so
            raise OSError(f"{path} cannot be written ({error}){outcome}") from None
        raise


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block has ended well and it is on the disk."""
    target = Path(os.path.realpath(path))  # a link keeps pointing at the file
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path} cannot be written: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{path} cannot be written: it exists, and is not a regular file")
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with naming(path, draft):
            with open(draft, "xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
    finally:
        with suppress(OSError):  # on a read-only disk, also where there is no such file
            draft.unlink()
