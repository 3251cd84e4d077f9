"""Mistakes in what a task's class declares."""

import math
import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from numbers import Real
from typing import Any

from fleet_envs.tasks._checks import spelt
from fleet_envs.tasks._protocol import DelayRange, Headline, Task
from net_core import EdgeConfig, StreamConfig, level_summaries

_KNOWN = {name for name in (*vars(Task), *Task.__annotations__) if not name.startswith("_")}


def _within(low: float, high: float = math.inf, kind: type = Real) -> Callable[[Any], bool]:
    return lambda x: isinstance(x, kind) and not isinstance(x, bool) and low <= x <= high and x < math.inf  # type: ignore[operator]


def _is_shape(value: Any) -> bool:
    return all(map(_within(0, kind=int), value if isinstance(value, tuple) else (value,)))


def _are_streams(value: Any) -> bool:
    return isinstance(value, tuple | list) and all(isinstance(x, StreamConfig) for x in value)


_POSITIVE, _COUNT = (_within(1e-9), "a positive number"), (_within(1, kind=int), "a positive integer")
_RULES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "id": (lambda x: isinstance(x, str) and re.fullmatch(r"\w[\w.-]*", x), "letters, digits, _, . and -"),
    "headline": (lambda x: isinstance(x, Headline), "a Headline"),
    **dict.fromkeys(("arena_m", "max_speed_mps", "robot_radius_m", "timeout_ms"), _POSITIVE),
    **dict.fromkeys(("episode_steps", "robot_action_size", "robot_draws"), _COUNT),
    **dict.fromkeys(("spawn_draws", "step_draws"), (_is_shape, "a count or a tuple of counts")),
    "robot_height_m": (_within(0), "a height in metres"),
    "control_step_ms": (_within(1, 1000), "a number from 1 to 1,000"),
    "discount": (lambda x: x is None or _within(1e-9, 1)(x), "None, or a number above 0 and up to 1"),
    "default_level": (lambda x: spelt(x, level_summaries()) in level_summaries(), "a level of the network"),
    "streams": (_are_streams, "a tuple of StreamConfig, with a comma after a single one"),
    "edge": (lambda x: x is None or isinstance(x, EdgeConfig), "None or an EdgeConfig"),
    "delay_range": (lambda x: x is None or isinstance(x, DelayRange), "None or a DelayRange"),
}


def wrong_declarations(task: Task) -> Iterator[str]:
    """What keeps the task from running at all."""
    name = type(task).__name__
    if not hasattr(task, "num_robots"):
        yield f"{name}.__init__ does not call super().__init__(num_robots)"
        return
    for attribute, (is_good, expected) in _RULES.items():
        if not is_good(value := getattr(task, attribute)):
            yield f"{name}.{attribute} is {value!r}; expected {expected}"
    if task.edge is not None and not task.streams:
        yield f"{name} has an edge but no streams; expected its request and its reply in `streams`"
    for method in ("reward", "observe"):
        if getattr(type(task), method) is getattr(Task, method):
            yield f"{name} has no method `{method}`, which every task needs"


def misspellings(task: Task) -> Iterator[str]:
    """Names that no simulator reads, beside a like one that is left at its default."""
    kinds = type(task).__mro__
    own = {name for kind in kinds[: kinds.index(Task)] for name in vars(kind) if not name.startswith("_")}
    for name in sorted(own - _KNOWN):
        unit_left_out = sorted({f"{name}_{unit}" for unit in ("m", "ms", "mps")} & _KNOWN - own)
        for meant in unit_left_out[:1] or get_close_matches(name, _KNOWN - own, 1, 0.88):
            yield f"{type(task).__name__}.{name} is not part of a task. Did you mean {meant!r}?"
