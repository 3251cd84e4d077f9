"""One design at one fleet size: it runs rounds of independent episodes, and keeps their evidence."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from net_core._api.engine import make_engine
from net_core._model.ports import PREFIXES
from net_core._runtime.engine import BareEngine
from net_core._runtime.schema import State
from net_core._tools.assess.design import Design
from net_core._tools.assess.evidence import Evidence
from net_core._tools.assess.floor import Floor
from net_core._tools.assess.flows import steps_in
from net_core._tools.assess.intervals import judgement
from net_core._tools.assess.routes import Driver, Routes, identify
from net_core._tools.assess.tally import Tally

# The robots in a round, at first and at most. A CPU's most is for each thread, and fits in its cache.
_CPU_ROBOTS, _GPU_ROBOTS = (2**8, 2**11), (2**14, 2**18)
_CANDIDATES = 4096  # the first episodes with late messages, among which some are explained


@dataclass(frozen=True)
class Episodes:
    """What all trials share. Episode n is the first of environment n."""

    routes: Routes
    floor: Floor
    seed: int
    warm_up_s: float
    episode_s: float


def first_state(engine: BareEngine, seed: int, env_ids: torch.Tensor) -> State:
    first = {name: torch.from_numpy(x).to(engine.device) for name, x in engine.first_state().items()}
    state = {name: x.expand(len(env_ids), *x.shape).clone() for name, x in first.items()}
    identify(state["env"], seed, env_ids)
    return state


def ports(engine: BareEngine, design: Design, num_envs: int) -> tuple[State, State]:
    """The inputs but for the poses, and room for the outputs."""
    shape, outputs = (num_envs, engine.num_robots), engine._templates
    return (
        {
            name: torch.ones(shape, dtype=engine._input_specs[name][1], device=engine.device)
            for name in design.sends
        },
        {name: x.new_empty((num_envs, *x.shape[1:])) for name, x in outputs.items()},
    )


class Trial:
    """Call `compile` before the first `run`.

    Attributes:
        has_verdict: Whether each target would be judged, if this look were the last.
        decided: Whether each is so clear that an early look may judge it.
        settled: Whether it needs no more rounds.
        candidates: For each flow, the number of late messages in each of the first episodes that had any.
        judged_steps: For each flow, the capture steps whose messages count.
    """

    def __init__(self, design: Design, robots: int, episodes: Episodes, device: torch.device) -> None:
        self.design, self.robots, self.episodes = design, robots, episodes
        self.engine = make_engine(design.level, 1, robots, device, design.config, messages=True)
        self.evidence = [Evidence(flow, robots) for flow in design.flows]
        self.candidates: list[dict[int, int]] = [{} for _ in design.flows]
        self.done, self.spent_s = 0, 0.0
        self.has_verdict = self.decided = self.settled = False
        self._warm_up_steps = steps_in(episodes.warm_up_s, design.config)
        self.steps = self._warm_up_steps + steps_in(episodes.episode_s, design.config)
        self.steps += max(flow.grace_steps for flow in design.flows)
        self.judged_steps = [range(self._warm_up_steps, self.steps - x.grace_steps) for x in design.flows]
        in_a_round = _CPU_ROBOTS[0], _CPU_ROBOTS[1] * torch.get_num_threads()
        self.fewest, self.most = (
            max(n // self.engine._schema.lanes, 2)
            for n in (in_a_round if device.type == "cpu" else _GPU_ROBOTS)
        )
        self._looks = 0
        self._use: dict[str, np.ndarray] = {}

    def compile(self) -> None:
        self.engine.compile()
        self._driver = Driver(self.engine, self.episodes.routes)
        self._tally = Tally(self.engine, self.design.flows, self._warm_up_steps, self.episodes.floor)

    @property
    def episode_cost_s(self) -> float:
        return self.spent_s / max(self.done, 1)

    def run(self, count: int) -> None:
        """So many more episodes at once, and then a look at all so far."""
        start_s, engine, seed = time.perf_counter(), self.engine, self.episodes.seed
        env_ids = torch.arange(self.done, self.done + count)
        state, (inputs, outputs) = first_state(engine, seed, env_ids), ports(engine, self.design, count)
        self._driver.restart(seed, env_ids)
        self._tally.restart(count)
        for step in range(self.steps):
            if step == self._warm_up_steps:
                before = dict(self._busy_steps(state, step))
            inputs["poses"] = self._driver.step()
            engine.launch(state, inputs, outputs)
            self._tally.add(state, outputs, inputs["poses"])
        for name, busy in self._busy_steps(state, self.steps):
            self._use[name] = self._use.get(name, 0) + (busy - before[name]) / (
                self.steps - self._warm_up_steps
            )

        for evidence, candidates, counts in zip(
            self.evidence, self.candidates, self._tally.read(), strict=True
        ):
            evidence.add(counts)
            late = counts.late.sum(1).numpy(force=True)
            envs = np.flatnonzero(late)[: _CANDIDATES - len(candidates)]
            candidates.update(zip((envs + self.done).tolist(), late[envs].tolist(), strict=True))
        self._tally.restart(0)  # frees its memory for the other trials
        self.done, self._looks = self.done + count, self._looks + 1
        targets = [x for x in self.evidence if x.flow.deadline_ms is not None]
        self.decided = all(x.is_decided(self._looks) for x in targets)
        self.has_verdict = all(judgement(x.interval(), x.flow.target) != "undecided" for x in targets)
        self.settled = self.decided and all(x.is_precise() for x in targets)
        self.spent_s += time.perf_counter() - start_s

    def _busy_steps(self, state: State, steps: int) -> Iterator[tuple[str, np.ndarray]]:
        """The steps' worth of time for which each cell's air, and the server, were in use in all episodes."""
        cells, edge = self.engine.cell_counters(state), self.design.config.edge
        for direction, prefix in PREFIXES.items():
            if f"{prefix}resource_use" in cells:
                yield direction, cells[f"{prefix}resource_use"].sum(0).numpy(force=True).astype(float) * steps
        if edge is not None:
            busy_s = float(self.engine.counters(state)["edge/busy_s"].sum())
            yield "edge", np.array([busy_s * 1000 / self.design.config.control_step_ms / edge.workers])

    def rows(self) -> Iterator[dict[str, Any]]:
        use = {name: (busy / self.done).tolist() for name, busy in self._use.items()}
        for evidence in self.evidence:
            air = use.get(evidence.flow.direction)
            yield evidence.row(self.episodes.routes.names(self.robots)) | {
                "air_use": air and sum(air) / len(air),
                "air_use_by_cell": air,
                "edge_use": use["edge"][0] if "edge" in use else None,
            }
