"""What each robot's traffic, and each cell's, has cost in this episode."""

from net_core._config.nr import SLOT_SYMBOLS
from net_core._lanes import Scope, Value, to_float, where
from net_core._lanes.maths import from_db
from net_core._model.channel.budget import REFERENCE_PRB
from net_core._model.counters import accumulate, kahan
from net_core._model.direction import Direction
from net_core._model.levels.nr.connection import Connection
from net_core._model.levels.nr.frame import Frame, Slot
from net_core._model.ports import PREFIXES


class Usage:
    """Airtime is a grant's duration times its share of the carrier. A step counts it in PRB symbols."""

    def __init__(self, direction: Direction, frame: Frame, connection: Connection) -> None:
        k = self._k = direction.k
        self._direction, self._frame, self._connection = direction, frame, connection
        self._counts = [direction.counter(name) for name in ("blocks", "block_errors", "retransmissions")]
        self._symbols = k.var(0, Scope.ENV)
        self._used, self._powered = k.scratch("used_prb_symbols", 0), k.scratch("powered_prb_symbols", 0.0)
        if connection.cells > 1:
            self._earlier_cell, self._earlier_used = k.var(-1), k.var(0)

    def begin(self, slot: Slot) -> None:
        self._symbols.add(slot.symbols)

    def block(self, slot: Slot, prbs: Value, is_retry: Value, decoded: Value) -> None:
        """`blocks` and `block_errors` count first transmissions."""
        for count, happened in zip(self._counts, (~is_retry, ~is_retry & ~decoded, is_retry), strict=True):
            count.add(1, happened)
        self._used.add(prbs * slot.symbols)
        self._powered.add(to_float(prbs * slot.symbols) * self._connection.share(prbs))

    def leave_cell(self) -> None:
        if self._connection.cells > 1:
            self._earlier_cell.set(self._connection.cell)
            self._earlier_used.set(self._used)

    def close(self) -> None:
        k, direction, pattern = self._k, self._direction, self._frame.pattern
        symbol_s = pattern.slot_us / 1e6 / SLOT_SYMBOLS
        unit_s = k.number(symbol_s / pattern.n_prb)
        power_w = from_db(
            direction.parameters["tx_power_dbm" if direction.uplink else "gnb_power_dbm"] - 30.0
        )
        energy_j = self._powered * k.number(symbol_s / REFERENCE_PRB) * power_w
        direction.count(airtime_s=to_float(self._used) * unit_s, energy_j=energy_j)
        accumulate(k, "available_s", to_float(self._symbols * self._frame.usable_prbs) * unit_s, "env")
        k.publish("available airtime", direction.name, "available_s")
        if direction.config.site is not None:
            self._count_cells(unit_s)

    def _count_cells(self, unit_s: Value) -> None:
        """A robot's counts move with it, so each cell keeps its own."""
        k, cells = self._k, self._connection.cells
        sums = [k.array(name, cells, float, "env") for name in ("cell_airtime_s", "excess.cell_airtime_s")]
        k.publish("cell counter", PREFIXES[self._direction.name] + "airtime_s", "cell_airtime_s")
        for cell in k.loop(cells):
            used: Value = self._used
            if cells > 1:
                used = where(self._connection.cell == cell, used - self._earlier_used, 0)
                used += where(self._earlier_cell == cell, self._earlier_used, 0)
            total, excess = (where(k.fresh, 0.0, array[cell]) for array in sums)
            for array, value in zip(sums, kahan(total, excess, to_float(k.sum(used)) * unit_s), strict=True):
                array.set(cell, value)
