"""Moves an engine's state into and out of files, by field name. `revisions` says what a name promises."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch

from net_core._config.plain import Difference, config_to_dict, differences
from net_core._runtime.engine import PROTOCOL
from net_core._runtime.schema import Schema, State
from net_core._storage import mail, revisions
from net_core._storage.configs import config_of
from net_wire import Checkpoint, FormatError, Header

Path = str | os.PathLike[str]

# These give the queued messages and the clocks their meaning. Any other setting may have changed, in a preset
# or as a default, since an older revision.
_NEVER_DIFFER = {
    "msg_sizes",
    "control_step_ms",
    "queue_depth",
    "queue_policy",
    "timeout_ms",
    "downlink",
    "streams",
    "edge",
    "site",
}


def header_of(schema: Schema, num_envs: int) -> Header:
    spec = schema.spec
    engine = spec.level.name, num_envs, schema.num_robots, config_to_dict(spec.config), spec.messages
    versions = PROTOCOL, spec.level.revision, revisions.package_version()
    return Header(*engine, *versions, spec.ports.inputs, spec.ports.outputs)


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


def restore(schema: Schema, checkpoint: Checkpoint, path: Path) -> State:
    """The checkpoint's state as [E, ...] on the CPU, allocated once it is known to be of this schema."""
    header, level, fields = checkpoint.header, schema.spec.level, checkpoint.state
    if any(name.startswith(mail.PREFIX) for name in fields):
        raise ValueError("it holds payloads too: load it with Mailboxes.load")
    for name, now in (("level", level.name), ("num_robots", schema.num_robots)):
        if getattr(header, name) != now:
            raise ValueError(f"the saved {Difference(name, getattr(header, name), now)}")
    older = revisions.is_older(level, header.revision, header.version)
    changes = list(differences(config_to_dict(config_of(header)), config_to_dict(schema.spec.config)))
    for change in changes:
        if not older or change.name.partition("[")[0] in _NEVER_DIFFER:
            raise ValueError(f"the saved {change}")
    if older:
        fields = revisions.migrated(schema, fields, header.revision, header.num_envs)
        revisions.warn_migrated(path, level, header.revision, _in_short(changes))
    else:
        check_fields(schema, fields, whole=True)
    return revisions.state_of(schema, fields, header.num_envs)


def _in_short(changes: Iterable[Difference]) -> list[str]:
    """One entry for each setting, with the values where they are single."""
    entries = (
        f"{name} was {saved!r}, and is {now!r}"
        if "[" not in name and all(x is None or np.isscalar(x) for x in (saved, now))
        else name.partition("[")[0]
        for name, saved, now in changes
    )
    return list(dict.fromkeys(entries))


def check_fields(schema: Schema, fields: Mapping[str, np.ndarray], whole: bool) -> None:
    """Raise unless these are rows of the schema's fields, and with `whole`, of all of them."""
    places = schema.fields
    if odd := fields.keys() ^ places.keys() if whole else fields.keys() - places.keys():
        raise ValueError(
            f"the saved state is of another config or a later net-core: "
            f"only one side has {', '.join(sorted(odd)[:8])}"
        )
    revisions.check_forms(schema, fields)
