"""The stateful network: a `NetModule` that a JAX program drives."""

import os
from contextlib import AbstractContextManager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from net_core import NetModule, NRConfig, Recorder
from net_mjx import _bridge
from net_mjx._bridge import Arrays, Tensors
from net_mjx._order import end_turn, take_turn
from net_mjx._replay import Recording


class NetModuleMJX:
    """A network for exactly E environments, whose state lives in torch, outside the JAX program.

    Every execution of a call advances it, so a step must not be recomputed, as `jax.checkpoint` would.
    `Network` has no such limit. The arguments are those of `net_core.NetModule`, except:

    Args:
        device: None takes JAX's default device.
        record: Whether to keep each step's inputs, for `recording`. This runs Python in every step.
        ordered: Whether steps keep the program's order, which takes two calls to the host in each. Without,
            only their data orders them, so each step's inputs must depend on the last one's outputs.

    Attributes:
        module: The `NetModule` that holds the state. Wait for the JAX program before you use it.
    """

    def __init__(
        self,
        level: str,
        num_envs: int,
        num_robots: int,
        device: torch.device | str | None = None,
        config: NRConfig | None = None,
        backend: str = "auto",
        *,
        seed: int = 0,
        env_offset: int = 0,
        messages: bool = False,
        record: bool = False,
        ordered: bool = True,
    ) -> None:
        device = _bridge.torch_device(jax.local_devices()[0]) if device is None else device
        options: dict[str, Any] = {"seed": seed, "env_offset": env_offset, "messages": messages}
        self.module = NetModule(level, num_envs, num_robots, device, config, backend, **options)
        _bridge.connect(self.module.engine)
        self._ordered = ordered
        self._first_state: Tensors = {}
        self._steps: list[Tensors] | None = [] if record else None
        if self.module.device.type == "cuda":
            torch.cuda.synchronize(self.module.device)  # XLA's stream does not wait for torch's
        self._step = jax.jit(self._call, static_argnums=1, inline=True)

    def __call__(
        self,
        poses_end: Any,
        send: Any = None,
        tag: Any = None,
        cur_tag: Any = None,
        reset: Any = None,
        **more: Any,
    ) -> Arrays:
        """One environment's step, to be vmapped over E. The arguments are those of `Network.step`."""
        return self._checked_step(
            (), poses=poses_end, send=send, tag=tag, cur_tag=cur_tag, reset=reset, **more
        )

    def step_batched(
        self,
        poses_end: Any,
        send: Any = None,
        tag: Any = None,
        cur_tag: Any = None,
        reset: Any = None,
        **more: Any,
    ) -> Arrays:
        """The same with a leading axis of E on every array."""
        batch = (self.module.num_envs,)
        return self._checked_step(
            batch, poses=poses_end, send=send, tag=tag, cur_tag=cur_tag, reset=reset, **more
        )

    def record(
        self, path: str | os.PathLike[str], *, outputs: bool = True, overwrite: bool = False
    ) -> AbstractContextManager[Recorder]:
        """A `with` block whose steps stream to a file, as in `NetModule.record`."""
        return _bridge.recorded(self.module.engine, path, outputs=outputs, overwrite=overwrite)

    def recording(self) -> Recording:
        """The steps so far, for `replay`."""
        jax.effects_barrier()
        if not self._steps:
            raise ValueError("nothing was recorded: build NetModuleMJX with record=True, and step it")
        if self.module.device.type == "cuda":
            torch.cuda.synchronize(self.module.device)
        if len({frozenset(step) for step in self._steps}) > 1:
            raise ValueError("a recording needs the same inputs in every step, but some steps omitted one")
        inputs = {
            name: np.stack([step[name].numpy(force=True) for step in self._steps]) for name in self._steps[0]
        }
        state = {name: tensor.numpy(force=True) for name, tensor in self._first_state.items()}
        return Recording(self.module.level, self.module.config, state, inputs)

    def _checked_step(self, batch: tuple[int, ...], **inputs: Any) -> Arrays:
        engine = self.module.engine
        given = _bridge.checked_inputs(engine, inputs, batch)
        return _bridge.blank_outputs(engine, batch) if engine.level == "off" else self._step(given, batch)

    def _call(self, inputs: Arrays, batch: tuple[int, ...]) -> Arrays:
        only_launches = self.module.backend == "triton" and self._steps is None
        state = {"turn": jnp.broadcast_to(take_turn(inputs.values()), (*batch, 1))} if self._ordered else {}
        state, outputs = _bridge.call(
            self.module.engine,
            self._launch,
            state,
            inputs,
            batch,
            only_launches=only_launches,
            has_side_effect=True,
        )
        return end_turn(state["turn"], outputs) if self._ordered else outputs

    def _launch(self, _: Tensors, inputs: Tensors, outputs: Tensors) -> None:
        module, fault = self.module, outputs["fault"]
        if (len(fault), fault.device) != (module.num_envs, module.device):
            raise ValueError(
                f"this NetModuleMJX serves {module.num_envs} environments on {module.device}, but got "
                f"{len(fault)} on {fault.device}. Network serves any batch"
            )
        if self._steps is not None:
            self._first_state = self._first_state or {name: x.clone() for name, x in module.state.items()}
            self._steps.append({name: tensor.clone() for name, tensor in inputs.items()})
        module.engine.launch(module.state, inputs, outputs)
