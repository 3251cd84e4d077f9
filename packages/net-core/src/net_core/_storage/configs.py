"""The configs that files hold, read as they were meant when they were written."""

import os
from pathlib import Path

from net_core._config.checks import check_whole
from net_core._config.config import NRConfig
from net_core._config.plain import stored_config
from net_core._config.toml import read_toml
from net_core._model.registry import level_named
from net_core._storage.revisions import is_older
from net_wire import Header


def config_of(header: Header) -> NRConfig:
    """Raises for a later revision, before any setting that only it has."""
    level = level_named(header.level)
    is_older(level, header.revision, header.version)
    return stored_config(header.config, level.name, header.revision)


def load_stored_config(path: str | os.PathLike[str], level: str, revision: int = 0) -> NRConfig:
    """Read what `save_config` wrote for a run at this revision of a level: its `Engine.revision`.

    A setting that was added since takes the value implied then, where `load_config` gives today's default.
    A later revision than today's is refused.
    """
    model, revision = level_named(level), check_whole("revision", revision, 0, 2**31 - 1)
    try:
        is_older(model, revision, None)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return read_toml(NRConfig, Path(path), written=(model.name, revision)).for_level(level)
