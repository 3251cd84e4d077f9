"""Answers one client's requests. docs/protocol.md describes each."""

import inspect
import math
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from net_core._api.engine import Engine, make_engine
from net_core._api.module import NetModule
from net_core._config.checks import check_choice, shown
from net_core._config.plain import config_from_dict, config_to_dict
from net_core._model.registry import REGISTERED
from net_core._storage.revisions import RevisionWarning, package_version
from net_wire import ProtocolError, Version, check_protocol, decode, encode

MIB = 2**20
_DECLARES_PORTS = Version(1, 2)
_MAX_ERROR_CHARACTERS = 1000  # at four bytes each, this is within the limit of a string

Result = dict[str, Any]


@dataclass(frozen=True)
class Hosting:
    """What the server's owner chose. `most_bytes` bounds both a request and an engine's arrays."""

    device: str
    backend: str
    most_bytes: int


class Session:
    """Each public method but `answer` is a request, and its parameters are that request's keys."""

    def __init__(self, hosting: Hosting) -> None:
        self._hosting = hosting
        self._protocol, self._greeted = Engine.protocol, False
        self._module: NetModule | None = None

    @property
    def is_open(self) -> bool:
        return self._module is not None

    def answer(self, message: bytes) -> bytes:
        """The reply to any bytes at all. A refused request changes nothing."""
        try:
            return encode({"result": self._call(decode(message))})
        except Exception as error:
            kinds = [kind for kind in (ProtocolError, ValueError, TypeError) if isinstance(error, kind)]
            name, text = (kinds[0].__name__, str(error)) if kinds else ("RuntimeError", repr(error))
            return encode({"error": name, "message": text[:_MAX_ERROR_CHARACTERS]})

    def _call(self, request: Any) -> Result:
        op = _map("the request", request).pop("op", None)
        if type(op) is not str or op not in _operations():
            check_choice("op", op, _operations())
        if self._greeted == (op == "hello"):
            raise ProtocolError(f"op is {op!r}, but a connection starts with 'hello', and has only one")
        keys, required = _operations()[op]
        if op == "hello":  # its version is not yet known, so neither are its keys
            request = {key: request[key] for key in keys if key in request}
        for key in request.keys() - keys:
            check_choice(f"a key of {op!r}", key, ("op", *keys))
        if missing := [key for key in required if key not in request]:
            raise ValueError(f"{op!r} lacks {', '.join(missing)}")
        return getattr(self, op)(**request) or {}

    def hello(self, protocol: Any) -> Result:
        if not isinstance(protocol, list) or [type(n) for n in protocol] != [int, int] or min(protocol) < 0:
            raise ValueError(f"protocol is {shown(protocol)}, expected [major, minor]")
        theirs, ours = Version(*protocol), Engine.protocol
        if theirs.major != ours.major:
            check_protocol("the client", theirs, "the server's net-core", ours)
        self._protocol, self._greeted = min(theirs, ours), True
        return {
            "protocol": self._protocol,
            "max_message_bytes": self._hosting.most_bytes,
            "version": package_version(),
            "revisions": {name: level.revision for name, level in REGISTERED.items()},
        }

    def open(
        self,
        level: Any,
        num_envs: Any,
        num_robots: Any,
        config: Any = None,
        seed: Any = 0,
        env_offset: Any = 0,
        messages: Any = False,
        check: Any = True,
    ) -> Result:
        if self.is_open:
            raise ProtocolError("this connection has its engine: open another connection for another")
        for name, flag in (("messages", messages), ("check", check)):
            check_choice(name, flag, (False, True))
        config, hosting = config_from_dict({} if config is None else config), self._hosting
        arguments = level, num_envs, num_robots, hosting.device, config, hosting.backend
        size = _array_bytes(make_engine(*arguments, messages=messages))
        if size > hosting.most_bytes:
            raise ValueError(
                f"this engine needs {math.ceil(size / MIB):,} MiB, expected at most "
                f"{hosting.most_bytes // MIB:,}: take fewer environments, or serve with a larger --max-mib"
            )
        net = NetModule(*arguments, seed=seed, env_offset=env_offset, messages=messages, check=check)
        self._prepare_steps(net)
        self._module = net
        model = {"level": net.level, "revision": net.engine.revision, "config": config_to_dict(config)}
        for side, fields in (("inputs", net.engine.inputs), ("outputs", net.engine.outputs)):
            if self._protocol >= _DECLARES_PORTS:
                model[side] = {name: field for name, field in fields.items() if field.since <= self._protocol}
        return model | {"device": str(net.device), "backend": net.backend}

    def step(self, inputs: Any) -> Result:
        net, given = self._net, self._tensors("inputs", inputs)
        for name in given.keys() & self._later_inputs:
            raise ProtocolError(
                f"{name} needs protocol {net.engine.inputs[name].since}, not {self._protocol}"
            )
        net.engine.launch(net.state, net.engine.checked(given, net._check), self._outputs)
        for name, host in self._host_copies.items():
            host.copy_(self._outputs[name])
        return self._step_result

    def blank_outputs(self) -> Result:
        return _arrays(self._spoken(self._net, self._net.blank_outputs()))

    def reset(self, env_ids: Any = None, seed: Any = None) -> None:
        self._net.reset(_env_ids(env_ids), seed=seed)

    def reset_mask(self, mask: Any) -> None:
        self._net.reset_mask(self._tensor("mask", mask))

    def counters(self) -> Result:
        return _arrays(self._net.counters())

    def cell_counters(self) -> Result:
        return _arrays(self._net.cell_counters())

    def randomize(self, ranges: Any, env_ids: Any = None) -> Result:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            self._net.randomize(_env_ids(env_ids), **_map("ranges", ranges))
        return {"warning": str(caught[0].message)} if caught else {}

    def params(self) -> Result:
        return _arrays(self._net.params())

    def state_dict(self) -> Result:
        return _arrays(self._net.state_dict())

    def load_state_dict(self, state: Any) -> Result:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RevisionWarning)
            self._net.load_state_dict(self._tensors("state", state))
        said = [str(x.message) for x in caught if x.category is RevisionWarning]
        return {"warning": said[0]} if said else {}

    @property
    def _net(self) -> NetModule:
        if self._module is None:
            raise ProtocolError("this connection has no engine yet: send 'open' first")
        return self._module

    def _spoken(self, net: NetModule, outputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {name: x for name, x in outputs.items() if net.engine.outputs[name].since <= self._protocol}

    def _prepare_steps(self, net: NetModule) -> None:
        """Each step fills the same outputs, so its result is built once, as views of their memory."""
        self._later_inputs = {
            name for name, field in net.engine.inputs.items() if field.since > self._protocol
        }
        self._outputs = net.blank_outputs()
        on_host = {name: x.cpu() for name, x in self._spoken(net, self._outputs).items()}
        self._host_copies = {} if net.device.type == "cpu" else on_host
        self._step_result = {
            name: {"dtype": array.dtype.name, "shape": array.shape, "data": array.data.cast("B")}
            for name, array in _arrays(on_host).items()
        }

    def _tensors(self, name: str, arrays: Any) -> dict[str, torch.Tensor]:
        return {key: self._tensor(key, x) for key, x in _map(name, arrays).items() if x is not None}

    def _tensor(self, name: str, array: Any) -> torch.Tensor:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"{name} is a {type(array).__name__}, expected a map of dtype, shape and data")
        tensor, device = torch.from_numpy(array), self._net.device
        return tensor if device.type == "cpu" else tensor.to(device)


