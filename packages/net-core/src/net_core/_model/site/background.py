"""Background users. They take the first lanes, and have a stream of bytes but no messages."""

import math
from collections.abc import Sequence

import numpy as np

from net_core._config.parameters import ends
from net_core._config.site import SiteConfig, background_users
from net_core._lanes import Machine, Value, maximum, to_float, to_int, where
from net_core._model.clock import Slot
from net_core._model.draws import Key
from net_core._model.functions import log2
from net_core._model.link import Link
from net_core._model.nr.plan import Plan, microseconds
from net_core._model.nr.timers import reached

KEY_FRAME_EVERY, KEY_FRAME_WEIGHT, FRAME_SPREAD = 30, 5.0, 0.2
MAX_BUFFER_BYTES = 2**28


def place_users(k: Machine, site: SiteConfig, episode_key: Key, pose_m: list[Value]) -> list[Value]:
    """`pose_m`, with the background users' own positions in their lanes."""
    users = background_users(site)
    if not users:
        return pose_m
    key = episode_key.fold("background").fold(k.robot)
    spans = k.table("background_positions_m", [list(map(ends, user.position_m)) for user in users], float)
    low, high = ([spans[k.robot * 6 + (2 * axis + end)] for axis in range(3)] for end in (0, 1))
    return [
        where(k.robot < len(users), low[axis] + key.uniform(axis) * (high[axis] - low[axis]), pose_m[axis])
        for axis in range(3)
    ]


class Sources:
    """The traffic of one direction. A burst enters in the first slot after its time, not with the step."""

    def __init__(self, link: Link, site: SiteConfig, plan: Plan) -> None:
        k, stack, users = link.k, link.config.stack, background_users(site)
        self._k, self._queue, self._key = k, link.queue, link.key.fold("background")

        def column(name: str, values: Sequence[float], dtype: type) -> Value:
            return k.table(f"background_{name}", [*values, 0], dtype)[k.robot]  # robots read the last

        periods_us = [microseconds(user.period_ms) for user in users]
        payloads = [round(user.rate_mbps * us / 8) for user, us in zip(users, periods_us, strict=True)]
        sizes = [size + math.ceil(size / stack.packet_bytes) * stack.packet_header_bytes for size in payloads]
        buffers = [
            min(size * max(link.config.timeout_ms / user.period_ms, 2 * KEY_FRAME_WEIGHT), MAX_BUFFER_BYTES)
            for user, size in zip(users, sizes, strict=True)
        ]
        self._sends = (
            column("sends", [(user.direction == "uplink") == link.uplink for user in users], int) != 0
        )
        self._bursty = column("bursty", [user.traffic == "bursty" for user in users], int) != 0
        self._video = column("video", [user.traffic == "video" for user in users], int) != 0
        self._period_us, self._size_bytes = (
            column("period_us", periods_us, int),
            column("bytes", sizes, float),
        )
        self._buffer_bytes = column("buffer_bytes", buffers, int)

        first = link.key.fold("first burst")
        self._due_us = k.field("background_due_us", to_int(first.uniform(0) * to_float(self._period_us)))
        self._frame = k.field("background_frame", to_int(first.uniform(1) * float(KEY_FRAME_EVERY)), "half")
        gap_us = np.diff([*plan.cycle.starts_us, plan.cycle.starts_us[0] + plan.cycle.period_us]).max()
        self._most = int(gap_us) // min(periods_us) + 2  # in a slot; any more come in the next

    def arrive(self, slot: Slot, now_us: Value) -> None:
        """A burst that finds the user's buffer full is dropped."""
        for burst in self._k.loop_while(lambda _: self._sends & reached(now_us, self._due_us), self._most):
            draw = self._key.uniform(slot.index * self._most + burst)
            self._frame.set((self._frame + 1) % KEY_FRAME_EVERY)
            usual = KEY_FRAME_EVERY / (KEY_FRAME_EVERY - 1 + KEY_FRAME_WEIGHT)
            weight = where(self._frame == 0, usual * KEY_FRAME_WEIGHT, usual)
            weight *= (draw * 2.0 - 1.0) * FRAME_SPREAD + 1.0
            size_bytes = to_int(self._size_bytes * where(self._video, weight, 1.0) + 0.5)
            self._queue.tail.add(size_bytes, self._queue.unsent_bytes < self._buffer_bytes)
            random_us = maximum(to_int(log2(1.0 - draw) * -math.log(2) * to_float(self._period_us)), 1)
            self._due_us.add(where(self._bursty, random_us, self._period_us))
