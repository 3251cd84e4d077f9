"""Hazard-v1: camera frames go up, the edge finds hazards in them, and warnings come down."""

from typing import TYPE_CHECKING, NamedTuple

from array_api_compat import array_namespace

from fleet_envs.tasks import _geometry as geometry
from fleet_envs.tasks._arrays import Array, check_shape
from fleet_envs.tasks._duplex import (
    DuplexCommand,
    DuplexTask,
    as_float,
    by_item,
    flat_items,
    pace,
    saturating,
    sending_when_idle,
)
from fleet_envs.tasks._geometry import direction, distances, norm, on_floor
from fleet_envs.tasks._news import News, new_inbox
from fleet_envs.tasks._protocol import DelayRange, Headline, Scene

if TYPE_CHECKING:
    from net_core import Inbox

ARENA_M = 50.0
SPEED_MPS = 3.0
GOAL_RADIUS_M = 1.0

HAZARDS = 44
LIFE_STEPS = 140
GROWTH_M_PER_STEP = 0.25
MAX_RADIUS_M = 1.5
BOGGED_SHARE = 0.05  # of a robot's speed, inside a hazard
HAZARD_COST = 0.2

FRAME_BYTES = 30_000
CAMERA_RANGE_M = 1.0  # to a hazard's rim
WARNING_BYTES = 400

SHOWN, SHOWN_RANGE_M = 3, 5.0


class WarnedHazardState(NamedTuple):
    """One episode of Hazard-v1, with N hazards. When one ends, the next takes its place in the arrays."""

    goal_m: Array  # [..., R, 2]
    hazard_m: Array  # [..., N, 2]
    hazard_age: Array  # [..., N] int32: steps since its birth
    reported_age: Array  # [..., N] int32: steps since the edge learnt of it, or -1
    frames: "Inbox"  # at the edge: where each robot's newest frame was taken
    warning_age: Array  # [..., R] int32: steps since the capture of the robot's newest warning
    credit: Array  # [..., R]: see `pace`
    backlog: Array  # [..., R] int32: frames in the robot's queue

    @property
    def radius_m(self) -> Array:
        """[..., N]."""
        return _radius_m(self.hazard_age)


