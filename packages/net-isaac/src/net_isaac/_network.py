"""The network as an environment sees it. With `_channel` and `_metrics`, this is all of the layer's tensor
code, and none of it imports Isaac Lab or reads a value on the host."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import torch

from net_core import NetModule
from net_isaac._channel import Channel, Direction
from net_isaac._metrics import Metrics
from net_wire import Version, check_protocol

PROTOCOL = Version(1, 0)
FORMAT_VERSION = 1

EnvIds: TypeAlias = torch.Tensor | Sequence[int] | slice | None
Tensors: TypeAlias = dict[str, torch.Tensor]


def local_poses(world_m: Sequence[torch.Tensor], origins_m: torch.Tensor) -> torch.Tensor:
    """World positions, [E, 3] or [E, n, 3] for each asset, as [E, R, 3] from the origins [E, 3]."""
    parts = [part if part.dim() == 3 else part[:, None] for part in world_m]
    return (parts[0] if len(parts) == 1 else torch.cat(parts, 1)) - origins_m[:, None]


class SceneNetwork:
    """A `NetModule` with its latest outputs, periodic traffic, payloads and episode metrics.

    `net_setup` and the manager terms build it, and `NetworkCfg` describes the keywords.

    Attributes:
        module: For `counters`, `params` and `randomize`. Step and reset only through this object.
        outputs: Those of the last step, and blank for an environment that has been reset since.
    """

    def __init__(
        self,
        module: NetModule,
        *,
        uplink_bytes: int = 0,
        downlink_bytes: int = 0,
        uplink_period_steps: int = 1,
        downlink_period_steps: int = 1,
    ) -> None:
        check_protocol("net-isaac", PROTOCOL)
        check_protocol("net-isaac", PROTOCOL, "net-core", module.engine.protocol)
        self.module = module
        with torch.inference_mode(False):  # the state must stay writable in either mode
            self._blank = module.blank_outputs()
            self.outputs = module.blank_outputs()
            self._metrics = Metrics(module)
            self._directions = {
                "uplink": Direction(module, "uplink", uplink_bytes, uplink_period_steps, self._metrics),
                "downlink": Direction(
                    module, "downlink", downlink_bytes, downlink_period_steps, self._metrics
                ),
            }
        self._has_stepped = False

    @property
    def steps(self) -> torch.Tensor:
        """[E], the steps since each environment's reset. Outputs such as `last_cap` count in these."""
        return self._metrics.state["steps"].clone()

    def channel(
        self,
        direction: str,
        example: torch.Tensor,
        *,
        robots: int | slice = slice(None),
        size_bytes: int | None = None,
        hold: bool = True,
    ) -> Channel:
        """Add a payload to every message of one direction, before the first step.

        Calling the result with the sender's present value returns what the receiver has, in the same shape.
        Until something arrives, that is the episode's first value on the uplink, and zeros on the downlink.
        A message of ORACLE arrives as it is captured, so there, as at "off", values pass at once.

        Args:
            direction: "uplink" or "downlink".
            example: A value [E, n, ...]. Axis 1 is split evenly among the robots, in order.
            robots: The robots that send or receive it.
            size_bytes: The size of one robot's part on air. None takes its size in memory.
            hold: False gives zeros, and not the last arrival, after a step in which nothing new arrived.
        """
        if direction not in self._directions:
            raise ValueError(f"direction is {direction!r}, expected 'uplink' or 'downlink'")
        if self._has_stepped:
            raise RuntimeError("the network has already stepped: open channels while setting up")
        with torch.inference_mode(False):
            return self._directions[direction].open(example, robots, size_bytes, hold)

    def output(self, name: str) -> torch.Tensor:
        """One of `outputs`, with an error that says what is missing."""
        if name not in self.outputs:
            hint = ". The downlink needs downlink=True in the config" if name.startswith("dl_") else ""
            raise ValueError(f"the output is {name!r}, expected one of {', '.join(self.outputs)}{hint}")
        return self.outputs[name]

    @torch.no_grad()
    def step(self, poses: torch.Tensor | None, **inputs: torch.Tensor | None) -> Tensors:
        """`NetModule.step`, with the periodic traffic and the channels' values."""
        if "reset" in inputs:
            raise TypeError("reset is not an input here: call reset, or net_reset")
        for direction in self._directions.values():
            inputs |= direction.offer(inputs)
        outputs = self.module.step(poses, **inputs)
        for direction in self._directions.values():
            direction.deliver(outputs)
        self._metrics.add(outputs)
        self.outputs, self._has_stepped = dict(outputs), True
        return outputs

    def reset(self, env_ids: EnvIds = None, *, seed: int | None = None) -> Tensors:
        """`NetModule.reset`. Returns the metrics of the episodes that end, or none before the first step."""
        mask = self.module.env_mask(env_ids)
        metrics = self._metrics.means(mask) if self._has_stepped else {}
        self.module.reset(mask, seed=seed)
        self._metrics.reset(mask)
        for direction in self._directions.values():
            direction.reset(mask)
        self.outputs = {
            name: torch.where(mask.view(-1, *[1] * (output.dim() - 1)), self._blank[name], output)
            for name, output in self.outputs.items()
        }
        return metrics

    def state_dict(self) -> Tensors:
        """A copy of everything: the module's state, the outputs, the payloads and the running metrics."""
        saved = {f"module/{name}": tensor for name, tensor in self.module.state_dict().items()}
        saved |= {key: home[name].clone() for key, (home, name) in self._homes().items()}
        return saved | {"format": torch.tensor(FORMAT_VERSION)}

    def load_state_dict(self, saved: Mapping[str, torch.Tensor]) -> None:
        """Continue from the `state_dict` of a network that was built alike, on any device."""
        if not isinstance(saved, Mapping) or not all(isinstance(x, torch.Tensor) for x in saved.values()):
            raise ValueError("the saved network is not a dict of tensors")
        if (version := saved["format"].tolist() if "format" in saved else None) != FORMAT_VERSION:
            raise ValueError(f"the saved network has format {version}; this release reads {FORMAT_VERSION}")
        homes = self._homes()
        if odd := {key for key in saved if not key.startswith("module/")} ^ {"format", *homes}:
            raise ValueError(
                f"the saved network is built otherwise: only one side has {', '.join(sorted(odd))}"
            )
        for key, (home, name) in homes.items():
            came, expected = (f"{x.dtype} of shape {list(x.shape)}" for x in (saved[key], home[name]))
            if came != expected:
                raise ValueError(f"the saved {key} is {came}, expected {expected}")
        self.module.load_state_dict(
            {key.removeprefix("module/"): x for key, x in saved.items() if key.startswith("module/")}
        )
        with torch.inference_mode(False):
            for key, (home, name) in homes.items():
                home[name] = saved[key].to(self.module.device, copy=True)

    def _homes(self) -> dict[str, tuple[Tensors, str]]:
        """By saved name, the dict that holds each tensor outside the module, and its key there."""
        parts = {"outputs": self.outputs, "metrics": self._metrics.state}
        for direction in self._directions.values():
            parts |= direction.states()
        return {f"{part}/{name}": (home, name) for part, home in parts.items() for name in home}
