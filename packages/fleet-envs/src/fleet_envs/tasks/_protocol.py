"""What a simulator may ask of a task.

A task is pure code over the array API. It holds no state, draws no random numbers and never reads an
array's value on the host. Its arrays share any leading batch axes, written `...`. One control step is

    state, command = task.act(state, position_m, action, uniform)
    end_m = <move at command.velocity_mps>
    outputs = <step the network with end_m and the command's other fields>
    state, reward, terms = task.reward(state, position_m, end_m, task.news(outputs), uniform)
    observation = task.observe(state, end_m, outputs["feats"])

where `uniform` [..., step_draws] is fresh in every step, uniform on [0, 1). The network's episode starts
with the task's, so that both number their steps alike. `_step.py` has what simulators share of this.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

Array: TypeAlias = Any  # from NumPy, torch or JAX


class Command(NamedTuple):
    """What one action asks of the simulator and of the network."""

    velocity_mps: Array  # [..., R, 2] float32
    send: Array  # [..., R] int32: 0 for silence, or a message class
    tag: Array  # [..., R] int32: the message's label, or -1
    cur_tag: Array  # [...] int32: the label that matters now, or -1


class Headline(NamedTuple):
    """The figure that a task is judged by: a multiple of one reward term, averaged over robots and steps."""

    name: str
    unit: str
    higher_is_better: bool
    term: str
    scale: float

    def of(self, terms: Mapping[str, Array]) -> Array:
        """One step's value, from a simulator's terms under "reward/NAME"."""
        return self.scale * terms[f"reward/{self.term}"]


class DelayRange(NamedTuple):
    """The (low, high) of each field of `DelayConfig`."""

    median_ms: tuple[float, float]
    log_sigma: tuple[float, float]
    loss: tuple[float, float]


class Scene(NamedTuple):
    """What to draw besides the robots: their goals, and N hazards."""

    goal_m: Array  # [..., R, 2]
    disc_m: Array  # [..., N, 2]
    disc_radius_m: Array  # [..., N]: 0 where there is none
    disc_known: Array  # [..., N] bool: it has been reported

    @classmethod
    def without_discs(cls, goal_m: Array) -> Self:
        return cls(goal_m, goal_m[..., :0, :], goal_m[..., :0, 0], goal_m[..., :0, 0] > 0)


class Task(Protocol):
    """The rules of one task for a fleet of R robots. Its state is a NamedTuple of arrays or further such.

    Attributes:
        summary: The task in one line.
        discount: For training, or None to leave it to the trainer.
        robot_radius_m: For drawing.
        delay_range: What level L0DR draws from, or None for that level's own ranges.
    """

    id: ClassVar[str]
    summary: ClassVar[str]
    headline: ClassVar[Headline]
    default_level: ClassVar[str]
    discount: ClassVar[float | None]
    arena_m: ClassVar[float]
    robot_radius_m: ClassVar[float]
    robot_height_m: ClassVar[float]
    gnb_position_m: ClassVar[tuple[float, float, float]]
    msg_sizes: ClassVar[tuple[int, ...]]
    control_step_ms: ClassVar[float]
    timeout_ms: ClassVar[float]
    downlink: ClassVar[bool]
    delay_range: ClassVar[DelayRange | None]
    episode_steps: ClassVar[int]
    robot_observation_size: ClassVar[int]
    robot_action_size: ClassVar[int]
    reward_terms: ClassVar[tuple[str, ...]]

    @property
    def num_robots(self) -> int:
        """R."""

    @property
    def spawn_draws(self) -> int:
        """How many uniform numbers `spawn` takes."""

    @property
    def step_draws(self) -> int:
        """How many uniform numbers `act` and `reward` take between them."""

    def spawn(self, uniform: Array) -> tuple[Any, Array]:
        """An episode's first state, and the robots' positions [..., R, 2]."""

    def act(self, state: Any, position_m: Array, action: Array, uniform: Array) -> tuple[Any, Any]:
        """Open a step: advance the world and decode `action` [..., R, robot_action_size].

        The command is a NamedTuple of `velocity_mps` [..., R, 2] and inputs of the network, by their names.
        """

    def news(self, outputs: Mapping[str, Array]) -> Any:
        """What `reward` needs of the network's outputs."""

    def reward(
        self, state: Any, start_m: Array, end_m: Array, news: Any, uniform: Array, /
    ) -> tuple[Any, Array, dict[str, Array]]:
        """Close a step: the next state, each robot's reward [..., R] and the terms that sum to it."""

    def observe(self, state: Any, position_m: Array, feats: Array) -> Array:
        """The observation [..., R, robot_observation_size], given the network's `feats` [..., R, 4]."""

    def scripted_policy(self, observation: Array) -> Array:
        """A hand-written baseline: each robot's action from its own observation."""

    def scene(self, state: Any) -> Scene:
        """What to draw of a state."""


def map_state(function: Callable[..., Array], *states: Any) -> Any:
    """A state of the results of `function` on the states' matching arrays."""
    if not isinstance(states[0], tuple):
        return function(*states)
    return type(states[0])(*(map_state(function, *parts) for parts in zip(*states, strict=True)))


def leaves(state: Any) -> list[Array]:
    """The arrays of a state, or of a tuple of states."""
    return [leaf for part in state for leaf in leaves(part)] if isinstance(state, tuple) else [state]


def check_shape(name: str, array: Array, *trailing: int) -> None:
    if tuple(array.shape[-len(trailing) :]) != trailing:
        expected = ", ".join(map(str, trailing))
        raise ValueError(f"{name} has shape {tuple(array.shape)}; expected (..., {expected})")
