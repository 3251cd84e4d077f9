"""NetModule: an engine with its state, for torch programs."""

import os
import threading
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Self, TypeAlias

import torch

from net_core._api.engine import make_engine
from net_core._api.served import ServedEngine, on_host
from net_core._config.checks import check_whole, suggestion
from net_core._config.config import NRConfig
from net_core._config.streams import MAX_MESSAGE_BYTES
from net_core._runtime.choice import Choice
from net_core._runtime.schema import State, seed_words
from net_core._runtime.tensors import check_tensor
from net_core._storage import checkpoints, state_dict
from net_core._storage.configs import config_of
from net_core._storage.recorder import Recorder
from net_wire import Checkpoint, read_checkpoint

EnvIds: TypeAlias = torch.Tensor | Sequence[int] | slice | None
Tensor: TypeAlias = torch.Tensor | None


class NetModule:
    """A network for E environments of R robots. Only `step` advances time.

    Args:
        level: One of `LEVELS`, or "TRACE".
        num_envs: E, with E × R at most 2²⁴.
        num_robots: R, from 1 to 1,024.
        device: Where the tensors live. None takes a CUDA device if there is one.
        config: None for the defaults.
        backend: "auto", "reference" (or "eager"), "graph", "numba" or "triton". All give the same bits.
        seed: With an environment's id and episode, it decides every random draw.
        env_offset: The id of the first environment, for a shard of a larger batch.
        messages: Whether to add the outputs `msg_cap` and `msg_delay_s`.
        check: Whether a bad input value raises on the CPU. Otherwise that robot sits the step out.
        server: The address of a server of the protocol, as in `net_wire.Client`, which is then the network.

    Attributes:
        engine: The stateless engine.
        state: Its state, which `step` changes in place.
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
        check: bool = True,
        server: str | os.PathLike[str] | None = None,
    ) -> None:
        arguments = level, num_envs, num_robots, device, config, backend
        self.engine = engine = (
            make_engine(*arguments, messages=messages)
            if server is None
            else ServedEngine(server, *arguments, messages=messages, env_offset=env_offset, check=check)
        )
        self.level, self.config = engine.level, engine.config
        self.device, self.backend = engine.device, engine.backend
        self.num_envs, self.num_robots = engine.num_envs, engine.num_robots
        with torch.inference_mode(False):  # the state must stay writable in either mode
            self.state = engine.init(seed, env_offset)
        self._check, self._schema = check, engine._schema
        engine._exclusive = threading.RLock()
        engine.compile()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_schema": None}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _schema=attributes["engine"]._schema)
        self.engine._exclusive = threading.RLock()  # a copy's engine is built anew

    def step(
        self,
        poses: Tensor,
        send: Tensor = None,
        tag: Tensor = None,
        cur_tag: Tensor = None,
        reset: Tensor = None,
        *,
        snr_db: Tensor = None,
        send_bytes: Tensor = None,
        dl_send: Tensor = None,
        dl_send_bytes: Tensor = None,
        dl_tag: Tensor = None,
        streams: Mapping[str, torch.Tensor | int] | None = None,
        **more: Tensor,
    ) -> dict[str, torch.Tensor]:
        """Reset the flagged environments, queue the messages and simulate one control step.

        `engine.inputs` and `engine.outputs` describe the fields. Integers may be int32 or int64.

        Args:
            poses: [E, R, 2 or 3] in metres at the end of the step, or None with `snr_db` [E, R].
            send: [E, R], 0 for silence or a message class. `send_bytes` [E, R] gives sizes directly.
            tag: [E, R], a label for each message.
            cur_tag: [E], the label that `tag_delivered` looks out for.
            reset: [E] bool.
            streams: By a stream's name, [E, R] or one value for all. Integers are the bytes of this step's
                messages, with 0 for silence. Bools say whether messages of the stream's own size go.
            more: Any inputs of the level's own.

        Returns:
            New tensors, which later steps leave alone.
        """
        for name in more:
            if name not in self.engine.inputs:
                hint = suggestion(name, self.engine.inputs)
                raise TypeError(f"step() got an unexpected keyword argument {name!r}{hint}")
        inputs = {
            "poses": poses,
            "snr_db": snr_db,
            "cur_tag": cur_tag,
            "reset": reset,
            "send": send,
            "send_bytes": send_bytes,
            "tag": tag,
            "dl_send": dl_send,
            "dl_send_bytes": dl_send_bytes,
            "dl_tag": dl_tag,
            **more,
        }
        if streams is not None:
            inputs |= self._stream_inputs(streams)
        given, outputs = self.engine.checked(inputs, self._check), self.engine._empty_outputs()
        self.engine.launch(self.state, given, outputs)
        return outputs

    def _stream_inputs(self, streams: Mapping[str, Any]) -> dict[str, Any]:
        if not isinstance(streams, Mapping):
            raise TypeError(f"streams is a {type(streams).__name__}, expected a dict by the streams' names")
        inputs = {}
        for name, value in streams.items():
            if isinstance(value, bool):
                value = torch.full((self.num_envs, self.num_robots), value, device=self.device)
            elif isinstance(value, Real):
                size = check_whole(f"streams[{name!r}]", value, 0, MAX_MESSAGE_BYTES)
                value = torch.full(
                    (self.num_envs, self.num_robots), size, dtype=torch.int32, device=self.device
                )
            is_switch = getattr(value, "dtype", None) is torch.bool
            inputs[f"{name}/send" if is_switch else f"{name}/send_bytes"] = value
        return inputs

    def blank_outputs(self) -> dict[str, torch.Tensor]:
        """What to show in place of the outputs before an episode's first step."""
        return {
            name: x.fill_(self.engine.outputs[name].blank) for name, x in self.engine._empty_outputs().items()
        }

    def reset(self, env_ids: EnvIds = None, *, seed: int | None = None) -> None:
        """Make these environments, or all, start a new episode with their next step.

        With `seed`, they start over as in a new module with that seed, but keep their parameters' ranges.
        """
        words = None if seed is None else seed_words(seed)
        mask = self.env_mask(env_ids)
        with self.engine._exclusive:
            self.reset_mask(mask)
            if words is not None:
                for name, word in zip(("seed_low", "seed_high", "episode"), (*words, 0), strict=True):
                    self._field(name).masked_fill_(mask, word)

    def reset_mask(self, mask: torch.Tensor) -> None:
        """`reset` for the environments where `mask` [E] is true."""
        check_tensor("mask", mask, self.device, [(self.num_envs,)], torch.bool)
        with self.engine._exclusive:
            self._field("reset_pending").masked_fill_(mask, 1)

    def env_mask(self, env_ids: EnvIds) -> torch.Tensor:
        """Indices, a slice, a mask or None (all) as a mask [E]. On a GPU, bad indices are skipped."""
        count = self.num_envs
        mask = torch.zeros(count + 1, dtype=torch.bool, device=self.device)
        if env_ids is None or isinstance(env_ids, slice):
            mask[:count][env_ids or slice(None)].fill_(True)
            return mask[:count]
        ids = torch.as_tensor(env_ids)
        if ids.dtype is torch.bool:
            check_tensor("env_ids", ids := ids.to(self.device), self.device, [(count,)], torch.bool)
            return ids
        if ids.numel() and (ids.is_floating_point() or ids.dim() > 1):
            raise TypeError(
                f"env_ids is {ids.dtype} of shape {list(ids.shape)}, expected integers of shape [n]"
            )
        ids = ids.long()
        outside = (ids < 0) | (ids >= count)
        if ids.is_cpu and outside.any():
            raise ValueError(f"env_ids has {ids[outside][0]}, expected indices from 0 to {count - 1}")
        return mask.index_fill_(0, ids.masked_fill(outside, count).to(self.device), True)[:count]

    def counters(self) -> dict[str, torch.Tensor]:
        """This episode's counts, each [E, R]: offered = delivered + refused + expired + lost + queued."""
        with self.engine._exclusive:
            return self.engine.counters(self.state)

    def cell_counters(self) -> dict[str, torch.Tensor]:
        """The same summed over each cell's robots, [E, C], with `resource_use` at L2."""
        with self.engine._exclusive:
            return self.engine.cell_counters(self.state)

    def randomize(self, env_ids: EnvIds = None, **ranges: Any) -> None:
        """Give these environments new parameters, from their next step on. Nothing is recompiled.

        The keywords are those of `params`. Each is a number, a (low, high) range to draw from in every
        episode, or an array with a value for each of `env_ids` or for each of all E. A range's ends may be
        arrays too. A NumPy array of two is a range, as a list is; `(x, x)` gives two environments its values.

        A bad value raises and changes nothing. But tensors on a GPU are never read by the host: there, or
        with `check=False`, an environment that has a bad value in an array keeps all its parameters.
        """
        if isinstance(self.engine, ServedEngine):
            with self.engine._exclusive:
                return self.engine.client(self.state).randomize(on_host(env_ids), **on_host(ranges))
        env = self.state["env"]
        choice = Choice(env, env_ids, self.env_mask(env_ids))
        with self.engine._exclusive:
            env.copy_(choice.randomized(self._schema, ranges, self._check))

    def params(self) -> dict[str, torch.Tensor]:
        """Each randomisable parameter's value in this episode: [E]; [E, 3] or [E, C, 3] for positions."""
        return self.engine.params(self.state)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """A copy of the state by field name, and of what gives it its meaning. It moves between backends."""
        with self.engine._exclusive:
            if isinstance(self.engine, ServedEngine):
                return self.engine.tensors(self.engine.client(self.state).state_dict())
            return state_dict.dump(self._schema, self.state)

    def load_state_dict(self, saved: Mapping[str, torch.Tensor]) -> None:
        """Continue from a `state_dict` of a module with the same level, sizes and config, on any device."""
        with self.engine._exclusive:
            if isinstance(self.engine, ServedEngine):
                return self.engine.client(self.state).load_state_dict(on_host(saved))
            state_dict.load(self._schema, self.state, saved)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint: the state by field name, with the level, sizes and config. This is atomic."""
        self.engine.save(path, self.state)

    def load(self, path: str | os.PathLike[str]) -> None:
        """Continue from a checkpoint of the same level, sizes and config, from any backend and device.

        One of an older revision of the level's model migrates, with a warning, as does a `state_dict`.
        """
        checkpoint = read_checkpoint(path)
        with checkpoints.naming(path):
            self._restore(checkpoint, path)

    @classmethod
    def from_checkpoint(
        cls,
        path: str | os.PathLike[str],
        device: torch.device | str | None = None,
        backend: str = "auto",
        *,
        check: bool = True,
    ) -> Self:
        """A new module that continues from a checkpoint, with the level, sizes and config that it holds."""
        checkpoint = read_checkpoint(path)
        header = checkpoint.header
        shape = header.level, header.num_envs, header.num_robots
        with checkpoints.naming(path):
            config = config_of(header)
            engine = make_engine(*shape, "cpu", config, messages=header.messages)
            # This checks the file before anything allocates what its header asks for.
            state = checkpoints.restore(engine._schema, checkpoint, path)
        net = cls(*shape, device, config, backend, messages=header.messages, check=check)
        net._overwrite(state)
        return net

    def record(
        self, path: str | os.PathLike[str], *, outputs: bool = True, overwrite: bool = False
    ) -> Recorder:
        """Stream each step from now on to a file, until the result is closed. On a GPU, steps then sync.

        Args:
            path: The recording, for `Playback` and `net-core replay`.
            outputs: Whether to store the outputs too, so that a replay can be compared with them.
            overwrite: Whether to replace a file that exists.
        """
        return self.engine.record(path, outputs=outputs, overwrite=overwrite)

    def close(self) -> None:
        """Free this network's place at its `server`, if it has one."""
        if isinstance(self.engine, ServedEngine):
            self.engine.close()

    def _restore(self, checkpoint: Checkpoint, path: str | os.PathLike[str]) -> None:
        self.engine._check_state_is_here()
        if checkpoint.header.num_envs != self.num_envs:
            raise ValueError(f"the saved num_envs is {checkpoint.header.num_envs}, expected {self.num_envs}")
        self._overwrite(checkpoints.restore(self._schema, checkpoint, path))

    def _overwrite(self, state: State) -> None:
        with self.engine._exclusive:
            for name, tensor in state.items():
                self.state[name].copy_(tensor)

    def _field(self, name: str) -> torch.Tensor:
        return self._schema.view(self.state, name)
