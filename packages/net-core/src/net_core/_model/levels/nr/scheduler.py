"""Who gets which PRBs in a slot: configured grants, then retransmissions, then new blocks by a metric."""

from typing import NamedTuple

from net_core._lanes import Value, Var, clip, maximum, minimum, to_bits, to_float, to_int, where
from net_core._lanes.maths import reciprocal
from net_core._model.direction import Direction
from net_core._model.levels.nr.adaptation import Adaptation
from net_core._model.levels.nr.frame import Frame, Slot
from net_core._model.levels.nr.rounds import MAX_METRIC, Rounds


class Wants(NamedTuple):
    """What each robot could send in a slot. It sends one block at most: a retransmission excludes the rest.

    Attributes:
        retry_prbs, retry_waited: Of the retransmission that is due, or 0, and for how many slots it has been.
        demand_bytes: What the scheduler believes that a new block could carry.
        configured_bytes: What its configured grant is sized for, if it has one in this slot. None for never.
    """

    retry_prbs: Value
    retry_waited: Value
    demand_bytes: Value
    configured_bytes: Value | None

    @property
    def any(self) -> Value:
        total = self.retry_prbs | self.demand_bytes
        return (total if self.configured_bytes is None else total | self.configured_bytes) != 0


class ProportionalFair:
    """The bytes in a PRB over the mean bytes in a slot, to 2%. The state is the inverse of that mean."""

    _MOST_WEIGHT = 16.0

    def __init__(self, direction: Direction, adaptation: Adaptation) -> None:
        k, slots = direction.k, direction.config.mac.average_slots
        self._weight = k.field("fair_weight", 1.0)
        self._growth, self._share = k.number(slots / max(slots - 1, 1e-6)), k.number(1 / slots)

    def begin(self) -> None:
        self._weight.set(minimum(self._weight * self._growth, self._MOST_WEIGHT))

    def metric(self, bytes_per_prb: Value) -> Value:
        return (to_bits(bytes_per_prb * self._weight) >> 18) - (107 << 5)

    def served(self, size_bytes: Value) -> None:
        self._weight.set(self._weight * reciprocal(self._weight * to_float(size_bytes) * self._share + 1.0))


class RoundRobin:
    """The slots since the last new block."""

    def __init__(self, direction: Direction, adaptation: Adaptation) -> None:
        self._waited = direction.k.field("waited_slots", 0, "half")

    def begin(self) -> None:
        self._waited.set(minimum(self._waited + 1, MAX_METRIC))

    def metric(self, bytes_per_prb: Value) -> Value:
        return self._waited.now

    def served(self, size_bytes: Value) -> None:
        self._waited.set(0, size_bytes > 0)


class MaxCi:
    """The expected SINR, to an eighth of a dB."""

    def __init__(self, direction: Direction, adaptation: Adaptation) -> None:
        self._sinr_db = adaptation.sinr_db

    def begin(self) -> None:
        pass

    def metric(self, bytes_per_prb: Value) -> Value:
        return to_int(maximum(self._sinr_db + 30.0, 0.0) * 8.0)

    def served(self, size_bytes: Value) -> None:
        pass


_POLICIES = {"proportional_fair": ProportionalFair, "round_robin": RoundRobin, "max_ci": MaxCi}


class Scheduler:
    def __init__(self, direction: Direction, frame: Frame, adaptation: Adaptation) -> None:
        k, config = direction.k, direction.config
        self._k, self._frame, self._adaptation = k, frame, adaptation
        policy = self._policy = _POLICIES[config.mac.scheduler](direction, adaptation)
        self.begin, self.served = policy.begin, policy.served  # type: ignore[attr-defined]
        self._most_grants = k.number(config.mac.max_grants_per_slot)
        self._rbg_prb = k.number(config.carrier.rbg_prb or 1) if config.mac.slot_sharing == "equal" else None

    def allocate(self, slot: Slot, rounds: Rounds, wants: Wants) -> Value:
        """Each robot's PRBs."""
        free_prbs, is_retry = rounds.shared(self._frame.usable_prbs), wants.retry_prbs > 0
        needed_prbs, bytes_per_prb = self._adaptation.fit(slot, wants.demand_bytes)
        retry_prbs = minimum(wants.retry_prbs, self._frame.usable_prbs)

        reserved_prbs: Value | int = 0
        if wants.configured_bytes is not None:
            reserved_prbs = self._reserve(slot, rounds, wants.configured_bytes, retry_prbs, free_prbs)
            # No later slot need have more room, so one that has waited makes do with what these leave.
            room_prbs = where(wants.retry_waited > 0, reserved_prbs + free_prbs, retry_prbs)
            retry_prbs = minimum(retry_prbs, room_prbs)
        wanted_prbs = where(is_retry, retry_prbs, where(wants.demand_bytes > 0, needed_prbs, 0))
        if wants.configured_bytes is not None:
            wanted_prbs = maximum(wanted_prbs - reserved_prbs, 0)

        metric = where(is_retry, wants.retry_waited, self._policy.metric(bytes_per_prb))  # type: ignore[attr-defined]
        metric = clip(metric, 0, MAX_METRIC)
        if self._rbg_prb is None:
            return (
                rounds.grant(rounds.bid(metric, wanted_prbs, is_retry), free_prbs, self._most_grants)
                + reserved_prbs
            )

        # The metric picks who is served, with the least that is of use. Those then share the rest.
        least_prbs = minimum(self._adaptation.fit(slot, self._k.lift(1, int))[0], wanted_prbs)
        bid = rounds.bid(metric, where(is_retry, wanted_prbs, least_prbs), is_retry)
        prbs = rounds.grant(bid, free_prbs, self._most_grants)
        return (
            prbs
            + rounds.share(where(prbs > 0, wanted_prbs - prbs, 0), free_prbs, self._rbg_prb)
            + reserved_prbs
        )

    def _reserve(
        self, slot: Slot, rounds: Rounds, size_bytes: Value, retry_prbs: Value, free_prbs: Var
    ) -> Value:
        """Configured grants come first, whole, and need no control channel.

        One also carries a retransmission. If that is wider than the grant, it comes after the others' grants.
        """
        own_prbs = minimum(self._adaptation.fit(slot, size_bytes)[0], self._frame.usable_prbs)
        prbs, is_due = where(retry_prbs > 0, retry_prbs, own_prbs), size_bytes > 0
        metric = MAX_METRIC - maximum(prbs - own_prbs, 0)
        return rounds.grant(rounds.bid(metric, where(is_due, prbs, 0), is_due), free_prbs)
