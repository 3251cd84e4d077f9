"""The periodic messages of one direction, and the payloads that ride on them."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import torch

from net_core import Courier, NetModule
from net_isaac._metrics import Metrics

Tensors = dict[str, torch.Tensor]


class Direction:
    """Every `period_steps` of an episode, each robot has one message that holds all of its payloads."""

    def __init__(
        self, module: NetModule, name: str, base_bytes: int, period_steps: int, metrics: Metrics
    ) -> None:
        self.module, self.name, self._metrics = module, name, metrics
        self.prefix = "dl_" if name == "downlink" else ""
        self.period_steps = _whole(f"{name}_period_steps", period_steps, 1, 2**31 - 1)
        self._sizes = [self._checked_size(f"{name}_bytes", base_bytes, 0)] * module.num_robots
        self._size_bytes = torch.tensor(self._sizes, dtype=torch.int32, device=module.device)
        self._sends = base_bytes > 0
        self._boxes: dict[range, Box] = {}
        if self._sends:
            self._check_exists()

    @property
    def steps(self) -> torch.Tensor:
        """[E], the steps since each environment's reset."""
        return self._metrics.state["steps"]

    def due(self) -> torch.Tensor:
        """[E, 1], whether the coming step has a message."""
        return (self.steps % self.period_steps == 0)[:, None]

    def open(
        self, example: torch.Tensor, robots: int | slice, size_bytes: int | None, hold: bool
    ) -> "Channel":
        module = self.module
        self._check_exists()
        if "msg_cap" not in module.engine.outputs:
            raise ValueError("a channel needs the per-message outputs: use NetworkCfg(messages=True)")
        if not isinstance(robots, slice):
            robot = _whole("robot", robots, 0, module.num_robots - 1)
            robots = slice(robot, robot + 1)
        chosen = range(module.num_robots)[robots]
        if not chosen or chosen.step != 1:
            raise ValueError(f"robots is {robots}, expected consecutive robots of the {module.num_robots}")
        width = example.shape[1] if example.dim() > 1 else 1
        if example.shape[:1] != (module.num_envs,) or width % len(chosen) or not example.numel():
            raise ValueError(
                f"the {self.name} value has shape {list(example.shape)}, expected [{module.num_envs}, n, ...]"
                f" with n a multiple of its {len(chosen)} robots. If it belongs to one robot, name that robot"
            )
        parts = torch.zeros_like(example, device=module.device).reshape(module.num_envs, len(chosen), -1)
        size_bytes = (
            parts[0, 0].nbytes if size_bytes is None else self._checked_size("size_bytes", size_bytes, 1)
        )
        sizes = [size + size_bytes * (robot in chosen) for robot, size in enumerate(self._sizes)]
        self._checked_size(f"the size of one {self.name} message", max(sizes), 1)

        self._sizes, self._sends = sizes, True
        self._size_bytes = torch.tensor(sizes, dtype=torch.int32, device=module.device)
        box = self._boxes.setdefault(chosen, Box(self, slice(chosen.start, chosen.stop)))
        return Channel(self, box, box.add(parts.contiguous()), example.shape, hold)

    def offer(self, inputs: Mapping[str, torch.Tensor | None]) -> Tensors:
        """The network's input for the coming step. Changes nothing."""
        if not self._sends:
            return {}
        for name in (f"{self.prefix}send", f"{self.prefix}send_bytes"):
            if inputs.get(name) is not None:
                raise ValueError(
                    f"{name} is given, but the {self.name} already carries {self.name}_bytes or a channel, "
                    "and a robot has one message in a step. Use one or the other"
                )
        return {f"{self.prefix}send_bytes": self._size_bytes * self.due()}

    def deliver(self, outputs: Mapping[str, torch.Tensor]) -> None:
        for box in self._boxes.values():
            box.deliver(outputs)

    def reset(self, mask: torch.Tensor) -> None:
        for box in self._boxes.values():
            box.reset(mask)

    def states(self) -> dict[str, Tensors]:
        return {
            f"{self.name}/{robots.start}:{robots.stop}/{part}": getattr(box, part)
            for robots, box in self._boxes.items()
            for part in ("posted", "first", "held", "mail")
        }

    def _checked_size(self, name: str, size_bytes: Any, least: int) -> int:
        size_bytes = _whole(name, size_bytes, least, 2**31 - 1)
        try:
            self.module.engine.check_values("send_bytes", torch.tensor([size_bytes]).numpy(force=True))
        except ValueError as error:
            raise ValueError(f"{name} is more than the engine takes: {error}") from None
        return size_bytes

    def _check_exists(self) -> None:
        if self.name == "downlink" and not self.module.config.downlink:
            raise ValueError("the network has no downlink: use downlink=True in its config")


