"""The settings of a site's propagation: a loss model or a map, and what stands in the way."""

from dataclasses import MISSING, dataclass

from net_core._config.parameters import MAX_COORDINATE_M
from net_core._config.radio_map import RadioMap
from net_core._config.setting import Settings, choice, instance, number, point, setting, several
from net_core._standards.scenarios import SCENARIOS

MAX_OBSTACLES = 256


@dataclass(frozen=True, kw_only=True)
class Box(Settings):
    """An obstacle along the axes, such as a rack or a wall.

    Attributes:
        low_m, high_m: Two opposite corners (x, y, z).
        loss_db: What it takes from a straight path that meets it.
        loss_db_per_m: What each metre inside takes on top.
    """

    low_m: tuple[float, float, float] = setting(MISSING, point("xyz", MAX_COORDINATE_M))
    high_m: tuple[float, float, float] = setting(MISSING, point("xyz", MAX_COORDINATE_M))
    loss_db: float = setting(10.0, number(0, 200))
    loss_db_per_m: float = setting(0.0, number(0, 200))

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(low >= high for low, high in zip(self.low_m, self.high_m, strict=True)):
            raise ValueError(
                f"Box.high_m is {self.high_m}, expected more than low_m {self.low_m} on each axis"
            )


@dataclass(frozen=True, kw_only=True)
class ChannelConfig(Settings):
    """The loss between each robot and each base station.

    Attributes:
        model: "log-distance" follows `RadioConfig`. The rest are scenarios of TR 38.901: "InF-SL", "InF-DL",
            "InF-SH", "InF-DH", "InF-HH", "InH-open", "InH-mixed", "UMi" and "UMa".
        radio_map: Path gains, in place of a model.
        line_of_sight: None draws it from the scenario's probability, and is False without a scenario.
        shadowing: Whether a scenario has its shadowing.
        rician_k_db: The direct path's power over the scattered. None takes the scenario's mean, or 7.
        clutter_density, clutter_size_m, clutter_height_m: Of an InF hall. None takes the standard's.
        obstacles: Up to 256 boxes.
        robot_loss_db: What each other robot on the straight path takes.
        robot_radius_m, robot_height_m: A robot as an obstacle: a cylinder that stands on z = 0.
        max_obstruction_db: The most that boxes and robots take together, since reflections go around them.
    """

    model: str = setting("log-distance", choice("log-distance", *SCENARIOS))
    radio_map: RadioMap | None = setting(None, instance(RadioMap))
    line_of_sight: bool | None = setting(None, choice(False, True))
    shadowing: bool = setting(True, choice(False, True))
    rician_k_db: float | None = setting(None, number(-20, 40))
    clutter_density: float | None = setting(None, number(0.001, 0.999))
    clutter_size_m: float | None = setting(None, number(0.1, 100))
    clutter_height_m: float | None = setting(None, number(0, 25))
    obstacles: tuple[Box, ...] = setting((), several(Box, MAX_OBSTACLES))
    robot_loss_db: float = setting(0.0, number(0, 200))
    robot_radius_m: float = setting(0.4, number(0.01, 100))
    robot_height_m: float = setting(2.0, number(0.01, 100))
    max_obstruction_db: float = setting(40.0, number(0, 200))

    def __post_init__(self) -> None:
        super().__post_init__()
        scenario = SCENARIOS.get(self.model)
        if self.radio_map is not None:
            self._unread("with a radio_map", "model")
        if scenario is None:
            self._unread("without a scenario of TR 38.901", "shadowing")
        if scenario is None or scenario.clutter is None or self.line_of_sight is not None:
            reason = "unless the line of sight is drawn in a cluttered InF hall"
            self._unread(reason, "clutter_density", "clutter_size_m", "clutter_height_m")
        if self.model in ("InF-SL", "InF-DL"):
            self._unread("with base stations inside the clutter", "clutter_height_m")
        if not has_sight(self):
            self._unread("without a line of sight", "rician_k_db")
        if not self.robot_loss_db:
            self._unread("with robot_loss_db=0", "robot_radius_m", "robot_height_m")
            if not self.obstacles:
                self._unread("without obstacles or robot_loss_db", "max_obstruction_db")


def has_sight(channel: ChannelConfig) -> bool:
    """Whether any link can be in line of sight."""
    return channel.model in SCENARIOS if channel.line_of_sight is None else channel.line_of_sight
