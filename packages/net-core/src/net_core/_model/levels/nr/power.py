"""A transmitter's power density in a grant, as a share of the density with all power in 10 PRBs."""

import math

import numpy as np

from net_core._lanes import Value, maximum, minimum
from net_core._lanes.maths import from_db
from net_core._model.channel.budget import Attachment
from net_core._model.direction import Direction
from net_core._model.levels.nr.plan import REFERENCE_PRB, Plan


class FullPower:
    """A robot puts all its power in the groups that it holds. A base station spreads its own over all."""

    def __init__(self, direction: Direction, plan: Plan) -> None:
        self.follows_grant = direction.uplink and not direction.config.compatibility
        prbs = plan.prbs if self.follows_grant else np.full_like(plan.prbs, plan.n_prb)
        self._shares = direction.k.table("power_share", REFERENCE_PRB / prbs, float)
        shares_db = [10 * math.log10(REFERENCE_PRB / count) for count in prbs]
        self._shares_db = direction.k.table("power_share_db", shares_db, float)

    def share(self, shape: Value) -> Value:
        return self._shares[shape]

    def share_db(self, shape: Value) -> Value:
        return self._shares_db[shape]

    def spread(self, groups: Value) -> Value:
        """Over how many groups all of the power would give the density of a grant this wide."""
        return groups

    def used(self, shape: Value) -> Value | None:
        """The part of the power that a grant takes, or None for all of it."""
        return None


class ControlledPower(FullPower):
    """Fractional power control caps a robot's density, so a narrow grant leaves power unused."""

    def __init__(self, direction: Direction, plan: Plan, attachment: Attachment, p0_dbm: float) -> None:
        super().__init__(direction, plan)
        target_dbm = attachment.path_loss_db * attachment.site.path_loss_compensation + p0_dbm
        width_db = 10 * math.log10(REFERENCE_PRB << direction.config.carrier.numerology)
        self._most_db = target_dbm + width_db - direction.parameters["tx_power_dbm"]
        self._most = from_db(self._most_db)
        self._fewest_groups = (REFERENCE_PRB / plan.groups_prb[0]) / self._most

    def share(self, shape: Value) -> Value:
        return minimum(super().share(shape), self._most)

    def share_db(self, shape: Value) -> Value:
        return minimum(super().share_db(shape), self._most_db)

    def spread(self, groups: Value) -> Value:
        return maximum(groups, self._fewest_groups)

    def used(self, shape: Value) -> Value | None:
        return self.share(shape) / super().share(shape)


def power_of(direction: Direction, plan: Plan) -> FullPower:
    attachment = direction.budget.attachment
    if direction.uplink and attachment is not None and attachment.site.p0_dbm is not None:
        return ControlledPower(direction, plan, attachment, attachment.site.p0_dbm)
    return FullPower(direction, plan)
