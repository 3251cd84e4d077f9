"""The link budget: distance loss and a correlated shadowing field, averaged along the step's path."""

import math
from typing import NamedTuple

from net_core._config.parameters import GNB_AXES
from net_core._lanes import Machine, Value, maximum, where
from net_core._model.draws import Key
from net_core._model.functions import cosine, to_db
from net_core._model.parameters import Parameters

SHADOW_WAVES = 8
WAVELENGTHS_M = 20.0, 60.0
PATH_POINTS = 1 / 8, 3 / 8, 5 / 8, 7 / 8
_NO_POSE = 1e9


class Budget(NamedTuple):
    """The uplink SNR with all power in 10 PRBs, and the square of the distance moved in this step."""

    snr_db: Value
    moved_m2: Value


def link_budget(k: Machine, parameters: Parameters, episode_key: Key, healthy: Value) -> Budget:
    """From the input `poses`, or else the input `snr_db`. A robot that is not `healthy` gets 0 dB."""
    previous = [k.field(f"pose_{axis}_m", _NO_POSE) for axis in "xyz"]
    snr_db, moved_m2 = k.var(where(healthy, k.input("snr_db", 0.0), 0.0)), k.var(0.0)
    gnb = [parameters[axis] for axis in GNB_AXES]
    clear_db = parameters["tx_power_dbm"] - parameters["noise_dbm"] - parameters["path_loss_1m_db"]
    exponent, shadowing_db = parameters["path_loss_exponent"], parameters["shadowing_db"]
    located = healthy & k.given("poses")
    for _ in k.when(located):
        end = [k.input("poses", 0.0, axis) for axis in range(3)]
        back = [
            where(previous[0] == _NO_POSE, 0.0, old - new) for old, new in zip(previous, end, strict=True)
        ]
        path = [
            [new + way * (1 - share) for new, way in zip(end, back, strict=True)] for share in PATH_POINTS
        ]
        distances_db = [to_db(maximum(_squared_distance(point, gnb), 1.0)) for point in path]
        loss_db = sum(distances_db[1:], distances_db[0]) * exponent * (0.5 / len(path))
        snr_db.set(clear_db - loss_db - shadowing(k, episode_key.fold("shadowing"), path) * shadowing_db)
        moved_m2.set(back[0] * back[0] + back[1] * back[1] + back[2] * back[2])
        for old, new in zip(previous, end, strict=True):
            old.set(new)
    previous[0].set(_NO_POSE, ~located)
    return Budget(snr_db.now, moved_m2.now)


def shadowing(k: Machine, key: Key, path: list[list[Value]]) -> Value:
    """The mean over `path` of a unit-variance field: plane waves of random direction, length and phase."""
    total = k.var(0.0)
    shortest_m, longest_m = WAVELENGTHS_M
    for wave in k.loop(SHADOW_WAVES):
        heading, length, phase = (key.uniform(wave * 3 + part) for part in range(3))
        per_m = 1.0 / (length * (longest_m - shortest_m) + shortest_m)
        along_x, along_y = cosine(heading) * per_m, cosine(heading + 0.75) * per_m
        for x_m, y_m, _ in path:
            total.add(cosine(x_m * along_x + y_m * along_y + phase))
    return total * (math.sqrt(2 / SHADOW_WAVES) / len(path))


def _squared_distance(a: list[Value], b: list[Value]) -> Value:
    x, y, z = (p - q for p, q in zip(a, b, strict=True))
    return x * x + y * y + z * z
