"""Moves an engine's state into and out of files, by field name."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch

from net_core import _state
from net_core._files.plain import config_to_dict, differences, stored_config
from net_core._state import State
from net_wire import Checkpoint, FormatError, Header, write_checkpoint

if TYPE_CHECKING:
    from net_core._engine import Engine

Path = str | os.PathLike[str]


def header_of(engine: "Engine", num_envs: int) -> Header:
    config, messages = config_to_dict(engine.config), "msg_cap" in engine.outputs
    return Header(engine.level, num_envs, engine.num_robots, config, messages, engine.protocol)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which file a `ValueError` is about."""
    try:
        yield
    except FormatError:
        raise
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def save(engine: "Engine", path: Path, state: Mapping[str, torch.Tensor]) -> None:
    batch = tuple(state["env"].shape[:-1])
    count, flat = engine.check_batch(math.prod(batch)), {}
    for name, first in engine.first_state().items():
        tensor, dtype = state[name], getattr(torch, first.dtype.name)
        if (tensor.shape, tensor.dtype) != ((*batch, *first.shape), dtype):
            raise ValueError(
                f"state[{name!r}] is {tensor.dtype}{list(tensor.shape)}, expected "
                f"{dtype}{[*batch, *first.shape]}: is it of another level, config or fleet size?"
            )
        flat[name] = tensor.reshape(count, *first.shape).cpu()
    fields = {name: _state.view(flat, place).numpy() for name, place in engine._program.layout.fields.items()}
    write_checkpoint(path, Checkpoint(header_of(engine, count), fields, batch))


def restore(engine: "Engine", checkpoint: Checkpoint) -> State:
    """The checkpoint's state as [E, ...] on the engine's device, once it is known to be this engine's."""
    header = checkpoint.header
    saved = {"level": header.level, "num_robots": header.num_robots}
    saved |= config_to_dict(stored_config(header.config, header.level))
    now = {"level": engine.level, "num_robots": engine.num_robots} | config_to_dict(engine.config)
    if difference := next(differences(saved, now), None):
        raise ValueError(f"the saved {difference}")
    check_fields(engine, checkpoint.state, whole=True)
    state = {
        name: torch.from_numpy(first).expand(header.num_envs, *first.shape).clone()
        for name, first in engine.first_state().items()
    }
    for name, values in checkpoint.state.items():
        _state.view(state, engine._program.layout.fields[name]).copy_(torch.from_numpy(values))
    return {name: tensor.to(engine.device) for name, tensor in state.items()}


def check_fields(engine: "Engine", fields: Mapping[str, np.ndarray], whole: bool) -> None:
    """Raise unless these are rows of the engine's fields, and with `whole`, of all of them."""
    places, first = engine._program.layout.fields, engine.first_state()
    if odd := fields.keys() ^ places.keys() if whole else fields.keys() - places.keys():
        raise ValueError(
            f"the saved state is of another config or a later net-core: "
            f"only one side has {', '.join(sorted(odd)[:8])}"
        )
    for name, values in fields.items():
        shape = (len(values), *_state.raw_view(first, places[name]).shape)
        if (values.shape, values.dtype) != (shape, places[name].dtype):
            raise ValueError(
                f"the saved {name} is {values.dtype}{list(values.shape)}, "
                f"expected {places[name].dtype}{list(shape)}"
            )
