"""Writes an engine's steps to a recording."""

import threading
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np
import torch

from net_core._lanes.backends.launch import Tensors
from net_core._runtime.engine import BareEngine
from net_core._runtime.schema import raw_view
from net_core._storage.checkpoints import Path, header_of
from net_wire import RecordingWriter, Step


class Recorder:
    """A recording in progress, from `NetModule.record`. `close` ends it, as does leaving its `with` block.

    It keeps the state as the last step left it, and writes down whatever differs before the next one. So it
    needs no word of resets, seeds or loads, and holds for any code that writes to the state.

    Attributes:
        steps: How many it has written.
    """

    def __init__(self, engine: BareEngine, path: Path, num_envs: int, outputs: bool, overwrite: bool) -> None:
        schema = engine._schema
        self._writer = RecordingWriter(path, header_of(schema, num_envs), overwrite=overwrite)
        self._schema, self._num_envs, self._with_outputs = schema, num_envs, outputs
        self._last_state: dict[str, torch.Tensor] = {}
        self._lock = threading.Lock()  # XLA calls from threads of its own
        self.steps = 0

    @property
    def closed(self) -> bool:
        return self._writer.closed

    def close(self) -> None:
        with self._lock:
            self._last_state = {}
            self._writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _launch(
        self,
        kernel: Callable[[Tensors, Tensors, Tensors], None],
        state: Tensors,
        inputs: Tensors,
        outputs: Tensors,
    ) -> None:
        with self._lock:
            if self.closed or len(state["env"]) != self._num_envs:
                kernel(state, inputs, outputs)
                return
            changes = self._changes(state)
            kernel(state, inputs, outputs)
            step = Step(changes, _arrays(inputs), _arrays(outputs) if self._with_outputs else {})
            self._last_state = {}  # if this is interrupted, the next step stores the whole state
            self._writer.write(step)
            self.steps += 1
            self._last_state = {name: tensor.clone() for name, tensor in state.items()}

    def _changes(self, state: Tensors) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        same = {name for name, last in self._last_state.items() if torch.equal(last, state[name])}
        changes = {}
        for name, place in self._schema.fields.items():
            if place.buffer in same:
                continue
            if self._last_state:
                differs = raw_view(state, place) != raw_view(self._last_state, place)
                envs = differs.reshape(self._num_envs, -1).any(1).nonzero()[:, 0]
            else:
                envs = torch.arange(self._num_envs, device=state["env"].device)
            if len(envs):
                changes[name] = envs.numpy(force=True), self._schema.view(state, name)[envs].numpy(force=True)
        return changes


def _arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
