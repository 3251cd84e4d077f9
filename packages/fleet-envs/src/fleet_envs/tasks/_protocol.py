"""What a simulator may ask of a task."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from array_api_compat import array_namespace

from fleet_envs.tasks._arrays import Array
from fleet_envs.tasks._geometry import limited, within_walls

if TYPE_CHECKING:
    from net_core import EdgeConfig, StreamConfig


class Command(NamedTuple):
    """What one action asks of the simulator and of the network.

    Attributes:
        velocity_mps: [..., R, 2] float32.
        streams: By stream, who sends in this step: bools [..., R] for messages of the stream's own size, or
            integers for sizes in bytes, where 0 is silence. A Python bool or int holds for all robots. A
            stream that is left out sends if it has a rate or a payload, or is the edge's reply.
        payloads: By stream, the values [..., R, P] that messages captured in this step carry. The edge's
            reply carries those of the step in which its request was captured.
    """

    velocity_mps: Array
    streams: Mapping[str, Array] = MappingProxyType({})
    payloads: Mapping[str, Array] = MappingProxyType({})


class Headline(NamedTuple):
    """The figure that a task is judged by: `scale` times a reward term, averaged over robots and steps.

    A `term` of None is the whole reward.
    """

    name: str
    unit: str
    higher_is_better: bool = True
    term: str | None = None
    scale: float = 1.0

    def of(self, terms: Mapping[str, Array]) -> Array:
        """One step's value, from a simulator's terms under "reward/NAME"."""
        if self.term is None:
            return self.scale * sum(value for name, value in terms.items() if name.startswith("reward/"))
        return self.scale * terms[f"reward/{self.term}"]


class DelayRange(NamedTuple):
    """The (low, high) of each field of `DelayConfig`."""

    median_ms: tuple[float, float]
    log_sigma: tuple[float, float]
    loss: tuple[float, float]


class Scene(NamedTuple):
    """What to draw besides the robots. Each part may be left out.

    Attributes:
        goal_m: [..., G, 2], drawn as marks.
        disc_m: [..., N, 2], the centres of hazards.
        disc_radius_m: [..., N], and 0 where there is none.
        disc_known: [..., N] bool: it has been reported.
    """

    goal_m: Array = None
    disc_m: Array = None
    disc_radius_m: Array = None
    disc_known: Array = None


class Usage(NamedTuple):
    """What a task asks of the network, as a trial step showed it."""

    payloads: Mapping[str, np.ndarray]  # by stream, one robot's blank payload [P]
    observed: tuple[str, ...]  # the outputs that `observe` reads
    unnamed: bool  # whether it sends outside the streams


@dataclass(frozen=True)
class Task:
    """The rules of one task for a fleet of R robots. A subclass needs `reward` and `observe`.

    A task is pure code over the array API. It holds no state, draws no random numbers, changes no array in
    place and never reads an array's value on the host. Its arrays share any leading batch axes, written
    `...`. One control step is

        state, command = task.act(state, position_m, action, uniform)
        end_m = <move at command.velocity_mps>
        net = <step the network with end_m and the command>
        state, reward, terms = task.reward(state, position_m, end_m, task.news(net), uniform)
        observation = task.observe(state, end_m, net)

    `state` is a NamedTuple, tuple or dict of arrays or of further such. `uniform` is fresh in every step,
    and uniform on [0, 1). `net` maps the network's outputs by name, each [..., R]. For a stream "s" with a
    payload it also has "s/payload" [..., R, P], the newest that has arrived, and "s/empty" until one has.

    Attributes:
        num_robots: R.
        id: What policies and results call the task: by default, the name of its class.
        summary: The task in one line: by default, the first of its docstring.
        headline: The figure that it is judged by.
        arena_m: The side of the square floor, which has a corner at the origin.
        max_speed_mps: Of `drive`.
        robot_radius_m: For drawing.
        robot_height_m: Of a robot's antenna.
        control_step_ms: The time that one step simulates.
        episode_steps: The time limit.
        robot_action_size: The numbers in one robot's action. Learners keep each within ±1.
        last_action_sends: Whether the last of them says how much to send, from -1 for silence to 1 for the
            most. `--send` and `transfer` then set it.
        robot_draws: The uniform numbers for each robot, in `spawn` and in each step.
        discount: For training, or None to leave it to the trainer.
        default_level: The network's level, unless another is asked for.
        gnb_position_m: The base station. None is 6 m above the middle of the floor.
        streams: The traffic. A stream's `size_bytes` defaults to the bytes of its payload.
        edge: The server that answers one of the streams on another.
        timeout_ms: A message expires at this age, unless its stream has a limit of its own.
        msg_sizes, downlink: As in `NRConfig`, for a task that sends outside the streams.
        delay_range: What level L0DR draws from, or None for that level's own ranges.
        robot_observation_size, reward_terms: `make_task` finds them with a trial step.
    """

    num_robots: int

    id: ClassVar[str]
    summary: ClassVar[str]
    headline: ClassVar[Headline] = Headline("reward", "per step")
    arena_m: ClassVar[float] = 50.0
    max_speed_mps: ClassVar[float] = 2.0
    robot_radius_m: ClassVar[float] = 0.3
    robot_height_m: ClassVar[float] = 0.5
    control_step_ms: ClassVar[float] = 100.0
    episode_steps: ClassVar[int] = 300
    robot_action_size: ClassVar[int] = 2
    last_action_sends: ClassVar[bool] = False
    robot_draws: ClassVar[int] = 4
    discount: ClassVar[float | None] = None
    default_level: ClassVar[str] = "L2"
    gnb_position_m: ClassVar[tuple[float, float, float] | None] = None
    streams: ClassVar[tuple["StreamConfig", ...]] = ()
    edge: ClassVar["EdgeConfig | None"] = None
    timeout_ms: ClassVar[float] = 2000.0
    msg_sizes: ClassVar[tuple[int, ...]] = ()
    downlink: ClassVar[bool] = False
    delay_range: ClassVar[DelayRange | None] = None
    robot_observation_size: ClassVar[int]
    reward_terms: ClassVar[tuple[str, ...]]

    _usage: ClassVar[Usage] = Usage({}, ("feats",), True)
    _off_skips_network: ClassVar[bool] = False  # or else level "off" is ORACLE

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "id" not in vars(cls):  # other rules must not pass for the base's
            cls.id = cls.__name__
        if "summary" not in vars(cls):
            cls.summary = (cls.__doc__ or "").strip().partition("\n")[0].removesuffix(".")

    @property
    def spawn_draws(self) -> int | tuple[int, ...]:
        """The shape of `spawn`'s uniform numbers, after the batch axes."""
        return self.num_robots, self.robot_draws

    @property
    def step_draws(self) -> int | tuple[int, ...]:
        """The shape of a step's. `act` and `reward` get the same numbers."""
        return self.num_robots, self.robot_draws

    def spawn(self, uniform: Array, /) -> tuple[Any, Array]:
        """An episode's first state, and the robots' positions [..., R, 2]. By default none, and anywhere."""
        return (), self.arena_m * uniform[..., :2]

    def act(self, state: Any, position_m: Array, action: Array, uniform: Array, /) -> tuple[Any, Any]:
        """Open a step: the state, and the `Command` for `action` [..., R, robot_action_size].

        By default the robots `drive`. To send outside the streams, return a NamedTuple of your own, with
        `velocity_mps` and inputs of the network by their names, such as `send` and `tag`.
        """
        return state, Command(self.drive(action[..., :2], position_m))

    def news(self, net: Mapping[str, Array], /) -> Any:
        """What `reward` gets of the network's outputs: by default, all of them."""
        return net

    def reward(
        self, state: Any, start_m: Array, end_m: Array, net: Any, uniform: Array, /
    ) -> tuple[Any, Array, dict[str, Array]]:
        """Close a step: the next state, each robot's reward [..., R], and the named terms that sum to it."""
        raise NotImplementedError

    def observe(self, state: Any, position_m: Array, net: Mapping[str, Array], /) -> Array:
        """Each robot's observation [..., R, n] in float32. Before the first step, `net` is blank."""
        raise NotImplementedError

    def scripted_policy(self, observation: Array, /) -> Array:
        """A baseline: each robot's action from its own observation. By default all zeros."""
        xp = array_namespace(observation)
        return xp.stack([xp.zeros_like(observation[..., 0])] * self.robot_action_size, axis=-1)

    def scene(self, state: Any, /) -> Scene:
        """What to draw of a state."""
        return Scene()

    def drive(self, share: Array, position_m: Array) -> Array:
        """The velocity for `share` [..., R, 2] of `max_speed_mps`: no faster, and not through a wall."""
        xp = array_namespace(share, position_m)
        share = xp.where(xp.isnan(share), 0.0, xp.clip(share, -1.0, 1.0))
        return within_walls(self.max_speed_mps * limited(share), position_m, self.arena_m)
