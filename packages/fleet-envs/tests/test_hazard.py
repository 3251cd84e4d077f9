"""Hazard-v0 against a scalar statement of its rules, and across array libraries."""

import math

import numpy as np
import pytest
import torch

from fleet_envs import make_task

E, R = 7, 5


def play(task, convert, steps, policy=None, seed=0, envs=E, reported=0.1):
    """Kinematic episodes. Yields every step's inputs and results; `convert` maps NumPy to a library."""
    rng = np.random.default_rng(seed)
    robots = task.num_robots

    def draw(*shape):
        return rng.random((envs, *shape), np.float32)

    state, position = task.spawn(convert(draw(task.spawn_draws)))
    obs = task.observe(state, position, convert(0 * draw(robots, 4)))
    for _ in range(steps):
        uniform, feats, luck = convert(draw(task.step_draws)), convert(draw(robots, 4)), draw() < reported
        action = convert(3 * draw(robots, 3) - 1.5) if policy is None else policy(obs)
        state, command = task.act(state, position, action, uniform)
        # Random walks take long strides, so that they meet walls and goals.
        end = position + (1.0 if policy is None else 0.1) * command.velocity_mps
        delivered = convert(luck) & (command.tag >= 0).any(-1)
        state, reward, terms = task.reward(state, position, end, delivered, uniform)
        obs = task.observe(state, end, feats if policy is None else 0 * feats)
        yield dict(
            command._asdict() | terms,
            start=position, end=end, action=action, uniform=uniform, feats=feats, delivered=delivered,
            reward=reward, obs=obs,
        )  # fmt: skip
        position = end


class Oracle:
    """One environment, robot by robot, with an absolute clock."""

    def __init__(self, goals):
        self.goals, self.t, self.born, self.id, self.known, self.centre = (
            goals,
            0,
            None,
            0,
            False,
            np.zeros(2),
        )

    def step(self, start, end, action, uniform, feats, delivered, **_):
        t, draws = self.t, uniform[4:].reshape(R, 3)
        if self.born is not None and t - self.born >= 100:
            self.born, self.known = None, False
        if self.born is None and uniform[0] < 1 / 80:
            length, angle = 10 * math.sqrt(-2 * math.log(1 - uniform[2])), 2 * math.pi * uniform[3]
            offset = length * np.array([math.cos(angle), math.sin(angle)])
            self.born, self.id = t, self.id + 1
            self.centre = np.clip(start[int(uniform[1] * R)] + offset, 0, 150)
        active = self.born is not None
        self.known |= bool(delivered)

        def radius(at):
            return min(0.3 * (at - self.born + 1), 15) if active else 0

        rows = []
        for r in range(R):
            velocity = [
                0 if (p < 0.5 and a < 0) or (p > 149.5 and a > 0) else 3 * max(-1, min(a, 1))
                for p, a in zip(start[r], action[r, :2], strict=True)
            ]
            send = 0 if action[r, 2] <= -1 / 3 else 2 if action[r, 2] > 1 / 3 else 1
            away = math.dist(start[r], self.centre)
            sees = active and [False, away < 25 and draws[r, 0] < 0.6, away < 50][send]
            left = math.dist(self.goals[r], end[r])
            reward = math.dist(self.goals[r], start[r]) - left + 2 * (left < 3)
            reward -= math.dist(end[r], self.centre) < radius(t)
            if left < 3:
                self.goals[r] = 150 * draws[r, 1:]
            obs = [
                *end[r] / 150,
                *(self.goals[r] - end[r]) / 150,
                *self.known * (self.centre - end[r]) / 150,
                self.known * radius(t + 1) / 150,
                active and t + 1 - self.born < 10,
                self.known,
                *feats[r, [2, 0, 1]],
            ]
            rows.append((velocity, send, self.id if sees else -1, reward, obs))
        self.t += 1
        columns = zip(("velocity_mps", "send", "tag", "reward", "obs"), zip(*rows, strict=True), strict=True)
        return dict(columns, cur_tag=self.id if active else -1)


def stack(steps):
    steps = list(steps)
    return {name: np.stack([np.asarray(step[name]) for step in steps]) for name in steps[0]}


