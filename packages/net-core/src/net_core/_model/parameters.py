"""Each environment's parameters: the state holds their ranges, and the episode's key picks the values."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

from net_core._config.parameters import MAX_COORDINATE_M, ends
from net_core._config.setting import Check, Settings
from net_core._lanes import Array, Machine, Value
from net_core._lanes.draws import Key
from net_core._lanes.maths import exp2, log2


@dataclass(frozen=True)
class Parameter:
    """A setting that each environment draws from a range, and that `randomize` can change.

    Attributes:
        name: The keyword of `randomize`, which also keys the draw and names the field `range.<name>`.
        value: As configured: a number or a (low, high) range, nested in tuples to `shape`.
        check: Of a value that a user gives: `span(low, high)`, or one of positions.
        parts: Names for the elements, where each has a field and a key of its own.
        logarithmic: Whether a range is log-uniform.
        label: What errors call it, if not by its name.
    """

    name: str
    value: Any
    check: Check
    shape: tuple[int, ...] = ()
    parts: tuple[str, ...] = ()
    logarithmic: bool = False
    label: str = ""

    @classmethod
    def of(cls, section: Settings, name: str, default: Any = None, **options: Any) -> Self:
        """The setting `name` of a config's section, or `default` where that is None."""
        check = next(spec.metadata["check"] for spec in fields(section) if spec.name == name)  # type: ignore[arg-type]
        value, label = getattr(section, name), f"{type(section).__name__}.{name}"
        return cls(name, default if value is None else value, check, label=label, **options)

    def within(self, owner: str) -> Self:
        """The same, known as "owner/name"."""
        return replace(self, name=f"{owner}/{self.name}")

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the most that `check` lets an element be."""
        if isinstance(self.check, partial):
            return self.check.keywords["low"], self.check.keywords["high"]
        if self.shape[-1:] != (3,):
            raise TypeError(f"{self.name} takes no arrays, since it is neither a span nor a position")
        return -MAX_COORDINATE_M, MAX_COORDINATE_M

    def checked(self, value: Any) -> Any:
        return self.check(self.label or self.name, value)

    def ranges(self, value: Any) -> dict[str, list[float]]:
        """By field of the state, the low and the high end of each element of a checked value."""
        elements = [value]
        for _ in self.shape:
            elements = [inner for outer in elements for inner in outer]
        return self.by_field([end for element in elements for end in ends(element)])

    def by_field(self, flat: list[Any]) -> dict[str, list[Any]]:
        """The ends of all elements, each low before its high, by the field that holds them."""
        if self.parts:
            return {f"range.{part}": flat[2 * n : 2 * n + 2] for n, part in enumerate(self.parts)}
        return {f"range.{self.name}": flat}


class Parameters:
    """This episode's values. A parameter that the model never reads takes no state."""

    def __init__(self, k: Machine, episode_key: Key, declared: Iterable[Parameter]) -> None:
        self._k, self._key = k, episode_key
        self._declared = {parameter.name: parameter for parameter in declared}
        self._ranges: dict[str, dict[str, Array]] = {}

    def __getitem__(self, name: str) -> Value:
        return self.element(name, 0)

    def element(self, name: str, index: Value | int) -> Value:
        """Of a parameter that has several, flattened. One with `parts` takes a Python index."""
        parameter = self._declared[name]
        if name not in self._ranges:
            self._ranges[name] = self._declare(parameter)
        stream = name
        if parameter.parts:
            stream, index = parameter.parts[index], 0  # type: ignore[index]
        stored = self._ranges[name][f"range.{stream}"]
        low, high, share = stored[index * 2], stored[index * 2 + 1], self._key.fold(stream).uniform(index)
        return low * exp2(share * log2(high / low)) if parameter.logarithmic else low + share * (high - low)

    def _declare(self, parameter: Parameter) -> dict[str, Array]:
        k, arrays = self._k, {}
        with k.namespace(""):
            for name, values in parameter.ranges(parameter.value).items():
                arrays[name] = k.array(name, len(values), float, "env")
                k.publish("range", name, name)
        return arrays
