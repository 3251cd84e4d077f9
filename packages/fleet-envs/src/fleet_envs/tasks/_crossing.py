"""Crossing-v0: robots cross a floor, and a server answers each one's report with those of all the others."""

from typing import TYPE_CHECKING, NamedTuple

from array_api_compat import array_namespace, device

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
from fleet_envs.tasks._geometry import direction, distances, dot, into_frame, norm, on_floor
from fleet_envs.tasks._news import News, new_inbox
from fleet_envs.tasks._protocol import DelayRange, Headline, Scene

if TYPE_CHECKING:
    from net_core import Inbox

ARENA_M = 24.0
STEP_S = 0.1
SPEED_MPS = 2.0
GOAL_RADIUS_M = 1.0

FIELD_M = 1.5  # between centres: nearer than this, both robots crawl
CRAWL_SHARE = 0.15
NEAR_MISS_COST = 0.1

REPORT_BYTES = 4000
MAX_RECKONING_S = 1.0

SHOWN, SHOWN_RANGE_M = 4, 6.0
SCRIPTED_BERTH_M = 2.5

# A report's columns: position, velocity, 1 (or 0 for no report), and in an answer its age in steps.
_POSITION, _VELOCITY, _PRESENT, _AGE = slice(0, 2), slice(2, 4), 4, 5
_REPORT_WIDTH, _ANSWER_WIDTH = 5, 6


class CrossingState(NamedTuple):
    """One episode of Crossing-v0."""

    goal_m: Array  # [..., R, 2]
    velocity_mps: Array  # [..., R, 2], in the last step
    reports: "Inbox"  # at the server
    answers: "Inbox"  # at the robot: of the reports in its newest answer, the SHOWN nearest
    credit: Array  # [..., R]: see `pace`
    backlog: Array  # [..., R] int32: the robot's reports and answers that are on their way


