"""The one list of levels. The engine, the files, the commands and their messages all read it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from net_core._config.checks import check_name
from net_core._config.config import SETTINGS_READ, NRConfig
from net_core._model.channel.budget import Budget, budget_parameters, link_budget
from net_core._model.direction import Serve
from net_core._model.parameters import Parameter
from net_core._model.ports import Ports
from net_core._model.step import Step

Fields: TypeAlias = dict[str, np.ndarray]


class MacTiming(NamedTuple):
    """What replay needs beside a MAC's events: a block's duration, and how it treats messages."""

    slot_us: int
    adds_headers: bool = False
    timeout_us: int | None = None  # where they expire within a step, and not at its end
    contends: bool = False  # Wi-Fi: its blocks are frames, each noted at its end and with its own duration


class InFlight(NamedTuple):
    """The earlier messages that a message of every step meets under way: usually, and hardly ever more."""

    usual: float = 0
    most: float = 0


@dataclass(frozen=True, kw_only=True)
class Level:
    """A model of the network.

    Attributes:
        summary: One line, for lists and help texts.
        channel: The first stage, from the poses to each robot's link budget.
        serve: The second, which opens, serves and reports each `Direction`. None leaves the outputs blank.
        explain: For replay: the MAC's timing for a config and whether it is the uplink, or why there is none.
        settings: The optional settings that it reads. A config that changes another is refused.
        parameters: What its stages can draw for each environment.
        ports: Its inputs and outputs beyond those of every level.
        in_flight: Where the config alone tells: what its delays take of a queue.
        revision: Raise it with any change to the level's results, or to the meaning of its state.
        migrate: From the fields, [E, ...] by name, of a state with this config and that older revision, to
            those that carry over. A field that it leaves out takes its first value.
    """

    name: str
    summary: str
    channel: Callable[[Step], Budget] = link_budget
    serve: Serve | None
    explain: Callable[[NRConfig, bool], MacTiming] | str
    settings: tuple[str, ...] = ("radio",)
    parameters: Callable[[NRConfig], Iterable[Parameter]] = budget_parameters
    ports: Callable[[NRConfig], Ports] = lambda _: Ports()
    in_flight: Callable[[NRConfig], InFlight] = lambda _: InFlight()
    revision: int = 0
    migrate: Callable[[Fields, NRConfig, int], Fields] = lambda fields, *_: fields


REGISTERED: dict[str, Level] = {}


def register(level: Level) -> None:
    if level.name.lower() in map(str.lower, REGISTERED):
        raise ValueError(f"there is a level named {level.name!r} already")
    REGISTERED[level.name], SETTINGS_READ[level.name] = level, level.settings


def unregister(name: str) -> None:
    del REGISTERED[name], SETTINGS_READ[name]


def level_named(name: str) -> Level:
    return REGISTERED[check_name("level", name, REGISTERED)]


def level_summaries() -> dict[str, str]:
    """One line about each level, by its name."""
    return {name: level.summary for name, level in REGISTERED.items()}
