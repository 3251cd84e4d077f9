"""What the tasks with a downlink share: their action, their pacing of messages and their view of the link."""

from collections.abc import Mapping
from typing import NamedTuple

from array_api_compat import array_namespace

from fleet_envs.tasks._arrays import Array, check_shape
from fleet_envs.tasks._geometry import limited
from fleet_envs.tasks._news import Arrivals, News
from fleet_envs.tasks._protocol import Task

HALF_COUNT = 4.0


class DuplexCommand(NamedTuple):
    """What one action asks of the simulator and of the network."""

    velocity_mps: Array  # [..., R, 2] float32
    send: Array  # [..., R] int32: 0 or 1
    dl_send_bytes: Array  # [..., R] int32: 0 for silence


class DuplexTask(Task):
    """A robot's action is a velocity and a rate of messages."""

    downlink = True
    robot_action_size = 3
    last_action_sends = True
    _off_skips_network = True

    def news(self, outputs: Mapping[str, Array]) -> News:
        return News(*(Arrivals.of(outputs, prefix, self.control_step_ms) for prefix in ("", "dl_")))

    @property
    def _timeout_steps(self) -> int:
        return round(self.timeout_ms / self.control_step_ms)

    def _decode(self, action: Array) -> tuple[Array, Array]:
        """The velocity [..., R, 2] as a share of the top speed, and the messages per step [..., R]."""
        xp = array_namespace(action)
        check_shape("action", action, self.num_robots, self.robot_action_size)
        action = xp.where(xp.isnan(action), 0.0, xp.clip(action, -1.0, 1.0))
        return limited(action[..., :2]), ((action[..., 2] + 1) / 2) ** 2


def sending_when_idle(velocity: Array, backlog: Array) -> Array:
    """An action that sends at the full rate while the feature `backlog` is zero, and otherwise not at all."""
    xp = array_namespace(velocity)
    send = 1 - 2 * xp.astype(backlog > 0, velocity.dtype)
    return xp.concat([limited(velocity), send[..., None]], axis=-1)


def pace(credit: Array, rate: Array) -> tuple[Array, Array]:
    """Turn a rate into evenly spaced messages: the credit that is left, and whether to send now (0 or 1)."""
    xp = array_namespace(credit)
    credit = credit + rate
    due = credit >= 1
    return xp.where(due, credit - 1, credit), xp.astype(due, xp.int32)


def saturating(count: Array) -> Array:
    """A count of steps or messages as a feature on [0, 1), whatever the queue's depth."""
    count = as_float(count)
    return count / (count + HALF_COUNT)


def as_float(array: Array) -> Array:
    xp = array_namespace(array)
    return xp.astype(array, xp.float32)


def by_item(uniform: Array, width: int) -> Array:
    """Draws [..., N × width] as [..., N, width]."""
    return array_namespace(uniform).reshape(uniform, (*uniform.shape[:-1], -1, width))


def flat_items(items: Array) -> Array:
    """[..., N, width] as [..., N × width]."""
    return array_namespace(items).reshape(items, (*items.shape[:-2], -1))
