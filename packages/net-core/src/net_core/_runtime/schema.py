"""An engine's state by field name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from net_core._config.checks import check_whole
from net_core._lanes.memory import Layout, StateField
from net_core._model.ports import PREFIXES
from net_core._model.spec import Spec

MAX_ROBOTS = 1024
MAX_LANES = 2**24

State = dict[str, torch.Tensor]


def raw_view(state: Mapping[str, Any], place: StateField) -> Any:
    """A field's stored integers, from torch, NumPy or JAX arrays with any leading axes."""
    slots = place.offset if place.length is None else slice(place.offset, place.offset + place.length)
    buffer = state[place.buffer]
    return buffer[..., slots] if place.buffer == "env" else buffer[..., slots, :]


def seed_words(seed: int) -> list[int]:
    """A 64-bit seed as the two int32 that the state holds."""
    seed = check_whole("seed", seed, 0, 2**64 - 1)
    return np.array([seed % 2**32, seed >> 32], np.uint32).view(np.int32).tolist()


def first_env_row(layout: Layout, ranges: Mapping[str, list[float]]) -> np.ndarray:
    """The `env` buffer of one environment before its first step, with seed 0, id 0 and these ranges."""
    state = {"env": np.zeros(layout.buffers["env"].width, np.int32)}
    raw_view(state, layout.fields["reset_pending"])[...] = 1
    for name in ranges.keys() & layout.fields.keys():
        raw_view(state, layout.fields[name]).view(np.float32)[:] = ranges[name]
    return state["env"]


class Schema:
    """The fields that a spec declares, for fleets of one size.

    Attributes:
        lanes: In an environment: its background users, and then its robots.
        fields: Where each lies in the state's three buffers.
    """

    def __init__(self, spec: Spec, num_robots: int) -> None:
        self.spec, self._layout = spec, spec.program.layout
        others, self.fields = self._layout.hidden_lanes, self._layout.fields
        name = f"num_robots, beside {others} background users," if others else "num_robots"
        self.num_robots = check_whole(name, num_robots, 1, MAX_ROBOTS - others)
        self.lanes = self.num_robots + others

    def check_batch(self, num_envs: int) -> int:
        who = "robots" if self.lanes == self.num_robots else "robots and background users"
        return check_whole(f"num_envs, at {self.lanes} {who} each,", num_envs, 1, MAX_LANES // self.lanes)

    def role(self, role: str) -> dict[str, str]:
        """The names of the fields that play it, by the names that users know."""
        return self._layout.roles.get(role, {})

    def first_state(self) -> dict[str, np.ndarray]:
        ranges = {
            name: ends for x in self.spec.parameters.values() for name, ends in x.ranges(x.value).items()
        }
        planes = [buffer for buffer in self._layout.buffers.values() if buffer.axes == "planes"]
        zeros = {buffer.name: np.zeros((max(buffer.width, 1), self.lanes), buffer.dtype) for buffer in planes}
        return {"env": first_env_row(self._layout, ranges)} | zeros

    def view(self, state: Mapping[str, torch.Tensor], name: str) -> torch.Tensor:
        """A writable view of a field: [E] or [E, lanes], with its own length after E if it has one."""
        return raw_view(state, self.fields[name]).view(getattr(torch, self.fields[name].dtype))

    def counters(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """This episode's counts for each robot, from torch, NumPy or JAX arrays with any leading axes."""
        hidden = self._layout.hidden_lanes
        return {label: self._total(state, name)[..., hidden:] for label, name in self.role("counter").items()}

    def cell_counters(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """The sums of `counters` over each cell's present robots, as [..., C], and the share granted.

        A cell's own counter takes the place of that sum. It counts all whom the cell has served.
        """
        counters = self.counters(state)
        own = {label: self._total(state, name) for label, name in self.role("cell counter").items()}
        if "serving_cell" not in self.spec.ports.outputs:
            totals = {label: count.sum(-1)[..., None] for label, count in counters.items()} | own
        else:
            cells = (raw_view(state, self.fields[self.role("cell counter")["airtime_s"]]) * 0 + 1).cumsum(
                -1
            ) - 1
            serving = raw_view(state, self.fields["serving_cell"])[..., None, self._layout.hidden_lanes :]
            members = (serving == cells[..., None]) & (self._running(state)[..., None] != 0)
            totals = {label: (count[..., None, :] * members).sum(-1) for label, count in counters.items()}
            totals |= {"robots": members.sum(-1)} | own
        for direction, name in self.role("available airtime").items():
            available_s = _typed(raw_view(state, self.fields[name]), "float32")[..., None]
            prefix = PREFIXES[direction]
            totals[f"{prefix}resource_use"] = totals[f"{prefix}airtime_s"] / (
                available_s + (available_s == 0)
            )
        return totals

    def _running(self, state: Mapping[str, Any]) -> Any:
        """[..., 1]: 0 where a reset waits for the next step, else 1."""
        return 1 - raw_view(state, self.fields["reset_pending"])[..., None]

    def _total(self, state: Mapping[str, Any], name: str) -> Any:
        return _typed(raw_view(state, self.fields[name]) * self._running(state), self.fields[name].dtype)


def _typed(words: Any, dtype: str) -> Any:
    if dtype != "float32":
        return words
    return words.view(torch.float32 if isinstance(words, torch.Tensor) else dtype)
