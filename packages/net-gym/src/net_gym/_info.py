"""Cuts a vector environment's `info` down to some of its environments."""

from typing import Any

import numpy as np

Info = dict[str, Any]


def only_rows(info: Info, rows: np.ndarray) -> Info:
    """What Gymnasium would have collected from the environments `rows` [E] alone.

    Each key has a mask under "_key". A value without rows is the whole batch's, and stays.
    """
    kept: Info = {}
    for key, value in info.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in info:
            continue
        mask = rows & np.asarray(info.get(f"_{key}", True))
        if not mask.any():
            continue
        if isinstance(value, dict):
            value = only_rows(value, mask)
        elif isinstance(value, np.ndarray) and value.shape[:1] == mask.shape:
            blank = np.full(value.shape, None) if value.dtype == object else np.zeros_like(value)
            blank[mask] = value[mask]
            value = blank
        kept |= {key: value, f"_{key}": mask}
    return kept
