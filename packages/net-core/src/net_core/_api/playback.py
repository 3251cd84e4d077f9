"""Reruns a recording, at its own level or another."""

from collections.abc import Iterator

import numpy as np
import torch

from net_core._api.engine import make_engine
from net_core._config.config import NRConfig
from net_core._config.plain import config_to_dict, differences
from net_core._model.clock import IDENTITY
from net_core._model.spec import make_spec
from net_core._runtime.schema import Schema, State, raw_view
from net_core._storage import revisions
from net_core._storage.checkpoints import Path, check_fields, naming
from net_core._storage.configs import config_of
from net_wire import RecordingReader, Step


class Playback:
    """A recording and an engine to rerun it. Iterating gives each recorded `Step` with the new outputs.

    At the recording's level and config, these are the bits that the recorded run saw. At others, the run has
    the same inputs, seeds, resets and `randomize` calls. Queues do not carry over there: where the recording
    starts or loads a state in mid-episode, that episode starts again. Inputs of a level or a stream
    that only the recording has are left out.

    A recording of an older revision of the level's model reruns on today's, with a warning. Its first state
    migrates as a checkpoint does.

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
            own = config_of(header)
            self._recorded = Schema(make_spec(header.level, own, messages), header.num_robots)
            self._recorded.check_batch(header.num_envs)
        level = header.level if level is None else level
        config = own.for_level(level) if config is None else config
        self.engine = make_engine(level, *sizes, device, config, backend, messages=messages)
        self._schema = self.engine._schema
        self._as_recorded = self.engine.level == header.level and not any(
            differences(config_to_dict(own), config_to_dict(config))
        )
        self._foreign = self._recorded.spec.level.ports(own).inputs.keys() - self.engine.inputs.keys()
        for name in {stream.name for stream in own.streams} - {stream.name for stream in config.streams}:
            self._foreign |= {f"{name}/send", f"{name}/send_bytes"}
        self._older = header.revision < self._recorded.spec.level.revision
        if self._older and self.engine.level == header.level:
            revisions.warn(
                f"{path} was recorded with revision {header.revision} of {header.level}. Its inputs rerun on "
                f"revision {self.engine.revision}, so the outputs may differ from the recorded ones."
            )
        self.state: State = {}

    def __iter__(self) -> Iterator[tuple[Step, dict[str, torch.Tensor]]]:
        for step, inputs in self._prepared():
            outputs = self.engine._empty_outputs()
            self.engine.launch(self.state, inputs, outputs)
            yield step, outputs

    def _prepared(self) -> Iterator[tuple[Step, dict[str, torch.Tensor]]]:
        """Each step and its checked inputs, with `state` as it was just before. The caller advances that."""
        header = self.recording.header
        for index, step in enumerate(self.recording):
            rows = {name: values for name, (_, values) in step.state.items()}
            with naming(f"{self.recording.path}, step {index:,}"):
                if self._older and index == 0:
                    rows = revisions.migrated(self._recorded, rows, header.revision, header.num_envs)
                elif rows and not self._older:
                    check_fields(self._recorded, rows, whole=index == 0)
                tensors = {
                    name: self._tensor(x) for name, x in step.inputs.items() if name not in self._foreign
                }
                inputs = self.engine.checked(tensors, check=False)
            if index == 0:
                self.state = self.engine.init()  # only now is the file known to be as large as it says
            if self._as_recorded and index == 0:
                for name, tensor in revisions.state_of(self._schema, rows, header.num_envs).items():
                    self.state[name].copy_(tensor)
            elif self._as_recorded and not self._older:
                for name, (envs, values) in step.state.items():
                    self._field(name)[self._tensor(envs)] = self._tensor(values)
            elif step.state:
                self._carry_over(step, first=index == 0)
            yield step, inputs

    def _carry_over(self, step: Step, first: bool) -> None:
        """Apply those changes of the state that have a meaning in this other engine."""
        loaded, configured = np.zeros(self.engine.num_envs, bool), self._recorded.first_state()
        for name, (envs, values) in step.state.items():
            if name not in IDENTITY and not name.startswith("range."):
                loaded[envs] = True
            elif self._fits(name, values):
                if first and name not in IDENTITY and name in self._recorded.fields:
                    # The old config's own ranges give way to the new one's.
                    ends = raw_view(configured, self._recorded.fields[name])
                    chosen = (values.view(np.int32) != ends).any(1)
                    envs, values = envs[chosen], values[chosen]
                self._field(name)[self._tensor(envs)] = self._tensor(values)
        if "reset" in step.inputs:
            loaded &= ~step.inputs["reset"]
        again = self._tensor(loaded) & (self._field("reset_pending") == 0)
        self._field("episode").sub_(again.int())
        self._field("reset_pending").masked_fill_(again, 1)

    def _fits(self, name: str, values: np.ndarray) -> bool:
        """Whether this engine has the field in that form: for as many cells, say."""
        place = self._schema.fields.get(name)
        return bool(place and place.dtype == values.dtype and self._field(name).shape[1:] == values.shape[1:])

    def _field(self, name: str) -> torch.Tensor:
        return self._schema.view(self.state, name)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.engine.device)
