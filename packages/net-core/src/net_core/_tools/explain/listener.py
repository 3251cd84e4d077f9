"""Runs one environment's steps on the reference backend, and listens to what the model does for one robot."""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any, NamedTuple

import torch

from net_core._api.playback import Playback
from net_core._config.config import step_us
from net_core._lanes import Num, Value, Var
from net_core._lanes.backends.launch import Tensors
from net_core._lanes.backends.reference import TorchMachine, literals
from net_core._lanes.value import dtype_of
from net_core._model.clock import STEP_MASK
from net_core._runtime.schema import Schema
from net_wire import Step

WATCHED = ("queue_head", "sent_offset", "tail_offset", "slot_start_us")


class Note(NamedTuple):
    """One call of `k.note`. `fields` has the `WATCHED` ones as they were then, by their whole names."""

    namespace: str
    name: str
    values: dict[str, Any]
    fields: dict[str, Any]


class Listener(TorchMachine):
    """Takes the step on a copy of the environment.

    Attributes:
        notes: The model's, in order.
        outputs: Each [1, ...].
    """

    def __init__(
        self, schema: Schema, state: Tensors, inputs: Tensors, outputs: Tensors, env: int, robot: int
    ) -> None:
        def one(tensors: Tensors) -> dict[str, torch.Tensor]:
            return {name: x[env : env + 1].to("cpu", copy=True) for name, x in tensors.items()}

        program, self.outputs = schema.spec.program, one(outputs)
        tables = {name: torch.from_numpy(x) for name, x in program.layout.table_words().items()}
        tensors = {**one(state), **one(inputs), **self.outputs, **tables}
        super().__init__(program, schema.lanes, tensors, literals(torch.device("cpu")))
        self._lane = robot - schema.num_robots  # robots are the last lanes
        self._before: dict[str, Any] = {}
        self._watched: dict[str, Var] = {}
        self.notes: list[Note] = []
        with torch.inference_mode():
            program.model(self)

    def _ours(self, value: Num) -> Any:
        return self.lift(value, dtype_of(value)).raw.expand(self._shape)[0, self._lane].item()

    def note(self, event: str, only: Value | bool = True, **values: Num) -> None:
        if self._ours(self.mask & only):
            groups = ({name: self._ours(x) for name, x in group.items()} for group in (values, self._watched))
            self.notes.append(Note(self.prefix, event, *groups))

    def field(self, name: str, first: Num = 0, buffer: str = "robot", lasting: bool = False) -> Var:
        var = super().field(name, first, buffer, lasting)
        self._before.setdefault(self.prefix + name, self._ours(var))
        if name in WATCHED:
            self._watched[self.prefix + name] = var
        return var

    def before(self, name: str) -> Any:
        """A field as the step found it, after any reset. 0 if the level has none."""
        return self._before.get(name, 0)

    def said(self, namespace: str, *names: str) -> list[Note]:
        return [note for note in self.notes if note.namespace == namespace and note.name in names]


class Heard(NamedTuple):
    """A step, with its ends as times from the start of the first one."""

    listener: Listener
    begin_us: int
    end_us: int


class Hearing:
    """A robot's steps from one of the recording's on, to the end of that episode. Each runs only once.

    The playback's own backend runs up to there. Only the steps that are asked for also run on the reference.
    """

    def __init__(self, playback: Playback, env: int, robot: int, first: int) -> None:
        self._heard: list[Heard] = []
        self._more = self._listen(playback, env, robot, first)

    def __iter__(self) -> Iterator[Heard]:
        for age in count():
            if age == len(self._heard):
                if (heard := next(self._more, None)) is None:
                    return
                self._heard.append(heard)
            yield self._heard[age]

    @staticmethod
    def _listen(playback: Playback, env: int, robot: int, first: int) -> Iterator[Heard]:
        engine, steps, period_us = playback.engine, playback._prepared(), step_us(playback.engine.config)
        for _, inputs in islice(steps, first):
            engine.launch(playback.state, inputs, engine._empty_outputs())
        for age, (step, inputs) in enumerate(steps):
            listener = Listener(playback._schema, playback.state, inputs, engine._empty_outputs(), env, robot)
            engine.launch(playback.state, inputs, engine._empty_outputs())
            if age and (was_loaded(step, env) or listener.fresh.raw.item()):
                return
            number = listener.before("step_wraps") * (STEP_MASK + 1) + listener.before("step") - age
            begin_us, end_us = (
                int((number + n) * period_us) - int(number * period_us) for n in (age, age + 1)
            )
            yield Heard(listener, begin_us, end_us)


def was_loaded(step: Step, env: int) -> bool:
    """Whether a state from elsewhere replaced that environment's queues before this step."""
    return any(env in envs for name, (envs, _) in step.state.items() if name.startswith(("step", "uplink.")))
