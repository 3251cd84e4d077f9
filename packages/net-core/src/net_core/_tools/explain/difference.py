"""Where two runs' outputs first differ."""

from collections.abc import Mapping

import numpy as np


def first_difference(recorded: Mapping[str, np.ndarray], replayed: Mapping[str, np.ndarray]) -> str | None:
    """Describe the first environment and robot whose bits differ, in the fields that both have alike."""
    found = []
    for name, old in recorded.items():
        new = replayed.get(name)
        if new is not None and new.shape == old.shape:
            differs = old.view(f"u{old.itemsize}") != new.view(f"u{new.itemsize}")
            if differs.any():
                index = tuple(map(int, np.unravel_index(differs.argmax(), old.shape)))
                robot = index[1] if len(index) > 1 else np.inf
                found.append(((index[0], robot, name.endswith("feats")), name, index))  # feats are derived
    if not found:
        return None
    _, name, index = min(found, key=lambda entry: entry[0])
    place = ", ".join(f"{axis} {at}" for axis, at in zip(("environment", "robot"), index, strict=False))
    field = name + "".join(f"[{at}]" for at in index[2:])
    return f"{place}: {field} was {recorded[name][index]!s}, and is now {replayed[name][index]!s}"
