"""The stateless engine: `step(state, inputs) → (state, outputs)`."""

import os
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from net_core import _backends, _state
from net_core._backends.launch import Kernel, Tensors
from net_core._checks import check_choice, check_whole
from net_core._config.config import NRConfig, check_level, first_ranges
from net_core._config.site import background_users
from net_core._files import states
from net_core._files.recorder import Recorder
from net_core._lanes.memory import Buffer
from net_core._lanes.trace import Program, trace
from net_core._model.ports import valid_ranges
from net_core._model.step import step
from net_core._state import State
from net_wire import INPUTS, OUTPUTS, Field, Version, check_protocol, read_checkpoint, select

PROTOCOL = Version(1, 1)
MAX_ROBOTS = 1024
MAX_LANES = 2**24


def _port(field: Field, queue_depth: int) -> Buffer:
    width = field.shapes(1, queue_depth)[0][1] if len(field.shape) == 2 else 1
    return Buffer(field.name, field.dtype, "rows" if field.shape else "env", width)


def _fields(config: NRConfig, messages: bool) -> list[dict[str, Field]]:
    """The inputs and the outputs that exist."""
    options = {"downlink": config.downlink, "messages": messages, "site": config.site is not None}
    return [select(table, **options) for table in (INPUTS, OUTPUTS)]


@lru_cache(maxsize=64)
def _program(level: str, config: NRConfig, messages: bool) -> Program:
    inputs, outputs = (
        {name: _port(field, config.queue_depth) for name, field in fields.items()}
        for fields in _fields(config, messages)
    )
    return trace(
        partial(step, level=level, config=config), inputs, outputs, len(background_users(config.site))
    )


