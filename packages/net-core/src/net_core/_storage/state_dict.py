"""A state as plain tensors by field name, with what gives it its meaning: format 1 of `state_dict`."""

from collections.abc import Mapping
from typing import Any

import torch

from net_core._runtime.schema import Schema, State
from net_core._runtime.tensors import check_tensor


def _identity(schema: Schema) -> dict[str, torch.Tensor]:
    return {
        "format": torch.tensor(1),
        "level": torch.tensor(list(schema.spec.level.name.encode()), dtype=torch.uint8),
        "control_step_ms": torch.tensor(schema.spec.config.control_step_ms, dtype=torch.float64),
    }


def _homes(schema: Schema, state: State) -> dict[str, torch.Tensor]:
    return {name: schema.view(state, name) for name in schema.fields}


def dump(schema: Schema, state: State) -> dict[str, torch.Tensor]:
    return {name: home.clone() for name, home in _homes(schema, state).items()} | _identity(schema)


def load(schema: Schema, state: State, saved: Mapping[str, torch.Tensor]) -> None:
    """Overwrite `state`, once all of `saved` is known to fit."""
    homes, identity = _homes(schema, state), _identity(schema)
    for name, expected in identity.items():
        if name not in saved or not torch.equal(torch.as_tensor(saved[name]).cpu(), expected):
            was: Any = saved.get(name)
            if name == "level" and was is not None:
                letters = torch.as_tensor(was).flatten()[:32].to(torch.uint8)
                was = bytes(letters.tolist()).decode(errors="replace")
            now = schema.spec.level.name if name == "level" else expected.item()
            raise ValueError(f"the saved {name} is {was}, expected {now}")
    if odd := saved.keys() ^ homes.keys() ^ identity.keys():
        raise ValueError(f"the saved state is of another config: only one side has {', '.join(sorted(odd))}")
    moved = {name: torch.as_tensor(saved[name]).to(home.device) for name, home in homes.items()}
    for name, home in homes.items():
        check_tensor(f"the saved {name}", moved[name], home.device, [tuple(home.shape)], home.dtype)
    for name, home in homes.items():
        home.copy_(moved[name])
