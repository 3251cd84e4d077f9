"""Reads and writes an engine's state by field name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from net_core._checks import check_whole
from net_core._lanes.memory import Layout, StateField

State = dict[str, torch.Tensor]


def raw_view(state: Mapping[str, Any], place: StateField) -> Any:
    """A field's stored integers, from torch, NumPy or JAX arrays with any leading axes."""
    slots = place.offset if place.length is None else slice(place.offset, place.offset + place.length)
    buffer = state[place.buffer]
    return buffer[..., slots] if place.buffer == "env" else buffer[..., slots, :]


def view(state: Mapping[str, torch.Tensor], place: StateField) -> torch.Tensor:
    """A writable view of a field: [E] or [E, R], with the field's own length after E if it has one."""
    return raw_view(state, place).view(getattr(torch, place.dtype))


def seed_words(seed: int) -> list[int]:
    """A 64-bit seed as the two int32 that the state holds."""
    seed = check_whole("seed", seed, 0, 2**64 - 1)
    return np.array([seed % 2**32, seed >> 32], np.uint32).view(np.int32).tolist()


def first_env_row(layout: Layout, spans: Mapping[str, tuple[float, ...]]) -> np.ndarray:
    """The `env` buffer of one environment before its first step, with seed 0 and id 0."""
    state = {"env": np.zeros(layout.buffers["env"].width, np.int32)}
    raw_view(state, layout.fields["reset_pending"])[...] = 1
    for name, ends in spans.items():
        if f"range.{name}" in layout.fields:
            raw_view(state, layout.fields[f"range.{name}"]).view(np.float32)[:] = ends
    return state["env"]


def counters(layout: Layout, state: Mapping[str, Any]) -> dict[str, Any]:
    """This episode's counts for each robot, from torch, NumPy or JAX arrays with any leading axes."""
    running, counts = _running(layout, state), {}
    for name, place in layout.fields.items():
        direction, _, rest = name.partition(".")
        if rest == "queued" or rest.startswith("count."):
            words = raw_view(state, place)[..., layout.hidden_lanes :] * running
            counts["dl_" * (direction == "downlink") + rest.removeprefix("count.")] = _typed(
                words, place.dtype
            )
    return counts


def cell_counters(layout: Layout, state: Mapping[str, Any]) -> dict[str, Any]:
    """The sums of `counters` over each cell's present robots, as [..., C], and at L2 the share granted.

    In a site, the airtime is the cell's own: of all whom it has served, background users included.
    """
    if "serving_cell" not in layout.fields:
        totals = {name: count.sum(-1)[..., None] for name, count in counters(layout, state).items()}
    else:
        cells = (raw_view(state, layout.fields["uplink.cell_airtime_s"]) * 0 + 1).cumsum(-1) - 1
        serving = raw_view(state, layout.fields["serving_cell"])[..., None, layout.hidden_lanes :]
        members = (serving == cells[..., None]) & (_running(layout, state)[..., None] != 0)
        totals = {name: (x[..., None, :] * members).sum(-1) for name, x in counters(layout, state).items()}
        totals["robots"] = members.sum(-1)
    for prefix, direction in (("", "uplink"), ("dl_", "downlink")):
        if place := layout.fields.get(f"{direction}.cell_airtime_s"):
            totals[f"{prefix}airtime_s"] = _typed(
                raw_view(state, place) * _running(layout, state), place.dtype
            )
        if place := layout.fields.get(f"{direction}.available_s"):
            available_s = _typed(raw_view(state, place), place.dtype)[..., None]
            totals[f"{prefix}resource_use"] = totals[f"{prefix}airtime_s"] / (
                available_s + (available_s == 0)
            )
    return totals


def _running(layout: Layout, state: Mapping[str, Any]) -> Any:
    """[..., 1]: 0 where a reset waits for the next step, else 1."""
    return 1 - raw_view(state, layout.fields["reset_pending"])[..., None]


def _typed(words: Any, dtype: str) -> Any:
    if dtype != "float32":
        return words
    return words.view(torch.float32 if isinstance(words, torch.Tensor) else dtype)
