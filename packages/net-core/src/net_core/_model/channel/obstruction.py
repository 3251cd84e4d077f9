"""What boxes and other robots take from the straight path between a robot and a base station."""

from functools import reduce

from net_core._config.channel import Box, ChannelConfig
from net_core._lanes import Machine, Value, from_bits, maximum, minimum, to_bits, to_float, where
from net_core._lanes.maths import sqrt

_ABSENT_BITS = 0x4E6E6B28  # of the coordinate 10⁹ m


def obstruction_db(
    k: Machine, channel: ChannelConfig, point: list[Value], gnb: list[Value], alone: bool
) -> Value:
    way_m = [far - near for near, far in zip(point, gnb, strict=True)]
    loss_db = k.lift(0.0, float)
    if channel.obstacles:
        loss_db += _through_boxes_db(k, channel.obstacles, point, way_m)
    if channel.robot_loss_db and not alone:
        loss_db += to_float(_robots_in_the_way(k, channel, point, way_m)) * k.number(channel.robot_loss_db)
    return minimum(loss_db, k.number(channel.max_obstruction_db))


def _through_boxes_db(k: Machine, boxes: tuple[Box, ...], point: list[Value], way_m: list[Value]) -> Value:
    """The path is inside a box where it is between the faces on all three axes."""
    rows = k.shared_table(
        "boxes",
        [(*box.low_m, *box.high_m, box.loss_db, box.loss_db_per_m) for box in boxes],
        float,
        resizable=True,
    )
    per_m = [1.0 / where(abs(part) < 1e-6, 1e-6, part) for part in way_m]
    length_m = sqrt(maximum(way_m[0] * way_m[0] + way_m[1] * way_m[1] + way_m[2] * way_m[2], 1e-6))
    loss_db = k.var(0.0)
    for box in k.loop(k.number(len(boxes))):
        row = rows.row(box, 8)
        faces = [[(row[axis + side] - point[axis]) * per_m[axis] for side in (0, 3)] for axis in range(3)]
        enters = reduce(maximum, [minimum(*pair) for pair in faces], k.lift(0.0, float))
        leaves = reduce(minimum, [maximum(*pair) for pair in faces], k.lift(1.0, float))
        loss_db.add(row[6] + row[7] * length_m * (leaves - enters), leaves > enters)
    return loss_db.now


def _robots_in_the_way(k: Machine, channel: ChannelConfig, point: list[Value], way_m: list[Value]) -> Value:
    """Those whose axis the path passes within their radius, below their top. Only active robots count."""
    ground_m2 = way_m[0] * way_m[0] + way_m[1] * way_m[1]
    climb = way_m[2] / maximum(ground_m2, 1e-6)
    count = k.var(0)
    for other in k.loop_lanes():
        # A sum with one term hands that robot's coordinate to all the rest.
        chosen = k.visible(k.robot == other)
        x_m, y_m = (
            from_bits(k.sum(where(chosen, to_bits(own_m) ^ _ABSENT_BITS, 0)) ^ _ABSENT_BITS) - own_m
            for own_m in point[:2]
        )
        along_m2, aside_m2 = x_m * way_m[0] + y_m * way_m[1], x_m * way_m[1] - y_m * way_m[0]
        between = (along_m2 > 0.0) & (along_m2 < ground_m2)
        close = aside_m2 * aside_m2 < ground_m2 * k.number(channel.robot_radius_m**2)
        count.add(1, between & close & (point[2] + along_m2 * climb < k.number(channel.robot_height_m)))
    return count.now
