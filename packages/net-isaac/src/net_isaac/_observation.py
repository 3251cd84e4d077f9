"""Sends any observation term over the uplink."""

from dataclasses import MISSING, fields
from typing import Any

import torch
from isaaclab.managers import (
    ManagerTermBase,
    ObservationGroupCfg,
    ObservationManager,
    ObservationTermCfg,
    SceneEntityCfg,
)
from isaaclab.utils import configclass

from net_isaac._network import EnvIds
from net_isaac._roles import UsesUplink
from net_isaac._scene import get_network, term_robots

_PROCESSING = [field.name for field in fields(ObservationTermCfg) if field.name not in ("func", "params")]


class UplinkObservation(ManagerTermBase):
    _sensor: ObservationManager | None = None

    def __call__(self, env: Any) -> torch.Tensor:
        self._measured = self.cfg.term.func(env, **self.cfg.term.params)
        if self._sensor is None:
            self._connect(env)
            return self._measured
        return self._channel(self._sensor.compute_group("sensor"))

    def reset(self, env_ids: EnvIds = None) -> None:
        if isinstance(self.cfg.term.func, ManagerTermBase):
            self.cfg.term.func.reset(env_ids=env_ids)
        if self._sensor is not None:
            self._sensor.reset(env_ids)

    def _connect(self, env: Any) -> None:
        """Open the channel, and move modifiers and noise before it, so that a held frame stays the same.

        The first call is the manager's probe for the shape. By then it has dropped the noise of a group
        without corruption, and it has not yet built the noise model or the modifiers.
        """
        cfg, network = self.cfg, get_network(env)
        assets = [param.name for param in cfg.term.params.values() if isinstance(param, SceneEntityCfg)]
        robots = term_robots(env, cfg.robot, assets)
        self._channel = network.channel(
            "uplink", self._measured, robots=robots, size_bytes=cfg.size_bytes, stream=cfg.stream
        )
        group = ObservationGroupCfg(enable_corruption=True)
        group.term = ObservationTermCfg(
            func=lambda env: self._measured, modifiers=cfg.modifiers, noise=cfg.noise
        )
        cfg.modifiers = cfg.noise = None
        self._sensor = ObservationManager({"sensor": group}, env)


@configclass
class UplinkObservationCfg(ObservationTermCfg, UsesUplink):
    """An observation term as the server sees it: the newest value that the uplink has delivered.

    The term keeps its shape. Its noise, scale, history and other settings move to this wrapper. Modifiers and
    noise act before the link, and history after it.

    Attributes:
        term: The term to send. Its columns are split evenly among its robots, in order.
        robot: The one robot that sends it. None takes the robots of the networked asset that the term's
            parameters name, and otherwise all robots.
        size_bytes: The size of one robot's part on air. None takes its size in memory.
        stream: An uplink stream of the config. None takes the edge's request, or else the unnamed stream.
    """

    func: Any = UplinkObservation
    term: ObservationTermCfg = MISSING
    robot: int | None = None
    size_bytes: int | None = None
    stream: str | None = None

    def __post_init__(self) -> None:
        term = self.term
        if not isinstance(term, ObservationTermCfg):
            raise TypeError(f"UplinkObservationCfg.term is {term!r}, expected an ObservationTermCfg")
        # Copying an environment's configuration runs its __post_init__ again, so twice must mean once.
        source = term.term if isinstance(term, UplinkObservationCfg) else term
        self.term = ObservationTermCfg(func=source.func, params=source.params)
        for name in _PROCESSING:
            ours, theirs, default = (getattr(cfg, name) for cfg in (self, term, self.term))
            if theirs != default:
                if ours not in (default, theirs):
                    raise ValueError(f"{name} is set on both UplinkObservationCfg and its term, expected one")
                setattr(self, name, theirs)
