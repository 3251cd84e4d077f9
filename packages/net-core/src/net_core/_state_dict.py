"""A state as plain tensors by field name, with what gives it its meaning: format 1 of `state_dict`."""

from collections.abc import Mapping
from typing import Any

import torch

from net_core._engine import Engine
from net_core._state import State, view


def _identity(engine: Engine) -> dict[str, torch.Tensor]:
    return {
        "format": torch.tensor(1),
        "level": torch.tensor(list(engine.level.encode()), dtype=torch.uint8),
        "control_step_ms": torch.tensor(engine.config.control_step_ms, dtype=torch.float64),
    }


def _homes(engine: Engine, state: State) -> dict[str, torch.Tensor]:
    return {name: view(state, place) for name, place in engine._program.layout.fields.items()}


def dump(engine: Engine, state: State) -> dict[str, torch.Tensor]:
    return {name: home.clone() for name, home in _homes(engine, state).items()} | _identity(engine)


def load(engine: Engine, state: State, saved: Mapping[str, torch.Tensor]) -> None:
    """Overwrite `state`, once all of `saved` is known to fit."""
    homes, identity = _homes(engine, state), _identity(engine)
    for name, expected in identity.items():
        if name not in saved or not torch.equal(torch.as_tensor(saved[name]).cpu(), expected):
            was: Any = saved.get(name)
            if name == "level" and was is not None:
                letters = torch.as_tensor(was).flatten()[:32].to(torch.uint8)
                was = bytes(letters.tolist()).decode(errors="replace")
            now = engine.level if name == "level" else expected.item()
            raise ValueError(f"the saved {name} is {was}, expected {now}")
    if odd := saved.keys() ^ homes.keys() ^ identity.keys():
        raise ValueError(f"the saved state is of another config: only one side has {', '.join(sorted(odd))}")
    moved = {name: torch.as_tensor(saved[name]).to(engine.device) for name in homes}
    for name, home in homes.items():
        engine._check_tensor(f"the saved {name}", moved[name], [tuple(home.shape)], home.dtype)
    for name, home in homes.items():
        home.copy_(moved[name])
