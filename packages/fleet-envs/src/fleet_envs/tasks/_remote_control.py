"""RemoteControl-v0: the policy runs at the edge. Laser scans go up, and velocity commands come down."""

import math
from typing import TYPE_CHECKING, NamedTuple

from array_api_compat import array_namespace

from fleet_envs.tasks._arrays import Array, check_shape
from fleet_envs.tasks._duplex import DuplexCommand, DuplexTask, by_item, pace, saturating, sending_when_idle
from fleet_envs.tasks._geometry import limited, norm, on_floor, within_walls
from fleet_envs.tasks._news import News, new_inbox
from fleet_envs.tasks._protocol import DelayRange, Headline, Scene

if TYPE_CHECKING:
    from net_core import Inbox

ARENA_M = 50.0
MARGIN_M = 5.0
STEP_S = 0.02
SPEED_MPS = 2.0

PATH_RADIUS_M = 2.0
PATH_SPEED_MPS = 0.8
DRIFT_MPS = 0.3  # the deviation on each axis
DRIFT_TIME_S = 1.0

SCAN_BYTES = 4000
COMMAND_BYTES = 64
WATCHDOG_STEPS = 10

ERROR_SCALE_M = 0.5
SCRIPTED_GAIN_PER_S = 8.0


class RemoteControlState(NamedTuple):
    """One episode of RemoteControl-v0."""

    centre_m: Array  # [..., R, 2]: of the target's circle
    angle: Array  # [..., R]: the target's place on it
    drift_mps: Array  # [..., R, 2]
    odometer_m: Array  # [..., R, 2]: the integral of the edge's commands, up to the next step's start
    command_mps: Array  # [..., R, 2]: the edge's last command
    scans: "Inbox"  # at the edge: the position less the odometer at capture, and the drift
    commands: "Inbox"  # at the robot: the velocity, and the scans per step
    credit: Array  # [..., R]: see `pace`
    backlog: Array  # [..., R] int32: scans in the robot's queue

    @property
    def target_m(self) -> Array:
        """[..., R, 2]."""
        return self.centre_m + PATH_RADIUS_M * _unit(self.angle)


class RemoteControl(DuplexTask):
    """The rules of RemoteControl-v0; `Task` describes the methods."""

    id = "RemoteControl-v0"
    summary = "Hold drifting robots on their paths from the edge, at 50 Hz"
    headline = Headline("tracking error", "cm", False, "error", -100.0)
    discount = 0.97
    arena_m = ARENA_M
    max_speed_mps = SPEED_MPS
    gnb_position_m = (ARENA_M / 2, ARENA_M / 2, 6.0)
    msg_sizes = (SCAN_BYTES,)
    control_step_ms = 1000 * STEP_S
    timeout_ms = 500.0
    delay_range = DelayRange((1, 100), (0.2, 0.8), (0, 0.05))
    episode_steps = 300
    robot_observation_size = 8
    reward_terms = ("error",)

    @property
    def spawn_draws(self) -> int:
        return 4 * self.num_robots

    @property
    def step_draws(self) -> int:
        return 2 * self.num_robots

    def spawn(self, uniform: Array) -> tuple[RemoteControlState, Array]:
        xp = array_namespace(uniform)
        check_shape("uniform", uniform, self.spawn_draws)
        draws = by_item(uniform, 4)
        centre_m, angle = on_floor(draws[..., :2], ARENA_M, MARGIN_M), 2 * math.pi * draws[..., 2]
        position_m = centre_m + PATH_RADIUS_M * _unit(angle)
        still, zero = xp.zeros_like(position_m), xp.zeros_like(angle, dtype=xp.int32)
        state = RemoteControlState(
            centre_m=centre_m,
            angle=angle,
            drift_mps=still,
            odometer_m=still,
            command_mps=still,
            scans=new_inbox(xp.concat([position_m, still], axis=-1), self._timeout_steps),
            commands=new_inbox(xp.zeros_like(draws[..., :3]), WATCHDOG_STEPS),
            credit=draws[..., 3],
            backlog=zero,
        )
        return state, position_m

    def act(
        self, state: RemoteControlState, position_m: Array, action: Array, uniform: Array
    ) -> tuple[RemoteControlState, DuplexCommand]:
        xp = array_namespace(position_m, action, uniform)
        velocity, rate = self._decode(action)
        command_mps = SPEED_MPS * velocity
        alive = state.commands.age_steps <= WATCHDOG_STEPS
        obeyed = xp.where(alive[..., None], state.commands.payload, 0.0)
        credit, send = pace(state.credit, obeyed[..., 2])
        command = DuplexCommand(
            within_walls(obeyed[..., :2] + state.drift_mps, position_m, ARENA_M),
            send,
            xp.full_like(send, COMMAND_BYTES),
        )
        state = state._replace(
            odometer_m=state.odometer_m + STEP_S * state.command_mps,
            command_mps=command_mps,
            scans=state.scans.post(xp.concat([position_m - state.odometer_m, state.drift_mps], axis=-1)),
            commands=state.commands.post(xp.concat([command_mps, rate[..., None]], axis=-1)),
            credit=credit,
        )
        return state, command

    def reward(
        self, state: RemoteControlState, start_m: Array, end_m: Array, news: News, uniform: Array, /
    ) -> tuple[RemoteControlState, Array, dict[str, Array]]:
        check_shape("uniform", uniform, self.step_draws)
        kept = math.exp(-STEP_S / DRIFT_TIME_S)
        kick_mps = DRIFT_MPS * math.sqrt(12 * (1 - kept**2)) * (by_item(uniform, 2) - 0.5)
        state = state._replace(
            angle=(state.angle + STEP_S * PATH_SPEED_MPS / PATH_RADIUS_M) % (2 * math.pi),
            drift_mps=kept * state.drift_mps + kick_mps,
            scans=news.up.into(state.scans),
            commands=news.down.into(state.commands),
            backlog=news.up.queue_len,
        )
        terms = {"error": -norm(state.target_m - end_m)}
        return state, terms["error"], terms

    def observe(self, state: RemoteControlState, position_m: Array, feats: Array) -> Array:
        xp = array_namespace(position_m)
        # Dead reckoning: the newest scan's position, plus all that the edge has commanded since.
        scanned_m, drift_mps = state.scans.payload[..., :2], state.scans.payload[..., 2:]
        expected_m = scanned_m + state.odometer_m + STEP_S * state.command_mps
        target_mps = PATH_SPEED_MPS * _unit(state.angle + math.pi / 2)
        columns = [
            limited((state.target_m + STEP_S * target_mps - expected_m) / ERROR_SCALE_M),
            target_mps / SPEED_MPS,
            drift_mps / SPEED_MPS,
            xp.stack([saturating(state.scans.age_steps), saturating(state.backlog)], axis=-1),
        ]
        return xp.concat(columns, axis=-1)

    def scripted_policy(self, observation: Array) -> Array:
        """Follow the target's velocity, cancel the drift, and correct the error in proportion."""
        check_shape("observation", observation, self.robot_observation_size)
        error, target, drift = (observation[..., i : i + 2] for i in (0, 2, 4))
        velocity = target - drift + SCRIPTED_GAIN_PER_S * ERROR_SCALE_M / SPEED_MPS * error
        return sending_when_idle(velocity, observation[..., 7])

    def scene(self, state: RemoteControlState) -> Scene:
        return Scene(state.target_m)


def _unit(angle: Array) -> Array:
    xp = array_namespace(angle)
    return xp.stack([xp.cos(angle), xp.sin(angle)], axis=-1)
