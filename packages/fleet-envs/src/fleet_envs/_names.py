"""Errors for misspelt names."""

from collections.abc import Collection
from difflib import get_close_matches


def suggestion(name: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    near = get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[near[0]]!r}?" if near else ""


def check_name(kind: str, name: str, known: Collection[str]) -> None:
    """Raise ValueError unless `name` is in `known`."""
    if name not in known:
        hint = suggestion(str(name), known)
        raise ValueError(f"unknown {kind} {name!r}; expected one of {', '.join(known)}.{hint}")
