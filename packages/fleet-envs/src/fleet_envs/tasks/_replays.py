"""A trial's calls made again in other ways, for the mistakes that one call cannot show."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from fleet_envs.tasks._arrays import map_state, named_leaves
from fleet_envs.tasks._blame import blamed
from fleet_envs.tasks._protocol import Task
from fleet_envs.tasks._trial import Call, invoke

Replay = Callable[[Task, Call, str], None]  # the text names the method; raises ValueError


def mistakes(task: Task, calls: Iterable[Call], replays: Sequence[Replay]) -> Iterator[str]:
    """Each method's first, since the later ones often follow from it."""
    for call in calls:
        try:
            for replay in replays:
                replay(task, call, f"{type(task).__name__}.{call.method}")
        except ValueError as error:
            yield str(error)


def again(task: Task, call: Call, name: str) -> None:
    with blamed(f"{name}, called again,"):
        result = invoke(task, call.method, call.arguments)
    if not _agree(call.result, result, lambda x: x):
        raise ValueError(
            f"{name} gives another result for the same arguments. Take random numbers from `uniform`, and "
            "keep all that changes in the state"
        )


def alone(task: Task, call: Call, name: str) -> None:
    """As a batch of one, and as in MJX, without a batch axis."""
    advice = "Index from the end, as in x[..., 0] and axis=-1: there may be any batch axes, or none"
    for rows in (slice(0, 1), slice(-1, None), 1):
        with blamed(f"{name}, for one environment,", advice):
            result = invoke(task, call.method, map_state(lambda x: x[rows], call.arguments))  # noqa: B023
        if not _agree(call.result, result, lambda x: x[rows]):  # noqa: B023
            raise ValueError(f"{name} gives an environment another result alone than in a batch. {advice}")


def without_values(task: Task, call: Call, name: str) -> None:
    """Meta tensors have no values and are not on the CPU, so what would stall or fail on a GPU raises."""
    advice = "Use xp.where in place of `if`, no .item() or NumPy, and xp.zeros_like or device= for new arrays"
    with blamed(f"{name}, on a device whose values the host cannot read,", advice):
        invoke(task, call.method, map_state(lambda x: x.to("meta"), call.arguments))


def in_jax(task: Task, call: Call, name: str) -> None:
    import jax

    def traced(arguments: tuple[Any, ...]) -> None:
        invoke(task, call.method, arguments)

    advice = "Use the array API, through xp = array_namespace(x), and xp.where in place of `if`"
    with blamed(f"{name}, traced by JAX,", advice):
        jax.eval_shape(traced, map_state(lambda x: x[0].numpy(), call.arguments))


def _agree(whole: Any, other: Any, part: Callable[[torch.Tensor], torch.Tensor]) -> bool:
    """Whether `other` is that `part` of each array, up to the rounding of another order of sums."""
    ours, theirs = (dict(named_leaves(x, "")) for x in (whole, other))

    def close(a: Any, b: Any) -> bool:
        if not isinstance(a, torch.Tensor) or not isinstance(b, torch.Tensor):
            return type(a) is type(b) and a == b
        a = part(a)
        return a.shape == b.shape and torch.allclose(a.double(), b.double(), 1e-3, 1e-4, equal_nan=True)

    return ours.keys() == theirs.keys() and all(close(x, theirs[name]) for name, x in ours.items())
