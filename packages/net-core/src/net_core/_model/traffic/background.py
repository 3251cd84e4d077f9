"""The traffic of background users. They take the first lanes, and have a stream of bytes but no messages."""

import math
from collections.abc import Sequence

from net_core._config.config import NRConfig
from net_core._config.nr import data_symbols
from net_core._config.site import background_users
from net_core._lanes import Machine, Value, maximum, minimum, to_float, to_int, where
from net_core._lanes.draws import Key
from net_core._lanes.maths import log2
from net_core._model.clock import microseconds
from net_core._model.traffic.queue import NEVER_US, Queue

KEY_FRAME_EVERY, KEY_FRAME_WEIGHT, FRAME_SPREAD = 30, 5.0, 0.2
MAX_BUFFER_BYTES = 2**28


class Sources:
    """Those of one direction. A burst that finds its user's buffer full is dropped.

    Args:
        key: The same in every step of an episode.
        load: Scales every burst.
        packet: The bytes of a packet's payload and of its headers. None takes those of `config.stack`.

    Attributes:
        due_us: When each user's next burst comes, from the step's start. `NEVER_US` for robots.
    """

    def __init__(
        self,
        k: Machine,
        config: NRConfig,
        direction: str,
        key: Key,
        load: Value,
        queue: Queue,
        packet: tuple[int, int] | None = None,
    ) -> None:
        stack, users = config.stack, background_users(config.site)
        self._k, self._queue, self._key, self._load = k, queue, key, load

        def column(name: str, values: Sequence[float], dtype: type) -> Value:
            return k.table(f"background {name}", [*values, 0], dtype)[k.robot]  # robots read the last

        periods_us = [microseconds(user.period_ms) for user in users]
        payloads = [round(user.rate_mbps * us / 8) for user, us in zip(users, periods_us, strict=True)]
        packet_bytes, header_bytes = packet or (stack.packet_bytes, stack.packet_header_bytes)
        sizes = [size + math.ceil(size / packet_bytes) * header_bytes for size in payloads]
        self._column, self._users, self._periods_us, self._sizes = column, users, periods_us, sizes
        self._held_bursts = [max(config.timeout_ms / user.period_ms, 2 * KEY_FRAME_WEIGHT) for user in users]

        # Twice the bursts between two slots, so that those left for the next call cannot pile up.
        symbols = data_symbols(config.carrier, direction == "uplink")
        gap_us = len(symbols) * (1000 >> config.carrier.numerology) / sum(map(bool, symbols))
        self._most_at_once = k.number(2 + math.ceil(2 * gap_us / min(periods_us)))

        first = key.fold(k.robot).fold("first burst")
        sends = column("sends", [user.direction == direction for user in users], int) != 0
        first_us = to_int(first.uniform(0) * to_float(column("first periods", periods_us, int)))
        self.due_us = k.field("background_due_us", where(sends, first_us, NEVER_US))
        self._bursts = k.field("background_bursts", to_int(first.uniform(1) * float(KEY_FRAME_EVERY)))

    def arrive(self, now_us: Value) -> None:
        k, column, queue = self._k, self._column, self._queue
        for _ in k.loop_while(lambda _: now_us >= self.due_us, self._most_at_once):
            bursty, video = (
                column(kind, [user.traffic == kind for user in self._users], int) != 0
                for kind in ("bursty", "video")
            )
            period_us, mean_bytes = (
                column("periods", self._periods_us, int),
                column("bytes", self._sizes, float),
            )
            mean_bytes *= self._load
            draw = self._key.fold(k.robot).uniform(self._bursts)
            self._bursts.set((self._bursts + 1) & (2**31 - 1))

            usual = KEY_FRAME_EVERY / (KEY_FRAME_EVERY - 1 + KEY_FRAME_WEIGHT)
            weight = where(self._bursts % KEY_FRAME_EVERY == 0, usual * KEY_FRAME_WEIGHT, usual)
            weight *= (draw * 2.0 - 1.0) * FRAME_SPREAD + 1.0
            size_bytes, buffer_bytes = (
                to_int(minimum(mean_bytes * bursts + 0.5, float(MAX_BUFFER_BYTES)))
                for bursts in (where(video, weight, 1.0), column("buffers", self._held_bursts, float))
            )
            queue.tail.add(size_bytes, queue.unsent_bytes < buffer_bytes)
            random_us = maximum(to_int(log2(1.0 - draw) * -math.log(2) * to_float(period_us)), 1)
            self.due_us.add(where(bursty, random_us, period_us))

    def close(self, length_us: Value) -> None:
        self.due_us.set(maximum(self.due_us - length_us, -NEVER_US), self.due_us != NEVER_US)
