"""The periodic messages that carry the channels' values."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import torch

from net_core import NetModule

Tensors = dict[str, torch.Tensor]

_PREFIXES = {"uplink": "", "downlink": "dl_"}


class Route:
    """The messages of a stream, or of a direction's unnamed one. Each holds all of a robot's payloads on it.

    Args:
        steps: Has under "steps" those of each episode so far, [E].
        is_measured: Whether its size is the sum of what it carries, and not the stream's own.
    """

    def __init__(
        self, module: NetModule, name: str, steps: Mapping[str, torch.Tensor], is_measured: bool
    ) -> None:
        self._module, self.name, self._steps, self._is_measured = module, name, steps, is_measured
        self._prefix, self.period_steps = _PREFIXES.get(name, f"{name}/"), 1
        self._sizes, self._sends = [0] * module.num_robots, False
        edge, streams = module.config.edge, {stream.name: stream for stream in module.config.streams}
        self._is_request = edge is not None and name == edge.request
        self._is_reply = edge is not None and name == edge.reply
        self._is_timed = name in streams and streams[name].rate_hz is not None
        self._offer = torch.ones(module.num_robots, dtype=torch.bool, device=module.device)

    def set_traffic(self, direction: str, base_bytes: int, period_steps: int) -> None:
        """Take `NetworkCfg`'s two settings of that direction."""
        self.period_steps = whole(f"{direction}_period_steps", period_steps, 1, 2**31 - 1)
        if period_steps > 1 and (self._is_reply or self._is_timed):
            raise ValueError(
                f"{direction}_period_steps would be ignored: stream {self.name!r} has its own timing"
            )
        if self._checked_size(f"{direction}_bytes", base_bytes, 0):
            self.add(range(self._module.num_robots), f"{direction}_bytes", base_bytes, 0)

    def add(self, robots: range, name: str, given_bytes: int | None, own_bytes: int) -> None:
        """Make these robots' messages carry more. If that raises, nothing has changed."""
        if self.name == "downlink" and not self._module.config.downlink:
            raise ValueError("the network has no downlink: use downlink=True in its config")
        if self._is_measured:
            more = own_bytes if given_bytes is None else self._checked_size(name, given_bytes, 1)
            sizes = [size + more * (robot in robots) for robot, size in enumerate(self._sizes)]
            self._checked_size(f"the size of one {self.name} message", max(sizes), 1)
            self._sizes, self._offer = (
                sizes,
                torch.tensor(sizes, dtype=torch.int32, device=self._module.device),
            )
        elif given_bytes is not None:
            raise ValueError(f"{name} is given, but stream {self.name!r} has size_bytes: keep one of the two")
        self._sends = True

    def due(self) -> torch.Tensor:
        """[E, 1], whether the coming step has a message."""
        return (self._steps["steps"] % self.period_steps == 0)[:, None]

    def offer(self, inputs: Mapping[str, Any]) -> Tensors:
        """The network's input for the coming step. Changes nothing."""
        ports = [f"{self._prefix}send", f"{self._prefix}send_bytes"]
        given = [name for name in ports if inputs.get(name) is not None]
        given += [f"streams[{self.name!r}]"] * (self.name in (inputs.get("streams") or ()))
        if given and self._sends:
            raise ValueError(
                f"{given[0]} is given, but {self.name!r} already carries uplink_bytes, downlink_bytes or a "
                "channel, and a robot has one message on it in a step. Use one or the other"
            )
        if given or not (self._sends or self._is_request or self._is_reply or self._is_timed):
            return {}
        if self._is_measured and not self._sends:
            raise ValueError(
                f"stream {self.name!r} has no size: give it size_bytes, or a term or channel to carry"
            )
        return {ports[self._is_measured]: self._offer * self.due()}

    def _checked_size(self, name: str, size_bytes: Any, least: int) -> int:
        size_bytes = whole(name, size_bytes, least, 2**31 - 1)
        try:
            self._module.engine.check_values("send_bytes", torch.tensor([size_bytes]).numpy(force=True))
        except ValueError as error:
            raise ValueError(f"{name} is more than the engine takes: {error}") from None
        return size_bytes


def whole(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} is {value!r}, expected a whole number from {low:,} to {high:,}")
    return int(value)
