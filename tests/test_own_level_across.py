"""A level from outside net-core's source runs under JAX, and the tasks and their commands know it."""

import jax
import numpy as np
import pytest
from test_own_level import CONFIG, E, R, bits, build, inputs, registered, run, said  # noqa: F401

import fleet_envs
from fleet_envs import _cli
from net_mjx import Network


def test_it_runs_under_jax():
    net, expected = Network("Turnstile", R, CONFIG, messages=True), run(build(), randomize=False)
    state = jax.vmap(lambda env_id: net.init(0, env_id))(np.arange(E))
    step, results = jax.jit(jax.vmap(lambda state, given: net.step(state, **given))), []
    for given in inputs():
        state, outputs = step(state, given)
        results.append(outputs)
    assert bits([*results, net.counters(state)]) == bits(expected[:-1])


def test_a_task_runs_on_it():
    fleet = fleet_envs.KinematicFleet("Crossing-v0", E, level="turnstile", num_robots=R, backend="reference")
    fleet.step(fleet.position_m.new_ones(E, R, 3))
    assert fleet.outputs["passed_bytes"].all() and fleet.task_state.reports.fresh.all()


@pytest.mark.parametrize("arguments", [["list"], ["run", "--level", "Turnstyle"]])
def test_the_commands_list_it(arguments, capsys):
    assert "Turnstile" in said(_cli.main, arguments, capsys)