def test_every_step_follows_the_rules():
    task = make_task("Hazard-v0", R)
    got = stack(play(task, np.asarray, 600))
    goals = task.spawn(np.random.default_rng(0).random((E, task.spawn_draws), np.float32))[0].goal_m
    for e in range(E):
        oracle = Oracle(goals[e])
        want = stack(oracle.step(**{name: value[t, e] for name, value in got.items()}) for t in range(600))
        for name in want:
            np.testing.assert_allclose(got[name][:, e], want[name], atol=1e-4, err_msg=name)
    # The run met every rule.
    assert got["goal"].any() and got["hazard"].any() and got["obs"][..., 8].any()
    assert (got["velocity_mps"] == 0).any() and got["cur_tag"].max() >= 3
    assert set(got["send"][got["tag"] >= 0]) == {1, 2}


def test_starts_and_goals_fill_their_ranges():
    task = make_task("Hazard-v0", 1024)
    state, position = task.spawn(np.random.default_rng(0).random((8, task.spawn_draws), np.float32))
    assert 1 <= position.min() < 1.1 and 148.9 < position.max() <= 149
    assert 0 <= state.goal_m.min() < 0.1 and 149.9 < state.goal_m.max() <= 150


def test_hazards_scatter_normally_around_a_robot():
    task, n = make_task("Hazard-v0", 1), 20_000
    state, position = task.spawn(np.full((n, task.spawn_draws), 0.5, np.float32))
    uniform = np.random.default_rng(0).random((n, task.step_draws), np.float32)
    uniform[:, 0] = 0
    state, _ = task.act(state, position, np.zeros((n, 1, 3), np.float32), uniform)
    offset = state.hazard_m - position[:, 0]
    np.testing.assert_allclose(offset.mean(0), 0, atol=0.3)
    np.testing.assert_allclose(np.cov(offset.T), 100 * np.eye(2), atol=4)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
@pytest.mark.parametrize("scripted", [False, True])
def test_array_libraries_agree(library, scripted):
    task = make_task("Hazard-v0", R)
    policy = task.scripted_policy if scripted else None
    want = stack(play(task, np.asarray, 40, policy))
    got = stack(play(task, pytest.importorskip(library).asarray, 40, policy))
    assert (want["tag"] >= 0).any()
    for name in want:
        assert got[name].dtype == want[name].dtype, name
        np.testing.assert_allclose(got[name], want[name], atol=1e-3, err_msg=name)


def test_no_value_is_read_on_the_host():
    """Meta tensors have no values, so whatever would need a sync on a GPU raises."""
    task = make_task("Hazard-v0", R)
    (step,) = play(task, lambda array: torch.asarray(array).to("meta"), 1, task.scripted_policy)
    assert step["obs"].is_meta and step["obs"].shape == (E, R, 12)


def test_batch_axes_are_optional():
    task = make_task("Hazard-v0", R)
    want = stack(play(task, np.asarray, 150, envs=6))
    nested = stack(play(task, lambda array: array.reshape(2, 3, *array.shape[1:]), 150, envs=6))
    single = stack(play(task, lambda array: array[4, ...], 150, envs=6))
    assert (single["cur_tag"] > 0).any()
    for name in want:
        np.testing.assert_array_equal(nested[name].reshape(want[name].shape), want[name])
        np.testing.assert_allclose(single[name], want[name][:, 4], atol=1e-5)


def test_the_scripted_policy_reaches_goals_and_uses_warnings():
    task = make_task("Hazard-v0")
    told, untold = (
        stack(play(task, np.asarray, 300, task.scripted_policy, envs=32, reported=p)) for p in (1, 0)
    )
    assert told["reward"].sum(0).mean() > 95
    assert -told["hazard"].sum() < -0.5 * untold["hazard"].sum()


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="Did you mean 'Hazard-v1'"):
        make_task("hazard")
    for robots in (0, 1025, 2.0, True):
        with pytest.raises(ValueError, match="num_robots"):
            make_task("Hazard-v0", robots)
    task = make_task("Hazard-v0", R)
    state, position = task.spawn(np.zeros(task.spawn_draws))
    with pytest.raises(ValueError, match=r"action has shape \(15,\); expected \(..., 5, 3\)"):
        task.act(state, position, np.zeros(3 * R), np.zeros(task.step_draws))
    with pytest.raises(ValueError, match="uniform has shape"):
        task.act(state, position, np.zeros((R, 3)), np.zeros(3))
