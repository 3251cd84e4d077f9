"""Who gets which PRBs in a slot: configured grants, then in each class retransmissions, then new blocks."""

from functools import reduce
from operator import or_
from typing import NamedTuple

from net_core._lanes import Value, Var, clip, maximum, minimum, to_bits, to_float, to_int, where
from net_core._lanes.maths import reciprocal
from net_core._model.direction import Direction
from net_core._model.levels.nr.adaptation import Adaptation
from net_core._model.levels.nr.frame import Frame, Slot
from net_core._model.levels.nr.rounds import MAX_METRIC, Rounds
from net_core._model.traffic.multiplex import total


class Wants(NamedTuple):
    """What each robot could send in a slot.

    Attributes:
        retry_prbs, retry_waited: Of the retransmission that is due, or 0, and for how many slots it has been.
        retry_class: The most urgent class that waits for a retransmission. None if there is only one.
        demands_bytes: What the scheduler believes that a new block could carry of each class.
        configured_bytes: What its configured grant is sized for, if it has one in this slot. None for never.
    """

    retry_prbs: Value
    retry_waited: Value
    retry_class: Value | None
    demands_bytes: list[Value]
    configured_bytes: Value | None

    def one_block(self, has_process: Value) -> "Wants":
        """A retransmission excludes a new block, but gives way to one of more urgent classes alone."""
        is_due, urgency = self.retry_prbs > 0, self.retry_class
        if urgency is None:
            return self._replace(demands_bytes=[where(has_process & ~is_due, self.demands_bytes[0], 0)])
        demands = [where(is_due & (urgency <= n), 0, x) for n, x in enumerate(self.demands_bytes)]
        first = urgency
        for n in reversed(range(len(demands) - 1)):
            first = where(demands[n] > 0, n, first)
        return self._replace(  # without a process for them, it takes on their urgency
            retry_prbs=where(has_process & (first < urgency), 0, self.retry_prbs),
            retry_class=first,
            demands_bytes=[where(has_process, x, 0) for x in demands],
        )

    @property
    def any(self) -> Value:
        wishes = self.retry_prbs, *self.demands_bytes, self.configured_bytes
        return reduce(or_, [wish for wish in wishes if wish is not None]) != 0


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
        self._has_urgent, owner = direction.streams[0].priority == 0, config.mac.configured_grant_stream
        self._owner_is_urgent = owner is None or config.stream(owner).priority == 0
        self._most_grants = k.number(config.mac.max_grants_per_slot)
        self._rbg_prb = k.number(config.carrier.rbg_prb or 1) if config.mac.slot_sharing == "equal" else None

    def allocate(self, slot: Slot, rounds: Rounds, wants: Wants) -> Value:
        """Each robot's PRBs. Every class is served in all robots before the next is in any."""
        k, is_retry = self._k, wants.retry_prbs > 0
        free_prbs, grants = rounds.shared(self._frame.usable_prbs), rounds.shared(self._most_grants)
        retry_prbs = minimum(wants.retry_prbs, self._frame.usable_prbs)
        is_urgent = self._has_urgent and wants.demands_bytes[0] > 0

        reserved_prbs: Value | int = 0
        if wants.configured_bytes is not None:
            is_robust = self._has_urgent and (wants.configured_bytes > 0) & self._owner_is_urgent
            own_prbs = self._adaptation.fit(slot, wants.configured_bytes, is_robust)[0]
            reserved_prbs = self._reserve(rounds, wants.configured_bytes > 0, own_prbs, retry_prbs, free_prbs)
            # No later slot need have more room, so one that has waited makes do with what these leave.
            room_prbs = where(wants.retry_waited > 0, reserved_prbs + free_prbs, retry_prbs)
            retry_prbs = minimum(retry_prbs, room_prbs)

        prbs = k.var(reserved_prbs)
        for n, demand_bytes in enumerate(wants.demands_bytes):
            has_turn = is_retry if wants.retry_class is None else is_retry & (wants.retry_class == n)
            busy = (has_turn | (demand_bytes > 0)) & (free_prbs > 0)
            for _ in (None,) if wants.retry_class is None else k.unless_idle(busy):
                covered_bytes = total(wants.demands_bytes[: n + 1])
                needed_prbs, bytes_per_prb = self._adaptation.fit(slot, covered_bytes, is_urgent)
                again_prbs = retry_prbs
                if n > 0:  # likewise with what the more urgent leave, and with less the longer it waits
                    room_prbs = prbs + free_prbs
                    is_enough = room_prbs * (minimum(wants.retry_waited, 511) + 1) >= retry_prbs
                    again_prbs = where(is_enough, minimum(retry_prbs, room_prbs), retry_prbs)
                wanted_prbs = where(has_turn, again_prbs, where(demand_bytes > 0, needed_prbs, 0))
                if n > 0 or wants.configured_bytes is not None:
                    wanted_prbs = maximum(wanted_prbs - prbs, 0)
                metric = where(is_retry, wants.retry_waited, self._policy.metric(bytes_per_prb))  # type: ignore[attr-defined]
                metric, has_grant = clip(metric, 0, MAX_METRIC), prbs > reserved_prbs if n > 0 else None

                # With equal sharing, the metric picks who is served, with the least that is of use.
                first_prbs = wanted_prbs
                if self._rbg_prb is not None:
                    least_prbs = minimum(
                        self._adaptation.fit(slot, k.lift(1, int), is_urgent)[0], wanted_prbs
                    )
                    first_prbs = where(is_retry, wanted_prbs, least_prbs)
                bid, is_small = rounds.bid(metric, first_prbs, is_retry), n < len(wants.demands_bytes) - 1
                won_prbs = rounds.grant(bid, free_prbs, grants, has_grant, is_small)
                if self._rbg_prb is not None:
                    won_prbs += rounds.share(
                        where(won_prbs > 0, wanted_prbs - won_prbs, 0), free_prbs, self._rbg_prb
                    )
                prbs.add(won_prbs)
        return prbs.now

    def _reserve(
        self, rounds: Rounds, is_due: Value, own_prbs: Value, retry_prbs: Value, free_prbs: Var
    ) -> Value:
        """Configured grants come first, whole, and need no control channel.

        One also carries a retransmission. If that is wider than the grant, it comes after the others' grants.
        """
        own_prbs = minimum(own_prbs, self._frame.usable_prbs)
        prbs = where(retry_prbs > 0, retry_prbs, own_prbs)
        metric = MAX_METRIC - maximum(prbs - own_prbs, 0)
        return rounds.grant(rounds.bid(metric, where(is_due, prbs, 0), is_due), free_prbs)
