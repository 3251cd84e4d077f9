"""Runs one environment's step on the reference backend, and listens to what the model does for one robot."""

from typing import Any

import torch

from net_core._lanes import Num, Value, Var
from net_core._lanes.backends.launch import Tensors
from net_core._lanes.backends.reference import TorchMachine, literals
from net_core._lanes.value import dtype_of
from net_core._runtime.schema import Schema

WATCHED = ("queue_head", "slot_start_us")


class Listener(TorchMachine):
    """Takes the step on a copy of the environment. Field names are those of `direction`, without its prefix.

    Attributes:
        events: The model's notes in order, each as its name and its values. To those it adds the
            `WATCHED` fields as they were at that moment.
        outputs: Each [1, ...].
    """

    def __init__(
        self,
        schema: Schema,
        state: Tensors,
        inputs: Tensors,
        outputs: Tensors,
        env: int,
        robot: int,
        direction: str,
    ) -> None:
        def one(tensors: Tensors) -> dict[str, torch.Tensor]:
            return {name: x[env : env + 1].to("cpu", copy=True) for name, x in tensors.items()}

        self._schema, program = schema, schema.spec.program
        self._state, self.outputs = one(state), one(outputs)
        tables = {name: torch.from_numpy(x) for name, x in program.layout.table_words().items()}
        tensors = {**self._state, **one(inputs), **self.outputs, **tables}
        super().__init__(program, schema.lanes, tensors, literals(torch.device("cpu")))
        self._lane, self._direction = robot - schema.num_robots, f"{direction}."  # robots are the last lanes
        self._before: dict[str, Any] = {}
        self._watched: dict[str, Var] = {}
        self.events: list[tuple[str, dict[str, Any]]] = []
        with torch.inference_mode():
            program.model(self)

    def _ours(self, value: Num) -> Any:
        return self.lift(value, dtype_of(value)).raw.expand(self._shape)[0, self._lane].item()

    def note(self, event: str, only: Value | bool = True, **values: Num) -> None:
        if self.prefix.startswith(self._direction) and self._ours(self.mask & only):
            self.events.append((event, {name: self._ours(x) for name, x in (values | self._watched).items()}))

    def field(self, name: str, first: Num = 0, buffer: str = "robot", lasting: bool = False) -> Var:
        var = super().field(name, first, buffer, lasting)
        name = (self.prefix + name).removeprefix(self._direction)
        self._before.setdefault(name, self._ours(var))
        if name in WATCHED:
            self._watched[name] = var
        return var

    def before(self, name: str) -> Any:
        """A field as the step found it, after any reset. 0 if the level has none."""
        return self._before.get(name, 0)

    def after(self, name: str) -> Any:
        """A robot's field as the step left it: a number, or a list."""
        return self._schema.view(self._state, self._direction + name)[0, ..., self._lane].tolist()

    def counted(self, name: str) -> bool:
        return self.after(f"count.{name}") != self.before(f"count.{name}")
