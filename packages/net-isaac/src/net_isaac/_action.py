"""Sends any action term over the downlink."""

from dataclasses import MISSING
from typing import Any

import torch
from isaaclab.managers import ActionTerm, ActionTermCfg
from isaaclab.utils import configclass

from net_isaac._network import EnvIds
from net_isaac._roles import UsesDownlink
from net_isaac._scene import get_network, term_robots


class DownlinkAction(ActionTerm):
    """An action term that acts on what the downlink has delivered."""

    def __init__(self, cfg: "DownlinkActionCfg", env: Any) -> None:
        network = get_network(env)
        self._term: ActionTerm = cfg.term.class_type(cfg.term, env)
        self._steps = network.action_chunk or 1
        super().__init__(cfg, env)
        self._raw_actions = torch.zeros(env.num_envs, self.action_dim, device=env.device)
        example = self._raw_actions[:, : self._term.action_dim]
        robots = term_robots(env, cfg.robot, [cfg.term.asset_name])
        self._channel = network.channel(
            "downlink", example, robots=robots, size_bytes=cfg.size_bytes, hold=cfg.hold, stream=cfg.stream
        )

    def __getattr__(self, name: str) -> Any:
        """Rewards and events that reach into the wrapped term still find its attributes."""
        if name == "_term":
            raise AttributeError(name)
        return getattr(self._term, name)

    @property
    def action_dim(self) -> int:
        return self._steps * self._term.action_dim

    @property
    def raw_actions(self) -> torch.Tensor:
        """What the policy sent last, which says nothing of what has arrived."""
        return self._raw_actions

    @property
    def processed_actions(self) -> torch.Tensor:
        return self._term.processed_actions

    @property
    def IO_descriptor(self) -> Any:
        return self._term.IO_descriptor

    @property
    def has_debug_vis_implementation(self) -> bool:
        return self._term.has_debug_vis_implementation

    def set_debug_vis(self, debug_vis: bool) -> bool:
        return self._term.set_debug_vis(debug_vis)

    def process_actions(self, actions: torch.Tensor) -> None:
        self._raw_actions.copy_(actions)
        self._term.process_actions(self._channel(actions))

    def apply_actions(self) -> None:
        self._term.apply_actions()

    def reset(self, env_ids: EnvIds = None) -> None:
        self._raw_actions.masked_fill_(get_network(self._env).module.env_mask(env_ids)[:, None], 0)
        self._term.reset(env_ids=env_ids)


@configclass
class DownlinkActionCfg(ActionTermCfg, UsesDownlink):
    """An action term as the robots see it: the newest action that has arrived, and at first zeros.

    Attributes:
        term: The term to send. Its columns are split evenly among its robots, in order.
        robot: The one robot that receives it. None takes the robots of the term's asset if that is networked,
            and otherwise all robots.
        size_bytes: The size of one robot's part on air. None takes its size in memory.
        hold: Whether a robot repeats its last action until the next arrives. False gives it zeros, which
            suits relative actions. With chunks, it does so past a chunk's end.
        stream: A downlink stream of the config. None takes the edge's reply, or else the unnamed stream.
    """

    class_type: type[ActionTerm] = DownlinkAction
    term: ActionTermCfg = MISSING
    robot: int | None = None
    size_bytes: int | None = None
    hold: bool = True
    stream: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.term, ActionTermCfg):
            raise TypeError(f"DownlinkActionCfg.term is {self.term!r}, expected an ActionTermCfg")
        # Copying an environment's configuration runs its __post_init__ again, so twice must mean once.
        if isinstance(self.term, DownlinkActionCfg):
            self.term = self.term.term
        if self.clip is not None:
            raise ValueError("DownlinkActionCfg.clip would be ignored: set it on the wrapped term")
        self.asset_name = self.term.asset_name
        self.debug_vis: bool = self.debug_vis or self.term.debug_vis
