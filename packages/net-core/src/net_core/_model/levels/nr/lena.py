"""Where the uplink of ns-3 5G-LENA v5.1 differs from a sound cell, for `presets.lena()`."""

from net_core._lanes import Value, maximum, minimum, to_float, to_int, where
from net_core._model.clock import Slot
from net_core._model.direction import Direction
from net_core._model.levels.nr.grants import Grants
from net_core._model.levels.nr.harq import Block, later
from net_core._model.levels.nr.mac import Grant, Mac
from net_core._model.levels.nr.plan import Plan
from net_core._model.levels.nr.timers import reached
from net_core._model.levels.ranking import best

STRANDED_BYTES = 16  # 5 to 17 in the simulator
RLC_TIMER_US = 10_000
ESTIMATE_HEADER_BYTES = 5  # the scheduler's allowance on top of a report


class LenaGrants(Grants):
    """A report overwrites the estimate, although grants have gone out since: some bytes get two."""

    def __init__(self, direction: Direction, plan: Plan) -> None:
        super().__init__(direction, plan)
        self.was_empty = direction.k.field("was_empty", 1, "half")

    def wants_to_ask(self, backlog_bytes: Value) -> Value:
        """Data in an empty buffer raises a request, also while surplus grants are coming."""
        filled = (self.was_empty != 0) & (backlog_bytes > 0)
        self.was_empty.set(to_int(backlog_bytes == 0))
        return filled | super().wants_to_ask(backlog_bytes)

    def granted(self, payload_bytes: Value) -> None:
        block_bytes = where(payload_bytes > 0, payload_bytes + self.mac.block_header_bytes, 0)
        self.estimate_bytes.set(maximum(self.estimate_bytes - block_bytes, 0))

    def rounded_up(self, backlog_bytes: Value) -> Value:
        return where(backlog_bytes > 0, super().rounded_up(backlog_bytes) + ESTIMATE_HEADER_BYTES, 0)


class LenaMac(Mac):
    grants_class = LenaGrants

    def __init__(self, direction: Direction) -> None:
        super().__init__(direction)
        k = self.k
        self.mcs = k.field("mcs", 0, "half")
        self.stranded_bytes, self.timer_us = k.field("stranded_bytes", 0, "half"), k.field("rlc_timer_us")
        self.expired_offset, self.stale_offset = k.field("expired_offset"), k.field("stale_offset")

    # Expired bytes are still transmitted, and while they wait, new messages are refused.

    def admit(self, size_bytes: Value) -> None:
        welcome = self.queue.sent - self.stale_offset >= 0
        accepted = self.queue.admit(self.direction.offer._replace(size_bytes=size_bytes), welcome)
        self.stranded_bytes.set(STRANDED_BYTES, accepted)

    def expire(self, expired: Value, now_us: Value) -> None:
        # A message that has just expired is exactly as old as the timeout. Only the next step finds it older.
        self.stale_offset.set(self.expired_offset)
        self.expired_offset.set(later(self.expired_offset, self.queue.floor))

    def give_up(self, block: Block, now_us: Value) -> None:
        for _ in self.k.when(block.end - self.expired_offset > 0):
            super().give_up(block._replace(start=later(block.start, self.expired_offset)), now_us)

    # The MAC does not count the buffer's last bytes, until a timer or the next message exposes them.

    def backlog_bytes(self, now_us: Value) -> Value:
        return maximum(self.queue.unsent_bytes - self.stranded_bytes, 0)

    def room_bytes(self, payload_bytes: Value, now_us: Value) -> Value:
        room_bytes = minimum(payload_bytes, self.backlog_bytes(now_us))
        self.timer_us.set(now_us + (self.plan.slot_us + RLC_TIMER_US), room_bytes > 0)
        return room_bytes

    def slot(self, slot: Slot, now_us: Value) -> None:
        seems_empty = self.queue.unsent_bytes == self.stranded_bytes
        self.stranded_bytes.set(0, seems_empty & reached(now_us, self.timer_us))
        super().slot(slot, now_us)

    def schedule(
        self, slot: Slot, first_shape: Value, demand_bytes: Value, retry_groups: Value, urgency: Value
    ) -> Grant:
        """The oldest retransmission takes the slot alone. Else each award updates the winner's average."""
        k, plan, weight = self.k, self.plan, 1 / self.mac.average_slots
        retries, cell_retries = best(k, urgency, retry_groups > 0), k.any(retry_groups > 0)
        rate = to_float(self.block_table("block_bytes", int, first_shape + 2, self.mcs))
        average, groups, size_bytes = self.history.now, k.lift(0, int), k.lift(0, int)
        for _ in range(plan.groups):
            won = best(k, rate / average, ~cell_retries & (size_bytes < demand_bytes))
            groups += to_int(won)
            size_bytes = where(
                won, self.block_table("block_bytes", int, first_shape + groups * 2, self.mcs), size_bytes
            )
            average = where(won, self.history * (1 - weight) + to_float(size_bytes) * weight, average)
        groups = where(retries, retry_groups, groups)
        return Grant([groups > group for group in range(plan.groups)], groups)

    def remember(self, granted_bytes: Value, wanted: Value) -> None:
        """Idle robots keep their average."""
        for _ in self.k.when(wanted):
            super().remember(granted_bytes, wanted)

    # The MCS follows from the previous transmission's width.

    def adapt(self, grant: Grant, shape: Value) -> Value:
        return self.mcs.now

    def learn(self, block: Block, shape: Value, decoded: Value) -> None:
        self.mcs.set(self.best_mcs(shape, self.direction.snr_db + self.power.share_db(shape)))

    def combine(self, block: Block, sinr: Value, shape: Value) -> tuple[Value, Value]:
        """Incremental redundancy lowers the equivalent MCS, but never out of its modulation."""
        table, count = self.plan.mcs, len(self.plan.mcs)

        def equivalent(index: int, tries: int) -> int:
            family = [n for n in range(count) if table[n].bits_per_symbol == table[index].bits_per_symbol]
            return max(
                (n for n in family if table[n].code_rate <= table[index].code_rate / tries), default=family[0]
            )

        rows = [equivalent(n, tries + 1) for tries in range(self.mac.max_transmissions) for n in range(count)]
        return sinr, self.k.table("equivalent_mcs", rows, int)[block.tries * count + block.mcs]
