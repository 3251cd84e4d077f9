"""The edge server, against queueing theory and a plain event simulation."""

import heapq
from dataclasses import replace

import numpy as np
import pytest
import torch
from streams import arrivals, delays_ms, run

from net_core import DelayConfig, EdgeConfig, NetModule, NRConfig, StreamConfig


def served(rate_hz=15, arrivals="poisson", delay=DelayConfig(), **edge):  # noqa: B008
    ask = StreamConfig("ask", size_bytes=100, rate_hz=rate_hz, arrivals=arrivals)
    answer = StreamConfig("answer", direction="downlink", size_bytes=100)
    edge = EdgeConfig(request="ask", reply="answer", **edge)
    return NRConfig(streams=(ask, answer), edge=edge, queue_depth=64, timeout_ms=60_000, delay=delay)


@pytest.mark.parametrize("load", [0.3, 0.6, 0.8])
def test_the_wait_is_that_of_m_d_1(load):
    """Pollaczek and Khinchine: the mean wait is load / (2 (1 - load)) services."""
    service_ms = load * 1000 / (8 * 25)
    net = NetModule("ORACLE", 64, 8, "cpu", served(25, latency_ms=service_ms), messages=True)
    poses = torch.ones(64, 8, 2)
    trips_ms = torch.cat([delays_ms(net.step(poses), "answer") for _ in range(600)])
    counts = {name: count.double().sum() for name, count in net.counters().items()}
    expected_ms = pytest.approx(service_ms * load / (2 * (1 - load)), rel=0.03)
    assert trips_ms.mean() - service_ms == expected_ms
    assert counts["edge/wait_s"] / counts["edge/delivered"] * 1000 == expected_ms
    assert counts["edge/busy_s"] / (64 * 60) == pytest.approx(load, rel=0.01)


def simulated(requests, edge):
    """From (arrival in us, robot, capture) in order, to when each (capture, robot) is answered."""
    free_us, line, answers, requests = [0] * edge.workers, [], {}, list(requests)
    now_us = 0
    while requests or line:
        start_us = np.inf
        if line:
            ripe_us = now_us if len(line) >= edge.batch_size else line[0][0] + edge.max_wait_ms * 1000
            start_us = max(now_us, ripe_us, free_us[0])
        if requests and requests[0][0] <= start_us:
            now_us, robot, capture_us = requests.pop(0)
            own = [x for x in line if x[1] == robot and edge.queue_policy == "keep_newest"]
            if own:
                own[0][2] = max(own[0][2], capture_us)
            else:
                line.append([now_us, robot, capture_us])
            continue
        now_us, batch, line = start_us, line[: edge.batch_size], line[edge.batch_size :]
        done_us = now_us + round((edge.latency_ms + len(batch) * edge.item_ms) * 1000)
        heapq.heapreplace(free_us, done_us)
        answers |= {(capture_us, robot): done_us for _, robot, capture_us in batch}
    return answers


@pytest.mark.parametrize(
    "edge",
    [
        {"batch_size": 4, "latency_ms": 20, "item_ms": 2},
        {"batch_size": 4, "latency_ms": 20, "item_ms": 2, "max_wait_ms": 130},
        {"batch_size": 5, "latency_ms": 3, "item_ms": 25, "max_wait_ms": 15, "workers": 3},
        {"batch_size": 2, "latency_ms": 150, "max_wait_ms": 9, "workers": 3, "queue_policy": "keep_newest"},
    ],
)
@pytest.mark.parametrize("level", ["ORACLE", "L0"])
def test_batches_match_a_plain_event_simulation(level, edge):
    """L0 brings requests out of order. It also delays the replies, so there the counters speak."""
    config = served(**edge, delay=DelayConfig(median_ms=40, log_sigma=1, loss=0.1)).for_level(level)
    net, out = run(level, config, 100, 2, 6)
    for env in range(2):
        asked = sorted(
            (us + delay_us, robot, us) for us, robot, delay_us in arrivals(out, "ask", config, env)
        )
        expected = {key: us for key, us in simulated(asked, config.edge).items() if us < 10**7}
        answered = {
            (us, robot): us + delay_us for us, robot, delay_us in arrivals(out, "answer", config, env)
        }
        assert len(answered) > 300
        if level == "ORACLE":
            assert answered == expected
        assert all(expected[key] <= us for key, us in answered.items())
        by_robot = np.bincount([robot for _, robot in expected])
        assert net.counters()["edge/delivered"][env].tolist() == by_robot.tolist()


def test_an_overloaded_server_refuses_or_keeps_its_answers_fresh():
    config = served(50, "periodic", latency_ms=10, queue_depth=12)
    net, out = run("ORACLE", config, 50, 1)
    assert net.counters()["edge/refused"].sum() > 450 and delays_ms(out, "answer").median() > 350
    net, out = run("ORACLE", replace(config, edge=replace(config.edge, queue_policy="keep_newest")), 50, 1)
    counts = net.counters()
    assert not counts["edge/refused"].any() and delays_ms(out, "answer").max() <= 30
    assert counts["edge/delivered"].ravel().tolist() == pytest.approx([125] * 4, abs=2)


def test_requests_that_arrive_together_are_served_in_no_fixed_order():
    _, out = run("ORACLE", served(None, "periodic", latency_ms=5), 300, streams={"ask": True})
    means_ms = out["answer/msg_delay_s"].nanmean((0, 1, 3)) * 1000
    assert means_ms.tolist() == pytest.approx([12.5] * 4, abs=0.5)


def test_the_server_differs_by_environment_and_lists_what_it_holds():
    net = NetModule("ORACLE", 2, 1, "cpu", served(None, "periodic"), messages=True)
    net.randomize(**{"edge/latency_ms": torch.tensor([12, 250])})
    outputs = [net.step(torch.ones(2, 1, 2), streams={"ask": step < 2}) for step in range(3)]
    assert outputs[0]["answer/msg_delay_s"][0, 0, 0] == pytest.approx(0.012)
    assert [out["edge/msg_cap"][1, 0, :3].tolist() for out in outputs] == [
        [0, -1, -1],
        [0, 1, -1],
        [1, -1, -1],
    ]
    assert outputs[2]["answer/msg_delay_s"][1, 0, 0] == 0.25 and outputs[2]["answer/newest_cap"][1] == 0
