import json
from pathlib import Path

import numpy as np
import pytest
import torch

from fleet_envs import load_policy
from fleet_envs._learn.policy import Policy, folded_policy, save_policy


@pytest.fixture
def policy(tmp_path):
    rng = np.random.default_rng(0)
    policy = Policy(
        "Hazard-v0", tuple((rng.normal(size=s), rng.normal(size=s[1])) for s in ((12, 8), (8, 3)))
    )
    save_policy(policy, tmp_path)
    return policy


def test_a_saved_policy_acts_the_same_at_any_fleet_size(policy, tmp_path):
    loaded = load_policy(str(tmp_path))
    obs = np.random.default_rng(1).random((2, 33, 12), np.float32)
    np.testing.assert_array_equal(loaded(obs), policy(obs))
    np.testing.assert_allclose(loaded(torch.asarray(obs[0, :5])), policy(obs)[0, :5], atol=1e-5)
    with pytest.raises(ValueError, match=r"expected \(..., 12\)"):
        loaded(obs.reshape(2, -1))


def test_a_policy_of_the_first_release_acts_as_it_did():
    action = load_policy(Path(__file__).with_name("golden") / "0.1-isaac")(np.linspace(0, 1, 12))
    np.testing.assert_allclose(action, [0.26807737, 0.02539544, 0.03861363], atol=1e-6)


def test_an_input_that_never_varied_counts_as_its_constant():
    rng = np.random.default_rng(0)
    weight, bias, obs = rng.normal(size=(3, 2)), rng.normal(size=2), rng.random((5, 3))
    mean, variance = np.array([0.0, 0.7, 0.7]), np.array([0.0, 1e-8, 1e-4])
    policy = folded_policy("Hazard-v0", [(weight, bias)], mean, variance, np.full(3, 0.5))
    np.testing.assert_allclose(policy(obs), np.tanh((obs[:, 2:] - 0.7) / 0.5 @ weight[2:] + bias))


def header(**changes):
    def damage(folder):
        path = folder / "policy.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return damage


def arrays(**changes):
    def damage(folder):
        with np.load(folder / "policy.npz") as saved:
            content = dict(saved)
        np.savez(folder / "policy.npz", **content | changes)

    return damage


def truncated(name):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:30])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "policy.npz").unlink(), "policy.npz is missing"),
        (truncated("policy.json"), "is not JSON"),
        (truncated("policy.npz"), "is damaged"),
        (header(format_version=2), "format version 2"),
        (header(layers="two"), "does not describe a policy"),
        (header(layers=3), "is damaged.*weight_2"),
        (header(task="Other-v0"), "unknown task"),
        (arrays(weight_0=np.zeros((11, 8))), "layer 0 has shapes"),
        (arrays(bias_1=np.full(3, np.nan)), "not finite"),
        (arrays(bias_1=np.array([{}, {}, {}])), "is damaged.*pickle"),
    ],
)
def test_bad_files_are_explained(policy, tmp_path, damage, message):
    damage(tmp_path)
    with pytest.raises(ValueError, match=message):
        load_policy(tmp_path)


def test_no_flipped_byte_raises_anything_else_or_changes_the_policy(policy, tmp_path):
    whole = (tmp_path / "policy.npz").read_bytes()
    for place in range(len(whole)):
        (tmp_path / "policy.npz").write_bytes(
            whole[:place] + bytes([whole[place] ^ 0x61]) + whole[place + 1 :]
        )
        try:
            np.testing.assert_equal(load_policy(tmp_path).layers, policy.layers)
        except ValueError as error:
            assert "policy.npz" in str(error)
