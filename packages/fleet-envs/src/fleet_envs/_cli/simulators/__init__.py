"""Each simulator with its learner, as the commands see it. Nothing heavy is imported until one is opened."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module

from fleet_envs._cli.requirements import check_installed
from fleet_envs._cli.simulators.base import Simulator
from fleet_envs._learn.plan import Plan
from fleet_envs._results.setup import Setup

_CLASSES = {"mjx": "MJXSimulator", "kinematic": "KinematicSimulator", "isaac": "IsaacSimulator"}


@contextmanager
def open_simulator(setup: Setup, plan: Plan | None = None) -> Iterator[Simulator]:
    check_installed(setup.sim, setup.impl, training=plan is not None)
    kind = getattr(import_module(f"{__name__}.{setup.sim}"), _CLASSES[setup.sim])
    with closing(kind(setup, plan)) as simulator:
        simulator.facts.setdefault("revision", setup.revision)
        yield simulator
