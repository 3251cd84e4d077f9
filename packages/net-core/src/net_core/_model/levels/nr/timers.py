"""Times that outlive a step. They count microseconds from the reset and wrap, so only differences matter."""

from itertools import pairwise

from net_core._lanes import Machine, Num, Value, where
from net_core._model.clock import Cycle


def reached(now_us: Value, due_us: Value) -> Value:
    return now_us - due_us >= 0


class Periodic:
    """Falls due in the first slot at or after each multiple of its period."""

    def __init__(
        self, k: Machine, name: str, period_us: int, cycle: Cycle, first_us: Num = 0, buffer: str = "env"
    ) -> None:
        starts_us = [*cycle.starts_us, cycle.starts_us[0] + cycle.period_us]
        self._period_us = period_us
        self._always = period_us <= min(later - start for start, later in pairwise(starts_us))
        if not self._always:
            self._due_us = k.field(f"{name}_due_us", first_us, buffer)

    def tick(self, now_us: Value) -> Value | bool:
        if self._always:
            return True
        due, late_us = reached(now_us, self._due_us), now_us - self._due_us
        self._due_us.set(now_us - where(due, late_us, 0) % self._period_us + self._period_us, due)
        return due
