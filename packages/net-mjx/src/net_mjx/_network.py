"""The pure network: its state is a pytree that the JAX program carries."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from net_core import Engine, NRConfig, Recorder, make_engine
from net_mjx import _bridge
from net_mjx._bridge import Arrays, Tensors


class Network:
    """A network for one environment of R robots. `vmap` gives it a batch of any size, in one kernel launch.

    Args:
        level: One of `net_core.LEVELS`, or "TRACE".
        num_robots: R.
        config: None for the defaults.
        backend: As in `net_core.NetModule`, for JAX's default device.
        messages: Whether to add the outputs `msg_cap` and `msg_delay_s`.

    Attributes:
        backend_name: The backend's own name, also where "auto" chose it.
    """

    def __init__(
        self,
        level: str,
        num_robots: int,
        config: NRConfig | None = None,
        *,
        backend: str = "auto",
        messages: bool = False,
    ) -> None:
        self._build = lambda device: make_engine(
            level, 1, num_robots, device, config, backend, messages=messages
        )
        self._engines: dict[torch.device, Engine] = {}
        # Kernels are compiled and loaded here, since XLA may be capturing a graph when it first calls back.
        self._engine, *_ = (self._engine_on(_bridge.torch_device(device)) for device in jax.local_devices())
        _bridge.connect(self._engine)
        self.level, self.backend_name = self._engine.level, self._engine.backend
        self.num_robots, self.config = self._engine.num_robots, self._engine.config
        self._first_state = self._engine.first_state()
        self._step = jax.jit(self._call, inline=True)
        self._params = jax.jit(lambda env: _bridge.params(self._engine, env), inline=True)

    def _engine_on(self, device: torch.device) -> Engine:
        if device not in self._engines:
            engine = self._build(device)
            if engine.level != "off":
                engine.compile()
            self._engines[device] = engine
        return self._engines[device]

    def init(self, key: jax.Array | int, env_id: jax.Array | int = 0) -> Arrays:
        """One environment's state before its first step.

        Args:
            key: A JAX random key. Or a Python int, to draw as `NetModule` does with that seed.
            env_id: Environments with one key and different ids are independent.
        """
        if isinstance(key, int):
            if not 0 <= key < 2**64:
                raise ValueError(f"the seed is {key}, expected a whole number from 0 to 2**64 - 1")
            words = jnp.asarray(np.array([key % 2**32, key >> 32], np.uint32))
        else:
            words = jax.random.bits(key, (2,), jnp.uint32)
        state = {name: jnp.asarray(array) for name, array in self._first_state.items()}
        identity = jnp.append(words.view(jnp.int32), jnp.asarray(env_id, jnp.int32))
        return state | {"env": state["env"].at[:3].set(identity)}

    def step(
        self,
        state: Arrays,
        poses: Any,
        send: Any = None,
        tag: Any = None,
        cur_tag: Any = None,
        reset: Any = None,
        *,
        snr_db: Any = None,
        send_bytes: Any = None,
        dl_send: Any = None,
        dl_send_bytes: Any = None,
        dl_tag: Any = None,
        streams: Any = None,
        **more: Any,
    ) -> tuple[Arrays, Arrays]:
        """The next state and the outputs, which carry no gradient.

        The arguments are those of `NetModule.step` without the environment axis: `poses` [R, 2 or 3],
        `send` and `tag` [R], `cur_tag` and `reset` []. A state with leading axes takes inputs with the same.
        Each of `streams` is [R], or one value for all. `more` has any other input that the engine declares.
        """
        inputs = {"poses": poses, "snr_db": snr_db, "cur_tag": cur_tag, "reset": reset}
        inputs |= {"send": send, "send_bytes": send_bytes, "tag": tag}
        inputs |= {"dl_send": dl_send, "dl_send_bytes": dl_send_bytes, "dl_tag": dl_tag}
        inputs |= {"streams": streams, **more}
        batch = self._batch_of(state)
        given = _bridge.checked_inputs(self._engine, inputs, batch)
        if self.level == "off":
            return state, _bridge.blank_outputs(self._engine, batch)
        return self._step(state, given)

    def randomize(self, state: Arrays, mask: Any = True, **values: Any) -> Arrays:
        """The state with new parameters if `mask` [] is true, from its next step on.

        The keywords are those of `NetModule.randomize` without the environment axis: numbers, arrays, or
        (low, high) tuples of either. A state with leading axes also takes arrays and a mask with the same.

        A bad number raises, and on the CPU a bad array. Where anything is traced, or on a GPU, an environment
        with a bad value in an array keeps all its parameters.
        """
        batch = self._batch_of(state)
        traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((state["env"], mask, values)))
        check = self._engine.device.type == "cpu" and not traced
        with jax.ensure_compile_time_eval() if check else nullcontext():
            mask = jnp.asarray(mask)
            if mask.shape not in ((), batch) or mask.dtype != bool:
                raise ValueError(f"mask is {mask.dtype}{list(mask.shape)}, expected bool{list(batch)}")
            return self._engine.randomize(state, mask, values, check)

    def params(self, state: Arrays) -> Arrays:
        """Each parameter's value in this episode: [...]; [..., 3] or [..., C, 3] for positions.

        This runs Python in each call, outside XLA's CUDA graph.
        """
        self._batch_of(state)
        return self._params(state["env"])

    def blank_outputs(self) -> Arrays:
        """What to show in place of one environment's outputs before its first step."""
        return _bridge.blank_outputs(self._engine, ())

    def counters(self, state: Arrays) -> Arrays:
        """This episode's counts, each [..., R]: offered = delivered + refused + expired + lost + queued."""
        return self._engine.counters(state)

    def cell_counters(self, state: Arrays) -> Arrays:
        """The same summed over each cell, [..., C], with `resource_use` at L2."""
        return self._engine.cell_counters(state)

    def record(
        self, path: str | os.PathLike[str], num_envs: int, *, outputs: bool = True, overwrite: bool = False
    ) -> AbstractContextManager[Recorder]:
        """A `with` block whose steps stream to a file, also from inside `jit`, `vmap` and `scan`.

        It takes the batches of `num_envs` environments on JAX's first device, so an evaluation of another
        size stays out. The other arguments are those of `NetModule.record`.
        """
        return _bridge.recorded(self._engine, path, num_envs=num_envs, outputs=outputs, overwrite=overwrite)

    def save(self, path: str | os.PathLike[str], state: Arrays) -> None:
        """Write a state with any leading axes to a checkpoint, atomically. `NetModule` can load it too."""
        self._batch_of(state)
        self._engine.save(path, {name: torch.from_numpy(np.array(array)) for name, array in state.items()})

    def load(self, path: str | os.PathLike[str]) -> Arrays:
        """The state in a checkpoint of this level, fleet size and config. A `NetModule`'s is [E, ...]."""
        return {name: jnp.array(x.numpy(force=True)) for name, x in self._engine.load(path).items()}

    def _batch_of(self, state: Arrays) -> tuple[int, ...]:
        if not isinstance(state, dict) or state.keys() != self._first_state.keys():
            raise TypeError(
                f"state is a {type(state).__name__}, expected the dict that `init` or `step` returned"
            )
        batch = state["env"].shape[:-1]
        for name, first in self._first_state.items():
            if (state[name].shape, state[name].dtype) != ((*batch, *first.shape), first.dtype):
                raise ValueError(
                    f"state[{name!r}] is {state[name].dtype}{list(state[name].shape)}, expected "
                    f"{first.dtype}{[*batch, *first.shape]}: is it of another level, config or fleet size?"
                )
        return batch

    def _call(self, state: Arrays, inputs: Arrays) -> tuple[Arrays, Arrays]:
        batch, only_launches = state["env"].shape[:-1], self.backend_name == "triton"
        return _bridge.call(self._engine, self._launch, state, inputs, batch, only_launches=only_launches)

    def _launch(self, state: Tensors, inputs: Tensors, outputs: Tensors) -> None:
        engine = self._engine_on(state["env"].device)
        engine.check_batch(len(state["env"]))
        engine.launch(state, inputs, outputs)