class WarnedHazard(DuplexTask):
    """The rules of Hazard-v1; `Task` describes the methods."""

    id = "Hazard-v1"
    summary = "Drive round hazards that the edge finds in the fleet's camera frames"
    headline = Headline("speed made good", "m/s", True, "progress", 10.0)
    discount = 0.97
    arena_m = ARENA_M
    max_speed_mps = SPEED_MPS
    gnb_position_m = (ARENA_M / 2, ARENA_M / 2, 6.0)
    msg_sizes = (FRAME_BYTES,)
    control_step_ms = 100.0
    timeout_ms = 2000.0
    delay_range = DelayRange((2, 4000), (0.2, 0.8), (0, 0.05))
    episode_steps = 300
    robot_observation_size = 3 + 4 * SHOWN
    reward_terms = ("progress", "hazard")

    @property
    def spawn_draws(self) -> int:
        return 3 * HAZARDS + 5 * self.num_robots

    @property
    def step_draws(self) -> int:
        return 2 * HAZARDS + 2 * self.num_robots

    def spawn(self, uniform: Array) -> tuple[WarnedHazardState, Array]:
        xp = array_namespace(uniform)
        check_shape("uniform", uniform, self.spawn_draws)
        hazards, robots = by_item(uniform[..., : 3 * HAZARDS], 3), by_item(uniform[..., 3 * HAZARDS :], 5)
        hazard_age = xp.astype(LIFE_STEPS * hazards[..., 2], xp.int32)
        zero = xp.zeros_like(robots[..., 0], dtype=xp.int32)
        state = WarnedHazardState(
            goal_m=on_floor(robots[..., 2:4], ARENA_M),
            hazard_m=on_floor(hazards[..., :2], ARENA_M),
            hazard_age=hazard_age,
            reported_age=xp.full_like(hazard_age, -1),
            frames=new_inbox(xp.zeros_like(robots[..., :2]), self._timeout_steps),
            warning_age=zero,
            credit=robots[..., 4],
            backlog=zero,
        )
        return state, on_floor(robots[..., :2], ARENA_M)

    def act(
        self, state: WarnedHazardState, position_m: Array, action: Array, uniform: Array
    ) -> tuple[WarnedHazardState, DuplexCommand]:
        xp = array_namespace(position_m, action, uniform)
        velocity, rate = self._decode(action)
        velocity_mps = SPEED_MPS * geometry.out_of_frame(velocity, direction(state.goal_m - position_m))
        velocity_mps = xp.where(
            _inside(state, position_m)[..., None], BOGGED_SHARE * velocity_mps, velocity_mps
        )
        credit, send = pace(state.credit, rate)
        warns = xp.astype(xp.any(state.reported_age >= 0, axis=-1, keepdims=True), xp.int32)
        command = DuplexCommand(
            geometry.within_walls(velocity_mps, position_m, ARENA_M),
            send,
            xp.zeros_like(send) + WARNING_BYTES * warns,
        )
        return state._replace(frames=state.frames.post(position_m), credit=credit), command

    def reward(
        self, state: WarnedHazardState, start_m: Array, end_m: Array, news: News, uniform: Array, /
    ) -> tuple[WarnedHazardState, Array, dict[str, Array]]:
        xp = array_namespace(start_m, end_m, uniform)
        check_shape("uniform", uniform, self.step_draws)
        places_m = on_floor(by_item(uniform, 2), ARENA_M)
        to_goal_m = norm(state.goal_m - end_m)
        terms = {
            "progress": norm(state.goal_m - start_m) - to_goal_m,
            "hazard": -HAZARD_COST * as_float(_inside(state, end_m)),
        }

        frames = news.up.into(state.frames)
        warning_age = news.down.steps_ago + 1
        age_then = state.hazard_age[..., None, :] + 1 - frames.age_steps[..., None]  # [..., R, N]
        in_view = distances(frames.payload, state.hazard_m) < _radius_m(age_then) + CAMERA_RANGE_M
        seen = xp.any(frames.fresh[..., None] & (age_then >= 0) & in_view, axis=-2)
        reported_age = state.reported_age + xp.astype(seen | (state.reported_age >= 0), xp.int32)

        ends = state.hazard_age + 1 >= LIFE_STEPS
        state = state._replace(
            goal_m=xp.where((to_goal_m < GOAL_RADIUS_M)[..., None], places_m[..., HAZARDS:, :], state.goal_m),
            hazard_m=xp.where(ends[..., None], places_m[..., :HAZARDS, :], state.hazard_m),
            hazard_age=xp.where(ends, 0, state.hazard_age + 1),
            reported_age=xp.where(ends, -1, reported_age),
            frames=frames,
            warning_age=xp.where(news.down.delivered, warning_age, state.warning_age + 1),
            backlog=news.up.queue_len,
        )
        return state, terms["progress"] + terms["hazard"], terms

    def observe(self, state: WarnedHazardState, position_m: Array, feats: Array) -> Array:
        xp = array_namespace(position_m)
        # A warning lists what the edge knew when it was captured.
        warned = state.reported_age[..., None, :] >= state.warning_age[..., None]
        radius_m = state.radius_m
        gap_m = distances(position_m, state.hazard_m) - radius_m[..., None, :]
        hazards = geometry.nearest(
            xp.where(warned & (gap_m < SHOWN_RANGE_M), gap_m, xp.inf),
            xp.concat([state.hazard_m, radius_m[..., None]], axis=-1),
            SHOWN,
        )
        to_goal_m = state.goal_m - position_m
        offset_m = hazards[..., :2] - position_m[..., None, :]
        offset_m = geometry.into_frame(offset_m, direction(to_goal_m)[..., None, :])
        nearness = 1 - (norm(offset_m) - hazards[..., 2]) / SHOWN_RANGE_M
        shown = xp.concat(
            [direction(offset_m), nearness[..., None], hazards[..., 2:] / MAX_RADIUS_M], axis=-1
        )
        own = [
            xp.tanh(norm(to_goal_m) / SHOWN_RANGE_M),
            saturating(state.frames.age_steps),
            saturating(state.backlog),
        ]
        shown = xp.where(hazards[..., 2:] > 0, shown, 0.0)
        return xp.concat([xp.stack(own, axis=-1), flat_items(shown)], axis=-1)

    def scripted_policy(self, observation: Array) -> Array:
        """Drive flat out, along the rim of a known hazard in the way and out of one underfoot."""
        xp = array_namespace(observation)
        check_shape("observation", observation, self.robot_observation_size)
        hazards = by_item(observation[..., 3:], 4)
        towards, gap_m = hazards[..., :2], SHOWN_RANGE_M * (1 - hazards[..., 2:3])
        ahead, left = towards[..., :1], towards[..., 1:]
        side = xp.where(
            left[..., :1, :] > 0, xp.concat([left, -ahead], axis=-1), xp.concat([-left, ahead], axis=-1)
        )
        blocks = xp.clip(ahead, 0.0, 1.0) * xp.clip(1.4 - gap_m / 1.5, 0.0, 1.0)
        push = xp.sum(blocks * (side - towards) - 3 * xp.clip(1 - gap_m / 0.3, 0.0, 2.0) * towards, axis=-2)
        heading = xp.concat([1 + push[..., :1], push[..., 1:]], axis=-1)
        return sending_when_idle(direction(heading), observation[..., 2])

    def scene(self, state: WarnedHazardState) -> Scene:
        return Scene(state.goal_m, state.hazard_m, state.radius_m, state.reported_age >= 0)


def _radius_m(age: Array) -> Array:
    return array_namespace(age).clip(GROWTH_M_PER_STEP * as_float(age + 1), max=MAX_RADIUS_M)


def _inside(state: WarnedHazardState, position_m: Array) -> Array:
    """Whether each robot stands in a hazard, [..., R]."""
    xp = array_namespace(position_m)
    return xp.any(distances(position_m, state.hazard_m) < state.radius_m[..., None, :], axis=-1)
