"""Where the robots drive. A robot's route depends on the seed, its environment's id and its index alone.

So every config and fleet size meets the same routes, whatever its control step and on any device.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from net_core._lanes import Machine, Value, maximum, minimum, shift_right, to_float, to_int, where
from net_core._lanes.draws import Key
from net_core._lanes.maths import sqrt
from net_core._runtime.engine import BareEngine
from net_core._runtime.schema import seed_words
from net_core._tools.assess.kernels import POSES, SideKernel
from net_core._tools.survey import Area

_MOST_LEGS = 64  # in one step, and the tries for a first leg


@dataclass(frozen=True)
class Waypoints:
    """Each robot drives straight from one random point of the area to the next."""

    area_m: Area
    speed_mps: float
    height_m: float

    def names(self, robots: int) -> None:
        return None

    def describe(self) -> dict[str, Any]:
        return {"kind": "waypoints", "speed_mps": self.speed_mps, "height_m": self.height_m}

    def pose(self, k: Machine, key: Key, steps: Value, step_s: float) -> list[Value]:
        """After so many steps."""
        x0, x1, y0, y1 = map(float, self.area_m)
        axes = [(k.number(low), k.number(high - low)) for low, high in ((x0, x1), (y0, y1))]
        key, leg, done_m = (
            key.fold(k.robot),
            k.field("leg", lasting=True),
            k.field("done_m", 0.0, lasting=True),
        )

        def point(index: Value) -> list[Value]:
            return [low + key.uniform(2 * index + axis) * side for axis, (low, side) in enumerate(axes)]

        def length_m(index: Value) -> Value:
            dx, dy = (a - b for a, b in zip(point(index), point(index + 1), strict=True))
            return sqrt(dx * dx + dy * dy + 1e-9)

        # A robot spends more time on long legs, and so near the middle. It starts as it would be found later.
        draws, diagonal_m = key.fold("first leg"), k.number(math.hypot(x1 - x0, y1 - y0))
        for _ in k.when(steps == 1):
            for _ in k.loop_while(lambda _: draws.uniform(leg) * diagonal_m > length_m(leg), _MOST_LEGS):
                leg.add(2)
            done_m.set(draws.uniform(leg + 1) * length_m(leg))
        done_m.add(k.number(self.speed_mps * step_s))
        for _ in k.loop_while(lambda _: done_m > length_m(leg), _MOST_LEGS):
            done_m.add(-length_m(leg))
            leg.add(1)
        share = minimum(done_m / length_m(leg), 1.0)
        place = [a + (b - a) * share for a, b in zip(point(leg.now), point(leg + 1), strict=True)]
        return [*place, k.number(float(self.height_m))]


class Recorded(NamedTuple):
    """Routes of the user's own, at even times.

    An episode starts anywhere in them, and at their ends the robots turn back. The first robots keep the
    routes' timing among each other. Further robots take the routes again, each from a time of its own.

    Attributes:
        poses_m: [routes, times, 3], with two times at least.
    """

    source: str
    route_names: list[str]
    poses_m: np.ndarray
    interval_s: float

    @property
    def area_m(self) -> Area:
        (x0, y0, _), (x1, y1, _) = self.poses_m.min((0, 1)).tolist(), self.poses_m.max((0, 1)).tolist()
        margin_m = max(x1 - x0, y1 - y0, 20) / 20
        return x0 - margin_m, x1 + margin_m, y0 - margin_m, y1 + margin_m

    def names(self, robots: int) -> list[str]:
        return [self.route_names[robot % len(self.route_names)] for robot in range(robots)]

    def describe(self) -> dict[str, Any]:
        routes, times, _ = self.poses_m.shape
        return {
            "kind": "file",
            "file": self.source,
            "routes": routes,
            "seconds": (times - 1) * self.interval_s,
        }

    def pose(self, k: Machine, key: Key, steps: Value, step_s: float) -> list[Value]:
        table = k.table("poses_m", self.poses_m, float, resizable=True)
        routes, last = k.number(len(self.poses_m)), k.number(self.poses_m.shape[1] - 1)
        key = key.fold(where(k.robot < routes, -1, k.robot))
        elapsed = to_float(steps) * k.number(step_s / self.interval_s) + key.uniform(0)
        whole = to_int(elapsed)

        def sample(ahead: int) -> list[Value]:
            turn = (shift_right(key.bits(1), 2) + whole + ahead) % (2 * last)
            index = maximum(minimum(turn, 2 * last - turn), 0)
            return table.row(k.robot % routes * (last + 1) + index, 3)

        return [a + (b - a) * (elapsed - to_float(whole)) for a, b in zip(sample(0), sample(1), strict=True)]


Routes = Waypoints | Recorded


class Driver:
    """Gives an engine's environments their poses, in one launch for each step."""

    def __init__(self, engine: BareEngine, routes: Routes) -> None:
        def model(k: Machine) -> None:
            with k.holding():
                names = "seed_low", "seed_high", "env_id", "steps"
                low, high, env_id, steps = (k.field(name, buffer="env", lasting=True) for name in names)
                steps.add(1)
                key = Key(low.now, high.now).fold("routes").fold(env_id)
                for axis, value in enumerate(routes.pose(k, key, steps.now, step_s)):
                    k.output("poses").set(axis, value)

        step_s = engine.config.control_step_ms / 1000
        self._engine, self._kernel = engine, SideKernel(engine, model, outputs=POSES)

    def restart(self, seed: int, env_ids: torch.Tensor) -> None:
        self._state = self._kernel.init(len(env_ids))
        identify(self._state["env"], seed, env_ids)
        self._poses = torch.empty(len(env_ids), self._engine.num_robots, 3, device=self._engine.device)

    def step(self) -> torch.Tensor:
        """[E, R, 3] at the next step's end. The step after overwrites it."""
        self._kernel.launch(self._state, {}, {"poses": self._poses})
        return self._poses


def identify(env: torch.Tensor, seed: int, env_ids: torch.Tensor) -> None:
    """Write the first three words of a state's `env` buffer."""
    env[:, 0], env[:, 1] = seed_words(seed)
    env[:, 2] = env_ids.to(env.device)
