"""The stateless engine: `step(state, inputs) → (state, outputs)`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from net_core._config.checks import check_choice, check_whole
from net_core._config.config import NRConfig
from net_core._config.streams import named
from net_core._lanes.backends.launch import Kernel, Tensors
from net_core._model.spec import make_spec
from net_core._runtime import backends
from net_core._runtime.memory import allocating
from net_core._runtime.schema import Schema, State, seed_words
from net_core._runtime.tensors import check_tensor, resolve_device
from net_wire import INPUTS, Field, Version, check_protocol

PROTOCOL = Version(1, 2)


class BareEngine:
    """Steps states, and knows no files. `Engine` adds those, and describes the attributes."""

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
        spec = make_spec(level, config, messages)
        self.level, self.revision, self.config = spec.level.name, spec.level.revision, config
        self._schema = Schema(spec, num_robots)
        self.num_robots, self.num_envs = self._schema.num_robots, self.check_batch(num_envs)
        self.device = resolve_device(device)
        self.backend = backends.resolve(backend, self.device)
        self.inputs, self.outputs = dict(spec.ports.inputs), dict(spec.ports.outputs)
        self._kernel: Kernel | None = None
        self._input_specs = {name: self._spec(field) for name, field in self.inputs.items()}
        self._templates = {}  # of one element each; `empty_like` is the quickest way to allocate
        for name, field in self.outputs.items():
            (shape,), dtype = self._spec(field)
            self._templates[name] = torch.empty((), dtype=dtype, device=self.device).expand(shape)

    def __reduce__(self) -> tuple[type, tuple]:
        """A copy is built anew, since compiled kernels cannot be copied."""
        sizes, messages = (self.num_envs, self.num_robots), self._schema.spec.messages
        return type(self), (self.level, *sizes, self.device, self.config, self.backend, messages)

    def _spec(self, field: Field) -> tuple[list[tuple[int, ...]], torch.dtype]:
        shapes = field.shapes(self.num_robots, self.config.queue_depth)
        return [(self.num_envs, *shape) for shape in shapes], getattr(torch, field.dtype)

    def check_batch(self, num_envs: int) -> int:
        """Raise unless that many environments are within the limit of 2²⁴ robots and background users."""
        return self._schema.check_batch(num_envs)

    def first_state(self) -> dict[str, np.ndarray]:
        """One environment's state before its first step, with seed 0 and id 0, as NumPy arrays.

        The first three words of `env` are the seed's low and high halves and the environment's id.
        """
        return self._schema.first_state()

    def init(self, seed: int = 0, env_offset: int = 0) -> State:
        """The state of environments `env_offset`, `env_offset + 1`, ... before their first step."""
        words = seed_words(seed)
        env_offset = check_whole("env_offset", env_offset, 0, 2**31 - self.num_envs)
        first = {name: torch.from_numpy(array).to(self.device) for name, array in self.first_state().items()}
        size_bytes = sum(x.nbytes for x in first.values()) * self.num_envs
        size_bytes += sum(x.nbytes for x in self._templates.values())
        what = f"{self.num_envs:,} environments of {self.num_robots:,} robots"
        with allocating(what, size_bytes, self.device, "take fewer, or a smaller queue_depth"):
            state = {name: x.expand(self.num_envs, *x.shape).clone() for name, x in first.items()}
            self._empty_outputs()  # or else the first step would fail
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
            check_tensor(
                f"state[{name!r}]", state.get(name), self.device, [(self.num_envs, *first.shape)], dtype
            )
        after = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
        outputs = self._empty_outputs()
        self.launch(after, inputs, outputs)
        return after, outputs

    def compile(self) -> None:
        """Build the kernel now, and not in the first step."""
        if self._kernel is None:
            self._kernel = backends.build(
                self.backend, self._schema.spec.program, self._schema.lanes, self.device
            )

    def launch(self, state: Tensors, inputs: Tensors, outputs: Tensors) -> None:
        self.compile()
        self._kernel(state, inputs, outputs)  # type: ignore[misc]

    def counters(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """Each robot's counts in this episode, from a state of torch, NumPy or JAX arrays. Empty at "off"."""
        return self._schema.counters(state)

    def cell_counters(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """The same for each cell, as [..., C], with `resource_use` at L2."""
        return self._schema.cell_counters(state)

    def check_names(self, names: Any) -> None:
        """Raise unless these inputs make a step."""
        for name in names:
            if name not in self.inputs:
                if name in INPUTS:
                    raise ValueError(f"{name} needs a downlink: use NRConfig(downlink=True)")
                stream, _, port = str(name).rpartition("/")
                if stream and port in ("send", "send_bytes"):
                    named("a key of streams", stream, {x.name: x for x in self.config.streams})
                    raise ValueError(f"stream {stream!r} has no size_bytes, so it takes sizes and not bools")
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
            shapes, dtype = self._input_specs[name]
            check_tensor(name, tensor, self.device, shapes, dtype, dtype is torch.int32)
            given[name] = tensor.contiguous()
        if check and self.device.type == "cpu":
            for name, tensor in given.items():
                self.check_values(name, tensor.numpy(force=True))
        return given

    def check_values(self, name: str, values: np.ndarray) -> None:
        """Raise on the first value of this input that would be a fault."""
        low, high = self._schema.spec.ports.limits.get(name, (-np.inf, np.inf))
        if not (values.min() >= low and values.max() <= high):
            index = tuple(np.argwhere(~((values >= low) & (values <= high)))[0].tolist())
            raise ValueError(
                f"{name}{list(index)} is {values[index]}, expected a value from {low:,} to {high:,}"
            )

    def _empty_outputs(self) -> dict[str, torch.Tensor]:
        return {name: torch.empty_like(template) for name, template in self._templates.items()}
