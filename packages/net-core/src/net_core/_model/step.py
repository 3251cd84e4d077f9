"""One control step, as the stages of a level find it."""

from dataclasses import dataclass
from typing import Any

from net_core._config.config import NRConfig
from net_core._lanes import Machine, Value
from net_core._lanes.draws import Key
from net_core._model.clock import Clock
from net_core._model.parameters import Parameters
from net_core._model.ports import Ports


@dataclass(frozen=True)
class Step:
    """What holds for all directions.

    Attributes:
        episode_key: The stream of this episode, which is the same in each of its steps.
        healthy: False for a robot that sits the step out.
        edge: The `Edge` of a config that has one. Its module lies above this one.
    """

    k: Machine
    config: NRConfig
    ports: Ports
    clock: Clock
    parameters: Parameters
    episode_key: Key
    healthy: Value
    edge: Any = None

    @property
    def directions(self) -> tuple[str, ...]:
        return ("uplink", "downlink") if self.config.downlink else ("uplink",)
