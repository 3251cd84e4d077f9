"""Mailboxes: a network that carries tensors."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import torch

from net_core._api.mail.courier import Courier
from net_core._api.mail.payloads import Mail, Payload, map_leaves
from net_core._api.module import EnvIds, NetModule, Tensor
from net_core._config.config import MAX_MESSAGE_BYTES, NRConfig, check_level
from net_core._model.registry import level_named
from net_core._runtime.memory import allocating
from net_core._runtime.tensors import check_tensor
from net_core._storage import checkpoints, mail
from net_wire import read_checkpoint, write_checkpoint


def _refused(method: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(
            f"mailboxes.net.{method} would part the messages from their payloads: call mailboxes.{method}"
        )

    return refuse


class _NetView(NetModule):
    """The mailboxes' network, without the methods that would leave their payloads behind."""

    step, reset, reset_mask = _refused("step"), _refused("reset"), _refused("reset_mask")
    load, load_state_dict = _refused("load"), _refused("load_state_dict")

    def __init__(self, net: NetModule) -> None:
        vars(self).update(vars(net))


class Mailboxes:
    """A network for E environments of R robots whose messages carry payloads. Only `step` advances time.

    A payload is a tensor or nested dicts of tensors. Each route in use is declared by an example: one
    robot's payload, which fixes shapes and dtypes, and which receivers see until something arrives.

    Args:
        level, num_envs, num_robots, device, config, backend, seed, env_offset, check, server: As in
            `NetModule`. The downlink is switched on where a route needs it. "off" is taken as "ORACLE".
        uplink: The example of what each robot sends to the server.
        downlink: The example of what the server sends to each robot.
        peer: The example of what robots send to each other: up to the server, and down in the next step.
        hears: [R, K], the senders whose peer payloads each robot gets. None for all R.
        streams: The examples of those of the config's streams that carry payloads, by name. A stream
            without `size_bytes` takes its example's bytes.

    Attributes:
        net: The `NetModule`, for `counters`, `randomize` and `params`. It refuses to step, reset or load.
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
        uplink: Payload = None,
        downlink: Payload = None,
        peer: Payload = None,
        hears: Any = None,
        streams: Mapping[str, Payload] | None = None,
        seed: int = 0,
        env_offset: int = 0,
        check: bool = True,
        server: str | os.PathLike[str] | None = None,
    ) -> None:
        level = "ORACLE" if level_named(level).serve is None else level
        config = NRConfig() if config is None else config
        if isinstance(config, NRConfig):
            examples = Courier.by_route(config, streams, uplink=uplink, downlink=downlink, peer=peer)
            config = Courier.fitted(config, examples)
        check_level(level, config)
        options: dict[str, Any] = {"seed": seed, "env_offset": env_offset, "check": check, "server": server}
        self._net = net = NetModule(
            level, num_envs, num_robots, device, config, backend, messages=True, **options
        )
        self.net: NetModule = _NetView(net)
        self._checks_values = check and net.device.type == "cpu"
        with torch.inference_mode(False):  # the state must stay writable in either mode
            examples = map_leaves(_snapshot, examples)
            shape = net.num_envs, net.num_robots
            self._courier = Courier(torch, config, shape, examples, hears, device=net.device)
            remedy = "take fewer environments, smaller payloads or a smaller queue_depth"
            with allocating("the payloads", self._courier._state_bytes(), net.device, remedy):
                self._state = self._courier.init()

    @torch.no_grad()
    def step(
        self,
        poses: Tensor,
        *,
        uplink: Payload = None,
        downlink: Payload = None,
        peer: Payload = None,
        uplink_bytes: Tensor | int = None,
        downlink_bytes: Tensor | int = None,
        peer_bytes: Tensor | int = None,
        streams: Mapping[str, Payload] | None = None,
        stream_bytes: Mapping[str, Tensor | int] | None = None,
        snr_db: Tensor = None,
        reset: Tensor = None,
    ) -> dict[str, torch.Tensor]:
        """Reset the flagged environments, post the payloads and simulate one control step.

        Args:
            poses, snr_db, reset: As in `NetModule.step`.
            uplink, downlink, peer: Like the example with leading axes [E, R], or None to post nothing.
                They are copied, without gradients.
            uplink_bytes, downlink_bytes, peer_bytes: The size on air, a number or [E, R], where 0 keeps
                that sender silent. None takes the payload's own bytes.
            streams: Payloads by stream. Its messages carry the one last posted, and a reply the one last
                posted by its request's capture step. A post on any other stream without a rate sends it.
            stream_bytes: By stream, as `streams` in `NetModule.step`: sizes, or booleans for who sends.

        Returns:
            The outputs of `NetModule.step`.
        """
        state, net = self._state, self._net
        if reset is not None:
            check_tensor("reset", reset, net.device, [(net.num_envs,)], torch.bool)
            state = self._courier.reset(state, reset)
        sizes = {"uplink": uplink_bytes, "downlink": downlink_bytes, "peer": peer_bytes}
        payloads = Courier.by_route(net.config, streams, uplink=uplink, downlink=downlink, peer=peer)
        posts, inputs = self._courier.post(
            state, payloads, Courier.by_route(net.config, stream_bytes, **sizes)
        )
        for route, size in sizes.items() if self._checks_values else ():
            if (
                isinstance(size, torch.Tensor)
                and (bad := size[(size < 0) | (size > MAX_MESSAGE_BYTES)]).numel()
            ):
                raise ValueError(
                    f"{route}_bytes has {bad[0]}, expected sizes from 0 to {MAX_MESSAGE_BYTES:,}"
                )
        with net.engine._exclusive:
            outputs = net.step(poses, reset=reset, snr_db=snr_db, **inputs)
            self._keep(self._courier.deliver(state, posts, outputs))
        return outputs

    def read(self, route: str) -> Mail:
        """The mail on "uplink", "downlink" or a stream, [E, R], or on "peer", [E, R receivers, K senders]."""
        with self._net.engine._exclusive:
            return self._courier.read(self._state, route)

    def age_steps(self, route: str) -> torch.Tensor:
        """The whole steps since the one that captured that mail began, as int32: the index into a chunk."""
        with self._net.engine._exclusive:
            return self._courier.age_steps(self._state, route)

    def reset(self, env_ids: EnvIds = None, *, seed: int | None = None) -> None:
        """Empty these environments' mailboxes at once, and reset their network as `NetModule.reset` does."""
        mask = self._net.env_mask(env_ids)
        with self._net.engine._exclusive:
            self._net.reset(mask, seed=seed)
            self._keep(self._courier.reset(self._state, mask))

    def reset_mask(self, mask: torch.Tensor) -> None:
        """`reset` for the environments where `mask` [E] is true."""
        with self._net.engine._exclusive:
            self._net.reset_mask(mask)
            self._keep(self._courier.reset(self._state, mask))

    def state_dict(self) -> dict[str, torch.Tensor]:
        """A copy of the network's state, and of every payload that is held or in flight."""
        with self._net.engine._exclusive:
            return self._net.state_dict() | {mail.PREFIX + name: x.clone() for name, x in self._state.items()}

    def load_state_dict(self, saved: Mapping[str, torch.Tensor]) -> None:
        """Continue from a `state_dict` of mailboxes that were built alike, on any device."""
        network, ours = mail.apart(saved)
        fields = self._checked({name.removeprefix(mail.PREFIX): x for name, x in ours.items()})
        with self._net.engine._exclusive:
            self._net.load_state_dict(network)
            self._keep(fields)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint of the network and of every payload that is held or in flight, atomically."""
        self._net.engine._check_state_is_here()
        with self._net.engine._exclusive:
            checkpoint = checkpoints.capture(self._net._schema, self._net.state)
            fields = {**checkpoint.state, **mail.to_arrays(self._state)}
        write_checkpoint(path, replace(checkpoint, state=fields))

    def load(self, path: str | os.PathLike[str]) -> None:
        """Continue from a checkpoint of mailboxes that were built alike, from any backend and device."""
        checkpoint = read_checkpoint(path)
        network, ours = mail.apart(checkpoint.state)
        with checkpoints.naming(path), self._net.engine._exclusive:
            fields = self._checked(mail.from_arrays(ours, self._state))
            self._net._restore(replace(checkpoint, state=network), path)
            self._keep(fields)

    def _checked(self, saved: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Saved mail on this device, once it is known to fit."""
        if "step" not in saved:
            raise ValueError("the saved state is of a network without its payloads, expected mailboxes' own")
        if odd := saved.keys() ^ self._state.keys():
            raise ValueError(
                f"the saved state is of other mailboxes: only one side has {', '.join(sorted(odd))}"
            )
        moved = {name: torch.as_tensor(tensor).to(self._net.device) for name, tensor in saved.items()}
        for name, home in self._state.items():
            check_tensor(f"the saved {name}", moved[name], home.device, [tuple(home.shape)], home.dtype)
        return moved

    def _keep(self, state: Mapping[str, torch.Tensor]) -> None:
        """Copy in place, so that a CUDA graph can capture a step."""
        for name, home in self._state.items():
            if state[name] is not home:
                home.copy_(state[name])


def _snapshot(leaf: Any) -> Any:
    return torch.as_tensor(leaf).detach().clone() if hasattr(leaf, "dtype") else leaf
