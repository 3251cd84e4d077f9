"""Shares a time budget among designs and fleet sizes, until each is decided."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from net_core._config.checks import check_items, check_number, check_whole
from net_core._config.parameters import MAX_COORDINATE_M
from net_core._runtime.schema import MAX_ROBOTS, seed_words
from net_core._runtime.tensors import resolve_device
from net_core._tools.assess.assessment import Assessment, case, summed_up
from net_core._tools.assess.causes import Inquiry
from net_core._tools.assess.design import Source, designs, named
from net_core._tools.assess.floor import Floor, floor_of
from net_core._tools.assess.intervals import judgement
from net_core._tools.assess.progress import Progress
from net_core._tools.assess.route_file import MAX_SPEED_MPS, read_routes
from net_core._tools.assess.routes import Routes, Waypoints
from net_core._tools.assess.transcript import Scribe
from net_core._tools.assess.trial import Episodes, Trial
from net_core._tools.survey import checked_area

ROBOTS, SPEED_MPS, HEIGHT_M = (5, 10, 20, 40), 1.5, 1.0
BUDGET_S, WARM_UP_S, EPISODE_S = 60.0, 2.0, 10.0
MAX_SIZES, MAX_EPISODE_S = 16, 300  # an episode's transcript must fit in memory
_EXPLAINING = 0.2  # the most of the budget that is kept for the causes
_DECIDED_WEIGHT = 4  # an undecided trial gets this many times the time of one that only lacks precision


def assess(
    configs: Source | Sequence[Source] | Mapping[str, Source],
    robots: int | Sequence[int] = ROBOTS,
    *,
    level: str | Sequence[str] | None = None,
    area_m: Sequence[float] | None = None,
    speed_mps: float | None = None,
    height_m: float = HEIGHT_M,
    routes: str | os.PathLike[str] | None = None,
    budget_s: float | None = None,
    episodes: int | None = None,
    episode_s: float = EPISODE_S,
    warm_up_s: float = WARM_UP_S,
    seed: int = 0,
    device: torch.device | str | None = None,
    progress: bool = False,
) -> Assessment:
    """Find the largest fleet whose streams meet their targets, as `net-core assess` does.

    Args:
        configs: An `NRConfig`, a TOML file or a preset's name. A list or dict of them shares the routes.
        robots: The fleet sizes to try.
        level: One level or several. None takes L2, or else the level that reads a config's settings.
        area_m: (x0, x1, y0, y1) of random waypoints, and of the map. None takes the first config's site.
        speed_mps: Between waypoints. None is 1.5.
        height_m: Of the robots' antennas, unless the routes have it.
        routes: A CSV file with the columns robot, time_s, x_m and y_m, in place of waypoints.
        budget_s: The time for all of it, compiling included. None is a minute.
        episodes: In place of a budget: run exactly so many at each size. The result is then reproducible.
        episode_s, warm_up_s: The time that counts in each episode, and the time before it.
        device: None takes a CUDA device if there is one.
        progress: Whether to show a bar on stderr.
    """
    start_s = time.perf_counter()
    if episodes is not None and budget_s is not None:
        raise ValueError(
            "episodes sets the length of the run, so a budget would be ignored: give one of them"
        )
    episodes = None if episodes is None else check_whole("episodes", episodes, 2, 2**31 - 1)
    budget_s = check_number("budget_s", BUDGET_S if budget_s is None else budget_s, 0, 10**6)
    listed: Any = list(robots) if isinstance(robots, Iterable) else [robots]
    listed = check_items("robots", listed, f"1 to {MAX_SIZES} fleet sizes", 1, MAX_SIZES)
    sizes = sorted({check_whole("a fleet size in robots", size, 1, MAX_ROBOTS) for size in listed})
    seed_words(seed)
    episode_s = check_number("episode_s", episode_s, 0.1, MAX_EPISODE_S)
    warm_up_s = check_number("warm_up_s", warm_up_s, 0, MAX_EPISODE_S)
    height_m = check_number("height_m", height_m, -MAX_COORDINATE_M, MAX_COORDINATE_M)
    given = named(configs)
    chosen = designs(given, [level] if isinstance(level, str) else level or [])

    area = None if area_m is None else checked_area("area_m", area_m)
    ways: Routes
    if routes is None:
        speed_mps = check_number("speed_mps", SPEED_MPS if speed_mps is None else speed_mps, 0, MAX_SPEED_MPS)
        ways = Waypoints(area or floor_of(next(iter(given.values()))), speed_mps, height_m)
    elif speed_mps is None:
        ways = read_routes(routes, height_m)
    else:
        raise ValueError("the routes have their own times, so a speed would be ignored")
    area = area or ways.area_m
    shared = Episodes(ways, Floor.over(area), seed, warm_up_s, episode_s)
    trials = [Trial(design, size, shared, resolve_device(device)) for design in chosen for size in sizes]

    with Progress(progress, start_s) as bar:
        study = _Study(trials, episodes, start_s, budget_s, bar.show)
        study.begin(may_use_cpu=device is None)
        study.sample(kept_s=_EXPLAINING * budget_s)
        causes = study.explain()
        study.sample(kept_s=0)
    settings = {
        "routes": ways.describe(),
        "area_m": list(area),
        "episode_s": episode_s,
        "warm_up_s": warm_up_s,
        "seed": int(seed),
        "device": " and ".join(sorted({str(trial.engine.device) for trial in trials})),
        "budget_s": None if episodes else budget_s,
        "stopped": "episodes" if episodes else "decided" if all(x.settled for x in trials) else "budget",
        "elapsed_s": round(time.perf_counter() - start_s, 2),
    }
    cases = [
        case(trial.design.name, row | {"causes": causes.get((trial, n))}, trial.evidence[n], shared.floor)
        for trial in trials
        for n, row in enumerate(trial.rows())
    ]
    return summed_up([design.describe() for design in chosen], cases, settings)


class _Study:
    def __init__(
        self,
        trials: list[Trial],
        episodes: int | None,
        start_s: float,
        budget_s: float,
        show: Callable[[float, str], None],
    ) -> None:
        self._trials, self._episodes, self._show = trials, episodes, show
        self._start_s, self._budget_s = start_s, math.inf if episodes else budget_s

    @property
    def _left_s(self) -> float:
        return self._start_s + self._budget_s - time.perf_counter()

    def _report(self, doing: str) -> None:
        share = 1 - self._left_s / max(self._budget_s, 1e-9)
        if self._episodes:
            share = sum(x.done * x.robots for x in self._trials) / sum(
                self._episodes * x.robots for x in self._trials
            )
        messages = sum(x.finished for trial in self._trials for x in trial.evidence)
        decided = sum(trial.has_verdict for trial in self._trials)
        self._show(share, f"{messages:,} messages, {decided} of {len(self._trials)} decided, {doing}")

    def begin(self, may_use_cpu: bool) -> None:
        """Each trial gets one round, whatever the budget.

        A GPU compiles for each fleet size. If there is no time for that, the smaller ones run on the CPU.
        """
        compile_s = 0.0
        for index, trial in sorted(enumerate(self._trials), key=lambda item: -item[1].robots):
            self._report("compiling")
            if may_use_cpu and trial.engine.device.type != "cpu" and self._left_s < 2 * compile_s:
                trial = Trial(trial.design, trial.robots, trial.episodes, torch.device("cpu"))
                self._trials[index] = trial
            before_s = time.perf_counter()
            trial.compile()
            compile_s = max(compile_s, time.perf_counter() - before_s)
            trial.run(min(trial.most, self._episodes) if self._episodes else trial.fewest)

    def sample(self, kept_s: float) -> None:
        """No round begins that would not fit. If messages are late, `kept_s` are left to explain them."""
        while chosen := self._next_round(kept_s):
            self._report(f"{chosen[0].robots} robots")
            chosen[0].run(chosen[1])

    def _next_round(self, kept_s: float) -> tuple[Trial, int] | None:
        if self._episodes:
            short = (x for x in self._trials if x.done < self._episodes)
            return next(((x, min(x.most, self._episodes - x.done)) for x in short), None)
        has_late = any(any(trial.candidates) for trial in self._trials)
        left_s = self._left_s - kept_s * has_late
        waiting = [x for x in self._trials if not x.settled and x.episode_cost_s * x.fewest < left_s]
        if not waiting:
            return None
        trial = min(waiting, key=lambda x: x.spent_s * (_DECIDED_WEIGHT if x.decided else 1))
        fits = int(left_s / (len(waiting) + 1) / trial.episode_cost_s)
        return trial, max(min(trial.done, trial.most, fits), trial.fewest)

    def explain(self) -> dict[tuple[Trial, int], dict[str, Any]]:
        """An episode for each flow in turn. A stream's first size that falls short goes first, and always."""
        short: dict[tuple[str, int], tuple[Trial, int]] = {}
        scribes: dict[Trial, Scribe] = {}
        inquiries = {}
        for trial in self._trials:
            for index, evidence in enumerate(trial.evidence):
                if evidence.late:
                    inquiries[trial, index] = Inquiry(trial, index, scribes)
                    if judgement(evidence.interval(), evidence.flow.target) == "missed":
                        short.setdefault((trial.design.name, index), (trial, index))
        first = {*short.values()}
        order = sorted(inquiries, key=lambda key: (key not in first, -key[0].robots))
        while order := [key for key in order if inquiries[key].wants_more]:
            for key in order:
                if key not in first and self._left_s < 2 * key[0].episode_cost_s:
                    return {key: x.summary() for key, x in inquiries.items() if x.explained}
                self._report("explaining late messages")
                inquiries[key].explain_an_episode()
                first.discard(key)
        return {key: x.summary() for key, x in inquiries.items() if x.explained}
