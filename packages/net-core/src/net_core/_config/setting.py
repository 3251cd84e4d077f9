"""Fields that carry their own check and know which levels read them."""

from collections.abc import Callable, Collection
from dataclasses import field, fields, replace
from functools import partial
from typing import Any, Self, TypeAlias

from net_core._checks import check_choice, check_items, check_number, check_span, check_whole

LEVELS = ("off", "ORACLE", "NOCOMM", "L0", "L0DR", "L1", "L2-legacy", "L2")
Span: TypeAlias = float | tuple[float, float]
Check: TypeAlias = Callable[[str, Any], Any]


def setting(default: Any, check: Check, levels: Collection[str] = LEVELS, downlink: bool = False) -> Any:
    """A field that only `levels` read, or only their `downlink`. A default of None stays valid."""
    return field(default=default, metadata={"check": check, "levels": levels, "downlink": downlink})


def number(low: float, high: float) -> Check:
    return partial(check_number, low=low, high=high)


def whole(low: int, high: int) -> Check:
    return partial(check_whole, low=low, high=high)


def span(low: float, high: float) -> Check:
    return partial(check_span, low=low, high=high)


def choice(*choices: Any) -> Check:
    return partial(check_choice, choices=choices)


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

    def _split(self, level: str, downlink: bool) -> tuple[Self, list[str]]:
        """A copy without the settings that `level` ignores, and their names."""
        changes, ignored = {}, []
        for spec in fields(self):  # type: ignore[arg-type]
            value = getattr(self, spec.name)
            if value == spec.default:
                continue
            if level not in spec.metadata["levels"] or spec.metadata["downlink"] > downlink:
                changes[spec.name] = spec.default
                ignored.append(spec.name + " without downlink=True" * (level in spec.metadata["levels"]))
            elif isinstance(value, Settings):
                changes[spec.name], inner = value._split(level, downlink)
                ignored += [f"{spec.name}.{name}" for name in inner]
        return replace(self, **changes), ignored  # type: ignore[type-var]
