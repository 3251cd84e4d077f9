"""Refuses sizes that do not fit in a device's memory, in words."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class DoesNotFitError(MemoryError, torch.OutOfMemoryError):
    """Also torch's error, which programs catch to find their batch size."""


@contextmanager
def allocating(what: str, size_bytes: int, device: torch.device, remedy: str) -> Iterator[None]:
    """Around a block that only allocates and fills that much.

    The host's memory is checked first: Linux grants more than it has, and then kills the process.
    """
    problem = f"{what} need {size_bytes / 2**30:,.1f} GiB on {device}"
    if device.type == "cpu" and size_bytes > (most_bytes := host_bytes()):
        raise DoesNotFitError(f"{problem}, which has {most_bytes / 2**30:,.1f} GiB: {remedy}")
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "DefaultCPUAllocator" not in str(error):
            raise
        raise DoesNotFitError(f"{problem}, which is more than is free: {remedy}") from None


def host_bytes() -> float:
    """The machine's memory, or its container's."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):  # it reads "max" without a limit
        limits.append(int(_CONTAINER_LIMIT.read_text()))
    return min(limits)