class Crossing(DuplexTask):
    """The rules of Crossing-v0; `Task` describes the methods."""

    id = "Crossing-v0"
    summary = "Cross a shared floor, knowing the others only from their messages"
    headline = Headline("speed made good", "m/s", True, "progress", 1 / STEP_S)
    discount = 0.97
    arena_m = ARENA_M
    max_speed_mps = SPEED_MPS
    robot_radius_m = FIELD_M / 2
    gnb_position_m = (ARENA_M / 2, ARENA_M / 2, 6.0)
    msg_sizes = (REPORT_BYTES,)
    control_step_ms = 1000 * STEP_S
    timeout_ms = 1000.0
    delay_range = DelayRange((10, 2000), (0.2, 0.8), (0, 0.05))
    episode_steps = 300
    robot_observation_size = 5 + 6 * SHOWN
    reward_terms = ("progress", "near_miss")

    @property
    def spawn_draws(self) -> int:
        return 5 * self.num_robots

    @property
    def step_draws(self) -> int:
        return self.num_robots

    def spawn(self, uniform: Array) -> tuple[CrossingState, Array]:
        xp = array_namespace(uniform)
        check_shape("uniform", uniform, self.spawn_draws)
        draws = by_item(uniform, 5)
        nothing, zero = xp.zeros_like(draws[..., 0]), xp.zeros_like(draws[..., 0], dtype=xp.int32)
        reports, answers = (
            new_inbox(xp.stack([nothing] * width, axis=-1), self._timeout_steps)
            for width in (_REPORT_WIDTH, SHOWN * _ANSWER_WIDTH)
        )
        position_m = on_floor(draws[..., :2], ARENA_M)
        goal_m = self._goal_across(xp.stack([ARENA_M * draws[..., 2]] * 2, axis=-1), draws[..., 3])
        return CrossingState(goal_m, 0 * position_m, reports, answers, draws[..., 4], zero), position_m

    def act(
        self, state: CrossingState, position_m: Array, action: Array, uniform: Array
    ) -> tuple[CrossingState, DuplexCommand]:
        xp = array_namespace(position_m, action, uniform)
        velocity, rate = self._decode(action)
        velocity_mps = SPEED_MPS * geometry.out_of_frame(velocity, direction(state.goal_m - position_m))
        velocity_mps = xp.where(
            self._crowded(position_m)[..., None], CRAWL_SHARE * velocity_mps, velocity_mps
        )
        credit, send = pace(state.credit, rate)
        command = DuplexCommand(
            geometry.within_walls(velocity_mps, position_m, ARENA_M),
            send,
            REPORT_BYTES * (self.num_robots - 1) * xp.astype(state.reports.fresh, xp.int32),
        )
        report = xp.concat([position_m, state.velocity_mps, xp.ones_like(position_m[..., :1])], axis=-1)
        answers = state.answers.post(self._answers(state.reports))
        return state._replace(reports=state.reports.post(report), answers=answers, credit=credit), command

    def reward(
        self, state: CrossingState, start_m: Array, end_m: Array, news: News, uniform: Array, /
    ) -> tuple[CrossingState, Array, dict[str, Array]]:
        xp = array_namespace(start_m, end_m, uniform)
        check_shape("uniform", uniform, self.step_draws)
        to_goal_m = norm(state.goal_m - end_m)
        terms = {
            "progress": norm(state.goal_m - start_m) - to_goal_m,
            "near_miss": -NEAR_MISS_COST * as_float(self._crowded(end_m)),
        }
        reached = (to_goal_m < GOAL_RADIUS_M)[..., None]
        state = state._replace(
            goal_m=xp.where(reached, self._goal_across(state.goal_m, uniform), state.goal_m),
            velocity_mps=(end_m - start_m) / STEP_S,
            reports=news.up.into(state.reports),
            answers=news.down.into(state.answers),
            backlog=news.up.queue_len + news.down.queue_len,
        )
        return state, terms["progress"] + terms["near_miss"], terms

    def observe(self, state: CrossingState, position_m: Array, feats: Array) -> Array:
        xp = array_namespace(position_m)
        others = by_item(state.answers.payload, _ANSWER_WIDTH)  # [..., R, SHOWN, 6]
        age_steps = others[..., _AGE] + as_float(state.answers.age_steps)[..., None]
        to_goal_m = state.goal_m - position_m
        ahead = direction(to_goal_m)[..., None, :]
        offset_m = into_frame(_reckoned_m(others, age_steps) - position_m[..., None, :], ahead)
        nearness = 1 - norm(offset_m)[..., None] / SHOWN_RANGE_M
        columns = [
            direction(offset_m),
            nearness,
            into_frame(others[..., _VELOCITY], ahead) / SPEED_MPS,
            saturating(age_steps)[..., None],
        ]
        shown = xp.where((others[..., _PRESENT, None] > 0) & (nearness > 0), xp.concat(columns, axis=-1), 0.0)
        own = [
            xp.tanh(norm(to_goal_m) / SHOWN_RANGE_M),
            saturating(state.answers.age_steps),
            saturating(state.backlog),
        ]
        velocity = into_frame(state.velocity_mps, ahead[..., 0, :]) / SPEED_MPS
        return xp.concat([xp.stack(own, axis=-1), velocity, flat_items(shown)], axis=-1)

    def scripted_policy(self, observation: Array) -> Array:
        """Drive flat out, and steer away from where each neighbour will be when it passes nearest."""
        xp = array_namespace(observation)
        check_shape("observation", observation, self.robot_observation_size)
        others = by_item(observation[..., 5:], 6)
        range_m = SHOWN_RANGE_M * (1 - others[..., 2:3])
        offset_m = range_m * others[..., :2]
        closing_mps = SPEED_MPS * xp.concat([others[..., 3:4] - 1, others[..., 4:5]], axis=-1)
        wait_s = xp.clip(-dot(offset_m, closing_mps) / (dot(closing_mps, closing_mps) + 1e-3), 0.0, 2.0)
        miss_m = offset_m + wait_s[..., None] * closing_mps
        urgency = 2 * xp.clip(1 - norm(miss_m) / SCRIPTED_BERTH_M, 0.0, 1.0) / (wait_s + 0.5)
        crowding = 4 * xp.clip(1 - range_m / SCRIPTED_BERTH_M, 0.0, 1.0)
        push = -xp.sum(urgency[..., None] * direction(miss_m) + crowding * others[..., :2], axis=-2)
        heading = xp.concat([1 + push[..., :1], push[..., 1:]], axis=-1)
        return sending_when_idle(heading, observation[..., 2])

    def scene(self, state: CrossingState) -> Scene:
        return Scene(state.goal_m)

    def _answers(self, reports: "Inbox") -> Array:
        """What each robot would keep of an answer that left the server now, [..., R, SHOWN × 6]."""
        xp = array_namespace(reports.payload)
        age_steps = as_float(reports.age_steps)
        present = reports.payload[..., None, :, _PRESENT] > 0
        distance_m = xp.where(present, self._separations_m(_reckoned_m(reports.payload, age_steps)), xp.inf)
        table = xp.concat([reports.payload, age_steps[..., None]], axis=-1)
        return flat_items(geometry.nearest(distance_m, table, SHOWN))

    def _separations_m(self, position_m: Array) -> Array:
        """[..., R, R], and infinite from a robot to itself."""
        xp = array_namespace(position_m)
        robots = xp.arange(self.num_robots, device=device(position_m))
        return xp.where(robots[:, None] == robots, xp.inf, distances(position_m, position_m))

    def _crowded(self, position_m: Array) -> Array:
        return array_namespace(position_m).any(self._separations_m(position_m) < FIELD_M, axis=-1)

    def _goal_across(self, here_m: Array, uniform: Array) -> Array:
        """A place on the farther side of the floor: in x for even robots, and in y for odd ones."""
        xp = array_namespace(here_m)
        robots, axes = (xp.arange(size, device=device(here_m)) for size in (self.num_robots, 2))
        return on_floor(
            xp.where(robots[:, None] % 2 == axes, as_float(here_m < ARENA_M / 2), uniform[..., None]), ARENA_M
        )


def _reckoned_m(reports: Array, age_steps: Array) -> Array:
    """Where the reports' senders would be now, had they kept their velocity."""
    age_s = array_namespace(reports).clip(STEP_S * age_steps, max=MAX_RECKONING_S)
    return reports[..., _POSITION] + age_s[..., None] * reports[..., _VELOCITY]
