"""What the other cells' transmissions in the same slot add to the noise, in each group.

Both run in the lanes that hold a grant. An interferer arrives with its mean gain, without fading.
"""

from net_core._lanes import Machine, Value, minimum, to_float, to_int, where
from net_core._model.link import Attachment

STEPS_PER_NOISE = 64  # the uplink's sums are over integers, so that their order cannot matter


def at_base_stations(k: Machine, attachment: Attachment, held: list[Value], share: Value) -> list[Value]:
    """Interference over noise at each robot's own cell. `share` is its density over that of `snr_db`."""
    cells = attachment.snrs.length
    totals = [k.var(0) for _ in held]
    for cell in k.loop(cells):
        own = attachment.cell == cell
        steps = minimum(attachment.snrs[cell] * share * float(STEPS_PER_NOISE) + 0.5, 2e9 / (cells - 1))
        leak = where(own, 0, to_int(steps))
        for total, holds in zip(totals, held, strict=True):
            total.set(k.sum(where(holds, leak, 0)), own)
    return [to_float(total) * (1 / STEPS_PER_NOISE) for total in totals]


def at_robots(k: Machine, attachment: Attachment, held: list[Value], share: Value) -> list[Value]:
    """Interference over noise at each robot. `share` is a base station's density over that of `snrs`."""
    bits = [where(holds, 1 << group, 0) for group, holds in enumerate(held)]
    pattern, totals = sum(bits[1:], bits[0]), [k.var(0.0) for _ in held]
    for cell in k.loop(attachment.snrs.length):
        own = attachment.cell == cell
        busy, leak = k.sum(where(own, pattern, 0)), where(own, 0.0, attachment.snrs[cell] * share)
        for group, total in enumerate(totals):
            total.add(where((busy & 1 << group) != 0, leak, 0.0))
    return [total.now for total in totals]
