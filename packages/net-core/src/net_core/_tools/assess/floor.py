"""The floor on which robots drive, in the tiles of a map."""

from typing import NamedTuple, Self

from net_core._tools.survey import Area

TILES = 48  # along the longer side


class Floor(NamedTuple):
    """Square tiles, numbered row by row from the low corner. The last may reach past the area."""

    x_m: float
    y_m: float
    tile_m: float
    columns: int
    rows: int

    @classmethod
    def over(cls, area_m: Area) -> Self:
        x0, x1, y0, y1 = map(float, area_m)
        tile_m = max(x1 - x0, y1 - y0, 1.0) / TILES
        columns, rows = (min(int(side_m / tile_m + 0.999), TILES) or 1 for side_m in (x1 - x0, y1 - y0))
        return cls(x0, y0, tile_m, columns, rows)
