"""The parameters that each environment draws: new ranges for them, and their present values."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from net_core._config.checks import check_choice
from net_core._lanes.backends.reference import TorchMachine, literals
from net_core._model.clock import start_episode
from net_core._model.parameters import Parameters
from net_core._runtime.schema import Schema, State


def checked_ranges(schema: Schema, values: Mapping[str, Any]) -> dict[str, list[float]]:
    """What a user's numbers and ranges put into the state's fields."""
    spec = schema.spec
    ranges: dict[str, list[float]] = {}
    for name, value in values.items():
        parameter = spec.parameters[
            check_choice(f"a parameter of level {spec.level.name!r}", name, spec.parameters)
        ]
        if value is None:
            raise ValueError(f"{name} is None, expected a number or a (low, high) range")
        ranges |= parameter.ranges(parameter.check(name, value))
    return ranges


def drawn_values(schema: Schema, state: State) -> dict[str, torch.Tensor]:
    """The draws that the next step will make, by the model's own code."""
    declared = schema.spec.parameters.values()
    k = TorchMachine(schema.spec.program, schema.lanes, state, literals(state["env"].device))
    drawn, values = Parameters(k, start_episode(k), declared), {}
    for parameter in declared:
        elements = [drawn.element(parameter.name, index).raw for index in range(math.prod(parameter.shape))]
        values[parameter.name] = torch.cat(elements, 1).view(-1, *parameter.shape)
    return values
