"""Hazard-v0: robots drive to goals, and learn of a hazard only when a frame that shows it is delivered."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from array_api_compat import array_namespace, device

from fleet_envs.tasks._arrays import Array, check_shape
from fleet_envs.tasks._geometry import norm, on_floor, within_walls
from fleet_envs.tasks._protocol import Headline, Scene, Task

ARENA_M = 150.0
AXIS_SPEED_MPS = 3.0
GOAL_RADIUS_M = 3.0
GOAL_BONUS = 2.0

HAZARD_PROBABILITY = 1 / 80
HAZARD_LIFE_STEPS = 100
HAZARD_SCATTER_M = 10.0
HAZARD_GROWTH_M_PER_STEP = 0.3
HAZARD_MAX_RADIUS_M = 15.0
SIREN_STEPS = 10

SMALL, LARGE = 1, 2
SMALL_RANGE_M = 25.0
SMALL_DETECTION_PROBABILITY = 0.6
LARGE_RANGE_M = 50.0

# A step's draws: whether a hazard spawns, near which robot, two for its offset; then, robot by
# robot, one for detection and two for the next goal.
_WORLD_DRAWS, _ROBOT_DRAWS = 4, 3


class HazardCommand(NamedTuple):
    """What one action asks of the simulator and of the network."""

    velocity_mps: Array  # [..., R, 2] float32
    send: Array  # [..., R] int32: 0 for silence, or a message class
    tag: Array  # [..., R] int32: the message's label, or -1
    cur_tag: Array  # [...] int32: the label that matters now, or -1


class HazardState(NamedTuple):
    """One episode of Hazard-v0. The hazard's centre and age mean nothing unless it is active."""

    goal_m: Array  # [..., R, 2] float32
    hazard_m: Array  # [..., 2] float32: the centre
    hazard_age: Array  # [...] int32: steps since its birth
    hazard_id: Array  # [...] int32: the number of hazards so far
    active: Array  # [...] bool
    known: Array  # [...] bool: the fleet has been told of the active hazard

    @property
    def radius_m(self) -> Array:
        """The hazard's radius [...]."""
        xp = array_namespace(self.hazard_age)
        grown_m = HAZARD_GROWTH_M_PER_STEP * xp.astype(self.hazard_age + 1, xp.float32)
        return xp.clip(grown_m, max=HAZARD_MAX_RADIUS_M)


