"""Fields that carry their own check and know when they are read."""

from collections.abc import Callable, Collection
from dataclasses import field, fields, replace
from functools import partial
from typing import Any, Self, TypeAlias

from net_core._config.checks import check_items, check_name, check_number, check_span, check_whole

Span: TypeAlias = float | tuple[float, float]
Check: TypeAlias = Callable[[str, Any], Any]


def setting(default: Any, check: Check, optional: bool = False, downlink: bool = False) -> Any:
    """A field. Only the levels that name it read an `optional` one. A default of None stays valid."""
    return field(default=default, metadata={"check": check, "optional": optional, "downlink": downlink})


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

    def _split(self, reads: Collection[str], downlink: bool) -> tuple[Self, list[str]]:
        """A copy without what is ignored by a level that `reads` those optional settings, and the names."""
        changes, ignored = {}, []
        for spec in fields(self):  # type: ignore[arg-type]
            value = getattr(self, spec.name)
            if value == spec.default:
                continue
            read = not spec.metadata["optional"] or spec.name in reads
            if not read or spec.metadata["downlink"] > downlink:
                changes[spec.name] = spec.default
                ignored.append(spec.name + " without downlink=True" * read)
            elif isinstance(value, Settings):
                changes[spec.name], inner = value._split(reads, downlink)
                ignored += [f"{spec.name}.{name}" for name in inner]
        return replace(self, **changes), ignored  # type: ignore[type-var]
