"""The cases, seeds and budgets of both experiments. All but `RERUNS` were fixed before the first run.

Cases were chosen by their offered load over the link's nominal rate, and budgets by what ns-3 costs.
"""

from dataclasses import dataclass
from typing import NamedTuple

REMOTE, HAZARD, CROSSING, REACHER = "RemoteControl-v0", "Hazard-v1", "Crossing-v0", "Reacher-v5"


class Case(NamedTuple):
    """One load on 802.11ax at 20 MHz, with every other setting at the task's or `WifiConfig`'s default.

    Attributes:
        rate_hz, size_bytes: Of each robot's uplink messages. A fleet task's size is its own.
        mcs: None adapts the rate.
        distance_m: From the access point, where the robots stand on a circle. A fleet moves over its floor.
    """

    task: str
    robots: int
    rate_hz: float
    size_bytes: int
    mcs: int | None = None
    distance_m: float | None = None

    @property
    def name(self) -> str:
        return "-".join("any" if x is None else str(x) for x in self)


CASES = (
    Case(REMOTE, 8, 10, 4000),
    Case(REMOTE, 4, 50, 4000),
    Case(REMOTE, 16, 25, 4000),
    Case(REMOTE, 16, 50, 4000),
    Case(REMOTE, 8, 25, 4000, mcs=2),
    Case(REMOTE, 8, 50, 4000, mcs=2),
    Case(REMOTE, 8, 50, 4000, mcs=1),
    Case(REMOTE, 8, 50, 4000, mcs=0),
    Case(HAZARD, 8, 2.5, 30_000),
    Case(HAZARD, 8, 10, 30_000),
    Case(HAZARD, 16, 10, 30_000),
    Case(HAZARD, 8, 10, 30_000, mcs=2),
    Case(HAZARD, 8, 5, 30_000, mcs=1),
    Case(HAZARD, 8, 10, 30_000, mcs=1),
    Case(HAZARD, 8, 10, 30_000, mcs=0),
    Case(REACHER, 2, 50, 1000, distance_m=15),
    Case(REACHER, 8, 50, 8000, distance_m=15),
    Case(REACHER, 8, 50, 20_000, distance_m=15),
    Case(REACHER, 8, 50, 28_000, distance_m=15),
    Case(REACHER, 8, 50, 48_000, distance_m=15),
    Case(REACHER, 8, 50, 4000, distance_m=30),  # robots opposite each other are hidden
    Case(REACHER, 8, 50, 12_000, distance_m=30),
)
# Every network plays the same episodes. ns-3 plays each once, and a prediction with REPEATS network seeds.
EPISODES = {REMOTE: range(100, 104), HAZARD: range(100, 103), REACHER: range(100, 108)}
REPEATS = 8
PROBES = 200  # in the log of one robot alone, at the case's rate and sizes
REACHER_GAINS = 0.18, 0.05  # of its controller, for each radian and each radian a second

# Further network seeds on ns-3, for the two tasks that WIFI ranked below the bar. They are reported apart.
RERUNS = {x: 4 for x in CASES if x.task == REACHER}
RERUNS |= {x: 2 for x in CASES if x.task == HAZARD and x.mcs is not None}  # the others are not congested


@dataclass(frozen=True)
class Training:
    """Each task as it is registered, with 16 robots and its own range of L0DR, at each level's defaults.

    Attributes:
        shares: The fixed sending rates to try, as shares of the steps. Each row takes the one that is best
            over all its seeds in `tuning_episodes`, on the level that it is compared with.
        episodes: That every policy plays on the models.
        ns3_episodes: For each seed. Seeds play different ones, and rows the same.
    """

    steps: int = 768_000
    envs: int = 256
    seeds: int = 5
    shares: tuple[float, ...] = (0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0)
    tuning_episodes: range = range(2000, 2008)
    episodes: range = range(1000, 1032)
    ns3_episodes: tuple[tuple[str, int], ...] = ((REMOTE, 2), (HAZARD, 1))


TRIAL = Training(20, 2, 2, (0.2, 1.0), range(1), range(1), ((REMOTE, 1), (HAZARD, 1)))

# By the level under test: its tasks, and the network that no policy was trained on.
COMPARED = {"WIFI": ((REMOTE, HAZARD), "ns-3"), "L2": ((REMOTE, HAZARD, CROSSING), "lena")}
BASELINES = "off", "L0DR"
NS3_ROWS = "off", "L0DR", "off, tuned rate", "WIFI"
