"""Checks of names and counts. They cannot be net_core's, which would bring torch to `import fleet_envs`."""

from collections.abc import Collection
from difflib import get_close_matches
from numbers import Integral


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    near = get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[near[0]]!r}?" if near else ""


def spelt(name: str, known: Collection[str]) -> str:
    """The known name that differs from `name` at most in letter case, or else `name`."""
    return next((candidate for candidate in known if candidate.lower() == str(name).lower()), name)


def check_name(kind: str, name: str, known: Collection[str]) -> str:
    """The name as `known` spells it. Raises ValueError if it is not there in any letter case."""
    if (own := spelt(name, known)) not in tuple(known):
        hint = suggestion(str(name), known)
        raise ValueError(f"unknown {kind} {name!r}; expected one of {', '.join(known)}.{hint}")
    return own


def check_whole(name: str, value: int, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= value <= high:
        raise ValueError(f"{name} is {value!r}; expected an integer from {low} to {high}")
    return int(value)
