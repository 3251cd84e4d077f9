"""The stages that a config can swap, and what the MAC needs of each."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

from net_core._lanes import Value, Var
from net_core._model.direction import Direction
from net_core._model.levels.nr.adaptation import Adaptation
from net_core._model.levels.nr.blocks import Format, SizeRule, standard_bytes
from net_core._model.levels.nr.decoding import Combine, chase_combining
from net_core._model.levels.nr.demand import BufferReports, KnownBuffer
from net_core._model.levels.nr.frame import Frame, Slot
from net_core._model.levels.nr.rlc import Payload, Rlc
from net_core._model.levels.nr.rounds import Rounds
from net_core._model.levels.nr.scheduler import Scheduler, Wants
from net_core._model.traffic.ages import Ending
from net_core._model.traffic.stream import Stream


class RlcStage(Protocol):
    backlog_bytes: Var

    def open(self) -> None: ...
    def resend_bytes(self, slot: Slot) -> Value | int: ...
    def attend(self, slot: Slot) -> Value: ...
    def take(self, slot: Slot, room_bytes: Value) -> Payload: ...
    def give_up(self, slot: Slot, payload: Payload) -> None: ...
    def whole(self, decoded: Value) -> Value: ...
    def discard_us(self, whole: Value | None) -> Value | None: ...
    def discards(self, slot: Slot, whole: Value) -> Iterator[Value]: ...
    def settle(self, whole: Value, ending: Ending) -> None: ...


class DemandStage(Protocol):
    asks: bool

    def demand_bytes(self, slot: Slot, backlog_bytes: Value) -> Value: ...
    def granted(self, room_bytes: Value) -> None: ...
    def report(self, slot: Slot, backlog_bytes: Value, heard: Value) -> None: ...
    def limit(self, backlog_bytes: Value) -> None: ...
    def restart(self) -> None: ...


class AdaptationStage(Protocol):
    def begin(self, slot: Slot) -> None: ...
    def read_reports(self, needed: Value) -> None: ...
    def format(self, slot: Slot, prbs: Value, is_urgent: Value | bool) -> Format: ...
    def learn(
        self, format: Format, prbs: Value, is_retry: Value, decoded: Value, is_urgent: Value | bool
    ) -> None: ...
    def restart(self) -> None: ...


class SchedulerStage(Protocol):
    def begin(self) -> None: ...
    def allocate(self, slot: Slot, rounds: Rounds, wants: Wants) -> Value: ...
    def served(self, size_bytes: Value) -> None: ...


class Stages(NamedTuple):
    """Each callable builds its stage. A scheduler takes the adaptation that it is paired with.

    Attributes:
        even_power: Whether the sender spreads its power over the carrier, and not over each grant.
        block_header_bytes: None takes the setting.
    """

    demand: Callable[[Direction, Frame], DemandStage]
    even_power: bool
    rlc: Callable[[Direction, Stream, Frame], RlcStage] = Rlc
    adaptation: Callable[..., AdaptationStage] = Adaptation
    scheduler: Callable[[Direction, Frame, Any], SchedulerStage] = Scheduler
    combining: Callable[[Direction, Frame], Combine] = chase_combining
    block_bytes: SizeRule = standard_bytes
    block_header_bytes: int | None = None


STANDARD = {
    "uplink": Stages(BufferReports, even_power=False),
    "downlink": Stages(KnownBuffer, even_power=True),
}