def _resolve_device(device: torch.device | str | None) -> torch.device:
    place = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device is None else device)
    if place.type == "cuda" and (place.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device is {device!r}, but torch sees {torch.cuda.device_count()} CUDA devices")
    return torch.empty(0, device=place).device  # with its index


class Engine:
    """One level and config for fleets of one size, on one device. Build it with `make_engine`.

    A state is a dict of three integer tensors with the environment axis first. The caller owns it: a copy
    is a checkpoint, and a slice is a shard.

    Attributes:
        backend: The backend's own name, also where "auto" chose it.
        inputs, outputs: The protocol's fields that exist with this config.
        protocol: The protocol version that the engine speaks.
    """

    protocol = PROTOCOL

    def __init__(
        self,
        level: str,
        num_envs: int,
        num_robots: int,
        device: torch.device | str | None,
        config: NRConfig,
        backend: str,
        messages: bool,
    ) -> None:
        check_protocol("net-core", PROTOCOL)
        check_level(level, config)
        self.level, self.config = level, config
        others = len(background_users(config.site))
        name = f"num_robots, beside {others} background users," if others else "num_robots"
        self.num_robots = check_whole(name, num_robots, 1, MAX_ROBOTS - others)
        self._lanes = self.num_robots + others
        self.num_envs = self.check_batch(num_envs)
        self.device = _resolve_device(device)
        self.backend = _backends.resolve(backend, self.device)
        self.inputs, self.outputs = _fields(config, messages)
        self._program = _program(level, config, bool(messages))
        self._kernel: Kernel | None = None
        self._recorder: Recorder | None = None
        self._ranges = valid_ranges(config)
        self._input_specs = {name: self._spec(field) for name, field in self.inputs.items()}
        self._templates = {}  # of one element each; `empty_like` is the quickest way to allocate
        for name, field in self.outputs.items():
            (shape,), dtype = self._spec(field)
            self._templates[name] = torch.empty((), dtype=dtype, device=self.device).expand(shape)

    def __reduce__(self) -> tuple[type, tuple]:
        """A copy is built anew, since compiled kernels cannot be copied."""
        sizes, messages = (self.num_envs, self.num_robots), "msg_cap" in self.outputs
        return Engine, (self.level, *sizes, self.device, self.config, self.backend, messages)

    def _spec(self, field: Field) -> tuple[list[tuple[int, ...]], torch.dtype]:
        shapes = field.shapes(self.num_robots, self.config.queue_depth)
        return [(self.num_envs, *shape) for shape in shapes], getattr(torch, field.dtype)

    def check_batch(self, num_envs: int) -> int:
        """Raise unless that many environments are within the limit of 2²⁴ robots and background users."""
        who = "robots" if self._lanes == self.num_robots else "robots and background users"
        return check_whole(f"num_envs, at {self._lanes} {who} each,", num_envs, 1, MAX_LANES // self._lanes)

    def first_state(self) -> dict[str, np.ndarray]:
        """One environment's state before its first step, with seed 0 and id 0, as NumPy arrays.

        The first three words of `env` are the seed's low and high halves and the environment's id.
        """
        layout = self._program.layout
        row = _state.first_env_row(layout, first_ranges(self.level, self.config))
        planes = (layout.buffers[name] for name in ("robot", "half"))
        return {"env": row} | {b.name: np.zeros((max(b.width, 1), self._lanes), b.dtype) for b in planes}

    def init(self, seed: int = 0, env_offset: int = 0) -> State:
        """The state of environments `env_offset`, `env_offset + 1`, ... before their first step."""
        words = _state.seed_words(seed)
        env_offset = check_whole("env_offset", env_offset, 0, 2**31 - self.num_envs)
        first = {name: torch.from_numpy(array).to(self.device) for name, array in self.first_state().items()}
        state = {name: tensor.expand(self.num_envs, *tensor.shape).clone() for name, tensor in first.items()}
        state["env"][:, 0], state["env"][:, 1] = words
        state["env"][:, 2] = torch.arange(self.num_envs, device=self.device) + env_offset
        return state

    def step(
        self, state: Tensors, inputs: Tensors, check: bool = True
    ) -> tuple[State, dict[str, torch.Tensor]]:
        """The next state and the outputs. `state` is left as it was."""
        inputs = self.checked(inputs, check)
        for name, first in self.first_state().items():
            dtype = getattr(torch, first.dtype.name)
            self._check_tensor(f"state[{name!r}]", state.get(name), [(self.num_envs, *first.shape)], dtype)
        after = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
        outputs = self._empty_outputs()
        self.launch(after, inputs, outputs)
        return after, outputs

    def compile(self) -> None:
        """Build the kernel now, and not in the first step."""
        if self._kernel is None:
            self._kernel = _backends.build(self.backend, self._program, self._lanes, self.device)

    def launch(self, state: Tensors, inputs: Tensors, outputs: Tensors) -> None:
        """Advance `state` in place and fill `outputs`, for any number of environments, on the current stream.

        This is for bridges that own the memory. It checks nothing: all tensors must be contiguous, on the
        engine's device, and shaped as `first_state`, `inputs` and `outputs` say.
        """
        self.compile()
        if self._recorder is None:
            self._kernel(state, inputs, outputs)  # type: ignore[misc]
        else:
            self._recorder._launch(self._kernel, state, inputs, outputs)  # type: ignore[arg-type]

    def record(
        self,
        path: str | os.PathLike[str],
        *,
        outputs: bool = True,
        overwrite: bool = False,
        num_envs: int | None = None,
    ) -> Recorder:
        """As `NetModule.record`, for each launch with `num_envs` environments. None takes the engine's."""
        if self.recording:
            raise RuntimeError("this network is already being recorded: close that recording first")
        num_envs = self.num_envs if num_envs is None else self.check_batch(num_envs)
        self._recorder = Recorder(self, path, num_envs, outputs, overwrite)
        return self._recorder

    @property
    def recording(self) -> bool:
        """Whether launches are being recorded. That runs Python, so no CUDA graph may stand in for them."""
        return self._recorder is not None and not self._recorder.closed

    def save(self, path: str | os.PathLike[str], state: Tensors) -> None:
        """Write a state with any leading axes to a checkpoint, atomically."""
        states.save(self, path, state)

    def load(self, path: str | os.PathLike[str]) -> State:
        """The state in a checkpoint of this level, fleet size and config, with its own leading axes."""
        checkpoint = read_checkpoint(path)
        with states.naming(path):
            state = states.restore(self, checkpoint)
        return {name: x.reshape((*checkpoint.batch, *x.shape[1:])) for name, x in state.items()}

    def counters(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Each robot's counts in this episode, from a state of torch, NumPy or JAX arrays. Empty at "off"."""
        return _state.counters(self._program.layout, state)

    def cell_counters(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """The same for each cell, as [..., C], with `resource_use` at L2."""
        return _state.cell_counters(self._program.layout, state)

    def check_names(self, names: Any) -> None:
        """Raise unless these inputs make a step."""
        for name in names:
            if name not in self.inputs:
                if name in INPUTS:
                    raise ValueError(f"{name} needs a downlink: use NRConfig(downlink=True)")
                check_choice("an input's name", name, self.inputs)
        if ("poses" in names) == ("snr_db" in names):
            raise ValueError(f"pass either poses or snr_db, got {'both' if 'poses' in names else 'neither'}")
        if "snr_db" in names and self.config.site is not None:
            raise ValueError("a config with a site needs poses, got snr_db")

    def checked(
        self, inputs: Mapping[str, torch.Tensor | None], check: bool = True
    ) -> dict[str, torch.Tensor]:
        """The inputs that are not None, ready for `launch`. With `check`, bad values on the CPU raise too."""
        given = {name: tensor for name, tensor in inputs.items() if tensor is not None}
        self.check_names(given)
        for name, tensor in given.items():
            self._check_tensor(name, tensor, *self._input_specs[name])
            given[name] = tensor.contiguous()
        if check and self.device.type == "cpu":
            for name, tensor in given.items():
                self.check_values(name, tensor.numpy(force=True))
        return given

    def check_values(self, name: str, values: np.ndarray) -> None:
        """Raise on the first value of this input that would be a fault."""
        low, high = self._ranges.get(name, (False, True))
        if not (values.min() >= low and values.max() <= high):
            index = tuple(np.argwhere(~((values >= low) & (values <= high)))[0].tolist())
            raise ValueError(
                f"{name}{list(index)} is {values[index]}, expected a value from {low:,} to {high:,}"
            )

    def _check_tensor(
        self, name: str, tensor: Any, shapes: list[tuple[int, ...]], dtype: torch.dtype
    ) -> None:
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}, expected a torch.Tensor")
        if tensor.shape not in shapes:
            expected = " or ".join(str(list(shape)) for shape in shapes)
            raise ValueError(f"{name} has shape {list(tensor.shape)}, expected {expected}")
        if tensor.dtype is not dtype:
            wide = dtype is torch.int32 and name in self.inputs
            if not (wide and tensor.dtype is torch.int64):
                raise TypeError(
                    f"{name} has dtype {tensor.dtype}, expected {dtype}{' or torch.int64' * wide}"
                )
        if tensor.device != self.device:
            raise ValueError(f"{name} is on device {tensor.device}, expected {self.device}")

    def _empty_outputs(self) -> dict[str, torch.Tensor]:
        return {name: torch.empty_like(template) for name, template in self._templates.items()}


def make_engine(
    level: str,
    num_envs: int,
    num_robots: int,
    device: torch.device | str | None = None,
    config: NRConfig | None = None,
    backend: str = "auto",
    *,
    messages: bool = False,
) -> Engine:
    """Build the stateless engine under `NetModule`, which describes the arguments."""
    return Engine(
        level, num_envs, num_robots, device, NRConfig() if config is None else config, backend, messages
    )
