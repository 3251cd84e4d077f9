"""The applications around the live ns-3: what sends messages, and the edge server that answers them."""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from net_core import EdgeConfig, StreamConfig
from net_core._config.parameters import ends

NEVER_NS = 2**62


@dataclass
class Message:
    """`step` and `capture_ns` are of its capture, and for a reply of its request's."""

    robot: int
    step: int
    capture_ns: int
    tag: int = -1


def drawn(span: float | tuple[float, float], random: np.random.Generator) -> float:
    """A setting's value in one episode."""
    return random.uniform(*ends(span))


class Source:
    """The instants and sizes of one stream's messages, for every robot."""

    def __init__(self, stream: StreamConfig, robots: int, random: np.random.Generator) -> None:
        self._stream, self._random = stream, random
        self._mean_bytes = drawn(stream.size_bytes or 0, random)
        self._frames = random.integers(stream.key_frame_every or 1, size=robots)
        if stream.rate_hz is not None:
            period_ns = 1e9 / drawn(stream.rate_hz, random)
            self._instants = [self._instants_ns(period_ns) for _ in range(robots)]
            self._next_ns = [next(instants) for instants in self._instants]

    def _instants_ns(self, period_ns: float) -> Iterator[int]:
        random, poisson = self._random, self._stream.arrivals == "poisson"
        at_ns = random.exponential(period_ns) if poisson else random.uniform(0, period_ns)
        while True:
            yield int(at_ns + random.uniform(0, self._stream.jitter_ms * 1e6))
            at_ns += random.exponential(period_ns) if poisson else period_ns

    def due(self, robot: int, start_ns: int, end_ns: int) -> Iterator[int]:
        """When the robot sends in this step, unless it is told to be silent."""
        if self._stream.rate_hz is None:
            yield start_ns
            return
        while self._next_ns[robot] < end_ns:
            yield self._next_ns[robot]
            self._next_ns[robot] = next(self._instants[robot])

    def size_bytes(self, robot: int) -> int:
        """Of the robot's next message. Key frames and the spread leave the mean as it is."""
        stream, scale = self._stream, 1.0
        if every := stream.key_frame_every:
            is_key = self._frames[robot] % every == 0
            scale = (stream.key_frame_ratio if is_key else 1) * every / (every - 1 + stream.key_frame_ratio)
            self._frames[robot] += 1
        scale *= 1 + stream.size_spread * self._random.uniform(-1, 1)
        return max(1, round(self._mean_bytes * scale))


class Edge:
    """The server of an `EdgeConfig`.

    Attributes:
        counts: By counter's name and robot.
    """

    def __init__(self, config: EdgeConfig, depth: int, random: np.random.Generator) -> None:
        self._config, self._depth = config, depth
        self._latency_ns, self._item_ns, self._wait_ns = (
            round(drawn(span, random) * 1e6)
            for span in (config.latency_ms, config.item_ms, config.max_wait_ms)
        )
        self._waiting: list[tuple[int, Message]] = []  # with their arrival times
        self._batches: list[tuple[int, int, list[Message]]] = []  # a heap, by their ends
        self._order = count()
        self.counts: Counter[tuple[str, int]] = Counter()

    def held(self, robot: int) -> list[Message]:
        working = [request for _, _, batch in sorted(self._batches) for request in batch]
        return [x for x in (*working, *(request for _, request in self._waiting)) if x.robot == robot]

    def take(self, request: Message, now_ns: int) -> None:
        robot = request.robot
        self.counts["offered", robot] += 1
        if self._config.queue_policy == "keep_newest":
            for place, (since_ns, older) in enumerate(self._waiting):
                if older.robot == robot:
                    self._waiting[place] = since_ns, request  # it keeps the older one's turn
                    self.counts["expired", robot] += 1
                    return
        if len(self.held(robot)) < self._depth:
            self._waiting.append((now_ns, request))
        else:
            self.counts["refused", robot] += 1

    @property
    def _start_ns(self) -> int:
        """The earliest that another batch may begin."""
        if not self._waiting or len(self._batches) == self._config.workers:
            return NEVER_NS
        return 0 if len(self._waiting) >= self._config.batch_size else self._waiting[0][0] + self._wait_ns

    @property
    def next_ns(self) -> int:
        """When it next has something to do, if no request arrives."""
        return min(self._start_ns, self._batches[0][0] if self._batches else NEVER_NS)

    def advance(self, now_ns: int) -> Iterator[Message]:
        """The requests that are answered now."""
        while self.next_ns <= now_ns:
            if self._start_ns <= now_ns:
                batch = [request for _, request in self._waiting[: self._config.batch_size]]
                del self._waiting[: len(batch)]
                end_ns = now_ns + self._latency_ns + len(batch) * self._item_ns
                heapq.heappush(self._batches, (end_ns, next(self._order), batch))
            else:
                for request in heapq.heappop(self._batches)[2]:
                    self.counts["delivered", request.robot] += 1
                    yield request
