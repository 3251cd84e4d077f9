"""What each robot's traffic has cost in this episode."""

from net_core._lanes import Scope, Value
from net_core._lanes.maths import from_db
from net_core._model.clock import Slot
from net_core._model.counters import accumulate
from net_core._model.direction import Direction
from net_core._model.levels.nr.plan import Plan


class Usage:
    """Airtime is a grant's duration times its share of the carrier."""

    def __init__(self, direction: Direction, plan: Plan, power_follows_grant: bool) -> None:
        k = self._k = direction.k
        self._direction, self._plan, self._full_power = direction, plan, power_follows_grant
        self._counts = {name: k.var(0) for name in ("blocks", "block_errors", "retransmissions")}
        self.airtime_s, self._powered_s = k.var(0.0), k.var(0.0)
        self._available_s = k.var(0.0, Scope.ENV)

    def slot(self, slot: Slot) -> None:
        plan = self._plan
        whole_s = [plan.airtime_s[first + 2 * plan.groups + 1] for first in plan.first_shapes]
        self._available_s.add(self._k.table("slot_airtime_s", whole_s, float)[slot.place])

    def block(self, shape: Value, is_retry: Value, decoded: Value, power_used: Value | None) -> None:
        """`blocks` and `block_errors` count first transmissions. `power_used` is a share, or None for all."""
        k, plan = self._k, self._plan
        for count, happened in zip(
            self._counts.values(), (~is_retry, ~is_retry & ~decoded, is_retry), strict=True
        ):
            count.add(1, happened)
        self.airtime_s.add(k.shared_table("airtime_s", plan.airtime_s, float)[shape])
        if self._full_power:
            duration_s = k.table("duration_s", plan.airtime_s * plan.n_prb / plan.prbs, float)[shape]
            self._powered_s.add(duration_s if power_used is None else duration_s * power_used)

    def close(self) -> None:
        power_dbm = self._direction.parameters["tx_power_dbm" if self._direction.uplink else "gnb_power_dbm"]
        energy_j = (self._powered_s if self._full_power else self.airtime_s) * from_db(power_dbm - 30.0)
        self._direction.count(**self._counts, airtime_s=self.airtime_s, energy_j=energy_j)
        accumulate(self._k, "available_s", self._available_s, "env")
        self._k.publish("available airtime", self._direction.name, "available_s")
