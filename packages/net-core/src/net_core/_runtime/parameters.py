"""The parameters that each environment draws: new ranges for them, and their present values."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from net_core._config.checks import check_choice, check_items, check_number, check_span
from net_core._lanes.backends.reference import TorchMachine, literals
from net_core._model.clock import start_episode
from net_core._model.parameters import Parameter, Parameters
from net_core._runtime.schema import Schema, raw_view

Shape = tuple[int, ...]
# From a parameter's name, an array, and the shape of one environment's value: float32 [*batch, *shape].
Spread = Callable[[str, Any, Shape], Any]


def randomized(
    schema: Schema,
    env: Any,
    mask: Any,
    values: Mapping[str, Any],
    check: bool,
    spread: Spread | None = None,
) -> Any:
    """A copy of the buffer `env` [*batch, width], of torch or JAX, with new ranges where `mask` is true.

    An environment for which an array has a bad value keeps all its ranges. With `check`, which waits for
    the device, that raises. `spread` fits arrays to the batch; None takes those that fit as they are.
    """
    spec, xp = schema.spec, _namespace(env)
    ranges: dict[str, list[Any]] = {}
    spread = spread or (lambda name, array, shape: broadcast(name, floats(name, array, env), shape, env))
    for name, value in values.items():
        parameter = spec.parameters[
            check_choice(f"a parameter of level {spec.level.name!r}", name, spec.parameters)
        ]
        if value is None:
            raise ValueError(f"{name} is None, expected a number, a (low, high) range or an array")
        if not has_array(value):
            ranges |= parameter.ranges(parameter.checked(value))
            continue
        parameter.checked(parameter.value)  # which raises if this config lets nothing change it
        ends = _ends(parameter, value, parameter.shape, spread)
        mask = _accepted(parameter, _stacked(ends, env), mask, check)
        ranges |= parameter.by_field(ends)
    pieces, done = [], 0
    for name in sorted(ranges, key=lambda name: schema.fields[name].offset):
        place, words = schema.fields[name], _stacked(ranges[name], env).view(xp.int32)
        old = raw_view({"env": env}, place)
        pieces += [env[..., done : place.offset], xp.where(mask[..., None], words, old)]
        done = place.offset + len(ranges[name])
    return xp.concatenate([*pieces, env[..., done:]], -1)


def has_array(value: Any, wanted: Callable[[Any], bool] = lambda _: True) -> bool:
    if isinstance(value, tuple | list):
        return any(has_array(item, wanted) for item in value)
    return _is_array(value) and wanted(value)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, np.generic)


def _namespace(array: Any) -> Any:
    return torch if isinstance(array, torch.Tensor) else array.__array_namespace__()


def _ends(parameter: Parameter, value: Any, shape: Shape, spread: Spread) -> list[Any]:
    """The low and the high end of each element of a value of this `shape`: numbers, or arrays [*batch]."""
    name = parameter.name

    def elements(end: Any) -> list[Any]:
        if not _is_array(end):
            return [check_number(name, end, *parameter.limits)]
        array = spread(name, end, shape)
        return [array[(..., *index)] for index in np.ndindex(shape)]

    if _is_array(value):
        return [x for x in elements(value) for _ in range(2)]
    if shape and not _is_pair_of_arrays(value, shape):
        items = check_items(name, value, f"an array, or a tuple of {shape[0]}", shape[0], shape[0])
        return [end for item in items for end in _ends(parameter, item, shape[1:], spread)]
    if not has_array(value):
        span = check_span(name, value, *parameter.limits)
        return list(span) if isinstance(span, tuple) else [span, span]
    low, high = check_items(name, value, "an array, or a (low, high) range", 2, 2)
    return [end for pair in zip(elements(low), elements(high), strict=True) for end in pair]


def _is_pair_of_arrays(value: Any, shape: Shape) -> bool:
    """Whether it is (low, high). Where two arrays could be two cells' positions, their axes tell."""
    pair = isinstance(value, tuple | list) and len(value) == 2 and all(map(_is_array, value))
    return pair and (shape[0] != 2 or all(tuple(x.shape[1:][-len(shape) :]) == shape for x in value))


def _stacked(ends: list[Any], env: Any) -> Any:
    """[*batch, len(ends)]. Numbers are filled in on the device, since a copy from the host would wait."""
    xp, like = _namespace(env), env[..., 0]
    return xp.stack([x if _is_array(x) else xp.full_like(like, x, dtype=xp.float32) for x in ends], -1)


def _accepted(parameter: Parameter, ends: Any, mask: Any, check: bool) -> Any:
    """`mask`, less the environments whose `ends` [*batch, 2 × elements] are out of bounds or of order."""
    (least, most), low, high = parameter.limits, ends[..., 0::2], ends[..., 1::2]
    bad = ~((low >= float(least)) & (low <= high) & (high <= float(most))) & mask[..., None]
    if check and bad.any():
        index = tuple(np.argwhere(bad.tolist())[0].tolist())
        first, last = (f"{x[index].item():.7g}" for x in (low, high))
        came, order = (first, "") if first == last else (f"({first}, {last})", ", the low end first")
        who = f" for environment {', '.join(map(str, index[:-1]))}" if index[:-1] else ""
        raise ValueError(
            f"{parameter.name} has {came}{who}, expected numbers from {least:,} to {most:,}{order}"
        )
    return mask & ~bad.any(-1)


def floats(name: str, array: Any, env: Any) -> Any:
    """An array of NumPy, torch or JAX as float32, of the library and device of `env`."""
    dtype = getattr(array.dtype, "name", str(array.dtype))
    if not any(kind in dtype for kind in ("float", "int")):
        raise TypeError(f"{name} has dtype {array.dtype}, expected integers or floats")
    if isinstance(array, np.ndarray):
        with np.errstate(over="ignore"):  # infinity is out of bounds too
            array = array.astype(np.float32, order="C")
    elif isinstance(array, torch.Tensor):
        array = array.detach().float()
    if isinstance(env, torch.Tensor):
        tensor = array if isinstance(array, torch.Tensor) else torch.from_dlpack(array)
        return tensor.to(env.device, torch.float32)
    return _namespace(env).asarray(array, dtype="float32")


def broadcast(name: str, array: Any, shape: Shape, env: Any, also: str = "") -> Any:
    whole = (*env.shape[:-1], *shape)
    if tuple(array.shape) not in (shape, whole):
        each = f"{list(whole)} with a value for each environment, {also}or " if whole != shape else ""
        raise ValueError(
            f"{name} has shape {list(array.shape)}, expected {each}{list(shape)}. A range is a tuple"
        )
    return _namespace(env).broadcast_to(array, whole)


def drawn_values(schema: Schema, state: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The draws that the next step will make, by the model's own code."""
    declared = schema.spec.parameters.values()
    k = TorchMachine(schema.spec.program, schema.lanes, state, literals(state["env"].device))
    drawn, values = Parameters(k, start_episode(k), declared), {}
    for parameter in declared:
        elements = [drawn.element(parameter.name, index).raw for index in range(math.prod(parameter.shape))]
        values[parameter.name] = torch.cat(elements, 1).view(-1, *parameter.shape)
    return values
