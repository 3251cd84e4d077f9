"""Warns when a link cannot carry what the agents, or their policy, send."""

import math
import sys
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from net_core._api.engine import make_engine
from net_core._api.link.cell import Cell, Crowd, Drawn, Load
from net_core._api.link.layout import Arrays
from net_core._api.link.routing import prefix
from net_core._config.config import NRConfig
from net_core._config.parameters import ends
from net_core._config.setting import Span
from net_core._model.registry import level_named

_WINDOW_S, _WINDOW_STEPS = 1.0, 10  # at least both
_BAD_WINDOWS = 5  # in a row; fewer are a passing overload
_SETTLING_MS = 50.0  # in which an episode's first messages are under way on a good link too
_LEAST_SHARE = {"fifo": 0.5, "keep_newest": 0.05}  # the latter drops messages by design
_TRIAL_EPISODES = 8
_LIGHT_MBPS = 1.0  # for the whole cell; a lighter load is not worth a trial


class Flow(NamedTuple):
    """An agent's messages on one route: their mean size and number a step, and the share to arrive."""

    route: str
    uplink: bool
    size_bytes: float
    per_step: float
    least_share: float


class Traffic:
    """What a link offers, with each range at its middle.

    Args:
        watched: The routes that carry the observation and the action.
    """

    def __init__(
        self, level: str, config: NRConfig, crowd: Crowd, loads: Mapping[str, Load], watched: list[str]
    ) -> None:
        self.level, self.config, self.crowd, self._loads = level, config, crowd, loads
        self.step_s = config.control_step_ms / 1000
        self._all = {route: self._flow(route) for route in loads}
        self.flows = [self._all[route] for route in watched]
        self.window_steps = max(_WINDOW_STEPS, math.ceil(_WINDOW_S / self.step_s))

    def _flow(self, route: str) -> Flow:
        config, sizes = self.config, self._loads[route].size_bytes
        if route in ("uplink", "downlink"):
            return Flow(route, route == "uplink", np.mean(sizes), 1, _LEAST_SHARE[config.queue_policy])  # type: ignore[arg-type]
        stream = config.stream(route)
        per_step = 1 if stream.rate_hz is None else _middle(stream.rate_hz) * self.step_s
        if config.edge is not None and route == config.edge.reply:
            offered_hz, most_hz = self._edge_rates_hz()
            per_step = self._flow(str(config.edge.request)).per_step * min(1, most_hz / offered_hz)
        size_bytes = _middle(stream.size_bytes or 0) if sizes is None else sizes.mean()
        return Flow(
            route, stream.direction == "uplink", size_bytes, per_step, _LEAST_SHARE[str(stream.queue_policy)]
        )

    def _edge_rates_hz(self) -> tuple[float, float]:
        """The requests of all robots, and what the server answers with full batches."""
        edge: Any = self.config.edge
        robots = self.crowd.agents + _middle(self.crowd.other_robots)
        batch_s = (_middle(edge.latency_ms) + edge.batch_size * _middle(edge.item_ms)) / 1000
        most_hz = edge.workers * edge.batch_size / batch_s if batch_s else math.inf
        return robots * self._flow(edge.request).per_step / self.step_s, most_hz

    def size_matters(self) -> bool:
        """Where delays are drawn or replayed, size bears on what arrives only past a rate limit."""
        if self.level in ("off", "ORACLE", "NOCOMM"):
            return False
        limit_mbps = self._limit_mbps()
        return limit_mbps is None or max(map(self._mbps, self.flows)) > limit_mbps

    def _limit_mbps(self) -> float | None:
        """The lowest rate limit of a robot, or None at a level whose rates come from the radio."""
        if (trace := self.config.trace) is not None:
            rates_mbps = (x.min() for x in (trace.rate_mbps, trace.dl_rate_mbps) if x is not None)
            return min(rates_mbps, default=math.inf)
        if "delay" in level_named(self.level).settings:
            return ends(self.config.delay.rate_mbps or math.inf)[0]
        return None

    def _is_light(self) -> bool:
        others_mbps = 8e-6 * max(map(_middle, self.crowd.other_bytes or [(0, 0)])) / self.step_s
        each_mbps = max(
            sum(self._mbps(x) for x in self._all.values() if x.uplink == up) for up in (False, True)
        )
        return max(each_mbps, others_mbps) * self.crowd.num_robots < _LIGHT_MBPS

    def _mbps(self, flow: Flow) -> float:
        return 8e-6 * flow.size_bytes * flow.per_step / self.step_s

    def warn_of_edge(self) -> None:
        if self.config.edge is None or self.config.edge.queue_policy != "fifo" or self.level == "off":
            return
        offered_hz, most_hz = self._edge_rates_hz()
        if offered_hz > most_hz * (1 + 1e-9):
            _warn(
                f"The edge server is overloaded: the robots send {offered_hz:.4g} requests a second, and it "
                f"answers at most {most_hz:.4g}, so each answer waits behind a full queue. Raise its "
                "workers or batch_size, give the request a lower rate_hz, or answer only fresh requests with "
                "EdgeConfig(queue_policy='keep_newest')"
            )

    def warn_of_radio(self, overloaded: np.ndarray, shares: np.ndarray) -> None:
        """Both arguments are by flow: whether it is, and the share of its messages that arrived."""
        if self._limit_mbps() is None and self._is_light() and not shares[overloaded].any():
            _warn(
                f"Nothing arrives at level {self.level!r}, though the load is light, so the robot is likely "
                "out of range. Lower distance_m, check position_fn's units and origin, or raise the powers. "
                "`net-core coverage` draws a config's signal over the floor"
            )
            return
        routes = [flow.route for flow, bad in zip(self.flows, overloaded, strict=True) if bad]
        edge, findings = self.config.edge, []
        for flow, share in zip(self.flows, shares, strict=True):
            if flow.route not in routes or (edge and flow.route == edge.reply and edge.request in routes):
                continue
            size = f"{flow.size_bytes:,.0f}"
            source = f"{'obs' if flow.uplink else 'action'}_bytes={size} in every step"
            if flow.route not in ("uplink", "downlink"):
                source = f"stream {flow.route!r}, with messages of {size} bytes,"
            findings.append(
                f"The {'uplink' if flow.uplink else 'downlink'} is overloaded: {source} offers "
                f"{self._mbps(flow):.3g} Mbit/s, and it carried {self._mbps(flow) * share:.3g} Mbit/s "
                "in whole messages. "
            )
        _warn(
            f"{''.join(findings)}To get more through, set obs_bytes and action_bytes, or a stream's "
            "size_bytes, to the sizes after compression, send less often, lower other_robots or distance_m, "
            "or widen the config's carrier. queue_policy='keep_newest' spends the link on fresh messages only"
        )

    def arrivals(self, outputs: Mapping[str, Any]) -> list[Any]:
        """By flow, each agent's messages [E, A] that arrived in the step."""
        agents = self.crowd.agents
        return [(outputs[f"{prefix(flow.route)}msg_delay_s"][:, :agents] >= 0).sum(-1) for flow in self.flows]

    def try_out(self, device: Any, backend: str, moving: bool) -> None:
        """Warn if far fewer of the agents' messages arrive than would if every message had one byte."""
        if not self.size_matters() or self._is_light():
            return
        batch, steps = (_TRIAL_EPISODES,), _BAD_WINDOWS * self.window_steps
        engine = make_engine(
            self.level, *batch, self.crowd.num_robots, device, self.config, backend, messages=True
        )
        arrays = Arrays(torch, (*batch, self.crowd.agents), {"device": engine.device})
        cell = Cell(arrays, self.config, self.crowd, self._loads)
        keys = arrays.constant(np.arange(_TRIAL_EPISODES, dtype=np.int32)[:, None])
        beside_m = arrays.constant(np.add(self.config.gnb_centres_m()[0], 1), (*arrays.shape, 3))
        inputs = cell.inputs(cell.draw(keys) if self.crowd.varies else Drawn(), beside_m if moving else None)
        poses = {"poses": inputs.pop("poses")}
        tiny = {name.removesuffix("_bytes") + "_bytes": (x > 0).int() for name, x in inputs.items()}

        def shares(offers: dict[str, torch.Tensor]) -> np.ndarray:
            state, outputs, arrived = engine.init(), engine._empty_outputs(), []
            for _ in range(steps):
                engine.launch(state, poses | offers, outputs)
                arrived.append(torch.stack(self.arrivals(outputs)))
            per_step = torch.stack(arrived).float().mean((0, 2, 3)).numpy(force=True)
            return per_step / [flow.per_step for flow in self.flows]

        found = shares(inputs)
        if (overloaded := found < shares(tiny) * [flow.least_share for flow in self.flows]).any():
            self.warn_of_radio(overloaded, found)


