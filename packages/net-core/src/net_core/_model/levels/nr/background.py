"""Background users. They take the first lanes, and have a stream of bytes but no messages."""

import math
from collections.abc import Sequence

import numpy as np

from net_core._config.site import SiteConfig, background_users
from net_core._lanes import Value, maximum, to_float, to_int, where
from net_core._lanes.maths import log2
from net_core._model.clock import Slot, microseconds
from net_core._model.direction import Direction
from net_core._model.levels.nr.plan import Plan
from net_core._model.levels.nr.timers import reached

KEY_FRAME_EVERY, KEY_FRAME_WEIGHT, FRAME_SPREAD = 30, 5.0, 0.2
MAX_BUFFER_BYTES = 2**28


class Sources:
    """The traffic of one direction. A burst enters in the first slot after its time, not with the step."""

    def __init__(self, direction: Direction, site: SiteConfig, plan: Plan) -> None:
        k, stack, users = direction.k, direction.config.stack, background_users(site)
        self._k, self._queue, self._key = k, direction.queue, direction.key.fold("background")

        def column(name: str, values: Sequence[float], dtype: type) -> Value:
            return k.table(f"background_{name}", [*values, 0], dtype)[k.robot]  # robots read the last

        periods_us = [microseconds(user.period_ms) for user in users]
        payloads = [round(user.rate_mbps * us / 8) for user, us in zip(users, periods_us, strict=True)]
        sizes = [size + math.ceil(size / stack.packet_bytes) * stack.packet_header_bytes for size in payloads]
        buffers = [
            min(
                size * max(direction.config.timeout_ms / user.period_ms, 2 * KEY_FRAME_WEIGHT),
                MAX_BUFFER_BYTES,
            )
            for user, size in zip(users, sizes, strict=True)
        ]
        self._sends = (
            column("sends", [(user.direction == "uplink") == direction.uplink for user in users], int) != 0
        )
        self._bursty = column("bursty", [user.traffic == "bursty" for user in users], int) != 0
        self._video = column("video", [user.traffic == "video" for user in users], int) != 0
        self._period_us, self._size_bytes = (
            column("period_us", periods_us, int),
            column("bytes", sizes, float),
        )
        self._buffer_bytes = column("buffer_bytes", buffers, int)

        first = direction.key.fold("first burst")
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
