"""A config as it is assessed: with its level, and with stated defaults for whatever it leaves open."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from net_core import presets
from net_core._config.checks import check_name, shown
from net_core._config.config import NRConfig
from net_core._config.toml import load_config
from net_core._model.registry import REGISTERED, level_named
from net_core._tools.assess.flows import Flow, named_flows, unnamed_flows
from net_core._tools.assess.validated import validation

SIZE_BYTES, DEADLINE_MS = 1000, 100.0
MAX_DESIGNS = 8
Source: TypeAlias = NRConfig | str | os.PathLike[str]


@dataclass(frozen=True)
class Design:
    """`sends` are the inputs that make a message in each step, and `assumed` says what was filled in."""

    name: str
    level: str
    config: NRConfig
    flows: list[Flow]
    sends: list[str]
    assumed: list[str]

    def describe(self) -> dict[str, Any]:
        config = self.config
        boxes = config.site.channel.obstacles if config.site else ()
        return {
            "name": self.name,
            "level": self.level,
            "revision": REGISTERED[self.level].revision,
            "assumed": self.assumed,
            "validation": validation(self.level, config),
            "base_stations_m": [list(centre[:2]) for centre in config.gnb_centres_m()],
            "obstacles_m": [[*box.low_m[:2], *box.high_m[:2]] for box in boxes],
        }


def config_of(source: Source) -> NRConfig:
    """A config, a TOML file or a preset's name."""
    if isinstance(source, NRConfig):
        return source
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"a config is {shown(source)}, expected an NRConfig, a TOML file or a preset's name")
    if not isinstance(source, str) or source.lower().endswith(".toml") or Path(source).is_file():
        return load_config(source)
    return getattr(presets, check_name("the preset", source, presets.__all__))()


def named(sources: Source | Sequence[Source] | Mapping[str, Source]) -> dict[str, NRConfig]:
    """Files go by their stems, unless two share one."""
    if isinstance(sources, Mapping):
        return {str(name): config_of(source) for name, source in sources.items()}
    items: Any = sources if isinstance(sources, list | tuple) else [sources]
    configs = [config_of(item) for item in items]
    paths = [f"config {n + 1}" if isinstance(x, NRConfig) else os.fspath(x) for n, x in enumerate(items)]
    if len(set(paths)) < len(paths):
        raise ValueError(f"the config {max(paths, key=paths.count)} is given twice")
    stems = [Path(path).stem for path in paths]
    return dict(zip(stems if len(set(stems)) == len(stems) else paths, configs, strict=True))


def designs(configs: Mapping[str, NRConfig], levels: Sequence[str]) -> list[Design]:
    """Each config at each level or, without levels, at its own."""
    levels = [*dict.fromkeys(level_named(level).name for level in levels)]
    if not 1 <= (count := len(configs) * max(len(levels), 1)) <= MAX_DESIGNS:
        raise ValueError(f"there are {count} configs to assess, expected 1 to {MAX_DESIGNS}")
    return [
        _design(f"{name} at {level}" if len(levels) > 1 else name, config, level)
        for name, config in configs.items()
        for level in levels or [_own_level(name, config)]
    ]


def _own_level(name: str, config: NRConfig) -> str:
    """L2, or else the first that reads all of the config's settings."""
    for level in ("L2", *REGISTERED):
        if not config._read_by(level)[1]:
            return level
    raise ValueError(f"no level reads all the settings of {name}: choose a level, which leaves the rest out")


def _design(name: str, config: NRConfig, level: str) -> Design:
    if REGISTERED[level].serve is None:
        raise ValueError(f"level {level!r} carries no messages to assess")
    config, ignored = config._read_by(level)
    assumed = [f"{level} does not read {', '.join(ignored)}."] if ignored else []
    every_step = f"sends in every control step of {config.control_step_ms:g} ms"
    if not config.streams:
        flows = unnamed_flows(config, DEADLINE_MS, config.msg_sizes[0])[:1]
        assumed.append(
            f"It has no streams, so each robot {every_step}: {config.msg_sizes[0]:,} B upward, "
            f"with a deadline of {DEADLINE_MS:g} ms for {flows[0].target:.1%}."
        )
        return Design(name, level, config, flows, ["send"], assumed)

    streams, sends = [], []
    has_deadline = any(stream.deadline_ms for stream in config.streams)
    for stream in config.streams:
        filled = []
        if stream.size_bytes is None:
            stream = replace(stream, size_bytes=SIZE_BYTES)
            filled.append(f"has {SIZE_BYTES:,} B in a message")
        if stream.rate_hz is None and not (config.edge and config.edge.reply == stream.name):
            sends.append(f"{stream.name}/send")
            filled.append(every_step)
        if not has_deadline:
            stream = replace(stream, deadline_ms=DEADLINE_MS)
            filled.append(f"has a deadline of {DEADLINE_MS:g} ms for {stream.on_time_target:.1%}")
        streams.append(stream)
        assumed += [f"The stream {stream.name} {', and '.join(filled)}."] if filled else []
    config = replace(config, streams=tuple(streams))
    return Design(name, level, config, named_flows(config), sends, assumed)