class Watch:
    """Counts the agents' arrivals over a batch of NumPy outputs, and warns once."""

    def __init__(self, traffic: Traffic, num_envs: int) -> None:
        self._traffic, self._watching = traffic, traffic.size_matters()
        self._settling_steps = int(_SETTLING_MS // traffic.config.control_step_ms)
        self._per_step = np.array([flow.per_step for flow in traffic.flows])
        self._least = self._per_step * [flow.least_share for flow in traffic.flows]
        self._episode_steps, self._steps = np.zeros(num_envs, int), 0
        self._window, self._total = np.zeros((2, 1 + len(traffic.flows)), int)  # agents' steps, then arrivals
        self._bad_windows = np.zeros(len(traffic.flows), int)

    def reset(self, chosen: np.ndarray) -> None:
        self._episode_steps[chosen] = 0

    def add(self, outputs: Mapping[str, np.ndarray], active: np.ndarray | None = None) -> None:
        """Take one step's outputs, and which agents [E, A] sent in it."""
        if not self._watching:
            return
        settled = self._episode_steps >= self._settling_steps
        sent = (
            np.count_nonzero(settled) * self._traffic.crowd.agents
            if active is None
            else active[settled].sum()
        )
        self._window += (sent, *(count[settled].sum() for count in self._traffic.arrivals(outputs)))
        self._episode_steps += 1
        self._steps += 1
        if self._steps % self._traffic.window_steps == 0:
            self._close_window()

    def _close_window(self) -> None:
        window, total = self._window, self._total
        total += window
        self._bad_windows = np.where(window[1:] < self._least * window[0], self._bad_windows + 1, 0)
        window[:] = 0
        overloaded = (self._bad_windows >= _BAD_WINDOWS) & (total[1:] < self._least * total[0])
        if overloaded.any():
            self._watching = False
            self._traffic.warn_of_radio(overloaded, total[1:] / (self._per_step * total[0]))


def _middle(span: Span) -> float:
    return sum(ends(span)) / 2


def _warn(message: str) -> None:
    """At the line that called the wrapper."""
    frame, depth = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("net_core.", "net_gym.", "net_mjx.")
    ):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, stacklevel=depth)
