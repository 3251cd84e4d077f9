"""The link budget: distance loss and a correlated shadowing field, averaged along the step's path."""

import math
from dataclasses import fields, replace
from typing import NamedTuple

from net_core._config.config import NRConfig
from net_core._config.parameters import ends
from net_core._lanes import Array, Machine, Value, maximum, where
from net_core._lanes.draws import Key
from net_core._lanes.maths import cosine, to_db
from net_core._model.parameters import Parameter, Parameters
from net_core._model.step import Step

REFERENCE_PRB = 10  # `snr_db` assumes all power in this many
THERMAL_DBM_PER_HZ = -174.0
SHADOW_WAVES = 8
WAVELENGTHS_M = 20.0, 60.0
PATH_POINTS = 1 / 8, 3 / 8, 5 / 8, 7 / 8
_NO_POSE = 1e9


class Attachment(NamedTuple):
    """A robot's link, as this step leaves it. Times count from the step's start.

    Attributes:
        link_number: Counts its links in this episode. A handover or a failure begins a new one.
        change_us, failed: When that happened, or 0 if before this step, and whether it was a failure.
        earlier_resume_us, resume_us: Until when it is off the air, before that change and after it.
        snrs: The linear uplink SNR at each cell.
        sights: Bit n says whether cell n is in sight.
    """

    cell: Value
    link_number: Value
    change_us: Value
    failed: Value
    earlier_resume_us: Value
    resume_us: Value
    snrs: Array
    sights: Value


class Budget(NamedTuple):
    """The uplink SNR with all power in 10 PRBs, and the square of the distance moved in this step.

    A level with its own transmit powers says by how much the downlink is stronger.
    """

    snr_db: Value
    moved_m2: Value
    attachment: Attachment | None = None
    downlink_gain_db: Value | None = None


class Route(NamedTuple):
    """Where a robot ends the step, and the way back to where it began."""

    end_m: list[Value]
    back_m: list[Value]

    @property
    def moved_m2(self) -> Value:
        x, y, z = self.back_m
        return x * x + y * y + z * z


class Trail:
    """Each robot's pose at the end of the last step, if it had one."""

    def __init__(self, k: Machine) -> None:
        self._previous = [k.field(f"pose_{axis}_m", _NO_POSE) for axis in "xyz"]

    def route(self, end_m: list[Value]) -> Route:
        pairs = zip(self._previous, end_m, strict=True)
        return Route(end_m, [where(self._previous[0] == _NO_POSE, 0.0, old - new) for old, new in pairs])

    def follow(self, route: Route) -> None:
        for old, new in zip(self._previous, route.end_m, strict=True):
            old.set(new)

    def lose(self, only: Value) -> None:
        self._previous[0].set(_NO_POSE, only)


class LogDistance:
    """The model of `RadioConfig`. Each cell has its own shadowing field."""

    def __init__(self, k: Machine, parameters: Parameters, episode_key: Key) -> None:
        self._k, self._key = k, episode_key
        self._clear_db = parameters["tx_power_dbm"] - parameters["noise_dbm"] - parameters["path_loss_1m_db"]
        self._exponent, self._shadowing_db = parameters["path_loss_exponent"], parameters["shadowing_db"]

    def snr_db(
        self,
        route: Route,
        gnb: list[Value],
        cell: Value | None = None,
        points: tuple[float, ...] = PATH_POINTS,
    ) -> Value:
        """The mean over these shares of the route."""
        path = [[new + way * (1 - share) for new, way in zip(*route, strict=True)] for share in points]
        distances_db = [to_db(maximum(squared_distance(point, gnb), 1.0)) for point in path]
        loss_db = sum(distances_db[1:], distances_db[0]) * self._exponent * (0.5 / len(path))
        return self._clear_db - loss_db - self._shadowing(path, cell) * self._shadowing_db

    def _shadowing(self, path: list[list[Value]], cell: Value | None) -> Value:
        """The mean over `path` of a unit-variance field: waves of random direction, length and phase."""
        key, total = self._key.fold("shadowing"), self._k.var(0.0)
        shortest_m, longest_m = WAVELENGTHS_M
        for wave in self._k.loop(SHADOW_WAVES):
            index = wave if cell is None else wave + cell * SHADOW_WAVES
            heading, length, phase = (key.uniform(index * 3 + part) for part in range(3))
            per_m = 1.0 / (length * (longest_m - shortest_m) + shortest_m)
            along_x, along_y = cosine(heading) * per_m, cosine(heading + 0.75) * per_m
            for x_m, y_m, _ in path:
                total.add(cosine(x_m * along_x + y_m * along_y + phase))
        return total * (math.sqrt(2 / SHADOW_WAVES) / len(path))


def read_pose(k: Machine) -> list[Value]:
    return [k.input("poses", 0.0, axis) for axis in range(3)]


def budget_parameters(config: NRConfig) -> list[Parameter]:
    """Those of `RadioConfig`. A noise figure gives the noise its range."""
    radio = config.radio
    if radio.noise_figure_db is not None:
        thermal_dbm = THERMAL_DBM_PER_HZ + 10 * math.log10(
            REFERENCE_PRB * 180e3 * 2**config.carrier.numerology
        )
        noise_dbm = tuple(round(thermal_dbm + db, 4) for db in ends(radio.noise_figure_db))
        radio = replace(radio, noise_figure_db=None, noise_dbm=noise_dbm)  # type: ignore[arg-type]
    names = [x.name for x in fields(radio) if x.name not in ("gnb_position_m", "noise_figure_db")]
    numbers = [Parameter.of(radio, name) for name in names]
    axes = "gnb_x_m", "gnb_y_m", "gnb_z_m"
    return [*numbers, Parameter.of(config.radio, "gnb_position_m", shape=(3,), parts=axes)]


def link_budget(step: Step) -> Budget:
    """From the input `poses`, or else the input `snr_db`. A robot that is not `healthy` gets 0 dB."""
    k, parameters, healthy = step.k, step.parameters, step.healthy
    trail = Trail(k)
    snr_db, moved_m2 = k.var(where(healthy, k.input("snr_db", 0.0), 0.0)), k.var(0.0)
    gnb = [parameters.element("gnb_position_m", axis) for axis in range(3)]
    model = LogDistance(k, parameters, step.episode_key)
    located = healthy & k.given("poses")
    for _ in k.when(located):
        route = trail.route(read_pose(k))
        snr_db.set(model.snr_db(route, gnb))
        moved_m2.set(route.moved_m2)
        trail.follow(route)
    trail.lose(~located)
    return Budget(snr_db.now, moved_m2.now)


def squared_distance(a: list[Value], b: list[Value]) -> Value:
    x, y, z = (p - q for p, q in zip(a, b, strict=True))
    return x * x + y * y + z * z
