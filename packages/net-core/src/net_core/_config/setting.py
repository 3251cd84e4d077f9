"""Fields that carry their own check and know when they are read."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import field, fields, replace
from functools import partial
from typing import Any, Self, TypeAlias

from net_core._config.checks import check_items, check_name, check_number, check_span, check_whole

Span: TypeAlias = float | tuple[float, float]
Revision: TypeAlias = tuple[str, int]  # a level's name, and a revision of its model
Check: TypeAlias = Callable[[str, Any], Any]


def setting(
    default: Any,
    check: Check,
    optional: bool = False,
    downlink: bool = False,
    before: Mapping[Revision, Any] | None = None,
) -> Any:
    """A field. Only the levels that name it read an `optional` one. A default of None stays valid.

    Its name is part of the file format. `before={("L2", 1): x}` says that x was implied before revision 1 of
    L2: a stored config from then takes it where it lacks the setting, or has None. x may be a function of
    the stored settings of the same section, as a dict.
    """
    metadata = {"check": check, "optional": optional, "downlink": downlink, "before": before or {}}
    return field(default=default, metadata=metadata)


def implied(section: type, stored: Mapping[str, Any], written: Revision) -> dict[str, Any]:
    """The values that a section's `stored` settings implied at the revision that they were `written` at."""
    values = {}
    for spec in fields(section):
        before = spec.metadata.get("before", {})
        later = [key for key in before if key[0] == written[0] and key[1] > written[1]]
        if later and stored.get(spec.name) is None:
            value = before[min(later)]
            try:
                values[spec.name] = value(stored) if callable(value) else value
            except (LookupError, TypeError) as error:
                raise ValueError(f"the stored {section.__name__} is damaged: {error!r}") from error
    return values


def number(low: float, high: float) -> Check:
    return partial(check_number, low=low, high=high)


def whole(low: int, high: int) -> Check:
    return partial(check_whole, low=low, high=high)


def span(low: float, high: float) -> Check:
    return partial(check_span, low=low, high=high)


def choice(*choices: Any) -> Check:
    return partial(check_name, choices=choices)


def instance(kind: type) -> Check:
    def check(name: str, value: Any) -> Any:
        if not isinstance(value, kind):
            raise ValueError(f"{name} is {value!r}, expected a {kind.__name__}")
        return value

    return check


def point(axes: str, limit: float) -> Check:
    def check(name: str, value: Any) -> tuple[float, ...]:
        parts = check_items(name, value, f"({', '.join(axes)})", len(axes), len(axes))
        return tuple(check_number(name, part, -limit, limit) for part in parts)

    return check


def several(kind: type, most: int) -> Check:
    def check(name: str, value: Any) -> tuple:
        items = check_items(name, value, f"a tuple of up to {most} {kind.__name__}", 0, most)
        return tuple(instance(kind)(f"{name}[{index}]", item) for index, item in enumerate(items))

    return check


class Settings:
    """The base of the config dataclasses."""

    def __post_init__(self) -> None:
        for spec in fields(self):  # type: ignore[arg-type]
            value = getattr(self, spec.name)
            if value is not None or spec.default is not None:
                checked = spec.metadata["check"](f"{type(self).__name__}.{spec.name}", value)
                object.__setattr__(self, spec.name, checked)

    def _unread(self, reason: str, *names: str) -> None:
        """Raise if one of these fields, which nothing reads for that `reason`, has left its default."""
        for name in names:
            if getattr(self, name) != getattr(type(self), name):
                raise ValueError(
                    f"{type(self).__name__}.{name} would be ignored {reason}. "
                    f"Leave it at {getattr(type(self), name)!r}"
                )

    def _only(self, names: Collection[str]) -> tuple[Self, list[str]]:
        """A copy with all other settings at their defaults, and the names of those that were not."""
        others = {x.name: x.default for x in fields(self) if x.name not in names}  # type: ignore[arg-type]
        changed = [name for name, default in others.items() if getattr(self, name) != default]
        return replace(self, **others), changed  # type: ignore[type-var]

    def _split(self, reads: Collection[str], downlink: bool) -> tuple[Self, list[str]]:
        """A copy without what is ignored by a level that `reads` those optional settings, and the names.

        "section.name" reads that setting of a section without the rest.
        """
        changes: dict[str, Any] = {}
        ignored = []
        for spec in fields(self):  # type: ignore[arg-type]
            value = getattr(self, spec.name)
            if value == spec.default:
                continue
            some = [name.partition(".")[2] for name in reads if name.startswith(f"{spec.name}.")]
            read = not spec.metadata["optional"] or spec.name in reads or bool(some)
            if not read or spec.metadata["downlink"] > downlink:
                changes[spec.name] = spec.default
                ignored.append(spec.name + " without downlink=True" * read)
            elif isinstance(value, Settings):
                value, unread = value._only(some) if some else (value, [])
                changes[spec.name], inner = value._split(reads, downlink)
                ignored += [f"{spec.name}.{name}" for name in (*unread, *inner)]
            elif isinstance(value, tuple) and all(isinstance(item, Settings) for item in value):
                parts = [item._split(reads, downlink) for item in value]
                changes[spec.name] = tuple(kept for kept, _ in parts)
                ignored += [f"{spec.name}[{n}].{name}" for n, part in enumerate(parts) for name in part[1]]
        return replace(self, **changes), ignored  # type: ignore[type-var]