@cache
def _operations() -> dict[str, tuple[list[str], list[str]]]:
    """Each request's keys, and those of them that it needs."""
    table = {}
    for name, method in vars(Session).items():
        if inspect.isfunction(method) and not name.startswith("_") and name != "answer":
            keys = list(inspect.signature(method).parameters.values())[1:]
            table[name] = [key.name for key in keys], [key.name for key in keys if key.default is key.empty]
    return table


def _array_bytes(engine: Engine) -> int:
    """The size of the state, and of one step's inputs and outputs."""
    sizes = engine.num_robots, engine.config.queue_depth
    fields = *engine.inputs.values(), *engine.outputs.values()
    ports = sum(math.prod(field.shapes(*sizes)[-1]) * np.dtype(field.dtype).itemsize for field in fields)
    return engine.num_envs * (ports + sum(array.nbytes for array in engine.first_state().values()))


def _map(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict) or bytes in map(type, value):
        raise TypeError(f"{name} is {shown(value)}, expected a map with strings as keys")
    return value


def _env_ids(value: Any) -> Any:
    if not (value is None or isinstance(value, np.ndarray)):
        raise TypeError(f"env_ids is {shown(value)}, expected nil or a map of dtype, shape and data")
    return value


def _arrays(tensors: dict[str, torch.Tensor]) -> Result:
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
