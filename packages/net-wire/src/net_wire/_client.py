"""A network in another process, with the methods of `net_core.NetModule` on NumPy arrays."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from typing import Any

import numpy as np

from net_wire._ports import read_ports
from net_wire.fields import INPUTS


class Client:
    """An engine of its own in a `net-core serve`. It lives until `close`, or the end of a `with` block.

    The methods take NumPy arrays or lists and return arrays, with the bits and the errors of a `NetModule`.
    The other arguments are that class's too. A server that has gone raises `ConnectionError`.

    Args:
        address: The path of the server's socket, or "ws://HOST:PORT".
        config: A nested dict of the settings to change, or an `NRConfig`.
        token: The server's token. None takes the environment variable FLEETNET_TOKEN.
        timeout_s: How long one call may take, compiling included. Past it, `TimeoutError` closes the client.

    Attributes:
        config: Every setting, as a nested dict.
        device, backend: The server's.
        revision: Of the server's model of this level.
        inputs, outputs: The engine's fields, by name. Before protocol 1.2, all that the protocol lists.
        protocol: The version that both sides speak.
    """

    def __init__(
        self,
        address: str | os.PathLike[str],
        level: str,
        num_envs: int,
        num_robots: int,
        config: Any = None,
        *,
        seed: int = 0,
        env_offset: int = 0,
        messages: bool = False,
        check: bool = True,
        token: str | None = None,
        timeout_s: float = 120.0,
    ) -> None:
        from net_wire._calls import Caller  # only a client needs the transport library

        token = os.environ.get("FLEETNET_TOKEN") if token is None else token
        self._caller = Caller(os.fspath(address), token and token.strip(), timeout_s)
        try:
            engine = self._caller.call(
                "open",
                level=level,
                num_envs=num_envs,
                num_robots=num_robots,
                config=_settings(config),
                seed=seed,
                env_offset=env_offset,
                messages=bool(messages),
                check=bool(check),
            )
            self.inputs = read_ports(engine, "inputs", self._caller.protocol)
            self.outputs = read_ports(engine, "outputs", self._caller.protocol)
        except BaseException:
            self.close()
            raise
        self.level, self.revision = engine.get("level", level), engine.get("revision", 0)  # since 1.2
        self.num_envs, self.num_robots = int(num_envs), int(num_robots)
        self.config, self.device, self.backend = engine["config"], engine["device"], engine["backend"]
        self.protocol = self._caller.protocol

    def step(
        self,
        poses: Any,
        send: Any = None,
        tag: Any = None,
        cur_tag: Any = None,
        reset: Any = None,
        *,
        streams: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> dict[str, np.ndarray]:
        """Simulate one control step. `more` are the other `inputs`, such as `snr_db` and `send_bytes`.

        `streams` has by name each stream's sizes, or booleans for who sends: [E, R], or one value for all.
        """
        fields = {**INPUTS, **self.inputs}  # the server says what a config lacks for one of the former
        for name in more.keys() - fields.keys():
            raise TypeError(f"step() got an unexpected keyword argument {name!r}")
        inputs = dict(more, poses=poses, send=send, tag=tag, cur_tag=cur_tag, reset=reset)
        arrays = {name: _cast(name, array, fields[name].dtype) for name, array in _arrays(inputs).items()}
        if streams is not None:
            arrays.update(_stream_inputs(streams, (self.num_envs, self.num_robots)))
        return self._caller.call("step", inputs=arrays)

    def blank_outputs(self) -> dict[str, np.ndarray]:
        """What to show in place of the outputs before an episode's first step."""
        return self._caller.call("blank_outputs")

    def reset(self, env_ids: Any = None, *, seed: int | None = None) -> None:
        """Make these environments (indices, a slice or a mask), or all, start anew with their next step."""
        self._caller.call("reset", env_ids=self._ids(env_ids), seed=seed)

    def reset_mask(self, mask: Any) -> None:
        """`reset` for the environments where `mask` [E] is true."""
        self._caller.call("reset_mask", mask=_cast("mask", _array("mask", mask), "bool"))

    def counters(self) -> dict[str, np.ndarray]:
        """This episode's counts, each [E, R]."""
        return self._caller.call("counters")

    def cell_counters(self) -> dict[str, np.ndarray]:
        """The same summed over each cell."""
        return self._caller.call("cell_counters")

    def randomize(self, env_ids: Any = None, **ranges: Any) -> None:
        """Give these environments new parameters: numbers, (low, high) ranges or arrays."""
        values = {name: _parameter(name, value) for name, value in ranges.items()}
        result = self._caller.call("randomize", env_ids=self._ids(env_ids), ranges=values)
        if "warning" in result:
            warnings.warn(str(result["warning"]), stacklevel=2)

    def params(self) -> dict[str, np.ndarray]:
        """Each randomisable parameter's value in this episode."""
        return self._caller.call("params")

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of the state by field name, which a `NetModule` can load too."""
        return self._caller.call("state_dict")

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Continue from the `state_dict` of a client or a `NetModule` of the same level, sizes and config."""
        result = self._caller.call("load_state_dict", state=_arrays(saved))
        if "warning" in result:
            warnings.warn(str(result["warning"]), stacklevel=2)

    def close(self) -> None:
        """End the connection, which frees the engine."""
        self._caller.hang_up()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ids(self, env_ids: Any) -> np.ndarray | None:
        if isinstance(env_ids, slice):
            return np.arange(self.num_envs)[env_ids]
        return None if env_ids is None else np.asarray(env_ids)


def _settings(config: Any) -> Any:
    return asdict(config) if is_dataclass(config) and not isinstance(config, type) else config


def _stream_inputs(streams: Any, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    if not isinstance(streams, Mapping):
        raise TypeError(f"streams is a {type(streams).__name__}, expected a dict by the streams' names")
    inputs = {}
    for stream, array in _arrays(streams).items():
        name, dtype = (f"{stream}/send", "bool") if array.dtype == bool else (f"{stream}/send_bytes", "int32")
        inputs[name] = _cast(name, array if array.ndim else np.full(shape, array), dtype)
    return inputs


def _parameter(name: str, value: Any) -> Any:
    """With NumPy's arrays for other libraries'. One of two goes as (x, x), or it would be a range."""
    if isinstance(value, (tuple, list)):
        if len(value) == 2:  # a range's ends are never ranges
            return [_array(name, x) if _is_foreign(x) else _parameter(name, x) for x in value]
        return [_parameter(name, x) for x in value]
    if not _is_foreign(value):
        return value
    array = _array(name, value)
    return (array, array) if array.shape == (2,) else array


def _is_foreign(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, (np.ndarray, np.generic))


def _arrays(values: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {name: _array(name, value) for name, value in values.items() if value is not None}


def _array(name: str, value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} has dtype {array.dtype}, expected an array of numbers or booleans")
    return array


def _cast(name: str, array: np.ndarray, dtype: str) -> np.ndarray:
    """The array in a dtype that the protocol takes for a field of `dtype`. Only floats are rounded."""
    if array.dtype == dtype:
        return array
    with np.errstate(over="ignore", invalid="ignore"):  # the server refuses what overflows to infinity
        cast = array.astype("int64" if dtype == "int32" else dtype, copy=False)
    if dtype != "float32" and cast is not array and (changed := cast != array).any():
        expected = "booleans, or 0 and 1" if dtype == "bool" else "whole numbers"
        raise ValueError(f"{name} has {array[changed][0]}, expected {expected}")
    return cast
