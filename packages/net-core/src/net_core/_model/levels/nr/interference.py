"""What the other cells' transmissions in the same slot add to the noise, in each group.

Both run in the lanes that hold a grant. An interferer arrives with its mean gain, without fading.
"""

from net_core._lanes import Machine, Value, minimum, to_float, to_int, where
from net_core._model.channel.budget import Attachment

STEPS_PER_NOISE = 64  # the uplink's sums are over integers, so that their order cannot matter


def _pattern(held: list[Value]) -> Value:
    bits = [where(holds, 1 << group, 0) for group, holds in enumerate(held)]
    return sum(bits[1:], bits[0])


def _heard(
    k: Machine, pattern: Value, sender: Value, receiver: Value, cells: int, groups: int
) -> list[Value]:
    """Which of the cell `receiver`'s groups a `pattern` of the cell `sender`'s covers.

    Each cell counts its groups from another place in the carrier, so that narrow grants miss each other.
    """
    starts = [cell * groups // cells for cell in range(cells)]
    shifts = k.shared_table("group_shifts", [[(a - b) % groups for b in starts] for a in starts], int)
    shift = shifts[sender * cells + receiver]
    turned = (pattern << shift) | (pattern >> (groups - shift))
    return [(turned & 1 << group) != 0 for group in range(groups)]


def at_base_stations(k: Machine, attachment: Attachment, held: list[Value], share: Value) -> list[Value]:
    """Interference over noise at each robot's own cell. `share` is its density over that of `snr_db`."""
    cells, pattern, totals = attachment.snrs.length, _pattern(held), [k.var(0) for _ in held]
    for cell in k.loop(cells):
        own = attachment.cell == cell
        steps = minimum(attachment.snrs[cell] * share * float(STEPS_PER_NOISE) + 0.5, 2e9 / (cells - 1))
        leak, covered = (
            where(own, 0, to_int(steps)),
            _heard(k, pattern, attachment.cell, cell, cells, len(held)),
        )
        for total, covers in zip(totals, covered, strict=True):
            total.set(k.sum(where(covers, leak, 0)), own)
    return [to_float(total) * (1 / STEPS_PER_NOISE) for total in totals]


def at_robots(k: Machine, attachment: Attachment, held: list[Value], share: Value) -> list[Value]:
    """Interference over noise at each robot. `share` is a base station's density over that of `snrs`."""
    cells, pattern, totals = attachment.snrs.length, _pattern(held), [k.var(0.0) for _ in held]
    for cell in k.loop(cells):
        own = attachment.cell == cell
        busy, leak = k.sum(where(own, pattern, 0)), where(own, 0.0, attachment.snrs[cell] * share)
        for total, covers in zip(
            totals, _heard(k, busy, cell, attachment.cell, cells, len(held)), strict=True
        ):
            total.add(where(covers, leak, 0.0))
    return [total.now for total in totals]
