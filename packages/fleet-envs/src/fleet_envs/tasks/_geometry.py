"""Plane geometry over the array API. Vectors lie along the last axis."""

from array_api_compat import array_namespace, device

from fleet_envs.tasks._arrays import Array

WALL_MARGIN_M = 0.5


def norm(vector: Array) -> Array:
    return array_namespace(vector).sqrt(vector[..., 0] ** 2 + vector[..., 1] ** 2)


def dot(a: Array, b: Array) -> Array:
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1]


def limited(vector: Array, most: float = 1.0) -> Array:
    """The vector, shortened to `most` if it is longer."""
    return vector * (most / _length_at_least(vector, most))


def direction(vector: Array) -> Array:
    """The vector at length 1, or zero for zero."""
    return vector / _length_at_least(vector, 1e-6)


def into_frame(vector: Array, ahead: Array) -> Array:
    """The components along the unit vector `ahead`, and to its left."""
    left = ahead[..., 0] * vector[..., 1] - ahead[..., 1] * vector[..., 0]
    return array_namespace(vector).stack([dot(ahead, vector), left], axis=-1)


def out_of_frame(vector: Array, ahead: Array) -> Array:
    """The inverse of `into_frame`."""
    return into_frame(vector, array_namespace(ahead).stack([ahead[..., 0], -ahead[..., 1]], axis=-1))


def on_floor(uniform: Array, arena_m: float, margin_m: float = 1.0) -> Array:
    """Draws on [0, 1] as coordinates that keep a margin from the walls."""
    return margin_m + (arena_m - 2 * margin_m) * uniform


def within_walls(velocity_mps: Array, position_m: Array, arena_m: float) -> Array:
    """The velocity without any component that points out of the arena from near its wall."""
    outward = ((position_m < WALL_MARGIN_M) & (velocity_mps < 0)) | (
        (position_m > arena_m - WALL_MARGIN_M) & (velocity_mps > 0)
    )
    return array_namespace(position_m).where(outward, 0.0, velocity_mps)


def distances(a_m: Array, b_m: Array) -> Array:
    """From each of `a_m` [..., A, 2] to each of `b_m` [..., B, 2], as [..., A, B]."""
    x_m, y_m = (a_m[..., :, None, axis] - b_m[..., None, :, axis] for axis in range(2))
    return array_namespace(a_m).sqrt(x_m * x_m + y_m * y_m)


def nearest(distance_m: Array, rows: Array, count: int) -> Array:
    """For each robot, the `count` nearest of `rows` [..., N, P], nearest first, as [..., R, count, P].

    `distance_m` is [..., R, N]. Rows at an infinite distance are never taken: zeros fill their places.
    """
    xp = array_namespace(distance_m, rows)
    index, picks = xp.arange(rows.shape[-2], device=device(rows)), []
    for _ in range(count):
        pick = xp.argmin(distance_m, axis=-1, keepdims=True)
        found = xp.take_along_axis(distance_m, pick, axis=-1) < xp.inf
        picks.append(xp.where(found, xp.take_along_axis(rows, pick, axis=-2), 0.0))
        distance_m = xp.where(index == pick, xp.inf, distance_m)
    return xp.stack(picks, axis=-2)


def _length_at_least(vector: Array, least: float) -> Array:
    """Clipped before the root, so that the gradient at zero is finite."""
    xp, squared = array_namespace(vector), dot(vector, vector)[..., None]
    return xp.sqrt(xp.where(squared > least**2, squared, least**2))
