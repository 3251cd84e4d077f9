"""Reruns recorded steps with torch alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from net_core import NRConfig, make_engine


@dataclass(frozen=True)
class Recording:
    """All that decides a rollout's network outputs. Arrays may be NumPy's or JAX's.

    Attributes:
        state: The state of E environments before the first step.
        inputs: Each input that was passed, by name, as [T, E, ...].
    """

    level: str
    config: NRConfig
    state: Mapping[str, Any]
    inputs: Mapping[str, Any]


def replay(
    recording: Recording,
    backend: str = "reference",
    device: torch.device | str = "cpu",
    *,
    messages: bool = False,
) -> dict[str, np.ndarray]:
    """Each output as [T, E, ...]: the bits that the recorded run saw, whatever its backend and device."""
    state, inputs = (
        {name: _tensor(array, device) for name, array in group.items()}
        for group in (recording.state, recording.inputs)
    )
    lengths = {name: len(tensor) for name, tensor in inputs.items()}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        raise ValueError(f"the inputs have {lengths} steps, expected the same positive number")
    sizes = inputs.get("poses", inputs.get("snr_db"))  # the state also has a site's background users
    if sizes is None:
        raise ValueError(f"the inputs are {list(inputs)}, expected poses or snr_db among them")
    num_envs, num_robots = sizes.shape[1:3]
    engine = make_engine(
        recording.level, num_envs, num_robots, device, recording.config, backend, messages=messages
    )
    steps = []
    for values in zip(*inputs.values(), strict=True):
        state, outputs = engine.step(state, dict(zip(inputs, values, strict=True)), check=False)
        steps.append(outputs)
    return {name: torch.stack([step[name] for step in steps]).numpy(force=True) for name in engine.outputs}


def _tensor(array: Any, device: torch.device | str) -> torch.Tensor:
    """With float64 narrowed, as a step narrows it."""
    tensor = torch.tensor(np.asarray(array), device=device)
    return tensor.float() if tensor.is_floating_point() else tensor
