"""Training in several processes: torchrun's for the simulators in torch, `jax.distributed` for MJX."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

AUTO = "auto"


@contextmanager
def joined(
    sim: str, coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> Iterator[tuple[int, int]]:
    """Wait for the other processes, if there are any. Gives this one's rank, and their number."""
    under_torchrun = int(os.environ.get("WORLD_SIZE", "1")) > 1
    if coordinator is None and (processes, process_id) != (None, None):
        raise ValueError("--processes and --process-id need --coordinator")
    if coordinator is not None:
        if sim != "mjx":
            raise ValueError(f"--coordinator needs --sim mjx; start --sim {sim} with torchrun")
        yield _join_jax(coordinator, processes, process_id)
    elif under_torchrun:
        if sim == "mjx":
            raise ValueError("torchrun needs --sim kinematic or isaac; spread --sim mjx with --coordinator")
        with _joined_torch() as place:
            yield place
    else:
        yield 0, 1


def _join_jax(coordinator: str, processes: int | None, process_id: int | None) -> tuple[int, int]:
    import jax
    from jax.experimental import multihost_utils

    if coordinator != AUTO:
        if not coordinator.rpartition(":")[2].isdecimal() or ":" not in coordinator:
            raise ValueError(f"--coordinator is {coordinator!r}; expected HOST:PORT or {AUTO!r}")
        if processes is None or process_id is None or process_id >= processes:
            raise ValueError("--coordinator HOST:PORT needs --processes N, and --process-id from 0 to N - 1")
    jax.config.update("jax_enable_preemption_service", False)  # it would make the process ignore SIGTERM
    jax.distributed.initialize(None if coordinator == AUTO else coordinator, processes, process_id)
    # Gloo waits only briefly for a first collective, and the first process is about to evaluate.
    multihost_utils.sync_global_devices("start")
    return jax.process_index(), jax.process_count()


@contextmanager
def _joined_torch() -> Iterator[tuple[int, int]]:
    import torch
    from torch import distributed

    if torch.cuda.is_available():
        local_rank, gpus = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if local_rank >= gpus:
            raise ValueError(f"this host has {gpus} GPUs; expected at most as many processes on it")
        torch.cuda.set_device(local_rank)
    distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    try:
        distributed.barrier()
        yield distributed.get_rank(), distributed.get_world_size()
    finally:
        distributed.destroy_process_group()
