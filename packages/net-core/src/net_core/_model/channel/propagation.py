"""Each robot's link budget to one cell of a site."""

from typing import NamedTuple

import numpy as np

from net_core._config.radio_map import RadioMap
from net_core._config.site import SiteConfig
from net_core._lanes import Machine, Value, clip, maximum, minimum, to_float, to_int
from net_core._lanes.draws import Key
from net_core._lanes.maths import to_db
from net_core._model.channel.budget import LogDistance, Route, squared_distance
from net_core._model.channel.obstruction import obstruction_db
from net_core._model.channel.tr38901 import Path
from net_core._model.parameters import Parameters
from net_core._standards.scenarios import SCENARIOS


class Reception(NamedTuple):
    """The uplink SNR in 10 PRBs, in the step and at its end, and whether nothing is in the way."""

    snr_db: Value
    end_db: Value
    in_sight: Value


class Propagation:
    def __init__(
        self, k: Machine, frequency_ghz: float, site: SiteConfig, parameters: Parameters, episode_key: Key
    ) -> None:
        self._k, self._site, self._parameters, self._key = k, site, parameters, episode_key
        self._frequency_ghz = frequency_ghz
        self.budget_db = parameters["tx_power_dbm"] - parameters["noise_dbm"]
        if site.channel.model == "log-distance" and site.channel.radio_map is None:
            self._log_distance = LogDistance(k, parameters, episode_key)

    def to(self, cell: Value, route: Route, alone: bool = False) -> Reception:
        """Scenarios, maps and obstacles are read at the route's end. No other robot blocks one `alone`."""
        k, channel, point = self._k, self._site.channel, route.end_m
        gnb = [self._parameters.element("gnb_positions_m", cell * 3 + axis) for axis in range(3)]
        in_sight: Value | bool = bool(channel.line_of_sight)
        end_db = None
        if channel.radio_map is not None:
            snr_db = self.budget_db + _interpolate(k, channel.radio_map, cell, point)
        elif channel.model in SCENARIOS:
            path = Path(k, channel, self._key.fold("cell").fold(cell), point, gnb)
            in_sight = path.in_sight()
            snr_db = self.budget_db - path.loss_db(self._frequency_ghz, in_sight)
            if channel.shadowing:
                snr_db -= path.shadowing_db(in_sight)
        else:
            snr_db = self._log_distance.snr_db(route, gnb, cell)
            if len(self._site.gnb_positions_m) > 1 and not alone:
                end_db = self._log_distance.snr_db(route, gnb, cell, points=(1.0,))
        end_db = snr_db if end_db is None else end_db
        if channel.obstacles or channel.robot_loss_db:
            loss_db = obstruction_db(k, channel, point, gnb, alone)
            snr_db, end_db, in_sight = snr_db - loss_db, end_db - loss_db, (loss_db <= 0.0) & in_sight
        return Reception(snr_db, end_db, k.lift(in_sight, bool))


def between_db(
    k: Machine,
    site: SiteConfig | None,
    frequency_ghz: float,
    law: list[Value],
    a_m: list[Value],
    b_m: list[Value],
) -> Value:
    """The loss between any two places: a scenario's mean with the likelier sight, and the boxes on the way.

    Without a scenario it follows `law`: the loss at 1 m, and the exponent.
    """
    if site is not None and site.channel.model in SCENARIOS:
        path = Path(k, site.channel, None, a_m, b_m)
        loss_db = path.loss_db(frequency_ghz, path.in_sight())
    else:
        loss_db = law[0] + to_db(maximum(squared_distance(a_m, b_m), 1.0)) * (law[1] * 0.5)
    if site is not None and site.channel.obstacles:
        loss_db += obstruction_db(k, site.channel, a_m, b_m, alone=True)
    return loss_db


def _interpolate(k: Machine, radio_map: RadioMap, cell: Value, point: list[Value]) -> Value:
    gains_db = k.table("radio_map", radio_map.gain_db, float, resizable=True)
    rows, columns = map(k.number, radio_map.gain_db.shape[1:])

    def locate(axis: int, samples: Value) -> tuple[Value, Value]:
        spacing_m = k.number(float(np.take(radio_map.spacing_m, axis)))
        place = clip(
            (point[axis] - k.number(radio_map.origin_m[axis])) / spacing_m, 0.0, to_float(samples - 1)
        )
        index = minimum(to_int(place), samples - 2)
        return index, place - to_float(index)

    (column, right), (row, up) = locate(0, columns), locate(1, rows)
    corner = (cell * rows + row) * columns + column
    low_db, high_db = (
        gains_db[first] * (1.0 - right) + gains_db[first + 1] * right for first in (corner, corner + columns)
    )
    return low_db * (1.0 - up) + high_db * up
