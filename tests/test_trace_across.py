"""A trace reaches the commands, the wrappers and JAX through a config."""

import json

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec

from fleet_envs._cli import main
from net_core import NetModule, NRConfig, Trace
from net_gym import NetworkWrapper
from net_mjx import Network

CONFIG = NRConfig(trace=Trace(interval_s=0.07, delay_ms=[5, 130, np.nan], rate_mbps=[9, 0.2, 3]))


def test_eval_replays_the_log_that_a_toml_file_names(tmp_path):
    replies = (f"64 bytes from 192.0.2.1: icmp_seq={n} ttl=64 time=60 ms\n" for n in (1, 2, 4))
    (tmp_path / "ping.log").write_text("".join(replies))
    (tmp_path / "net.toml").write_text('[trace]\nfile = "ping.log"\ninterval_s = 0.13')
    options = f"--sim kinematic --robots 4 --episodes 2 --config {tmp_path}/net.toml --out {tmp_path}/out"
    main(f"eval {options} --level TRACE".split())
    uplink = json.loads((tmp_path / "out" / "eval.json").read_text())["networks"]["TRACE"]["uplink"]
    assert uplink["delay_p50_s"]["value"] == pytest.approx(0.03)
    assert uplink["messages"]["lost"] / uplink["messages"]["offered"] == pytest.approx(0.25, rel=0.1)


def test_a_wrapper_keeps_its_trace_through_its_spec_as_json():
    env = NetworkWrapper(gymnasium.make("Pendulum-v1"), level="TRACE", config=CONFIG, control_step_ms=100)
    ages_s = []
    for one in (env, gymnasium.make(EnvSpec.from_json(env.spec.to_json()))):
        one.reset(seed=0)
        ages_s.append([one.step(np.zeros(1, np.float32))[-1]["network"]["obs_age_s"] for _ in range(20)])
    assert ages_s[0] == ages_s[1] and len(set(ages_s[0])) > 1


def test_jax_gives_the_bits_of_torch():
    in_jax, in_torch = Network("TRACE", 5, CONFIG), NetModule("TRACE", 1, 5, "cpu", CONFIG, seed=7)
    state = in_jax.init(7, 0)
    for _ in range(10):
        state, out = in_jax.step(state, jnp.zeros((5, 2)), send=jnp.ones(5, jnp.int32))
        expected = in_torch.step(torch.zeros(1, 5, 2), torch.ones(1, 5, dtype=torch.int32))
        assert np.array_equal(out["feats"], expected["feats"][0])
    assert in_torch.counters()["lost"].any() and in_torch.counters()["delivered"].any()
