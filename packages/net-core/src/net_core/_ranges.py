"""The parameters that each environment draws: new ranges for them, and their present values."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import torch

from net_core._backends.reference import TorchMachine, literals
from net_core._checks import check_choice, check_items
from net_core._config.parameters import GNB_AXES, DelayConfig, RadioConfig, position_ends, spans
from net_core._config.site import check_positions
from net_core._engine import Engine
from net_core._model.clock import start_episode
from net_core._model.parameters import Parameters
from net_core._state import State

_GNB, _CELLS = "gnb_position_m", "gnb_positions_m"
_GROUPS = {spec.name: group for group in (RadioConfig, DelayConfig) for spec in fields(group)}


def _stored(engine: Engine) -> list[str]:
    names = engine._program.layout.fields
    return [name.removeprefix("range.") for name in names if name.startswith("range.")]


def _parts(name: str) -> tuple[str, ...]:
    return GNB_AXES if name == _GNB else (name,)


def checked_ends(engine: Engine, ranges: Mapping[str, Any]) -> dict[str, tuple[float, ...]]:
    """What a user's ranges put into the state's fields."""
    usable = [name for name in (*_GROUPS, _CELLS) if _parts(name)[0] in _stored(engine)]
    if _CELLS in ranges and engine.config.site and engine.config.site.channel.radio_map:
        raise ValueError(f"{_CELLS} was given, but a radio map's base stations cannot move")
    ends: dict[str, tuple[float, ...]] = {}
    for name, value in ranges.items():
        check_choice(f"a parameter of level {engine.level!r}", name, usable)
        if value is None:
            raise ValueError(f"{name} is None, expected a number or a (low, high) range")
        if name == _CELLS:
            cells = len(engine.config.gnb_centres_m())
            check_items(name, value, f"a position for each of the {cells} cells", cells, cells)
            ends[name] = position_ends(check_positions(name, value))
        else:
            ends |= {part: spans(_GROUPS[name](**{name: value}))[part] for part in _parts(name)}
    return {f"range.{name}": pair for name, pair in ends.items()}


def drawn_values(engine: Engine, state: State) -> dict[str, torch.Tensor]:
    """The draws that the next step will make, by the model's own code."""
    k = TorchMachine(engine._program, engine._lanes, state, literals(engine.device))
    drawn, names = Parameters(k, start_episode(k)), _stored(engine)
    values = {name: drawn[name].raw[:, 0] for name in names if name != _CELLS}
    if _CELLS in names:
        count = 3 * len(engine.config.gnb_centres_m())
        axes = [drawn.one_of(_CELLS, count, index).raw for index in range(count)]
        values[_CELLS] = torch.cat(axes, 1).view(engine.num_envs, -1, 3)
    elif values:
        values[_GNB] = torch.stack([values.pop(axis) for axis in GNB_AXES], 1)
    return values
