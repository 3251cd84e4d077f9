"""Hands out PRBs robot by robot. A round is one integer maximum in each cell."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, Self

from net_core._lanes import Machine, Num, Scope, Value, Var, minimum, to_int, where
from net_core._model.levels.ranking import shuffled

MAX_METRIC = 1023
_PRB_MASK, _WIDENS = 511, 1 << 19


class Bid(NamedTuple):
    """A robot's claim in one word. From the top: retransmission or new block, metric, tie-break, PRBs."""

    word: Value

    @classmethod
    def of(cls, is_retry: Value | bool, metric: Num, tie: Value, prbs: Value) -> Self:
        urgency = 1 << 29 if is_retry is False else where(is_retry, 1 << 30, 1 << 29)
        return cls(where(prbs > 0, (tie * 512 + prbs) + metric * 2**19 + urgency, 0))

    @property
    def is_retry(self) -> Value:
        return self.word >= 1 << 30

    @property
    def widens(self) -> Value:
        """Whether its robot has a grant already, where `Rounds.grant` was told. The metric's last bit."""
        return (self.word & _WIDENS) != 0

    @property
    def prbs(self) -> Value:
        return self.word & _PRB_MASK


class Rounds:
    """The rounds of one slot. In a site, each robot holds its own cell's copy of what a cell shares.

    Args:
        draw: Random bits of this slot, which shuffle the ties.
        cell: Each robot's, if there are several `cells`.
    """

    def __init__(self, k: Machine, draw: Value, cell: Value | None, cells: int) -> None:
        self._k, self._cell, self._cells = k, cell, cells
        self._scope = Scope.ENV if cell is None else Scope.ROBOT
        self._tie = shuffled(k.visible_index, draw)

    def _in_cell(self, reduction: Callable[[Value], Value], x: Value) -> Value:
        if self._cell is None:
            return reduction(x)
        members = [self._cell == cell for cell in range(self._cells)]
        totals = [(member, reduction(where(member, x, 0))) for member in members]
        return reduce(lambda rest, pair: where(pair[0], pair[1], rest), totals, self._k.lift(0, int))

    def shared(self, first: Num) -> Var:
        """A variable of each cell."""
        return self._k.var(first, self._scope)

    def bid(self, metric: Num, prbs: Value, is_retry: Value | bool = False) -> Bid:
        return Bid.of(is_retry, metric, self._tie, prbs)

    def _run(
        self, word: Value, room: Callable[[], Num], award: Callable[[Bid], Value], top: Var | None = None
    ) -> Value:
        """Each robot's award, or 0 if the `room` runs out first. A round too many must award nothing."""
        k, bids, won = self._k, self._k.var(word), self._k.var(0)
        best = self.shared(self._in_cell(k.max, word)) if top is None else top
        for _ in k.until_idle(lambda: minimum(best, room()) > 0, None):
            wins = bids == best
            won.add(award(Bid(best.now)), wins)
            bids.set(0, wins)
            best.set(self._in_cell(k.max, bids))
        return won.now

    def grant(
        self,
        bid: Bid,
        free_prbs: Var,
        grants: Var | None = None,
        has_grant: Value | None = None,
        is_small: bool = False,
    ) -> Value:
        """The best bid gets its PRBs, or those that are left. A retransmission gets all or none.

        Args:
            grants: What the control channel still carries. A bid takes one, unless its robot `has_grant`.
            is_small: Whether all bids often fit, so that it pays to try them at once.
        """
        k, left = self._k, self.shared(_PRB_MASK) if grants is None else grants
        if has_grant is not None:
            bid = Bid(where(has_grant & (bid.word > 0), bid.word | _WIDENS, bid.word & ~_WIDENS))

        def needed(bid: Bid) -> Num:
            return 1 if has_grant is None else to_int(~bid.widens)

        def fits(prbs: Value, count: Num) -> Value:
            return (prbs > 0) & (prbs <= free_prbs) & (left >= count)

        def spend(prbs: Value, count: Num, only: Value | bool = True) -> None:
            free_prbs.add(-prbs, only)
            left.add(-count, only)

        top = self.shared(self._in_cell(k.max, bid.word))
        if is_small:
            both = self._in_cell(k.sum, where(bid.word > 0, bid.prbs + needed(bid) * _WIDENS, 0))
            all_fit = fits(both & (_WIDENS - 1), both >> 19)
            spend(both & (_WIDENS - 1), both >> 19, all_fit)
            top.set(0, all_fit)
        # While bids fit whole, it is enough to know how far down they have come.
        for _ in k.loop_while(lambda _: fits(Bid(top).prbs, needed(Bid(top))), None):
            spend(Bid(top).prbs, needed(Bid(top)))
            top.set(self._in_cell(k.max, where(bid.word < top, bid.word, 0)))

        def award(best: Bid) -> Value:
            refused = (best.is_retry & (best.prbs > free_prbs)) | (left < needed(best))
            prbs = where(refused, 0, minimum(best.prbs, free_prbs))
            spend(prbs, needed(best), prbs > 0)
            return prbs

        def room() -> Value:
            return minimum(free_prbs, left) if has_grant is None else free_prbs

        is_served = bid.word > top
        return where(is_served, bid.prbs, 0) + self._run(where(is_served, 0, bid.word), room, award, top)

    def share(self, wanted_prbs: Value, free_prbs: Var, rbg_prb: Value) -> Value:
        """Equal shares. The smallest wishes go first, so that what they leave goes to the rest."""
        sharers = self.shared(self._in_cell(self._k.sum, to_int(wanted_prbs > 0)))

        def award(top: Bid) -> Value:
            one_each = where(sharers > 0, sharers * rbg_prb, 1)
            prbs = minimum(minimum(top.prbs, free_prbs), (free_prbs + one_each - 1) // one_each * rbg_prb)
            free_prbs.add(-prbs)
            sharers.add(-1)
            return prbs

        return self._run(self.bid(_PRB_MASK - wanted_prbs, wanted_prbs).word, lambda: free_prbs, award)

    def lay_out(self, prbs: Value) -> Value:
        """Where each grant starts, with a cell's grants side by side in a random order."""
        next_prb = self.shared(0)

        def award(top: Bid) -> Value:
            next_prb.add(top.prbs)
            return where(top.prbs > 0, next_prb - top.prbs, 0)

        return self._run(self.bid(0, prbs).word, lambda: 1, award)
