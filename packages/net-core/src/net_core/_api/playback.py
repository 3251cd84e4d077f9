"""Reruns a recording, at its own level or another."""

from collections.abc import Iterator

import numpy as np
import torch

from net_core._api.engine import make_engine
from net_core._config.config import NRConfig
from net_core._config.plain import config_to_dict, differences, stored_config
from net_core._model.clock import IDENTITY
from net_core._model.spec import make_spec
from net_core._runtime.schema import Schema, State, raw_view
from net_core._storage.checkpoints import Path, check_fields, naming
from net_wire import RecordingReader, Step


class Playback:
    """A recording and an engine to rerun it. Iterating gives each recorded `Step` with the new outputs.

    At the recording's level and config, these are the bits that the recorded run saw. At others, the run has
    the same inputs, seeds, resets and `randomize` calls. Queues do not carry over there: where the recording
    starts or loads a state in mid-episode, that episode starts again.

    Args:
        path: The recording.
        level: None for the recording's.
        config: None for the recording's, less what `level` would ignore.
        device, backend: As in `NetModule`.
        messages: Whether to add `msg_cap` and `msg_delay_s`. None does as the recorded run did.

    Attributes:
        recording: The file's reader, with its `header`.
        engine: The engine that reruns it.
        state: The engine's state, which the iteration changes in place. It is empty before the first step.
    """

    def __init__(
        self,
        path: Path,
        level: str | None = None,
        config: NRConfig | None = None,
        device: torch.device | str | None = "cpu",
        backend: str = "auto",
        *,
        messages: bool | None = None,
    ) -> None:
        self.recording = RecordingReader(path)
        header = self.recording.header
        sizes, messages = (
            (header.num_envs, header.num_robots),
            header.messages if messages is None else messages,
        )
        with naming(path):
            own = stored_config(header.config, header.level)
            self._recorded = Schema(make_spec(header.level, own, messages), header.num_robots)
            self._recorded.check_batch(header.num_envs)
        level = header.level if level is None else level
        config = own.for_level(level) if config is None else config
        self.engine = make_engine(level, *sizes, device, config, backend, messages=messages)
        self._schema = self.engine._schema
        self._exact = self.engine.level == header.level and not any(
            differences(config_to_dict(own), config_to_dict(config))
        )
        self.state: State = {}

    def __iter__(self) -> Iterator[tuple[Step, dict[str, torch.Tensor]]]:
        for step, inputs in self._prepared():
            outputs = self.engine._empty_outputs()
            self.engine.launch(self.state, inputs, outputs)
            yield step, outputs

    def _prepared(self) -> Iterator[tuple[Step, dict[str, torch.Tensor]]]:
        """Each step and its checked inputs, with `state` as it was just before. The caller advances that."""
        for index, step in enumerate(self.recording):
            with naming(f"{self.recording.path}, step {index:,}"):
                if step.state:
                    rows = {name: values for name, (_, values) in step.state.items()}
                    check_fields(self._recorded, rows, whole=index == 0)
                tensors = {name: self._tensor(array) for name, array in step.inputs.items()}
                inputs = self.engine.checked(tensors, check=False)
            if index == 0:
                self.state = self.engine.init()  # only now is the file known to be as large as it says
            if self._exact:
                for name, (envs, values) in step.state.items():
                    self._field(name)[self._tensor(envs)] = self._tensor(values)
            elif step.state:
                self._carry_over(step, first=index == 0)
            yield step, inputs

    def _carry_over(self, step: Step, first: bool) -> None:
        """Apply those changes of the state that have a meaning in this other engine."""
        loaded = np.zeros(self.engine.num_envs, bool)
        configured, fields = self._recorded.first_state(), self._schema.fields
        for name, (envs, values) in step.state.items():
            if name not in IDENTITY and name not in self._recorded.role("range"):
                loaded[envs] = True
            elif name in fields and self._field(name).shape[1:] == values.shape[1:]:  # as many cells
                if first and name not in IDENTITY:  # the old config's own ranges give way to the new one's
                    ends = raw_view(configured, self._recorded.fields[name])
                    chosen = (values.view(np.int32) != ends).any(1)
                    envs, values = envs[chosen], values[chosen]
                self._field(name)[self._tensor(envs)] = self._tensor(values)
        if "reset" in step.inputs:
            loaded &= ~step.inputs["reset"]
        again = self._tensor(loaded) & (self._field("reset_pending") == 0)
        self._field("episode").sub_(again.int())
        self._field("reset_pending").masked_fill_(again, 1)

    def _field(self, name: str) -> torch.Tensor:
        return self._schema.view(self.state, name)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.engine.device)
