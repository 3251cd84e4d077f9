"""`server=` and `--server`: a `net-core serve` on a Unix socket as the network of each layer."""

import copy
import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import torch

import fleet_envs  # noqa: F401
from fleet_envs._cli import main
from fleet_envs.tasks._remote_control import RemoteControl
from net_core import DelayConfig, Mailboxes, NetModule, NRConfig
from net_gym import NetworkWrapper, VectorNetworkWrapper
from net_wire import Client

CONFIG = NRConfig(control_step_ms=50, downlink=True, delay=DelayConfig(median_ms=(40, 90), loss=0.1))
E, R = 3, 2
POSES = torch.full((E, R, 2), 20.0)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It has one place, so every test shows too that the one before it left."""
    path = tmp_path_factory.mktemp("server") / "net.sock"
    command = [sys.executable, "-m", "net_core", "serve", "--socket", path, "--max-clients", "1"]
    with subprocess.Popen([*command, "--backend", "reference"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == f"Serving on {path}\n"
            yield path
        finally:
            process.terminate()


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


def test_mailboxes_deliver_the_same_through_resets_parameters_and_states(server):
    options = {"uplink": torch.zeros(2), "seed": 2**63 + 5, "env_offset": 7}
    local = Mailboxes("L0", E, R, "cpu", CONFIG, "reference", **options)
    served = Mailboxes("L0", E, R, "cpu", CONFIG, server=server, **options)
    assert served.net.backend == f"reference at {server}"
    saved = {}
    events = {
        4: lambda x: x.reset([1]),
        6: lambda x: (x.reset([0, 2], seed=3), x.reset([1, 2])),
        8: lambda x: x.net.randomize([2, 0], median_ms=torch.tensor([5.0, 300.0]), loss=(0, 0.5)),
        10: lambda x: saved.update({x: x.state_dict()}),
        13: lambda x: (x.reset(), x.load_state_dict(saved[served if x is local else local])),
        15: lambda x: x.reset_mask(torch.tensor([True, False, False])),
    }
    for step in range(18):
        seen = []
        for boxes in (local, served):
            events.get(step, id)(boxes)
            outputs = boxes.step(POSES, uplink=torch.full((E, R, 2), step + 1.0))
            seen.append((outputs, boxes.read("uplink"), boxes.net.counters(), boxes.net.params()))
        assert_same(*seen)
    assert served.read("uplink").payload.any()
    assert_same(local.net.cell_counters(), served.net.cell_counters())
    served.net.close()
    with pytest.raises(ConnectionError, match="is closed"):
        served.step(POSES)


def test_what_needs_the_state_is_refused(server, tmp_path):
    path = tmp_path / "state.ckpt"
    Mailboxes("L0", E, R, "cpu", CONFIG, "reference", uplink=torch.zeros(2)).save(path)
    boxes = Mailboxes("L0", E, R, "cpu", CONFIG, uplink=torch.zeros(2), server=server)
    for call in (boxes.save, boxes.net.save, boxes.net.record, lambda _: copy.deepcopy(boxes)):
        with pytest.raises(TypeError, match="has this network's state"):
            call(tmp_path / "new")
    with pytest.raises((TypeError, ValueError), match="has this network's state"):
        boxes.load(path)
    assert [*tmp_path.iterdir()] == [path]
    boxes.net.close()


def test_bad_addresses_backends_and_replies_are_named(server, tmp_path, monkeypatch):
    with pytest.raises(ConnectionError, match=r"none\.sock cannot be reached"):
        NetModule("L0", E, R, "cpu", server=tmp_path / "none.sock")
    with pytest.raises(ValueError, match="a server has its own"):
        NetModule("L0", E, R, "cpu", backend="numba", server=server)
    net, step = NetModule("L0", E, R, "cpu", server=server), Client.step
    monkeypatch.setattr(Client, "step", lambda self, **x: step(self, **x) | {"aoi_s": np.zeros(R)})
    with pytest.raises(ValueError, match=r"no output 'aoi_s' of shape \[3, 2\]"):
        net.step(POSES)
    net.close()


def rollout(env, seed):
    env.action_space.seed(0)
    observations = [env.reset(seed=seed)[0], *(env.step(env.action_space.sample())[0] for _ in range(12))]
    env.close()
    return np.array(observations)


def test_a_wrapped_environment_rolls_out_the_same(server):
    def wrapped(**options):
        return NetworkWrapper(gymnasium.make("Pendulum-v1"), "L0", CONFIG, other_robots=1, **options)

    def batch(**options):
        envs = gymnasium.make_vec("Pendulum-v1", 2)
        return VectorNetworkWrapper(envs, "L0", CONFIG, other_robots=1, **options)

    served = wrapped(server=server)
    assert json.dumps(str(server)) in served.spec.to_json()
    assert np.array_equal(rollout(served, 4), rollout(wrapped(), 4))
    first, again = (rollout(batch(server=server), 4) for _ in range(2))
    assert np.array_equal(first, again) and first[-1, 1].any()
    assert np.array_equal(first[:, 0], rollout(batch(), 4)[:, 0])


def test_run_and_eval_play_on_a_server(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(RemoteControl, "episode_steps", 10)
    shared = ["RemoteControl-v0", "--robots=2", "--episodes=1", "--level=L0"]
    main(["eval", *shared, "--level=ORACLE", f"--server={server}", f"--out={tmp_path / 'served'}"])
    main(["eval", *shared, "--sim=kinematic", "--backend=reference", f"--out={tmp_path / 'local'}"])
    served, local = (json.loads((tmp_path / x / "eval.json").read_text()) for x in ("served", "local"))
    assert served["networks"]["L0"] == local["networks"]["L0"] | {"backend": f"reference at {server}"}
    main(["run", *shared, f"--server={server}", f"--out={tmp_path / 'run'}"])
    assert f"network L0 on reference at {server}; kinematic" in capsys.readouterr().out

    for words, message in (("--sim=mjx", "needs --sim kinematic"), (f"--server={tmp_path}/x", "be reached")):
        with pytest.raises(SystemExit, match="2"):
            main(["run", *shared, f"--server={server}", words, f"--out={tmp_path / 'refused'}"])
        assert message in capsys.readouterr().err
    assert not (tmp_path / "refused").exists()
