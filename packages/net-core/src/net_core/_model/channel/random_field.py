"""A random field over the floor, so that a place always gives the same value and near places similar ones."""

import math

from net_core._lanes import Machine, Value
from net_core._lanes.draws import Key
from net_core._lanes.maths import cosine, exp2

WAVES = 32
# The spectrum of a correlation exp(-d) in a plane has the radial distribution 1 - 1 / √(1 + k²). These are
# its quantiles, in turns, with headings a golden angle apart.
_PER_UNIT = [math.sqrt((WAVES / (wave + 0.5)) ** 2 - 1) / math.tau for wave in range(WAVES)]
_HEADINGS = [wave * math.pi * (3 - math.sqrt(5)) for wave in range(WAVES)]
_ALONG = {
    name: [round(per_unit * part(heading), 6) for per_unit, heading in zip(_PER_UNIT, _HEADINGS, strict=True)]
    for name, part in (("x", math.cos), ("y", math.sin))
}


def normal_field(k: Machine, key: Key, x: Value, y: Value) -> Value:
    """Nearly standard normal, with a correlation of exp(-distance). `key` turns and shifts its waves."""
    turn = key.uniform(WAVES)
    cos, sin = cosine(turn), cosine(turn + 0.75)
    x, y = x * cos - y * sin, x * sin + y * cos
    along_x, along_y = (k.shared_table(f"waves_{name}", parts, float) for name, parts in _ALONG.items())
    total = k.var(0.0)
    for wave in k.loop(WAVES):
        total.add(cosine(x * along_x[wave] + y * along_y[wave] + key.uniform(wave)))
    return total * math.sqrt(2 / WAVES)


def uniform_field(k: Machine, key: Key, x: Value, y: Value) -> Value:
    """The normal field's quantile, by a logistic form of the distribution function, within 2e-4."""
    normal = normal_field(k, key, x, y)
    return 1.0 / (exp2(normal * (normal * normal * 0.070566 + 1.5976) * -math.log2(math.e)) + 1.0)
