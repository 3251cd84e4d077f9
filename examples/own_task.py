"""A task of your own. Copy this file anywhere, and in that folder:

    fleet-envs check own_task:Patrol
    fleet-envs run own_task:Patrol --sim kinematic
    fleet-envs train own_task:Patrol --out patrol
    fleet-envs eval own_task:Patrol --policy patrol --robots 4 8 16

The same code runs on torch and JAX arrays. In the shapes, ... are the environments and R the robots.
"""

from typing import NamedTuple

from array_api_compat import array_namespace

from fleet_envs.tasks import Command, Headline, Scene, Task
from net_core import EdgeConfig, StreamConfig

INTRUDER_MPS = 1.5


class State(NamedTuple):
    intruder_m: object  # [..., R, 2]
    waypoint_m: object  # [..., R, 2], where the intruder is going


def length(vector):
    return array_namespace(vector).linalg.vector_norm(vector, axis=-1)


class Patrol(Task):
    """Trail an intruder that only the edge can find in a robot's camera frames."""

    arena_m = 20.0
    max_speed_mps = 3.0
    robot_action_size = 3  # a velocity, and whether to send a frame
    last_action_sends = True
    headline = Headline("distance to the intruder", "m", higher_is_better=False, scale=-1.0)

    streams = (
        StreamConfig("frames", size_bytes=20_000, queue_policy="keep_newest"),
        StreamConfig("sightings", direction="downlink", size_bytes=200),
    )
    edge = EdgeConfig(request="frames", reply="sightings", latency_ms=30, item_ms=2, batch_size=8)

    def spawn(self, uniform):
        """`uniform` is [..., R, 4]. Each robot starts beside its own intruder."""
        start_m = self.arena_m * uniform[..., :2]
        return State(intruder_m=start_m, waypoint_m=self.arena_m * uniform[..., 2:]), start_m

    def act(self, state, position_m, action, uniform):
        """The answer to a frame says where the intruder was when that frame was taken."""
        return state, Command(
            self.drive(action[..., :2], position_m),
            streams={"frames": action[..., 2] > 0},
            payloads={"sightings": state.intruder_m},
        )

    def reward(self, state, start_m, end_m, net, uniform):
        """The intruder walks on, and picks a new waypoint when it has reached the last."""
        xp = array_namespace(end_m)
        way_m = state.waypoint_m - state.intruder_m
        left_m = length(way_m)[..., None]
        stride_m = INTRUDER_MPS * self.control_step_ms / 1000
        state = State(
            intruder_m=state.intruder_m + stride_m * way_m / xp.clip(left_m, min=stride_m),
            waypoint_m=xp.where(left_m < stride_m, self.arena_m * uniform[..., :2], state.waypoint_m),
        )
        reward = -length(state.intruder_m - end_m)
        return state, reward, {"distance": reward}

    def observe(self, state, position_m, net):
        """A robot knows only its last sighting, that sighting's age, and whether a frame still waits."""
        xp = array_namespace(position_m)
        offset_m = xp.where(net["sightings/empty"][..., None], 0.0, net["sightings/payload"] - position_m)
        link = xp.stack([net["sightings/aoi_s"], xp.astype(net["frames/queue_len"], xp.float32)], axis=-1)
        return xp.tanh(xp.concat([offset_m, link], axis=-1))

    def scripted_policy(self, observation):
        """Head for the sighting, and send a frame whenever none waits."""
        xp = array_namespace(observation)
        return xp.concat([3 * observation[..., :2], 1 - 2 * xp.sign(observation[..., 3:])], axis=-1)

    def scene(self, state):
        return Scene(goal_m=state.intruder_m)
