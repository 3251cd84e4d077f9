"""What to simulate, in terms that no simulator owns."""

from dataclasses import dataclass
from functools import cached_property

from fleet_envs.tasks._network import network_config, task_level, traffic_prefixes
from fleet_envs.tasks._protocol import Task
from fleet_envs.tasks._registry import make_task
from net_core import NRConfig, make_engine


@dataclass(frozen=True, kw_only=True)
class Setup:
    """A task in a simulator, with its network.

    Attributes:
        config: None for the task's own settings.
        server: The address of a server of the protocol that is the network, for the kinematic simulator.
        impl: MJX's implementation.
        episodes: The episodes in an evaluation.
        send: In an evaluation, every robot's last action, whatever the policy says.
        seed: Decides the evaluation's starts and channels, and everything in training.
    """

    task_id: str = "Hazard-v0"
    robots: int = 16
    level: str = "L2-legacy"
    config: NRConfig | None = None
    backend: str = "auto"
    server: str | None = None
    sim: str = "mjx"
    impl: str = "jax"
    episodes: int = 16
    send: float | None = None
    seed: int = 0

    @cached_property
    def task(self) -> Task:
        return make_task(self.task_id, self.robots)

    @property
    def network_level(self) -> str:
        return task_level(self.task, self.level)

    @property
    def network(self) -> NRConfig:
        return network_config(self.task, self.level, self.config)

    @property
    def prefixes(self) -> dict[str, str]:
        """Each direction and stream to report on, with the start of its outputs' names."""
        return {} if self.network_level == "off" else traffic_prefixes(self.task, self.network)

    @property
    def revision(self) -> int:
        """Of the level's model, as it is installed."""
        return make_engine(self.network_level, 1, 1, "cpu", self.network, "reference").revision