class Box:
    """One mailbox for all the payloads of the same n robots. A payload is [E, n, values], under its key.

    Attributes:
        posted: What the next message will carry.
        first: What the receiver has until something arrives.
        held: The newest arrivals, with the flags "empty" and "fresh" [E, n, 1].
        mail: The courier's state.
    """

    def __init__(self, direction: Direction, robots: slice) -> None:
        self._direction, self._robots = direction, robots
        self.posted: Tensors = {}
        self.first: Tensors = {}

    def add(self, zeros: torch.Tensor) -> str:
        key, module = str(len(self.posted)), self._direction.module
        self.posted[key], self.first[key] = zeros, zeros.clone()
        examples = {self._direction.name: {key: torch.zeros_like(x[0, 0]) for key, x in self.posted.items()}}
        self._courier = Courier(torch, module.config, tuple(zeros.shape[:2]), examples, device=module.device)
        self._keep(self._courier.init())
        return key

    def deliver(self, outputs: Mapping[str, torch.Tensor]) -> None:
        # Posted in every step: the courier forgets a payload unless the network lists a message of that step.
        route, prefix = self._direction.name, self._direction.prefix
        posts, _ = self._courier.post(self.mail, {route: self.posted}, {route: 1})
        ours = {prefix + name: outputs[prefix + name][:, self._robots] for name in ("msg_cap", "msg_delay_s")}
        self._keep(self._courier.deliver(self.mail, posts, ours))

    def reset(self, mask: torch.Tensor) -> None:
        self._keep(self._courier.reset(self.mail, mask))

    def _keep(self, state: Tensors) -> None:
        self.mail = state
        mail = self._courier.read(state, self._direction.name)
        self.held = mail.payload | {"empty": mail.empty[..., None], "fresh": mail.fresh[..., None]}


class Channel:
    """One payload's way over the network; see `SceneNetwork.channel`."""

    def __init__(self, direction: Direction, box: Box, key: str, shape: torch.Size, hold: bool) -> None:
        self._direction, self._box, self._key, self._shape, self._hold = direction, box, key, shape, hold

    @torch.no_grad()
    def __call__(self, value: torch.Tensor) -> torch.Tensor:
        """Make `value` the one that the next step captures, and return what the receiver has now."""
        direction, box, key = self._direction, self._box, self._key
        if value.shape != self._shape:
            raise ValueError(f"the value has shape {list(value.shape)}, expected {list(self._shape)}")
        posted = box.posted[key]
        posted.copy_(value.reshape(posted.shape))
        if direction.module.level == "off":
            return posted.reshape(self._shape).clone()
        if direction.name == "uplink":
            box.first[key] = torch.where((direction.steps == 0)[:, None, None], posted, box.first[key])

        received, fresh = torch.where(box.held["empty"], box.first[key], box.held[key]), box.held["fresh"]
        if direction.module.level == "ORACLE":
            fresh = direction.due()[..., None]
            received = torch.where(fresh, posted, received)
        if not self._hold:
            received = received.masked_fill(~fresh, 0)
        return received.reshape(self._shape)


def _whole(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} is {value!r}, expected a whole number from {low:,} to {high:,}")
    return int(value)
