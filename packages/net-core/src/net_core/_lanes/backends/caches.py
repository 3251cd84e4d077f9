"""Keeps the compilers' caches on disk from stopping a run: where none can be written, or one is damaged.

Neither compiler checks the machine code that it loads. So each cached file gets a seal: an empty file beside
it, with its checksum in the name.
"""

import tempfile
import warnings
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any


def numba_compiled(function: Callable[..., None], signature: str) -> Callable[..., None]:
    """`function`, whose `__qualname__` must be unique to its code, compiled or taken from the cache."""
    import numba

    try:
        folder = Path(str(numba.njit(cache=True)(function).stats.cache_path))
    except RuntimeError:
        cause = "no folder is writable"
    else:
        pattern = f"*{function.__qualname__}*.nb[ic]"
        try:
            for file in folder.glob(pattern):
                with suppress(FileNotFoundError):  # another process was here first
                    if _is_damaged(file):
                        _warn_once(f"numba's cache in {folder} was damaged, so net-core compiles again")
                    if not _seal(file).exists():
                        file.unlink()
            compiled = numba.njit(signature, nogil=True, cache=True)(function)
            for file in folder.glob(pattern):
                with suppress(FileNotFoundError):
                    _seal(file).touch()
            return compiled
        except OSError as error:
            cause = f"{folder}: {error.strerror}"
    _warn_uncached("NUMBA_CACHE_DIR", cause)
    return numba.njit(signature, nogil=True)(function)


def triton_compiled(build: Callable[[], Any], load: Callable[[Any], Any]) -> Any:
    """The kernel that `build` compiles or takes from the cache, once `load` has put it on the device."""
    from triton import knobs

    def sealed(fresh: bool) -> Any:
        kernel = build()
        for file in map(Path, kernel.metadata_group.values()):
            if not fresh and _is_damaged(file):
                raise ValueError(f"{file} is damaged")
            with suppress(OSError):  # a filled cache serves also where it is read-only
                _seal(file).touch()
        load(kernel)
        return kernel

    try:
        try:
            return sealed(fresh=False)
        except (ValueError, KeyError, StopIteration):  # as Triton raises on files that are cut or missing
            with knobs.compilation.scope():
                knobs.compilation.always_compile = True
                kernel = sealed(fresh=True)
            _warn_once(f"Triton's cache in {knobs.cache.dir} was damaged, so net-core compiled again")
    except OSError as error:
        cause = f"{knobs.cache.dir}: {error.strerror}"
        with tempfile.TemporaryDirectory() as folder, knobs.cache.scope():
            knobs.cache.dir = folder
            kernel = sealed(fresh=True)
        _warn_uncached("TRITON_CACHE_DIR", cause)
    return kernel


def _seal(file: Path) -> Path:
    return file.with_name(f"{file.name}.{zlib.crc32(file.read_bytes()):08x}.seal")


def _is_damaged(file: Path) -> bool:
    """Whether the file was sealed, but never with what it holds now."""
    return not _seal(file).exists() and any(file.parent.glob(f"{file.name}.*.seal"))


def _warn_uncached(variable: str, cause: str) -> None:
    _warn_once(
        f"net-core cannot cache its kernels ({cause}), so it compiles them at every start. "
        f"Set {variable} to a writable folder with room"
    )


@cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
