"""The network as an environment sees it. With `_channel`, `_traffic` and `_metrics`, this is all of the
layer's tensor code, and none of it imports Isaac Lab or reads a value on the host."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from net_core import NetModule
from net_isaac._channel import Channel, Group
from net_isaac._metrics import Metrics
from net_isaac._traffic import Route, whole
from net_wire import Version, check_protocol

PROTOCOL = Version(1, 0)
FORMAT_VERSION = 1
_DERIVED = re.compile(r"\w+link/\d+:\d+/held/|downlink/\d+:\d+/first/")  # which release 0.2.0 also saved

EnvIds: TypeAlias = torch.Tensor | Sequence[int] | slice | None
Tensors: TypeAlias = dict[str, torch.Tensor]


def local_poses(world_m: Sequence[torch.Tensor], origins_m: torch.Tensor) -> torch.Tensor:
    """World positions, [E, 3] or [E, n, 3] for each asset, as [E, R, 3] from the origins [E, 3]."""
    parts = [part if part.dim() == 3 else part[:, None] for part in world_m]
    return (parts[0] if len(parts) == 1 else torch.cat(parts, 1)) - origins_m[:, None]


class SceneNetwork:
    """A `NetModule` with its latest outputs, periodic traffic, payloads and episode metrics.

    `net_setup` and the manager terms build it, and `NetworkCfg` describes the keywords.

    Args:
        measured_streams: Those whose messages have the size of their channels, in place of the stream's own
            `size_bytes`. A stream without that always has.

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
        action_chunk: int | None = None,
        measured_streams: Collection[str] = (),
    ) -> None:
        check_protocol("net-isaac", PROTOCOL)
        check_protocol("net-isaac", PROTOCOL, "net-core", module.engine.protocol)
        self.module, streams = module, module.config.streams
        self.action_chunk = None if action_chunk is None else whole("action_chunk", action_chunk, 1, 4096)
        with torch.inference_mode(False):  # the state must stay writable in either mode
            self._blank = module.blank_outputs()
            self.outputs = module.blank_outputs()
            self._metrics = Metrics(module)
            sized = [x.name for x in streams if x.size_bytes is not None and x.name not in measured_streams]
            names = "uplink", "downlink", *(stream.name for stream in streams)
            self._routes = {
                name: Route(module, name, self._metrics.state, name not in sized) for name in names
            }
            self._route("uplink").set_traffic("uplink", uplink_bytes, uplink_period_steps)
            self._route("downlink").set_traffic("downlink", downlink_bytes, downlink_period_steps)
        self._groups: dict[range, Group] = {}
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
        stream: str | None = None,
    ) -> Channel:
        """Add a payload to every message of one direction, before the first step.

        Calling the result with the sender's present value returns what the receiver has, in the same shape.
        Until something arrives, that is the episode's first value on the uplink, and zeros on the downlink.
        A message of ORACLE arrives as it is captured, so there, as at "off", values pass at once.
        So do those on an edge's request. With `action_chunk`, a downlink channel takes [E, H, n, ...], or the
        same flat, and returns one step's value.

        Args:
            direction: "uplink" or "downlink".
            example: A value [E, n, ...]. Axis 1 is split evenly among the robots, in order.
            robots: The robots that send or receive it.
            size_bytes: The size of one robot's part on air. None takes its size in memory.
            hold: False gives zeros, and not the last arrival, after a step in which nothing new arrived, or
                past a chunk's end.
            stream: One of the config's. None takes the edge's request or reply, or else the unnamed stream.
        """
        module = self.module
        if direction not in ("uplink", "downlink"):
            raise ValueError(f"direction is {direction!r}, expected 'uplink' or 'downlink'")
        if self._has_stepped:
            raise RuntimeError("the network has already stepped: open channels while setting up")
        if "msg_cap" not in module.engine.outputs:
            raise ValueError("a channel needs the per-message outputs: use NetworkCfg(messages=True)")
        route, chosen = self._route(direction, stream), self._chosen(robots)
        width = example.shape[1] if example.dim() > 1 else 1
        if example.shape[:1] != (module.num_envs,) or width % len(chosen) or not example.numel():
            raise ValueError(
                f"the {direction} value has shape {list(example.shape)}, expected [{module.num_envs}, n, ...]"
                f" with n a multiple of its {len(chosen)} robots. If it belongs to one robot, name that robot"
            )
        group = self._groups.get(chosen) or Group(module, chosen, self._routes, self.action_chunk)
        group.check(direction, route.name)
        chunk = self.action_chunk if direction == "downlink" else None
        with torch.inference_mode(False):
            zeros = torch.zeros(example.shape, dtype=example.dtype, device=module.device)
            zeros = zeros.view(module.num_envs, len(chosen), -1)
            route.add(chosen, "size_bytes", size_bytes, zeros[0, 0].nbytes * (chunk or 1))
            if module.config.edge is not None and route.name == module.config.edge.request:
                return Channel(example.shape, None, self._metrics.state, None)
            key, self._groups[chosen] = group.add(direction, route.name, zeros, hold), group
        return Channel(example.shape, (group, direction, key), self._metrics.state, chunk)

    def _route(self, direction: str, stream: str | None = None) -> Route:
        config = self.module.config
        usual = (
            direction
            if config.edge is None
            else config.edge.request
            if direction == "uplink"
            else config.edge.reply
        )
        if stream is not None and config.stream(stream).direction != direction:
            raise ValueError(f"stream is {stream!r}, expected one with direction={direction!r}")
        if direction == "downlink" and config.edge is not None and stream not in (None, usual):
            raise ValueError(f"stream is {stream!r}, but actions are the edge's reply, {usual!r}")
        return self._routes[stream or str(usual)]

    def _chosen(self, robots: int | slice) -> range:
        count = self.module.num_robots
        if not isinstance(robots, slice):
            robot = whole("robot", robots, 0, count - 1)
            return range(robot, robot + 1)
        chosen = range(count)[robots]
        if not chosen or chosen.step != 1:
            raise ValueError(f"robots is {robots}, expected consecutive robots of the {count}")
        return chosen

    def report(self) -> Tensors:
        """The wrappers' `info["network"]`, each [E, R], and zero for a robot without a channel."""
        module = self.module
        report = {f"{x.name}/age_s": self.outputs[f"{x.name}/aoi_s"].clone() for x in module.config.streams}
        for robots, group in self._groups.items():
            for name, values in group.link.report(group.held).items():
                if name not in report:
                    report[name] = values.new_zeros(module.num_envs, module.num_robots)
                report[name][:, robots.start : robots.stop] = values
        return report

    def output(self, name: str) -> torch.Tensor:
        """One of `outputs`, with an error that says what is missing."""
        if name not in self.outputs:
            hint = ". The downlink needs downlink=True in the config" if name.startswith("dl_") else ""
            raise ValueError(f"the output is {name!r}, expected one of {', '.join(self.outputs)}{hint}")
        return self.outputs[name]

    @torch.no_grad()
    def step(self, poses: torch.Tensor | None, **inputs: Any) -> Tensors:
        """`NetModule.step`, with the periodic traffic and the channels' values."""
        if "reset" in inputs:
            raise TypeError("reset is not an input here: call reset, or net_reset")
        for route in self._routes.values():
            inputs |= route.offer(inputs)
        outputs = self.module.step(poses, **inputs)
        self._metrics.add(outputs)
        for group in self._groups.values():
            group.keep(group.delivered(outputs))
        self.outputs, self._has_stepped = dict(outputs), True
        return outputs

    def reset(self, env_ids: EnvIds = None, *, seed: int | None = None) -> Tensors:
        """`NetModule.reset`. Returns the metrics of the episodes that end, or none before the first step."""
        mask = self.module.env_mask(env_ids)
        metrics = self._metrics.means(mask) if self._has_stepped else {}
        self.module.reset(mask, seed=seed)
        self._metrics.reset(mask)
        for group in self._groups.values():
            group.keep(group.link.reset(group.state, mask))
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
        homes, saved = self._homes(), {key: x for key, x in saved.items() if not _DERIVED.match(key)}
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
            for group in self._groups.values():
                group.keep(group.state)

    def _homes(self) -> dict[str, tuple[Tensors, str]]:
        """By saved name, the dict that holds each tensor outside the module, and its key there."""
        parts = {"outputs": self.outputs, "metrics": self._metrics.state}
        homes = {f"{part}/{name}": (home, name) for part, home in parts.items() for name in home}
        for group in self._groups.values():
            homes |= group.homes()
        return homes
