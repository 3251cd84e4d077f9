"""Path loss, line of sight and shadowing by TR 38.901, clauses 7.4.1, 7.4.2 and 7.6.3.3."""

import math
from functools import reduce

from net_core._config.channel import ChannelConfig
from net_core._lanes import Machine, Value, clip, maximum, to_float, to_int, where
from net_core._lanes.draws import Key
from net_core._lanes.maths import exp2, sqrt, to_db
from net_core._model.channel.random_field import normal_field, uniform_field
from net_core._standards.scenarios import LIGHT_MPS, SCENARIOS, Clutter, Line

OUTDOOR_HEIGHTS_M = 1.5, 22.5  # where the standard's height terms hold


def _decay(x: Value) -> Value:
    return exp2(x * -math.log2(math.e))


class Path:
    """From each robot at `point` to one base station, whose `key` decides its fields.

    Without a key nothing is drawn: the path is in sight where that is the likelier state.
    """

    def __init__(
        self, k: Machine, channel: ChannelConfig, key: Key | None, point: list[Value], gnb: list[Value]
    ) -> None:
        self.k, self.channel, self.key, self.point, self.gnb_height_m = k, channel, key, point, gnb[2]
        self.scenario = SCENARIOS[channel.model]
        x_m, y_m, z_m = (a - b for a, b in zip(point, gnb, strict=True))
        ground_m2 = x_m * x_m + y_m * y_m
        self.ground_m = sqrt(maximum(ground_m2, 1e-6))
        self.decades = to_db(maximum(ground_m2 + z_m * z_m, 1.0)) * 0.05
        self.height_m = clip(point[2], *OUTDOOR_HEIGHTS_M)

    def in_sight(self) -> Value | bool:
        if self.channel.line_of_sight is not None:
            return self.channel.line_of_sight
        if self.channel.model == "InF-HH":
            return True
        if self.key is None:
            return self._sight_probability() >= 0.5
        per_m = self.k.number(1 / (self.scenario.sight_m or self._clutter().size_m / 2))
        draw = uniform_field(self.k, self.key.fold("sight"), self.point[0] * per_m, self.point[1] * per_m)
        return draw <= self._sight_probability()

    def loss_db(self, frequency_ghz: float, in_sight: Value | bool) -> Value:
        scenario = self.scenario

        def along(line: Line) -> Value:
            return self.decades * line.per_decade_db + self.k.number(
                line.db + line.frequency_db * math.log10(frequency_ghz)
            )

        clear_db, blocked_db = along(scenario.clear), [along(line) for line in scenario.blocked]
        if scenario.breakpoint_db:  # the steeper line crosses the first at the breakpoint
            far_db = along(scenario.clear._replace(per_decade_db=40))
            far_db -= to_db(self._breakpoint_m2(frequency_ghz)) * (scenario.breakpoint_db / 10)
            clear_db = maximum(clear_db, far_db)
            blocked_db[0] -= (self.height_m - 1.5) * scenario.height_db_per_m
        return where(in_sight, clear_db, reduce(maximum, blocked_db, clear_db))

    def shadowing_db(self, in_sight: Value | bool) -> Value:
        """The two states read far-apart parts of one field, each at its own scale."""
        assert self.key is not None
        seen, scenario = self.k.lift(in_sight, bool), self.scenario
        per_m = where(seen, *(1 / distance_m for distance_m in scenario.shadowing_m))
        x, y = self.point[0] * per_m + where(seen, 0.0, 200.0), self.point[1] * per_m
        deviation_db = where(seen, *map(float, scenario.shadowing_db))
        return normal_field(self.k, self.key.fold("shadowing"), x, y) * deviation_db

    def _clutter(self) -> Clutter:
        given = self.channel.clutter_density, self.channel.clutter_size_m, self.channel.clutter_height_m
        usual = self.scenario.clutter or ()
        return Clutter(*(b if a is None else a for a, b in zip(given, usual, strict=True)))

    def _sight_probability(self) -> Value:
        model, d_m = self.channel.model, self.ground_m
        if model == "InH-open":
            return where(d_m <= 49.0, _decay((d_m - 5.0) / 70.8), _decay((d_m - 49.0) / 211.7) * 0.54)
        if model == "InH-mixed":
            return where(d_m < 6.5, _decay((d_m - 1.2) / 4.7), _decay((d_m - 6.5) / 32.6) * 0.32)
        if model in ("UMi", "UMa"):
            near = 18.0 / maximum(d_m, 18.0)
            probability = near + _decay(d_m / (36.0 if model == "UMi" else 63.0)) * (1.0 - near)
            return probability if model == "UMi" else probability * (self._rooftop_odds() + 1.0)
        clutter = self._clutter()
        blockers = d_m * self.k.number(-math.log1p(-clutter.density) / clutter.size_m)
        if model in ("InF-SH", "InF-DH"):  # only the part of the path below the clutter's top counts
            rise_m = maximum(self.gnb_height_m - self.point[2], 1e-3)
            blockers *= clip((self.k.number(float(clutter.height_m)) - self.point[2]) / rise_m, 0.0, 1.0)
        return _decay(blockers)

    def _rooftop_odds(self) -> Value:
        """The standard's C(d, h) of UMa, which is 0 up to 13 m."""
        above, hundreds = maximum((self.height_m - 13.0) * 0.1, 1e-9), self.ground_m * 0.01
        odds = above * sqrt(above) * hundreds * hundreds * hundreds * _decay(self.ground_m / 150.0) * 1.25
        return where((self.height_m > 13.0) & (self.ground_m > 18.0), odds, 0.0)

    def _breakpoint_m2(self, frequency_ghz: float) -> Value:
        """The square of the breakpoint's distance in space."""
        surroundings_m: Value | float = 1.0
        if self.channel.model == "UMa" and self.key is not None:
            # A high robot may see roofs of 12, 15, ... m in place of the street.
            key = self.key.fold("surroundings").fold(self.k.visible_index)
            choices = to_float(to_int(maximum(self.height_m - 13.5, 0.0) / 3.0) + 1)
            roof_m = to_float(to_int(key.uniform(1) * choices)) * 3.0 + 12.0
            surroundings_m = where(key.uniform(0) * (self._rooftop_odds() + 1.0) < 1.0, 1.0, roof_m)
        ground_m = maximum(self.gnb_height_m - surroundings_m, 0.5) * (self.height_m - surroundings_m)
        ground_m *= self.k.number(4e9 * frequency_ghz / LIGHT_MPS)
        rise_m = self.gnb_height_m - self.height_m
        return maximum(ground_m * ground_m + rise_m * rise_m, 1.0)
