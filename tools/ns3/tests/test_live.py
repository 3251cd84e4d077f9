"""The live server and the reference runs, on the real ns-3. `hatch run ns3:test` runs these."""

import csv
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from reference import simulate
from wifi_runs import REFERENCE, RUNS

from net_core import EdgeConfig, NetModule, NRConfig, SiteConfig, StreamConfig, WifiConfig
from net_wire import Client

NEAR = np.array([[[5, 0], [0, 5], [-5, 0]]], np.float32)
FLEET = NRConfig(
    control_step_ms=20,
    streams=(
        StreamConfig("camera", size_bytes=20_000, rate_hz=30),
        StreamConfig("joints", size_bytes=200, rate_hz=100, priority=0, deadline_ms=10),
        StreamConfig("commands", direction="downlink", size_bytes=500),
    ),
    edge=EdgeConfig(request="camera", reply="commands", latency_ms=7),
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("ns3") / "ns3.sock"
    command = [sys.executable, Path(__file__).parents[1] / "server.py", "--socket", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == f"Serving on {path}\n"
        process.socket = path
        yield process
        process.terminate()
    assert not path.exists()


def cells(server):
    return psutil.Process(server.pid).children()


def wait_until_no_cells(server):
    deadline = time.monotonic() + 10
    while cells(server):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def delays_ms(steps, stream):
    delays = np.stack([out[f"{stream}msg_delay_s"] for out in steps])
    return 1000 * delays[~np.isnan(delays)]


def test_an_episode_with_moving_robots_streams_and_an_edge(server):
    poses = NEAR.repeat(2, axis=0)
    with Client(server.socket, "WIFI", 2, 3, FLEET, messages=True) as net:
        assert net.backend == "ns-3.44"
        steps = [net.step(poses * (1 + t / 25)) for t in range(50)]
        n, fields = net.counters(), net.outputs
    assert {name: x.dtype.name for name, x in steps[-1].items()} == {x.name: x.dtype for x in fields.values()}
    for x in ("camera", "joints", "commands"):
        fates = sum(n[f"{x}/{fate}"] for fate in ("delivered", "refused", "expired", "lost", "queued"))
        assert (n[f"{x}/offered"] == fates).all()
        assert len(delays_ms(steps, f"{x}/")) == n[f"{x}/delivered"].sum()
    assert (n["camera/offered"] == 30).all() and (n["joints/offered"] == 100).all()
    assert (n["joints/on_time"] >= 95).all() and (n["commands/delivered"] >= 28).all()
    assert (n["edge/offered"] == n["camera/delivered"]).all()
    assert (n["edge/delivered"] == n["commands/offered"]).all()
    assert delays_ms(steps, "commands/").min() > delays_ms(steps, "camera/").min() + 7
    # At 15 m the rate is lower than at 5 m.
    assert delays_ms(steps[-10:], "camera/").min() > 1.2 * delays_ms(steps[:10], "camera/").min()


def test_the_outputs_mean_what_the_engines_do(server):
    """Messages are so far apart here that both deliver each one in the step of its capture."""
    config = NRConfig(downlink=True, streams=(StreamConfig("scan", size_bytes=3000),))
    engine, random = NetModule("WIFI", 1, 3, "cpu", config, messages=True), np.random.default_rng(0)
    with Client(server.socket, "WIFI", 1, 3, config, messages=True) as net:
        for t in range(12):
            inputs = {name: random.integers(2, size=(1, 3), dtype=np.int32) for name in ("send", "dl_send")}
            inputs |= {name: random.integers(2, size=(1, 3), dtype=np.int32) for name in ("tag", "dl_tag")}
            inputs |= {"cur_tag": np.ones(1, np.int32), "reset": np.array([t == 8]), "poses": NEAR}
            scans = random.integers(2, size=(1, 3)) > 0
            live = net.step(**inputs, **{"scan/send": scans})
            tensors = {name: torch.from_numpy(x) for name, x in inputs.items()}
            ours = engine.step(**tensors, streams={"scan": torch.from_numpy(scans)})
            assert live.keys() == ours.keys()
            for name, x in live.items():
                np.testing.assert_allclose(
                    x, ours[name], atol=0.02 if "delay" in name else 0.01, err_msg=name
                )


def test_a_lone_packet_takes_its_airtime(server):
    with Client(server.socket, "WIFI", 1, 1, NRConfig(wifi=WifiConfig(mcs=7)), messages=True) as net:
        steps = [net.step(NEAR[:, :1], send_bytes=[[1400]]) for _ in range(9)]
    assert 0.1936 <= np.median(delays_ms(steps, "")) <= 0.1936 + 0.009  # it waits for a slot's boundary


def test_a_robot_out_of_range_loses_its_messages_and_recovers(server):
    config = NRConfig(timeout_ms=200, wifi=WifiConfig(mcs=0))
    with Client(server.socket, "WIFI", 1, 1, config) as net:
        arrived = [net.step([[[x, 0]]], send_bytes=[[500]])["delivered"].item() for x in [200] * 5 + [10] * 5]
        assert not any(arrived[:5]) and all(arrived[6:]) and net.counters()["expired"].item() == 4


@pytest.mark.parametrize(("policy", "fate"), [("fifo", "refused"), ("keep_newest", "expired")])
def test_overload_follows_the_queue_policy(server, policy, fate):
    config = NRConfig(control_step_ms=10, queue_depth=4, queue_policy=policy, wifi=WifiConfig(mcs=0))
    with Client(server.socket, "WIFI", 1, 1, config) as net:
        for _ in range(50):
            net.step(NEAR[:, :1], send_bytes=[[50_000]])
        n = {name: x.item() for name, x in net.counters().items()}
    assert n["delivered"] == 9 and n[fate] == 50 - 9 - n["queued"]  # 0.5 s at 7.8 Mbit/s


def test_a_seed_repeats_an_environment_in_any_batch(server):
    def ages(net):
        poses = NEAR.repeat(net.num_envs, axis=0)
        return np.stack([net.step(poses)["commands/aoi_s"] for _ in range(8)], axis=1)

    with Client(server.socket, "WIFI", 2, 3, FLEET, seed=5) as net:
        first = ages(net)
        net.reset()
        second = ages(net)
        net.reset(seed=5)
        assert (ages(net) == first).all() and (second != first).any() and (first[0] != first[1]).any()
    with Client(server.socket, "WIFI", 1, 3, FLEET, seed=5, env_offset=1) as net:
        assert (ages(net)[0] == first[1]).all()


def test_the_client_is_told_when_ns3_dies(server):
    wait_until_no_cells(server)
    with Client(server.socket, "WIFI", 1, 3, FLEET) as net:
        net.step(NEAR)
        (cell,) = cells(server)
        os.kill(cell.pid, signal.SIGKILL)
        for _ in range(2):
            with pytest.raises(RuntimeError, match=r"ns-3 was ended by signal 9, 0.02 s into.*reset every"):
                net.step(NEAR)
        net.reset()
        assert any(net.step(NEAR)["joints/delivered"].all() for _ in range(2))
    wait_until_no_cells(server)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("L2", 1, 1), "level is 'L2'"),
        (("WIFI", 65, 1), "each a process of ns-3"),
        (("WIFI", 1, 1, NRConfig(site=SiteConfig(gnb_positions_m=[(0, 0, 3)]))), "has a site"),
        (("WIFI", 1, 1, NRConfig(wifi=WifiConfig(packet_bytes=500))), "wifi.packet_bytes is set"),
    ],
)
def test_what_ns3_would_ignore_is_refused(server, arguments, message):
    with pytest.raises(ValueError, match=message):
        Client(server.socket, *arguments)


def test_a_bad_request_changes_nothing(server):
    with Client(server.socket, "WIFI", 1, 3) as net:
        with pytest.raises(ValueError, match="needs poses"):
            net.step(None, snr_db=[[20, 20, 20]])
        with pytest.raises(ValueError, match=r"poses\[0, 0, 0\] is nan"):
            net.step(NEAR * np.nan)
        with pytest.raises(ValueError, match="no state"):
            net.state_dict()
        assert net.step(NEAR)["aoi_s"] == pytest.approx(0.1)


@pytest.mark.parametrize("name", ["heavy-both-4x1400", "hidden-light"])
def test_the_scenario_repeats_the_committed_results(name):
    with REFERENCE.open(encoding="utf-8") as file:
        committed = [row for row in csv.DictReader(file) if row["run"] == name]
    assert [{key: str(x) for key, x in row.items()} for row in simulate(RUNS[name])] == committed
