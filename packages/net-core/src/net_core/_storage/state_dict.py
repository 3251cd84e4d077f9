"""A state as plain tensors by field name, with what gives it its meaning: format 1 of `state_dict`.

The keys are part of that format: those here, and the fields' names, as `revisions` explains.
"""

from collections.abc import Mapping
from typing import Any

import torch

from net_core._runtime.schema import Schema, State
from net_core._runtime.tensors import check_tensor
from net_core._storage import revisions


def _identity(schema: Schema) -> dict[str, torch.Tensor]:
    """What must be equal on both sides."""
    return {
        "format": torch.tensor(1),
        "level": _letters(schema.spec.level.name),
        "control_step_ms": torch.tensor(schema.spec.config.control_step_ms, dtype=torch.float64),
    }


def _origin(schema: Schema) -> dict[str, torch.Tensor]:
    """What may differ, and what the first releases left out."""
    revision, version = schema.spec.level.revision, revisions.package_version()
    return {"revision": torch.tensor(revision), "version": _letters(version)}


def _letters(text: str) -> torch.Tensor:
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def _text(letters: Any) -> str:
    return bytes(torch.as_tensor(letters).flatten()[:32].to(torch.uint8).tolist()).decode(errors="replace")


def _homes(schema: Schema, state: State) -> dict[str, torch.Tensor]:
    return {name: schema.view(state, name) for name in schema.fields}


def dump(schema: Schema, state: State) -> dict[str, torch.Tensor]:
    fields = {name: home.clone() for name, home in _homes(schema, state).items()}
    return fields | _identity(schema) | _origin(schema)


def load(schema: Schema, state: State, saved: Mapping[str, torch.Tensor]) -> None:
    """Overwrite `state`, once all of `saved` is known to fit."""
    level, identity = schema.spec.level, _identity(schema)
    for name, expected in identity.items():
        if name not in saved or not torch.equal(torch.as_tensor(saved[name]).cpu(), expected):
            was = _text(saved[name]) if name == "level" and name in saved else saved.get(name)
            now = level.name if name == "level" else expected.item()
            raise ValueError(f"the saved {name} is {was}, expected {now}")
    revision = torch.as_tensor(saved.get("revision", 0)).tolist()
    if type(revision) is not int or revision < 0:
        raise ValueError(f"the saved revision is {revision}, expected a whole number from 0")
    others = identity.keys() | _origin(schema).keys()
    fields = {name: torch.as_tensor(x) for name, x in saved.items() if name not in others}
    if revisions.is_older(level, revision, _text(saved.get("version", ()))):
        arrays, num_envs = {name: x.numpy(force=True) for name, x in fields.items()}, len(state["env"])
        kept = revisions.migrated(schema, arrays, revision, num_envs)
        fields = _homes(schema, revisions.state_of(schema, kept, num_envs))
        revisions.warn_migrated("The state_dict", level, revision)
    homes = _homes(schema, state)
    if odd := fields.keys() ^ homes.keys():
        raise ValueError(f"the saved state is of another config: only one side has {', '.join(sorted(odd))}")
    moved = {name: fields[name].to(home.device) for name, home in homes.items()}
    for name, home in homes.items():
        check_tensor(f"the saved {name}", moved[name], home.device, [tuple(home.shape)], home.dtype)
    for name, home in homes.items():
        home.copy_(moved[name])
