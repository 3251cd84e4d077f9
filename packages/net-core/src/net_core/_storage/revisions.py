"""Brings a state of an older revision of a level's model to today's, and refuses a later one.

A stored state is fields by name. So a field's name, shape, type and meaning are part of the file format, as
are the strings that key random draws. To change any of them, raise the level's `revision`, and have its
`migrate` convert or drop the fields whose meaning has changed.
"""

import sys
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, version

import numpy as np
import torch

from net_core._config.checks import shown
from net_core._lanes.machine import HALF_SCALE
from net_core._model.clock import IDENTITY
from net_core._model.registry import Fields, Level
from net_core._runtime.schema import Schema, State, raw_view


class RevisionWarning(UserWarning):
    """Something stored by an older revision of a level's model goes on, or is rerun, with today's."""


@cache
def package_version() -> str:
    try:
        return version("net-core")
    except PackageNotFoundError:  # a source tree that is not installed
        return "unknown"


def is_older(level: Level, revision: int, written_by: str | None) -> bool:
    """Whether a stored revision is older than the level's. A later one raises."""
    if revision > level.revision:
        release = f"net-core {shown(written_by)}" if written_by else "a later net-core"
        raise ValueError(
            f"it is of revision {revision} of {level.name}, from {release}, but net-core {package_version()} "
            f"has revision {level.revision}. Upgrade net-core"
        )
    return revision < level.revision


def check_forms(schema: Schema, fields: Mapping[str, np.ndarray]) -> None:
    """Raise unless these fields of the schema have rows of its shapes and types."""
    first = schema.first_state()
    for name, values in fields.items():
        place = schema.fields[name]
        shape = (*values.shape[:1], *raw_view(first, place).shape)
        if (values.shape, values.dtype) != (shape, place.dtype):
            raise ValueError(
                f"the saved {name} is {values.dtype}{list(values.shape)}, expected {place.dtype}{list(shape)}"
            )


def migrated(schema: Schema, saved: Mapping[str, np.ndarray], revision: int, num_envs: int) -> Fields:
    """Those of today's fields that a whole state of an older revision gives, [E, ...] by name."""
    level = schema.spec.level
    for name, values in saved.items():
        if values.shape[:1] != (num_envs,):
            raise ValueError(f"the saved {name} has shape {list(values.shape)}, expected {num_envs} rows")
    try:
        fields = level.migrate({name: x.copy() for name, x in saved.items()}, schema.spec.config, revision)
    except (LookupError, ValueError) as error:
        raise ValueError(f"the saved state is of another config: migrating it met {error!r}") from error
    # Where these differ, it is not the model that has changed: messages or attachment would be lost.
    needed = {
        *IDENTITY,
        *(name for name in (*fields, *schema.fields) if name.endswith((".queued", "/queued"))),
    }
    needed |= fields.keys() & {"serving_cell"}
    if odd := needed - (fields.keys() & schema.fields.keys()):
        raise ValueError(f"the saved state is of another config: only one side has {', '.join(sorted(odd))}")
    kept = {name: values for name, values in fields.items() if name in schema.fields}
    check_forms(schema, kept)
    return kept


def state_of(schema: Schema, fields: Mapping[str, np.ndarray], num_envs: int) -> State:
    """A state on the CPU with these checked fields. The others have their first values."""
    state = {
        name: torch.from_numpy(first).expand(num_envs, *first.shape).clone()
        for name, first in schema.first_state().items()
    }
    for name, place in schema.fields.items():
        if name in fields:
            schema.view(state, name).copy_(torch.from_numpy(np.ascontiguousarray(fields[name])))
        elif place.first:
            fixed_point = place.dtype == "int16" and isinstance(place.first, float)
            schema.view(state, name).fill_(round(place.first * HALF_SCALE) if fixed_point else place.first)
    return state


def warn_migrated(source: object, level: Level, revision: int, settings: Sequence[str] = ()) -> None:
    changed = f" These settings differ from the saved ones: {'; '.join(settings)}." if settings else ""
    warn(
        f"{source} is of revision {revision} of {level.name}, and goes on with revision {level.revision}, "
        "whose results differ. Clocks, seeds, parameters, counters and queued messages carry over, and "
        f"blocks in flight are sent again.{changed}"
    )


def warn(message: str, category: type[Warning] = RevisionWarning) -> None:
    """At the line that called into this package."""
    frame, depth = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("net_core."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, category, stacklevel=depth)
