"""What a simulator may ask of a task.

A task is pure code over the array API. It holds no state, draws no random numbers and never reads an
array's value on the host. Its arrays share any leading batch axes, written `...`. One control step is

    state, command = task.act(state, position_m, action, uniform)
    end_m = <move at command.velocity_mps>
    feats, tag_delivered = <step the network with end_m and the command's messages>
    state, reward, terms = task.reward(state, position_m, end_m, tag_delivered, uniform)
    observation = task.observe(state, end_m, feats)

where `uniform` [..., step_draws] is fresh in every step, uniform on [0, 1).
"""

from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

Array: TypeAlias = Any  # from NumPy, torch or JAX


class Command(NamedTuple):
    """What one action asks of the simulator and of the network."""

    velocity_mps: Array  # [..., R, 2] float32
    send: Array  # [..., R] int32: 0 for silence, or a message class
    tag: Array  # [..., R] int32: the message's label, or -1
    cur_tag: Array  # [...] int32: the label that matters now, or -1


class Task(Protocol):
    """The rules of one task for a fleet of R robots. Its state is a NamedTuple of arrays."""

    id: ClassVar[str]
    arena_m: ClassVar[float]
    robot_height_m: ClassVar[float]
    gnb_position_m: ClassVar[tuple[float, float, float]]
    msg_sizes: ClassVar[tuple[int, ...]]
    control_step_ms: ClassVar[float]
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

    def act(self, state: Any, position_m: Array, action: Array, uniform: Array) -> tuple[Any, Command]:
        """Open a step: advance the world and decode `action` [..., R, robot_action_size]."""

    def reward(
        self, state: Any, start_m: Array, end_m: Array, tag_delivered: Array, uniform: Array
    ) -> tuple[Any, Array, dict[str, Array]]:
        """Close a step: the next state, each robot's reward [..., R] and the terms that sum to it."""

    def observe(self, state: Any, position_m: Array, feats: Array) -> Array:
        """The observation [..., R, robot_observation_size], given the network's `feats` [..., R, 4]."""

    def scripted_policy(self, observation: Array) -> Array:
        """A hand-written baseline: each robot's action from its own observation."""
