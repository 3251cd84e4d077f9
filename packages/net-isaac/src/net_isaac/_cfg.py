"""The network's part of an environment's configuration."""

from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, Any

from net_core import EdgeConfig, NRConfig

if TYPE_CHECKING:  # so that the constructor is known without Isaac Lab
    from dataclasses import dataclass as configclass
else:
    from isaaclab.utils import configclass


@configclass
class NetworkCfg:
    """The network of one environment class, direct or manager-based.

    Attributes:
        level: One of `net_core.LEVELS`, or "TRACE".
        assets: The scene assets that carry radios. Every object of a rigid object collection is a robot, as
            is the root of an articulation or a rigid object. Robots are numbered in this order.
        num_robots: R, where there are no assets because `net_step` is given the poses.
        config: An `NRConfig`, or a nested dict of the fields to change, where the control period defaults to
            the environment's. It is kept as a dict, so command-line overrides reach it.
        backend: The engine's backend.
        seed: None takes the environment's.
        messages: Whether the outputs include `msg_cap` and `msg_delay_s`.
        check: Whether a bad value, such as the pose of a diverged robot, raises on the CPU. Otherwise, and
            on a GPU, that robot sits the step out and the output `fault` is set.
        uplink_bytes: What each robot sends every period besides the wrapped observations.
        downlink_bytes: What each robot is sent every period besides the wrapped actions.
        uplink_period_steps: The control steps between a robot's messages.
        downlink_period_steps: The control steps between the messages to a robot.
        edge: The server that runs the policy, or a dict of its fields. The policy sees the terms on its
            request undelayed, and its answer takes effect when that observation's round trip ends, or never.
        action_chunk: H. A wrapped action is then H actions end to end, for the steps from its observation's
            capture on.
    """

    level: str = "L2-legacy"
    assets: str | tuple[str, ...] = ()
    num_robots: int | None = None
    config: NRConfig | dict[str, Any] = {}  # noqa: RUF012
    backend: str = "auto"
    seed: int | None = None
    messages: bool = False
    check: bool = True
    uplink_bytes: int = 0
    downlink_bytes: int = 0
    uplink_period_steps: int = 1
    downlink_period_steps: int = 1
    edge: EdgeConfig | dict[str, Any] | None = None
    action_chunk: int | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, _plain(value) if name in ("config", "edge") else value)


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, dict) else value
