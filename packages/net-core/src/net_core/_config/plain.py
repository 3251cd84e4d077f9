"""Configs to and from plain dicts, for any dataclass of settings, by its type hints."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass, replace
from functools import cache
from types import NoneType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np

from net_core._config.checks import closest, shown
from net_core._config.config import NRConfig
from net_core._config.parameters import RadioConfig
from net_core._config.setting import Revision, implied, instance
from net_core._config.streams import EdgeConfig, StreamConfig

NONE = "none"  # TOML has no null
_FRACTION = re.compile(r"\s*(\d{1,15}(?:\.\d{1,15})?)\s*/\s*([1-9]\d{0,14})\s*")
_MAX_DEPTH = 16

ReadArray = Callable[[str, str], np.ndarray]  # from a setting's name and the text that stands for its array


def config_to_dict(config: NRConfig) -> dict[str, Any]:
    """Every setting, defaults included, as nested dicts and lists of plain values and NumPy arrays."""
    return to_plain(instance(NRConfig)("config", config))


def config_from_dict(settings: Mapping[str, Any], base: NRConfig | None = None) -> NRConfig:
    """The inverse of `config_to_dict`. A setting that is left out has its value in `base`, or its default.

    A number may be a fraction in a string, such as "1000/60", and None may be "none".
    """
    return from_plain(NRConfig, settings, base if base is None else instance(NRConfig)("base", base))


def stored_config(settings: Mapping[str, Any], level: str, revision: int) -> NRConfig:
    """The config of a file, which an earlier or a later release may have written."""
    known = _without_later_features(NRConfig, settings)
    return from_plain(NRConfig, known, written=(level, revision)).for_level(level)


def to_plain(value: Any, none: str | None = None) -> Any:
    """`none` stands for None in a setting whose default is something else."""
    if is_dataclass(value):
        plain = {spec: to_plain(getattr(value, spec.name), none) for spec in fields(value) if spec.init}
        return {spec.name: none if x is None and spec.default is not None else x for spec, x in plain.items()}
    return [to_plain(item, none) for item in value] if isinstance(value, tuple | list) else value


def from_plain(
    root: type,
    settings: Any,
    base: Any = None,
    read_array: ReadArray | None = None,
    written: Revision | None = None,
) -> Any:
    """An instance of the dataclass `root`. Only with `read_array` can text name a file.

    Settings that were `written` at a revision are completed as they were meant then.
    """

    def build(section: type, given: Mapping[str, Any], old: Any, prefix: str) -> Any:
        kinds = _kinds(section)
        values = {name: getattr(old, name) for name in kinds} if isinstance(old, section) else {}
        for name, value in given.items():
            if name not in kinds:
                raise ValueError(_unknown(root, section, prefix, name))
            default = values.get(name, getattr(section, name, None))
            values[name] = convert(kinds[name], value, default, prefix + name, 0)
        if isinstance(old, NRConfig):
            values["streams"] = _with_edge_streams(values["streams"], values["edge"], old)
        if written is not None:
            for spec in fields(section):  # a section that is new as a whole
                if spec.name not in given and is_dataclass(spec.default):
                    values[spec.name] = build(type(spec.default), {}, spec.default, f"{prefix}{spec.name}.")
            values |= implied(section, given, written)
        for spec in fields(section):
            if spec.init and spec.name not in values and spec.default is spec.default_factory is MISSING:
                raise ValueError(f"the setting {prefix}{spec.name} is missing")
        try:
            return section(**values)
        except ValueError as error:
            raise ValueError(f"in {prefix[:-1]}: {error}") if "[" in prefix else error from None

    def convert(kinds: frozenset, value: Any, old: Any, name: str, depth: int) -> Any:
        if isinstance(value, Mapping) and (section := _section(kinds)):
            if tuple in kinds and depth == 0:
                raise ValueError(f"{name} is one table, expected a list of them: in TOML, write [[{name}]]")
            return build(section, value, old, f"{name}.")
        if depth > _MAX_DEPTH:
            raise ValueError(f"{name.partition('[')[0]} is nested over {_MAX_DEPTH} deep")
        if isinstance(value, list | tuple):
            return tuple(
                convert(kinds, x, _namesake(x, old), f"{name}[{i}]", depth + 1) for i, x in enumerate(value)
            )
        if isinstance(value, str):
            if value.lower() == NONE and NoneType in kinds:
                return None
            if float in kinds and (fraction := _FRACTION.fullmatch(value)):
                return float(fraction[1]) / int(fraction[2])
            if np.ndarray in kinds and read_array is not None:
                return read_array(name, value)
        return value

    if not isinstance(settings, Mapping):
        raise ValueError(f"the config is {shown(settings)}, expected a dict of settings")
    if isinstance(base, NRConfig) and isinstance(settings.get("site"), Mapping):
        # The site's base stations replace the inherited one.
        base = replace(base, radio=replace(base.radio, gnb_position_m=RadioConfig.gnb_position_m))
    return build(root, settings, base, "")


def _namesake(item: Any, base: Any) -> Any:
    """The group in the base's list that has this item's name, and that it starts from."""
    name = item.get("name") if isinstance(item, Mapping) and isinstance(base, tuple) else None
    return (
        next((old for old in base if getattr(old, "name", None) == name), None)
        if isinstance(name, str)
        else None
    )


def _with_edge_streams(streams: Any, edge: Any, base: NRConfig) -> Any:
    """A new list of streams keeps those of the base that the edge server needs."""
    if not isinstance(streams, tuple) or not isinstance(edge, EdgeConfig):
        return streams
    lacking = {edge.request, edge.reply} - {x.name for x in streams if isinstance(x, StreamConfig)}
    return (*streams, *(stream for stream in base.streams if stream.name in lacking))


class Difference(NamedTuple):
    name: str
    saved: Any
    now: Any

    def __str__(self) -> str:
        return f"{self.name} is {shown(self.saved)}, expected {shown(self.now)}"


def differences(saved: Any, now: Any, name: str = "") -> Iterator[Difference]:
    """Where two plain configs differ."""
    if isinstance(saved, dict) and isinstance(now, dict):
        for key in now:
            yield from differences(saved[key], now[key], f"{name}.{key}".lstrip("."))
    elif isinstance(saved, list) and isinstance(now, list) and len(saved) == len(now):
        for index, pair in enumerate(zip(saved, now, strict=True)):
            yield from differences(*pair, f"{name}[{index}]")
    elif not (np.array_equal(saved, now) if np.ndarray in (type(saved), type(now)) else saved == now):
        yield Difference(name, saved, now)


@cache
def _kinds(section: type) -> dict[str, frozenset]:
    """For each field, all the types that its hint names, at any depth."""

    def walk(hint: Any) -> Iterator[Any]:
        origin = get_origin(hint) or hint
        if hasattr(origin, "__value__"):  # an alias, as NDArray is in recent NumPy
            yield from walk(origin.__value__)
        elif isinstance(origin, type):
            yield origin
        for part in get_args(hint):
            yield from walk(part)

    hints = get_type_hints(section)
    return {spec.name: frozenset(walk(hints[spec.name])) for spec in fields(section) if spec.init}


def _section(kinds: frozenset) -> Any:
    return next(filter(is_dataclass, kinds), None)


def _paths(section: type, prefix: str = "") -> Iterator[str]:
    for name, kinds in _kinds(section).items():
        yield prefix + name
        if inner := _section(kinds):
            yield from _paths(inner, f"{prefix}{name}.")


def _unknown(root: type, section: type, prefix: str, name: Any) -> str:
    """The message for an unknown key, which may be misspelt or in the wrong section."""
    start = f"there is no setting {shown(f'{prefix}{name}')}"
    here = {known: prefix + known for known in _kinds(section)}
    deepest_first = sorted(_paths(root), key=lambda path: -path.count("."))
    anywhere = {key: path for path in deepest_first for key in (path, path.rpartition(".")[2])}
    for paths, cutoff in ((anywhere | here, 0.85), (here, 0.6), (anywhere, 0.6)):
        if close := closest(name, paths, cutoff):
            place = ", outside any group" if prefix and "." not in paths[close] else ""
            return f"{start}. Did you mean {paths[close]!r}{place}?"
    return f"{start}, expected one of {', '.join(here.values())}"


def _without_later_features(section: type, settings: Any) -> Any:
    """Drop the settings that this release lacks, where they are None and so were not in use."""
    if isinstance(settings, list):
        return [_without_later_features(section, x) if isinstance(x, Mapping) else x for x in settings]
    if not isinstance(settings, Mapping):
        return settings
    kinds = _kinds(section)
    kept = {name: value for name, value in settings.items() if name in kinds or value is not None}
    sections = {name: inner for name in kept.keys() & kinds.keys() if (inner := _section(kinds[name]))}
    return kept | {name: _without_later_features(inner, kept[name]) for name, inner in sections.items()}
