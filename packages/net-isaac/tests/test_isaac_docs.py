"""The manual's examples, and the rsl-rl checkpoints that they make."""

import re
from contextlib import chdir
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from isaaclab.envs import ManagerBasedRLEnv

from net_isaac import get_network, load_checkpoint

PAGE = Path(__file__).parents[3] / "docs" / "isaac-lab.md"
*TASKS, TRAINING = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def page():
    names = {"__name__": __name__}
    for block in TASKS:
        exec(block, names)
    return names


@pytest.fixture(scope="module", params=["managers", "direct"])
def trained(request, page, running, offline, tmp_path_factory):
    """The runner after the page's training, and its last checkpoint."""
    if request.param == "managers":
        env_class, cfg = ManagerBasedRLEnv, offline(page["RemoteCartpoleEnvCfg"]().copy())
    else:
        env_class, cfg = page["FilmingCartpoleEnv"], offline(page["FilmingCartpoleEnvCfg"](), "cartpole")
    folder = tmp_path_factory.mktemp("run")
    with running(env_class, cfg) as env:
        with chdir(folder):
            exec(TRAINING, names := page | {"env": env})
        yield names["runner"], folder / "logs" / "model_1.pt"


def snapshot(runner):
    saved = deepcopy(runner.alg.save())
    return saved | {"optimizer_state_dict": saved["optimizer_state_dict"]["state"]}


def move_on(runner):
    runner.logger.log_dir = None
    runner.learn(2)


def test_the_offloaded_example_plays_chunks(page, running, offline):
    with running(ManagerBasedRLEnv, offline(page["OffloadedCartpoleEnvCfg"]().copy())) as env:
        env.reset()
        for _ in range(20):
            extras = env.step(torch.zeros(5, 16))[4]
        assert extras["network"]["round_trip_s"].max() > 0.04


def test_the_examples_train_with_traffic_and_log_it(trained):
    runner, _ = trained
    assert runner.env.get_observations()["policy"].shape == (5, 8)
    assert runner.env.unwrapped.extras["log"]["Network/delivered_fraction"] > 0


@pytest.mark.parametrize("load", [load_checkpoint, lambda runner, path: runner.load(path)])
def test_a_checkpoint_restores_the_network(trained, load, assert_same):
    runner, path = trained
    saved, network = torch.load(path, weights_only=True)["network_state_dict"], get_network(runner.env)
    move_on(runner)
    assert not torch.equal(network.state_dict()["module/episode"], saved["module/episode"])
    load(runner, path)
    assert_same(network.state_dict(), saved)
    assert runner.current_learning_iteration == 1


class Program:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_bad_checkpoint_changes_nothing_and_runs_nothing(trained, tmp_path, assert_same):
    runner, path = trained
    good, bad = torch.load(path, weights_only=True), tmp_path / "bad.pt"
    other_network = good["network_state_dict"] | {"metrics/steps": torch.zeros(9, dtype=torch.int64)}
    move_on(runner)
    before = snapshot(runner)
    for content, message in [
        (good | {"infos": Program(tmp_path / "ran")}, "more than tensors and plain values"),
        (good | {"network_state_dict": other_network}, r"shape \[9\].*load_cfg=\{'actor': True\}"),
        (good | {"critic_state_dict": {}}, "does not fit this runner"),
        ([1, 2], "not an rsl-rl checkpoint"),
    ]:
        torch.save(content, bad)
        with pytest.raises(ValueError, match=message):
            load_checkpoint(runner, bad)
    for content in (b"", b"text", path.read_bytes()[:5000]):
        bad.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            load_checkpoint(runner, bad)
    assert_same(snapshot(runner), before)
    assert not (tmp_path / "ran").exists()

    load_checkpoint(runner, path, {"actor": True})
    assert_same(snapshot(runner), before | {"actor_state_dict": good["actor_state_dict"]})
