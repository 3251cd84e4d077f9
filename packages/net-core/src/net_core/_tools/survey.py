"""What a robot would receive from every cell, at any number of places, by the engine's own propagation."""

from typing import Any, NamedTuple

import numpy as np
import torch

from net_core._config.checks import check_items, check_number
from net_core._config.config import NRConfig
from net_core._config.parameters import MAX_COORDINATE_M
from net_core._config.site import SiteConfig
from net_core._lanes import Machine
from net_core._lanes.backends.reference import ReferenceKernel
from net_core._lanes.memory import Buffer
from net_core._lanes.trace import trace
from net_core._model.channel.budget import Route, budget_parameters, read_pose
from net_core._model.channel.propagation import Propagation
from net_core._model.clock import start_episode
from net_core._model.levels.wifi import WIFI
from net_core._model.parameters import Parameter, Parameters
from net_core._runtime.schema import first_env_row, seed_words

Area = tuple[float, float, float, float]  # x0, x1, y0, y1


class Survey(NamedTuple):
    """SNRs are with all power in 10 PRBs, or in Wi-Fi over the whole channel."""

    snr_db: np.ndarray  # [E, N, C], of the uplink
    dl_snr_db: np.ndarray  # [E, N, C]
    in_sight: np.ndarray  # [E, N, C]
    gnb_positions_m: np.ndarray  # [E, C, 3]
    noise_dbm: np.ndarray  # [E]


def survey(config: NRConfig, points_m: np.ndarray, seed: int = 0, wifi: bool = False) -> Survey:
    """At `points_m` [E, N, 3], in the first episode of environments 0 to E - 1, and without other robots."""
    site = config.site or SiteConfig(gnb_positions_m=(config.radio.gnb_position_m,))
    cells, (num_envs, count, _) = len(site.gnb_positions_m), points_m.shape
    budget = [x for x in WIFI.parameters(config) if not x.shape] if wifi else budget_parameters(config)
    radio, power = (config.wifi, "ap_power_dbm") if wifi else (config.carrier, "gnb_power_dbm")
    declared = [*budget, Parameter.of(site, "gnb_positions_m", shape=(cells, 3))]

    def model(k: Machine) -> None:
        with k.holding():
            key = start_episode(k)
        parameters, pose_m = Parameters(k, key, declared), read_pose(k)
        propagation = Propagation(k, radio.frequency_ghz, site, parameters, key)
        stronger_db = parameters[power] - parameters["tx_power_dbm"]
        for cell in k.loop(cells):
            snr_db, _, in_sight = propagation.to(cell, Route(pose_m, [k.lift(0.0, float)] * 3), alone=True)
            for name, value in zip(Survey._fields, (snr_db, snr_db + stronger_db, in_sight), strict=False):
                k.output(name).set(cell, value)
        for index in range(3 * cells):
            k.output("gnb_positions_m").set(index, parameters.element("gnb_positions_m", index))
        k.output("noise_dbm").set(0, parameters["noise_dbm"])

    dtypes = {"snr_db": "float32", "dl_snr_db": "float32", "in_sight": "bool"}
    ports = {name: Buffer(name, dtype, "rows", cells) for name, dtype in dtypes.items()}
    ports["gnb_positions_m"] = Buffer("gnb_positions_m", "float32", "env", 3 * cells)
    ports["noise_dbm"] = Buffer("noise_dbm", "float32", "env", 1)
    inputs = {"poses": Buffer("poses", "float32", "rows", 3), "reset": Buffer("reset", "bool", "env", 1)}
    program = trace(model, inputs, ports)

    ranges = {name: ends for x in declared for name, ends in x.ranges(x.value).items()}
    env = np.tile(first_env_row(program.layout, ranges), (num_envs, 1))
    env[:, :2], env[:, 2] = seed_words(seed), np.arange(num_envs)
    results: dict[str, np.ndarray] = {
        name: np.zeros((num_envs, count, cells), dtype) for name, dtype in dtypes.items()
    }
    results["gnb_positions_m"] = np.zeros((num_envs, cells, 3), np.float32)
    results["noise_dbm"] = np.zeros(num_envs, np.float32)
    ReferenceKernel(program, count, torch.device("cpu"))(
        {"env": torch.from_numpy(env)},
        {"poses": torch.tensor(points_m, dtype=torch.float32).contiguous()},
        {name: torch.from_numpy(array) for name, array in results.items()},
    )
    return Survey(**results)


def checked_area(name: str, area_m: Any) -> Area:
    sides = check_items(name, area_m, "X0, X1, Y0, Y1", 4, 4)
    x0, x1, y0, y1 = (check_number(name, end, -MAX_COORDINATE_M, MAX_COORDINATE_M) for end in sides)
    if x0 >= x1 or y0 >= y1:
        raise ValueError(f"{name} is {area_m}, expected X0 < X1 and Y0 < Y1")
    return x0, x1, y0, y1


def whole_site(config: NRConfig) -> Area:
    """A radio map's extent, or else the cells and obstacles with a margin."""
    channel = config.site.channel if config.site else None
    if channel is not None and channel.radio_map is not None:
        low_m = np.array(channel.radio_map.origin_m)
        high_m = low_m + (np.array(channel.radio_map.gain_db.shape[:0:-1]) - 1) * channel.radio_map.spacing_m
    else:
        corners_m = [
            corner for box in (channel.obstacles if channel else ()) for corner in (box.low_m, box.high_m)
        ]
        places_m = np.array([*config.gnb_centres_m(), *corners_m])[:, :2]
        span_m = np.ptp(places_m, axis=0).max()
        margin_m = max(span_m / 12, 5) if corners_m else max(span_m / 4, 50)
        low_m, high_m = places_m.min(0) - margin_m, places_m.max(0) + margin_m
    return float(low_m[0]), float(high_m[0]), float(low_m[1]), float(high_m[1])
