"""The checker passes good tasks, and names each kind of mistake."""

import re
from typing import NamedTuple

import numpy as np
import pytest
import torch
from array_api_compat import array_namespace as xp_of

from fleet_envs import make_task
from fleet_envs.tasks import Command, Headline, Scene, Task, check_task
from fleet_envs.tasks._registry import TASKS
from net_core import EdgeConfig, StreamConfig

UP = (StreamConfig("up", size_bytes=100),)


class Least(Task):
    """Drive east."""

    episode_steps = 3

    def reward(self, state, start_m, end_m, net, uniform):
        east_m = (end_m - start_m)[..., 0]
        return state, east_m, {"east": east_m}

    def observe(self, state, position_m, net):
        return position_m


class Count(NamedTuple):
    steps: object


def observing(function):
    return {"observe": lambda self, state, position_m, net: function(position_m, net)}


def rewarding(function):
    return {"reward": lambda self, state, start_m, end_m, net, uniform: function(state, end_m[..., 0])}


def commanding(function, streams=UP):
    return {"streams": streams, "act": lambda self, state, _, action, uniform: (state, function(action))}


def counting(function):
    return {
        "spawn": lambda self, uniform: (Count(uniform[..., 0] * 0), uniform[..., :2]),
        "act": lambda self, state, _, action, uniform: (function(state), Command(action)),
    }


MISTAKES = {
    "has no method `observe`": {"observe": Task.observe},
    "arena_m is -1; expected a positive number": {"arena_m": -1},
    "episode_steps is 30.0; expected a positive integer": {"episode_steps": 30.0},
    "a comma after a single one": {"streams": UP[0]},
    "has an edge but no streams": {"edge": EdgeConfig(request="up", reply="down")},
    "EdgeConfig.reply": {"streams": UP, "edge": EdgeConfig(request="up", reply="down")},
    "id is '../x'": {"id": "../x"},
    "taken by a task of fleet-envs": {"id": "hazard-v0"},
    "does not call super().__init__": {"__init__": lambda self, num_robots: None},
    "Did you mean 'robot_action_size'?": {"robot_actions_size": 3},
    "Did you mean 'arena_m'?": {"arena": 3.0},
    "headline is of the term 'west'": {"headline": Headline("west", "m", term="west")},
    "makes robot_observation_size 2, but it is 5": {"robot_observation_size": 5},
    "positions off the floor": {"spawn": lambda self, uniform: ((), uniform[..., :2] - 1)},
    "spawn returns state['t'] of type int": {"spawn": lambda self, uniform: ({"t": 0}, uniform[..., :2])},
    "state.steps of dtype bool; expected float32": counting(lambda state: Count(state.steps > 0)),
    "act returns state.steps of shape [7]": counting(lambda state: Count(state.steps[..., 0])),
    "`spawn` gave state.steps": counting(lambda state: {"steps": state.steps}),
    "act changes an argument in place": counting(lambda state: Count(state.steps.add_(1))),
    "expected a Command": commanding(lambda action: action),
    "streams['upp'], which is not in Wrong.streams. Did you mean 'up'?": commanding(
        lambda action: Command(action, {"upp": True})
    ),
    "streams['up'] of dtype float32": commanding(lambda action: Command(action, {"up": action[..., 0]})),
    "neither size_bytes nor a payload": commanding(lambda x: Command(x, {"up": True}), (StreamConfig("up"),)),
    "expected [..., R, P]": commanding(lambda action: Command(action, payloads={"up": action[..., 0]})),
    "2 values; expected (state, reward, terms)": rewarding(lambda state, x: (state, x)),
    "reward of shape [7] for 7 environments": rewarding(lambda state, x: (state, x.mean(-1), {"x": x})),
    "terms that do not sum to the reward": rewarding(lambda state, x: (state, 2 * x, {"x": x})),
    "reward with values that are not finite": rewarding(lambda state, x: (state, x / 0, {"x": x})),
    "of dtype float64; expected float32": observing(lambda x, net: x.double()),
    "of type ndarray": observing(lambda x, net: np.asarray(x)),
    "no output 'aoi'. Did you mean 'aoi_s'?": observing(lambda x, net: net["aoi"]),
    "only if `act` puts one": {"streams": UP, **observing(lambda x, net: net["up/payload"])},
    "another result for the same arguments": observing(lambda x, net: x + torch.rand(x.shape)),
    "another result alone than in a batch": observing(lambda x, net: x - xp_of(x).mean(x)),
    "Index from the end": observing(lambda x, net: x[:, :, :2]),
    "xp.where in place of `if`": observing(lambda x, net: x if x.min() > -9 else 0 * x),
    "values the host cannot read": observing(lambda x, net: x + xp_of(x).ones(2)),
    "disc_radius_m of type NoneType": {
        "spawn": lambda self, uniform: (uniform[..., :2], uniform[..., :2]),
        "scene": lambda self, state: Scene(disc_m=state),
    },
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(ValueError, match=re.escape(message)):
        check_task(type("Wrong", (Least,), MISTAKES[message]), 3)


def test_what_only_torch_can_do_is_named_with_its_line():
    pytest.importorskip("jax")

    class Wrong(Least):
        def observe(self, state, position_m, net):
            return position_m.clamp(0, 1)

    with pytest.raises(
        ValueError, match=r"observe, traced by JAX, raised Attr.*\n.*checker.py, line \d+: .*clamp"
    ):
        check_task(Wrong)


@pytest.mark.parametrize("task_id", [*TASKS, "own_task:Patrol"])
def test_our_tasks_pass(task_id, own_folder, monkeypatch):
    monkeypatch.setattr("fleet_envs.tasks._checker.MOST_STEPS", 5)
    check_task(task_id, 3)
    assert isinstance(make_task(task_id), Task)


@pytest.mark.parametrize("robots", [1, 2, 7])
def test_two_methods_make_a_task(robots):
    check_task(Least, robots)
    task = make_task(Least, robots)
    assert (task.id, task.summary) == ("Least", "Drive east")
    assert (task.robot_observation_size, task.reward_terms) == (2, ("east",))