class Hazard(Task):
    """The rules of Hazard-v0; `Task` describes the methods."""

    id = "Hazard-v0"
    summary = "Drive to goals, and learn of a hazard when a camera frame of it is delivered"
    headline = Headline("time in a hazard", "%", False, "hazard", -100.0)
    default_level = "L2-legacy"
    arena_m = ARENA_M
    max_speed_mps = AXIS_SPEED_MPS
    gnb_position_m = (0.0, 0.0, 6.0)
    msg_sizes = (4000, 30000)
    control_step_ms = 100.0
    timeout_ms = 2000.0
    episode_steps = 300
    robot_observation_size = 12
    robot_action_size = 3
    last_action_sends = True
    reward_terms = ("progress", "hazard", "goal")
    _off_skips_network = True

    @property
    def spawn_draws(self) -> int:
        return 4 * self.num_robots

    @property
    def step_draws(self) -> int:
        return _WORLD_DRAWS + _ROBOT_DRAWS * self.num_robots

    def spawn(self, uniform: Array) -> tuple[HazardState, Array]:
        xp = array_namespace(uniform)
        check_shape("uniform", uniform, self.spawn_draws)
        draws = xp.reshape(uniform, (*uniform.shape[:-1], self.num_robots, 4))
        state = HazardState(
            goal_m=ARENA_M * draws[..., 2:],
            hazard_m=xp.zeros_like(uniform[..., :2]),
            hazard_age=xp.zeros_like(uniform[..., 0], dtype=xp.int32),
            hazard_id=xp.zeros_like(uniform[..., 0], dtype=xp.int32),
            active=xp.zeros_like(uniform[..., 0], dtype=xp.bool),
            known=xp.zeros_like(uniform[..., 0], dtype=xp.bool),
        )
        return state, on_floor(draws[..., :2], ARENA_M)

    def act(
        self, state: HazardState, position_m: Array, action: Array, uniform: Array
    ) -> tuple[HazardState, HazardCommand]:
        xp = array_namespace(position_m, action, uniform)
        check_shape("action", action, self.num_robots, self.robot_action_size)
        detection_draw = self._robot_draws(uniform)[..., 0]
        state = self._advance_hazard(state, position_m, uniform)

        velocity_mps = AXIS_SPEED_MPS * xp.clip(action[..., :2], -1.0, 1.0)
        send = xp.astype(action[..., 2] > -1 / 3, xp.int32) + xp.astype(action[..., 2] > 1 / 3, xp.int32)

        range_m = norm(position_m - state.hazard_m[..., None, :])
        small_sees = (range_m < SMALL_RANGE_M) & (detection_draw < SMALL_DETECTION_PROBABILITY)
        detects = ((send == SMALL) & small_sees) | ((send == LARGE) & (range_m < LARGE_RANGE_M))
        cur_tag = xp.where(state.active, state.hazard_id, -1)
        tag = xp.where(detects, cur_tag[..., None], -1)
        return state, HazardCommand(within_walls(velocity_mps, position_m, ARENA_M), send, tag, cur_tag)

    def news(self, outputs: Mapping[str, Array]) -> Array:
        return outputs["tag_delivered"]

    def reward(
        self, state: HazardState, start_m: Array, end_m: Array, tag_delivered: Array, uniform: Array
    ) -> tuple[HazardState, Array, dict[str, Array]]:
        xp = array_namespace(start_m, end_m, uniform)
        to_goal_m = norm(state.goal_m - end_m)
        reached = to_goal_m < GOAL_RADIUS_M
        inside = norm(end_m - state.hazard_m[..., None, :]) < state.radius_m[..., None]
        terms = {
            "progress": norm(state.goal_m - start_m) - to_goal_m,
            "hazard": -xp.astype(state.active[..., None] & inside, xp.float32),
            "goal": GOAL_BONUS * xp.astype(reached, xp.float32),
        }
        state = state._replace(
            goal_m=xp.where(reached[..., None], ARENA_M * self._robot_draws(uniform)[..., 1:], state.goal_m),
            hazard_age=state.hazard_age + xp.astype(state.active, xp.int32),
            known=state.known | tag_delivered,
        )
        return state, terms["progress"] + terms["hazard"] + terms["goal"], terms

    def observe(self, state: HazardState, position_m: Array, feats: Array) -> Array:
        """`feats` is the network's outputs, or just the one of that name."""
        feats = feats["feats"] if isinstance(feats, Mapping) else feats
        xp = array_namespace(position_m, feats)
        known = xp.astype(state.known, xp.float32)
        siren = xp.astype(state.active & (state.hazard_age < SIREN_STEPS), xp.float32)
        fleet_wide = xp.stack([known * state.radius_m / ARENA_M, siren, known], axis=-1)
        columns = [
            position_m / ARENA_M,
            (state.goal_m - position_m) / ARENA_M,
            known[..., None, None] * (state.hazard_m[..., None, :] - position_m) / ARENA_M,
            xp.broadcast_to(fleet_wide[..., None, :], (*position_m.shape[:-1], 3)),
            feats[..., 2:3],  # queue length
            feats[..., 0:2],  # age of information, SNR
        ]
        return xp.concat(columns, axis=-1)

    def scripted_policy(self, observation: Array) -> Array:
        """Drive flat out to the goal, leave and skirt a known hazard, and send whenever the queue is empty.

        Frames are large while the siren sounds for a hazard that is not yet known, and small otherwise.
        """
        xp = array_namespace(observation)
        check_shape("observation", observation, self.robot_observation_size)
        to_goal_m, from_hazard_m = ARENA_M * observation[..., 2:4], -ARENA_M * observation[..., 4:6]
        radius_m = ARENA_M * observation[..., 6:7]
        siren, known, queued = (observation[..., i : i + 1] > 0 for i in (7, 8, 9))

        range_m = norm(from_hazard_m)[..., None]
        outward = from_hazard_m / (range_m + 1e-6)
        around = xp.stack([-outward[..., 1], outward[..., 0]], axis=-1)
        around = xp.where(xp.sum(around * to_goal_m, axis=-1, keepdims=True) < 0, -around, around)
        heading = xp.clip(to_goal_m, -1.0, 1.0)
        blocked = known & (range_m < radius_m + 2.0) & (xp.sum(outward * heading, axis=-1, keepdims=True) < 0)
        heading = xp.where(blocked, 2 * around, heading)
        heading = xp.where(known & (range_m < radius_m + 0.5), 4 * outward, heading)

        send = xp.where(queued, -1.0, xp.astype(siren & ~known, observation.dtype))
        return xp.concat([xp.clip(heading, -1.0, 1.0), send], axis=-1)

    def scene(self, state: HazardState) -> Scene:
        radius_m = array_namespace(state.active).where(state.active, state.radius_m, 0.0)
        return Scene(state.goal_m, state.hazard_m[..., None, :], radius_m[..., None], state.known[..., None])

    def _advance_hazard(self, state: HazardState, position_m: Array, uniform: Array) -> HazardState:
        """End a hazard that has run its course, then perhaps start one near a random robot."""
        xp = array_namespace(position_m, uniform)
        lasts = state.active & (state.hazard_age < HAZARD_LIFE_STEPS)
        born = ~lasts & (uniform[..., 0] < HAZARD_PROBABILITY)

        robots = xp.arange(self.num_robots, dtype=xp.int32, device=device(position_m))
        chosen = robots == xp.astype(uniform[..., 1:2] * self.num_robots, xp.int32)
        near_m = xp.sum(xp.where(chosen[..., None], position_m, 0.0), axis=-2)
        # Box-Muller: two uniform draws give an isotropic normal offset.
        scatter_m = HAZARD_SCATTER_M * xp.sqrt(-2 * xp.log1p(-uniform[..., 2:3]))
        angle = 2 * math.pi * uniform[..., 3]
        centre_m = near_m + scatter_m * xp.stack([xp.cos(angle), xp.sin(angle)], axis=-1)

        return state._replace(
            hazard_m=xp.where(born[..., None], xp.clip(centre_m, 0.0, ARENA_M), state.hazard_m),
            hazard_age=xp.where(born, 0, state.hazard_age),
            hazard_id=state.hazard_id + xp.astype(born, xp.int32),
            active=lasts | born,
            known=state.known & lasts,
        )

    def _robot_draws(self, uniform: Array) -> Array:
        """The robots' share [..., R, 3] of a step's draws."""
        check_shape("uniform", uniform, self.step_draws)
        shape = (*uniform.shape[:-1], self.num_robots, _ROBOT_DRAWS)
        return array_namespace(uniform).reshape(uniform[..., _WORLD_DRAWS:], shape)
