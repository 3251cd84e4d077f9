"""Counts an engine's messages on its device: four launches for a step, no host sync and constant memory.

A message is judged once its deadline has passed, together with all of its capture step. So those that an
episode's end cuts off count neither way, and one that never arrives counts whatever became of it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from net_core._lanes import (
    Array,
    Machine,
    Value,
    Var,
    clip,
    maximum,
    minimum,
    to_bits,
    to_float,
    to_int,
    where,
)
from net_core._lanes.backends.launch import Tensors
from net_core._runtime.engine import BareEngine
from net_core._tools.assess.floor import TILES, Floor
from net_core._tools.assess.flows import Flow
from net_core._tools.assess.kernels import POSES, SideKernel, borrow

DROPS = "refused", "expired", "lost"
RUN_LENGTHS = 16  # the runs of misses that are counted by their length

# A delay's bin is the top of its float32: 128 to an octave, from 8 µs to 1,024 s. The first holds all below.
_BIN_SHIFT, _FIRST_BIN, BINS = 16, (127 - 17) << 7, 27 << 7
DELAY_EDGES_S = ((np.arange(BINS + 1, dtype=np.int32) + _FIRST_BIN) << _BIN_SHIFT).view(np.float32)
_SUMS = BINS + 2 * TILES**2  # of one flow: its delays, then each tile's messages and its late ones
_GPU_COPIES = 32  # of the sums, so that atomic additions seldom meet
_MOST_RANKS = 64  # the messages of one step whose order is known


class Counts(NamedTuple):
    """What one flow has shown. `messages` and `late` are [E, R] on the device, and the rest are totals.

    Attributes:
        delays: The delivered messages, in the bins of `DELAY_EDGES_S`.
        tiles: [2, TILES²]: the messages that were captured in each, and the late ones.
        drops: By `DROPS`, anywhere on the flow's route.
        runs: How many runs of misses reached 1, 2, ... messages.
        outages: How many outlasted the survival time.
        down: The messages that were missed after it had run out.
        episodes: Those in which its messages could be judged.
    """

    messages: torch.Tensor
    late: torch.Tensor
    delays: np.ndarray
    tiles: np.ndarray
    drops: np.ndarray
    runs: np.ndarray
    longest_run: int
    outages: int
    down: int
    episodes: int
    robot_s: float


class Tally:
    """For any number of an engine's environments. `restart` gives it their number."""

    def __init__(
        self, engine: BareEngine, flows: Sequence[Flow], warm_up_steps: int, floor: Floor | None
    ) -> None:
        self._engine, self.flows, self.floor = engine, flows, floor
        self.warm_up_steps = warm_up_steps
        schema = engine._schema
        counters = schema.role("counter")
        wanted = [prefix + name for flow in flows for prefix in flow.route for name in ("offered", *DROPS)]
        self._labels = [label for label in dict.fromkeys(wanted) if label in counters]
        slots = [schema.fields[counters[label]].offset for label in self._labels]
        self._slots = torch.tensor(slots, device=engine.device)
        self.lists = {
            name: engine._templates[name].shape[-1]
            for flow in flows
            for name in (flow.prefix + x for x in ("msg_cap", "msg_delay_s", "msg_offset_s"))
            if name in engine.outputs
        }
        self._records = sum(self.lists[flow.prefix + "msg_cap"] + 2 for flow in flows)
        self._kernel = SideKernel(engine, self._model, POSES)

    def restart(self, num_envs: int) -> None:
        def zeros(*shape: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
            return torch.zeros(shape, dtype=dtype, device=self._engine.device)

        robots, size = self._engine.num_robots, len(self.flows) * _SUMS
        copies = 1 if self._engine.device.type == "cpu" else _GPU_COPIES
        self._sums = zeros(copies * size, dtype=torch.int64)
        self._amounts = zeros(num_envs * robots * self._records, dtype=torch.int64)
        self._places = (torch.arange(len(self._amounts), device=self._engine.device) % len(self._sums)).int()
        self._state = self._kernel.init(num_envs) | {
            "counters": zeros(num_envs, len(self._labels), robots),
            "places": self._places,
            "amounts": self._amounts.view(torch.int32),
        }
        first_sum = self._kernel.field(self._state, "first_sum")
        first_sum.copy_(torch.arange(num_envs, device=self._engine.device) % copies * size)

    def add(self, state: Tensors, outputs: Tensors, poses: torch.Tensor | None) -> None:
        """Count the step that left the engine's `state` and `outputs`."""
        schema, own = self._engine._schema, self._state
        visible = state["robot"][..., schema.lanes - schema.num_robots :]
        torch.index_select(visible, 1, self._slots, out=own["counters"])
        self._kernel.field(own, "steps").copy_(schema.view(state, "step"))
        lists = {name: outputs[name].contiguous().view(torch.int32) for name in self.lists}
        self._kernel.launch(own | lists, {} if poses is None else {"poses": poses}, {})
        self._sums.index_add_(0, self._places, self._amounts)

    def read(self) -> Iterator[Counts]:
        """For each flow. This waits for the device."""
        sums = self._sums.view(-1, len(self.flows), _SUMS).sum(0).numpy(force=True)
        steps = int(self._kernel.field(self._state, "counted_steps").sum())
        robot_s = steps * self._engine.num_robots * self._engine.config.control_step_ms / 1000
        for index in range(len(self.flows)):

            def field(name: str, index: int = index) -> torch.Tensor:
                return self._kernel.field(self._state, f"{index}.{name}")

            yield Counts(
                messages=field("messages"),
                late=field("late"),
                delays=sums[index, :BINS],
                tiles=sums[index, BINS:].reshape(2, -1),
                drops=np.array([int(field(name).sum()) for name in DROPS]),
                runs=field("runs").sum((0, 2)).numpy(force=True),
                longest_run=int(field("longest_run").max()),
                outages=int(field("outages").sum()),
                down=int(field("down").sum()),
                episodes=int(field("episodes").sum()),
                robot_s=robot_s,
            )

    def _model(self, k: Machine) -> None:
        with k.holding():
            watch = _Watch(k, self.warm_up_steps, self._labels)
            records, tile = _Records(k, self._records), _tile(k, self.floor)
            for index, flow in enumerate(self.flows):
                depth = self.lists[flow.prefix + "msg_cap"]
                lists = [
                    borrow(k, name, "rows", depth, dtype) if name in self.lists else None
                    for name, dtype in (
                        (f"{flow.prefix}msg_cap", int),
                        (f"{flow.prefix}msg_delay_s", float),
                        (f"{flow.prefix}msg_offset_s", float),
                    )
                ]
                with k.namespace(f"{index}."), k.holding():
                    step_s = self._engine.config.control_step_ms / 1000
                    _Judge(k, flow, watch, records, index * _SUMS).step(*lists, tile, step_s)  # type: ignore[call-arg, arg-type]
            records.close()


def _kept(k: Machine, name: str, buffer: str = "robot") -> Var:
    return k.field(name, buffer=buffer, lasting=True)


class _Watch:
    """Where each environment is in its episode, and what its counters have gained.

    Attributes:
        now: This step's number.
        since: The first step that counts: after the warm-up, and after any that was not shown.
        restarts: Whether the step before is unknown, or of another episode.
    """

    def __init__(self, k: Machine, warm_up_steps: int, labels: list[str]) -> None:
        steps, seen, since = (_kept(k, name, "env") for name in ("steps", "seen_steps", "since"))
        self.now, begins = steps - 1, steps == 1
        self.restarts = begins | (steps != seen + 1)
        since.set(maximum(where(begins, 0, steps), k.number(warm_up_steps)), self.restarts)
        seen.set(steps)
        self.since, self.counts = since.now, self.now >= since
        _kept(k, "counted_steps", "env").add(1, self.counts)
        counters, before = borrow(k, "counters", "planes", len(labels)), k.array("before", len(labels))
        self.gains = {}
        for index, label in enumerate(labels):
            self.gains[label] = counters[index] - where(begins, 0, before[index])
            before.set(index, counters[index])


class _Records:
    """Each robot's additions to the sums that all share. Those left over from earlier steps add nothing."""

    def __init__(self, k: Machine, size: int) -> None:
        self._k, self._size, self._count = k, size, k.var(0)
        self._places, self._amounts = (
            borrow(k, "places", "rows", size),
            borrow(k, "amounts", "rows", 2 * size),
        )
        self._first, self._before = k.array("first_sum", None, buffer="env")[0], _kept(k, "records")

    def add(self, place: Value, amount: Value | int, only: Value) -> None:
        self._places.set(self._count, self._first + place, only)
        self._amounts.set(2 * self._count, amount, only)  # the low half of an int64
        self._count.add(1, only)

    def close(self) -> None:
        for index in self._k.loop_while(lambda index: self._count + index < self._before, self._size):
            self._amounts.set(2 * (self._count + index), 0)
        self._before.set(self._count)


def _tile(k: Machine, floor: Floor | None) -> Value:
    """Each robot's tile, or -1 off the floor and without poses."""
    x0_m, y0_m, tile_m, columns, rows = floor or Floor(0.0, 0.0, 1.0, 0, 0)
    inside, indices = k.given("poses"), []
    for axis, (low_m, count) in enumerate(((x0_m, columns), (y0_m, rows))):
        place = (k.input("poses", 0.0, axis) - k.number(low_m)) * k.number(1 / tile_m)
        inside &= (place >= -0.001) & (place < k.number(count + 0.001 if count else -1.0))
        indices.append(minimum(to_int(where(inside, place, 0.0)), k.number(count - 1)))
    return where(inside, indices[1] * TILES + indices[0], -1)


class _Judge:
    """One flow's step. A ring holds the capture steps whose messages can still arrive on time."""

    _OFFERED, _ON_TIME, _TILE, _RANKS, _WORDS = 0, 1, 2, 3, 5  # a step's words; two say which were on time

    def __init__(self, k: Machine, flow: Flow, watch: _Watch, records: _Records, first_sum: int) -> None:
        self._k, self._flow, self._watch, self._records, self._first_sum = k, flow, watch, records, first_sum
        self._ring = k.array("ring", (flow.grace_steps + 1) * self._WORDS)
        self._runs = k.array("runs", RUN_LENGTHS)
        self._totals = {
            x: _kept(k, x) for x in ("messages", "late", "longest_run", "outages", "down", *DROPS)
        }
        self._run, self._episodes = _kept(k, "run"), _kept(k, "episodes", "env")

    def step(
        self, captures: Array, delays_s: Array, offsets_s: Array | None, tile: Value, step_s: float
    ) -> None:
        k, flow, watch = self._k, self._flow, self._watch
        for name in DROPS:
            for label in (prefix + name for prefix in flow.route if prefix + name in watch.gains):
                self._totals[name].add(watch.gains[label], watch.counts)
        judged = flow.deadline_ms is not None
        if judged:
            row = self._row(watch.now)
            words: list[Value | int] = [watch.gains[flow.route[0] + "offered"], 0, tile, 0, 0]
            for word, value in enumerate(words):
                self._ring.set(row + word, value)

        depth = captures.length
        for place in k.loop_while(lambda place: (place < depth) & (captures[place] >= 0), depth):
            capture, delay_s = captures[place], delays_s[place]
            arrived = delay_s >= 0.0  # NaN if it has not
            delay_bin = clip((to_bits(delay_s) >> _BIN_SHIFT) - _FIRST_BIN, 0, BINS - 1)
            self._records.add(delay_bin + self._first_sum, 1, arrived & watch.counts)
            if judged:
                on_time = delay_s < k.number((flow.deadline_us + 0.5) / 1e6)
                for _ in k.when(on_time & (capture >= maximum(watch.since, watch.now - flow.grace_steps))):
                    self._mark(capture, offsets_s[place] * k.number(1 / step_s) if offsets_s else None)

        oldest = watch.now - flow.grace_steps
        self._episodes.add(1, oldest == watch.since)
        self._run.set(0, watch.restarts)
        for _ in k.when(judged and oldest >= watch.since):
            self._close(self._row(oldest))

    def _row(self, capture: Value) -> Value:
        return maximum(capture, 0) % (self._flow.grace_steps + 1) * self._WORDS

    def _is_marked(self, row: Value, rank: Value) -> Value:
        word = self._ring[row + self._RANKS + minimum(rank >> 5, 1)]
        return ((word >> (rank & 31)) & 1 != 0) & (rank < _MOST_RANKS)

    def _mark(self, capture: Value, share_of_step: Value | None) -> None:
        """Of n periodic messages in a step, the i-th lies in its i-th n-th. Others take a free rank."""
        k, ring, row = self._k, self._ring, self._row(capture)
        ring.set(row + self._ON_TIME, ring[row + self._ON_TIME] + 1)
        ranks, rank = clip(ring[row + self._OFFERED], 1, _MOST_RANKS), k.var(0)
        if share_of_step is not None:
            rank.set(clip(to_int(share_of_step * to_float(ranks) + 1e-4), 0, ranks - 1))
            for _ in k.loop_while(lambda _: self._is_marked(row, rank), _MOST_RANKS):
                rank.set(where(rank + 1 < ranks, rank + 1, 0))
        word = row + self._RANKS + (rank >> 5)
        ring.set(word, ring[word] | (1 << (rank & 31)))

    def _close(self, row: Value) -> None:
        k, totals, run = self._k, self._totals, self._run
        offered, tile = self._ring[row + self._OFFERED], self._ring[row + self._TILE]
        late = offered - self._ring[row + self._ON_TIME]
        totals["messages"].add(offered)
        totals["late"].add(late)
        for index, amount in enumerate((offered, late)):
            self._records.add(
                tile + self._first_sum + BINS + index * TILES**2, amount, (tile >= 0) & (amount > 0)
            )

        bearable = self._flow.bearable_misses
        limit = k.number(2**31 - 2 if bearable is None else bearable)
        run.set(0, (offered > 0) & (late == 0))
        for rank in k.loop_while(lambda rank: (late > 0) & (rank < offered), 2 * _MOST_RANKS):
            run.set(where(self._is_marked(row, rank), 0, run + 1))
            self._runs.set(run - 1, self._runs[run - 1] + 1, (run > 0) & (run <= RUN_LENGTHS))
            totals["longest_run"].set(maximum(totals["longest_run"], run))
            totals["outages"].add(1, run == limit + 1)
            totals["down"].add(1, run > limit)
