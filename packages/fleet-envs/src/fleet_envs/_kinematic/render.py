"""The arena from above, as an image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fleet_envs.tasks import _colours
from fleet_envs.tasks._protocol import Scene, Task

SIZE_PX, MARGIN_PX = 480, 12
FLOOR, INK, BLUE, ORANGE, RED, GREY = (
    tuple(bytes.fromhex(colour[1:]))
    for colour in (_colours.FLOOR, _colours.INK, _colours.BLUE, _colours.ORANGE, _colours.RED, "#aaafb7")
)


def render_arena(
    task: Task, scene: Scene, position_m: np.ndarray, staleness: np.ndarray, gnbs_m: Sequence[Sequence[float]]
) -> np.ndarray:
    """One environment, [SIZE_PX, SIZE_PX, 3] uint8, with y upwards.

    Base stations are black and goals are grey. A hazard is red until it is reported, then orange. Robots
    at `position_m` [R, 2] go from blue to red as their `staleness` [R] goes from 0 to 1.
    """
    image = np.full((SIZE_PX, SIZE_PX, 3), 255, np.uint8)
    image[MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX] = FLOOR
    px_per_m = (SIZE_PX - 2 * MARGIN_PX) / task.arena_m

    def disc(centre_m: Any, radius_px: float, colour: Any, opacity: float = 1.0) -> None:
        x, y = MARGIN_PX + px_per_m * np.asarray(centre_m)
        columns, rows = (
            slice(*np.clip([int(middle - radius_px) - 1, int(middle + radius_px) + 2], 0, SIZE_PX))
            for middle in (x, y)
        )
        ys, xs = np.ogrid[rows, columns]
        cover = opacity * np.clip(radius_px + 0.5 - np.hypot(xs + 0.5 - x, ys + 0.5 - y), 0, 1)[..., None]
        image[rows, columns] = np.rint((1 - cover) * image[rows, columns] + cover * np.asarray(colour))

    for centre_m, radius_m, known in zip(scene.disc_m, scene.disc_radius_m, scene.disc_known, strict=True):
        if radius_m > 0:
            disc(centre_m, px_per_m * float(radius_m), ORANGE if known else RED, 0.35)
    for goal_m in scene.goal_m:
        disc(goal_m, 2.5, GREY)
    for gnb_m in gnbs_m:
        disc(gnb_m[:2], 8, INK)
    for robot_m, share in zip(position_m, staleness, strict=True):
        disc(
            robot_m,
            max(5, px_per_m * task.robot_radius_m),
            (1 - share) * np.array(BLUE) + share * np.array(RED),
        )
    return image[::-1].copy()
