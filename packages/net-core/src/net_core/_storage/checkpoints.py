"""Moves an engine's state into and out of files, by field name."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch

from net_core._config.plain import config_to_dict, differences, stored_config
from net_core._runtime.engine import PROTOCOL
from net_core._runtime.schema import Schema, State, raw_view
from net_core._storage import mail
from net_wire import Checkpoint, FormatError, Header

Path = str | os.PathLike[str]


def header_of(schema: Schema, num_envs: int) -> Header:
    spec = schema.spec
    config = config_to_dict(spec.config)
    return Header(spec.level.name, num_envs, schema.num_robots, config, spec.messages, PROTOCOL)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say which file a `ValueError` is about."""
    try:
        yield
    except FormatError:
        raise
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def capture(schema: Schema, state: Mapping[str, torch.Tensor]) -> Checkpoint:
    """A copy, which later steps leave alone."""
    if state["env"].is_cuda:
        torch.cuda.synchronize(state["env"].device)  # a step may be under way on another thread's stream
    batch = tuple(state["env"].shape[:-1])
    count, flat = schema.check_batch(math.prod(batch)), {}
    for name, first in schema.first_state().items():
        tensor, dtype = state[name], getattr(torch, first.dtype.name)
        if (tensor.shape, tensor.dtype) != ((*batch, *first.shape), dtype):
            raise ValueError(
                f"state[{name!r}] is {tensor.dtype}{list(tensor.shape)}, expected "
                f"{dtype}{[*batch, *first.shape]}: is it of another level, config or fleet size?"
            )
        flat[name] = tensor.reshape(count, *first.shape).to("cpu", copy=True)
    fields = {name: schema.view(flat, name).numpy() for name in schema.fields}
    return Checkpoint(header_of(schema, count), fields, batch)


def restore(schema: Schema, checkpoint: Checkpoint) -> State:
    """The checkpoint's state as [E, ...] on the CPU, once it is known to be of this schema."""
    header = checkpoint.header
    saved = {"level": header.level, "num_robots": header.num_robots}
    saved |= config_to_dict(stored_config(header.config, header.level))
    now = {"level": schema.spec.level.name, "num_robots": schema.num_robots} | config_to_dict(
        schema.spec.config
    )
    if difference := next(differences(saved, now), None):
        raise ValueError(f"the saved {difference}")
    check_fields(schema, checkpoint.state, whole=True)
    state = {
        name: torch.from_numpy(first).expand(header.num_envs, *first.shape).clone()
        for name, first in schema.first_state().items()
    }
    for name, values in checkpoint.state.items():
        schema.view(state, name).copy_(torch.from_numpy(values))
    return state


def check_fields(schema: Schema, fields: Mapping[str, np.ndarray], whole: bool) -> None:
    """Raise unless these are rows of the schema's fields, and with `whole`, of all of them."""
    places, first = schema.fields, schema.first_state()
    if any(name.startswith(mail.PREFIX) for name in fields):
        raise ValueError("it holds payloads too: load it with Mailboxes.load")
    if odd := fields.keys() ^ places.keys() if whole else fields.keys() - places.keys():
        raise ValueError(
            f"the saved state is of another config or a later net-core: "
            f"only one side has {', '.join(sorted(odd)[:8])}"
        )
    for name, values in fields.items():
        shape = (len(values), *raw_view(first, places[name]).shape)
        if (values.shape, values.dtype) != (shape, places[name].dtype):
            raise ValueError(
                f"the saved {name} is {values.dtype}{list(values.shape)}, "
                f"expected {places[name].dtype}{list(shape)}"
            )
