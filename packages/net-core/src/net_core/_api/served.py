"""An engine whose steps a server of the protocol takes."""

import os
import weakref
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import torch

from net_core._api.engine import Engine
from net_core._config.config import NRConfig
from net_core._config.plain import config_to_dict
from net_core._lanes.backends.launch import Tensors
from net_wire import Client


class ServedEngine(Engine):
    """Declares the ports and checks the inputs as any engine does, but the network's state is the server's.

    Of its own state only the seeds and the pending resets count. The server hears of them before each call.
    """

    def __init__(
        self,
        address: str | os.PathLike[str],
        level: str,
        num_envs: int,
        num_robots: int,
        device: torch.device | str | None,
        config: NRConfig | None,
        backend: str,
        *,
        messages: bool,
        **options: Any,
    ) -> None:
        if backend != "auto":
            raise ValueError(f"backend is {backend!r}, but a server has its own: leave out one of the two")
        config = NRConfig() if config is None else config
        super().__init__(level, num_envs, num_robots, device, config, "reference", messages)
        shape = self.level, self.num_envs, self.num_robots
        self._address = os.fspath(address)
        self._client = client = Client(address, *shape, config_to_dict(config), messages=messages, **options)
        weakref.finalize(self, client.close)
        self.backend, self.revision = f"{client.backend} at {self._address}", client.revision

    def client(self, state: Tensors) -> Client:
        """The server's client, once it has been told of this state's resets."""
        pending, episode = (self._schema.view(state, name) for name in ("reset_pending", "episode"))
        if pending.any():
            envs = np.flatnonzero(pending.numpy(force=True))
            seeds = state["env"][:, :2].numpy(force=True)[envs].view("<u8")[:, 0]
            is_seeded = episode.numpy(force=True)[envs] == 0
            if not is_seeded.all():
                self._client.reset(envs[~is_seeded])
            for seed in np.unique(seeds[is_seeded]):
                self._client.reset(envs[is_seeded & (seeds == seed)], seed=int(seed))
            pending.zero_()
            episode.fill_(1)
        return self._client

    def close(self) -> None:
        self._client.close()

    def compile(self) -> None:
        pass

    def launch(self, state: Tensors, inputs: Tensors, outputs: Tensors) -> None:
        with self._exclusive:
            reply = self.client(state).step(**{"poses": None} | on_host(inputs))
        for name, output in outputs.items():
            if getattr(reply.get(name), "shape", None) != output.shape:
                raise ValueError(
                    f"the server at {self._address} gave no output {name!r} of shape {list(output.shape)}"
                )
            output.copy_(torch.from_numpy(reply[name]))

    def counters(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return self.tensors(self.client(state).counters())

    def cell_counters(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return self.tensors(self.client(state).cell_counters())

    def params(self, state: Tensors) -> dict[str, torch.Tensor]:
        return self.tensors(self.client(state).params())

    def tensors(self, arrays: Mapping[str, np.ndarray]) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array, device=self.device) for name, array in arrays.items()}

    def _check_state_is_here(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f"the server at {self._address} has this network's state, so it cannot be saved, loaded, "
            "recorded or copied here: use state_dict and load_state_dict"
        )

    save = load = record = step = randomize = __reduce__ = _check_state_is_here


def on_host(value: Any) -> Any:
    """With tensors that NumPy can read, in nested dicts and lists. To `randomize`, they are never ranges."""
    if isinstance(value, Mapping):
        return {name: on_host(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [on_host(part) for part in value]
    return value.detach().cpu() if isinstance(value, torch.Tensor) else value
