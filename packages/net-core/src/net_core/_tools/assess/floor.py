"""The floor on which robots drive, in the tiles of a map."""

from typing import NamedTuple, Self

import numpy as np

from net_core._config.config import NRConfig
from net_core._config.parameters import ends
from net_core._tools.survey import Area, whole_site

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


def floor_of(config: NRConfig) -> Area:
    """Where the site's background users stand, if that is around all of its cells, or else the whole site."""
    site = config.site
    if site is not None and site.background and site.channel.radio_map is None:
        spans_m = np.array([[ends(axis) for axis in group.position_m[:2]] for group in site.background])
        low_m, high_m = spans_m.min((0, 2)), spans_m.max((0, 2))
        cells_m = np.array(config.gnb_centres_m())[:, :2]
        if ((low_m < cells_m) & (cells_m < high_m)).all():
            return float(low_m[0]), float(high_m[0]), float(low_m[1]), float(high_m[1])
    return whole_site(config)
