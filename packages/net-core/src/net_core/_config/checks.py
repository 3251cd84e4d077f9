"""Checks of settings. Each error names the field, what came and what is valid."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np


def shown(value: Any) -> str:
    """`repr` on one short line, since a value may come from a file or a client."""
    text = " ".join(repr(value).splitlines())
    return text if len(text) <= 200 else f"{text[:200]}..."


def closest(value: Any, choices: Iterable[Any], cutoff: float = 0.6) -> str | None:
    by_text = {choice.lower(): choice for choice in choices if isinstance(choice, str)}
    close = get_close_matches(str(value)[:200].lower(), by_text, n=1, cutoff=cutoff)
    return by_text[close[0]] if close else None


def suggestion(value: Any, choices: Iterable[Any]) -> str:
    """A sentence to append to an error, if a choice is close to `value`."""
    close = closest(value, choices)
    return f". Did you mean {close!r}?" if close else ""


def check_choice(name: str, value: Any, choices: Collection[Any]) -> Any:
    if any(type(value) is type(choice) and value == choice for choice in choices):
        return value
    hint = suggestion(value, choices)
    raise ValueError(f"{name} is {shown(value)}, expected one of {', '.join(map(repr, choices))}{hint}")


def check_name(name: str, value: Any, choices: Collection[Any]) -> Any:
    """The choice that `value` spells, in any letter case. Use the result: it has the choice's own."""
    for choice in choices if isinstance(value, str) else ():
        if isinstance(choice, str) and choice.lower() == value.lower():
            return choice
    return check_choice(name, value, choices)


def check_number(name: str, value: Any, low: float, high: float) -> float:
    number = value if isinstance(value, int) else float(value) if isinstance(value, Real) else None
    if isinstance(value, bool) or number is None or not low <= number <= high:
        raise ValueError(f"{name} is {shown(value)}, expected a number from {low:,} to {high:,}")
    return float(value)


def check_whole(name: str, value: Any, low: int, high: int) -> int:
    """Takes 4000.0 as well as 4000."""
    whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if isinstance(value, bool) or not whole or not low <= value <= high:
        raise ValueError(f"{name} is {shown(value)}, expected a whole number from {low:,} to {high:,}")
    return int(value)


def check_items(name: str, value: Any, expected: str, fewest: int, most: int) -> tuple:
    """A tuple, list or array as a tuple."""
    items = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(items, tuple | list) or not fewest <= len(items) <= most:
        raise ValueError(f"{name} is {shown(value)}, expected {expected}")
    return tuple(items)


def check_span(name: str, value: Any, low: float, high: float) -> float | tuple[float, float]:
    """A number, or a (low, high) range to draw from."""
    if isinstance(value, Real):
        return check_number(name, value, low, high)
    ends = check_items(name, value, "a number or a (low, high) range", 2, 2)
    first, last = (check_number(name, end, low, high) for end in ends)
    if first > last:
        raise ValueError(f"{name} is {shown(value)}, expected a range with its low end first")
    return first, last
