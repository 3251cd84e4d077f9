"""The stateless engine, with its files."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from net_core._api.depth import warn_if_shallow
from net_core._config.config import NRConfig
from net_core._lanes.backends.launch import Tensors
from net_core._runtime import parameters
from net_core._runtime.engine import BareEngine
from net_core._runtime.schema import State
from net_core._storage import checkpoints
from net_core._storage.recorder import Recorder
from net_wire import read_checkpoint, write_checkpoint


class Engine(BareEngine):
    """One level and config for fleets of one size, on one device. Build it with `make_engine`.

    A state is a dict of three integer tensors with the environment axis first. The caller owns it: a copy
    is a checkpoint, and a slice is a shard.

    Attributes:
        backend: The backend's own name, also where "auto" chose it.
        inputs, outputs: The fields that exist with this level and config, by name.
        revision: Of the level's model. Stored files hold it.
        protocol: The protocol version that the engine speaks.
    """

    _recorder: Recorder | None = None
    # A module, which has one state, puts a lock here. Bridges launch many states at once.
    _exclusive: AbstractContextManager = nullcontext()

    def launch(self, state: Tensors, inputs: Tensors, outputs: Tensors) -> None:
        """Advance `state` in place and fill `outputs`, for any number of environments, on the current stream.

        This is for bridges that own the memory. It checks nothing: all tensors must be contiguous, on the
        engine's device, and shaped as `first_state`, `inputs` and `outputs` say.
        """
        with self._exclusive:
            if self._recorder is None:
                super().launch(state, inputs, outputs)
            else:
                self._recorder._launch(super().launch, state, inputs, outputs)

    def randomize(
        self, state: Mapping[str, Any], mask: Any, values: Mapping[str, Any], check: bool = True
    ) -> dict[str, Any]:
        """A state of torch or JAX arrays, with new parameters where the bool array `mask` is true.

        `values` are the keywords of `NetModule.randomize`. Any array among them, and `mask`, has the state's
        leading axes or none. With `check`, which waits for the device, a bad value in one raises. Without,
        that environment keeps its parameters. The result shares all but `env` with `state`.
        """
        return {**state, "env": parameters.randomized(self._schema, state["env"], mask, values, check)}

    def params(self, state: Tensors) -> dict[str, torch.Tensor]:
        """As `NetModule.params`. It reads only `state["env"]`."""
        return parameters.drawn_values(self._schema, state)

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

    def _check_state_is_here(self) -> None:
        """Raise if a server has it."""

    def save(self, path: str | os.PathLike[str], state: Tensors) -> None:
        """Write a state with any leading axes to a checkpoint, atomically."""
        with self._exclusive:
            checkpoint = checkpoints.capture(self._schema, state)
        write_checkpoint(path, checkpoint)

    def load(self, path: str | os.PathLike[str]) -> State:
        """The state in a checkpoint of this level, fleet size and config, with its own leading axes."""
        checkpoint = read_checkpoint(path)
        with checkpoints.naming(path):
            state = checkpoints.restore(self._schema, checkpoint, path)
        return {
            name: x.reshape((*checkpoint.batch, *x.shape[1:])).to(self.device) for name, x in state.items()
        }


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
    config = NRConfig() if config is None else config
    engine = Engine(level, num_envs, num_robots, device, config, backend, messages)
    warn_if_shallow(engine.level, config)
    return engine
