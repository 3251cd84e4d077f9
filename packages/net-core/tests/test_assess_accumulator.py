"""The accumulator against a plain count of the same outputs."""

import itertools
import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from test_server import serving
from torch.utils._python_dispatch import TorchDispatchMode

from net_core import Accumulator, DelayConfig, EdgeConfig, Mailboxes, NetModule, NRConfig, StreamConfig

E, R, STEP_MS, PERIOD_MS, DEADLINE_MS, WARM_UP_STEPS = 3, 5, 20, 8, 30, 2
AREA_M = 0, 48, 0, 24  # in tiles of 1 m
BEAT = StreamConfig("beat", size_bytes=500, rate_hz=1000 / PERIOD_MS, deadline_ms=DEADLINE_MS, survival_ms=16)
CONFIG = NRConfig(
    control_step_ms=STEP_MS,
    timeout_ms=60,
    streams=(BEAT,),
    delay=DelayConfig(median_ms=20, log_sigma=0.8, loss=0.1),
)


def drive(steps, device="cpu", backend="auto", config=CONFIG, resets=(), **options):
    """Returns the accumulator, and each step's poses and outputs."""
    net = NetModule("L0", E, R, device, config, backend, seed=1, messages=True)
    options = {"warm_up_s": WARM_UP_STEPS * STEP_MS / 1000, "area_m": AREA_M} | options
    counter, generator, seen = Accumulator(net, **options), torch.Generator().manual_seed(0), []
    for step in range(steps):
        poses = (torch.rand(E, R, 2, generator=generator) * torch.tensor([48, 24])).to(device)
        out = net.step(poses, reset=torch.tensor([(step, env) in resets for env in range(E)], device=device))
        counter.add(out, poses)
        seen.append({name: x.numpy(force=True) for name, x in (out | {"poses": poses}).items()})
    return counter, seen


def episode_by_hand(steps, env, robot):
    """For each message that can be judged, in the order of capture: whether it was late, and its tile."""
    on_time = {}
    for out in steps:
        lists = (out[f"beat/msg_{x}"][env, robot].tolist() for x in ("cap", "offset_s", "delay_s"))
        for capture, offset_s, delay_s in zip(*lists, strict=True):
            if WARM_UP_STEPS <= capture < len(steps) - 2:  # two more steps reach past any deadline
                on_time[capture, offset_s] = (
                    round(delay_s * 1e6) <= DEADLINE_MS * 1000 if delay_s >= 0 else False
                )
    return [
        (not on_time[key], tuple(steps[key[0]]["poses"][env, robot].astype(int))) for key in sorted(on_time)
    ]


def test_it_counts_as_one_does_by_hand_through_resets(tmp_path):
    """Messages overtake each other, several share a step, and some are lost or expire."""
    counter, seen = drive(120, resets={(30, 0), (33, 0), (77, 0), (60, 2)})
    cuts = {0: (0, 30, 33, 77, 120), 1: (0, 120), 2: (0, 60, 120)}
    lanes = [
        (env, robot, episode_by_hand(seen[start:end], env, robot))
        for env, robot in itertools.product(range(E), range(R))
        for start, end in itertools.pairwise(cuts[env])
    ]
    messages = [message for *_, some in lanes for message in some]
    runs = [len([*run]) for *_, some in lanes for late, run in itertools.groupby(x for x, _ in some) if late]
    found = counter.result()
    (row,) = found.results

    assert (row["messages"], row["late"], row["episodes"]) == (len(messages), sum(runs), 6)
    assert row["miss_runs"] == [sum(run > length for run in runs) for length in range(max(runs))]
    assert row["longest_miss_run"] == max(runs) > 4
    assert row["outages"] == sum(run > 2 for run in runs)  # 16 ms hold two messages
    assert row["availability"] == pytest.approx(1 - sum(max(run - 2, 0) for run in runs) / len(messages))
    totals = np.zeros((E, R, 2))
    for env, robot, some in lanes:
        totals[env, robot] += sum(late for late, _ in some), len(some)
    assert row["worst_robot_on_time"] == pytest.approx(1 - (totals[..., 0] / totals[..., 1]).max(1).mean())
    assert row["worst_robot"] == np.divide(*totals.sum(0).T).argmax()

    found.save(tmp_path)
    tiles = json.loads((tmp_path / "report.json").read_text())["details"][0]["map"]
    for name, places in (
        ("messages", [x for _, x in messages]),
        ("late", [x for late, x in messages if late]),
    ):
        assert {(x, y): n for (y, x), n in np.ndenumerate(tiles[name]) if n} == Counter(places)


def test_quantiles_are_of_all_messages_and_need_ten_beyond_them():
    counter, seen = drive(120, warm_up_s=0)
    (row,), counts = counter.result().results, counter._net.counters()
    delays_ms = np.sort(1000 * np.concatenate([x[x >= 0] for x in (out["beat/msg_delay_s"] for out in seen)]))
    finished = int((counts["beat/offered"] - counts["beat/queued"]).sum())
    assert row["p50_ms"] == pytest.approx(delays_ms[finished // 2], rel=0.005)
    assert row["p90_ms"] is None and row["delivered"] == len(delays_ms) / finished < 0.9
    for name in ("lost", "expired"):
        assert row[name] == int(counts[f"beat/{name}"].sum()) / finished > 0.05
    assert row["goodput_mbps"] == pytest.approx(len(delays_ms) * 4e-3 / (E * R * 2.4))

    (row,) = drive(120, config=replace(CONFIG, delay=DelayConfig()))[0].result().results
    assert row["p99_ms"] > row["p90_ms"] > row["p50_ms"] and row["p99.9_ms"] is None


def test_refused_and_replaced_messages_and_the_servers_drops_are_late():
    ask = replace(BEAT, arrivals="poisson", queue_depth=4, queue_policy="keep_newest", timeout_ms=500)
    answer = StreamConfig("answer", direction="downlink", size_bytes=10, deadline_ms=400, timeout_ms=500)
    edge = EdgeConfig(request="beat", reply="answer", latency_ms=4, queue_depth=2)
    config = replace(CONFIG, streams=(ask, answer), edge=edge, delay=DelayConfig(rate_mbps=0.4))
    net = NetModule("L0", E, R, "cpu", config, messages=True)
    counter, poses = Accumulator(net), torch.ones(E, R, 2)
    for step in range(120):  # silent in the end, so that all are judged
        counter.add(net.step(poses, streams={"beat": step < 90}))
    counts = {name: int(x.sum()) for name, x in net.counters().items()}
    assert all(counts[name] for name in ("beat/refused", "beat/expired", "edge/refused"))
    for row in counter.result().results:
        assert row["messages"] == counts["beat/offered"]
        assert row["messages"] - row["late"] == counts[f"{row['stream']}/on_time"] > 0
    assert row["refused"] == sum(counts[f"{x}/refused"] for x in ("beat", "edge", "answer")) / row["messages"]


def test_unnamed_streams_take_its_deadline_and_steps_that_it_missed_are_left_out():
    config = NRConfig(control_step_ms=STEP_MS, delay=DelayConfig(median_ms=25, log_sigma=0))
    net, send = NetModule("L0", E, R, "cpu", config, messages=True), torch.ones(E, R, dtype=torch.int32)
    counter = Accumulator(net, deadline_ms=25)
    for step in range(30):
        out = net.step(torch.ones(E, R, 2), send)
        if step >= 5 and step != 15:
            counter.add(out)
    (row,) = counter.result().results
    assert (row["stream"], row["late"], row["messages"]) == ("uplink", 0, E * R * (7 + 11))
    counter.clear()
    assert counter.result().results == [] and counter.result().verdict == "undecided"


def test_a_step_takes_three_operators_beside_its_kernel_and_allocates_nothing():
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if not operator.is_view:
                called.append(operator.__name__)
            return operator(*args, **kwargs or {})

    counter, called, poses = drive(1)[0], [], torch.ones(E, R, 2)
    out = counter._net.step(poses)
    with Watch():
        counter.add(out, poses)
    assert called == ["index_select.out", "copy_.default", "index_add_.default"]


def test_the_reference_counts_the_same():
    first, second = (drive(12, backend=x, resets={(7, 1)})[0].result() for x in ("numba", "reference"))
    assert first.results == second.results and first.results[0]["late"] > 0


def test_its_kernel_compiles_for_sm_90():
    pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from net_core._lanes.backends.triton_kernel import choose_tiling, compile_step

    program = drive(0)[0]._tally._kernel.launch.program
    assert compile_step(program, 60, choose_tiling(program, 60), GPUTarget("cuda", 90, 32)).asm["cubin"]


@pytest.mark.gpu
def test_a_gpu_counts_the_same_with_no_host_sync():
    on_cpu, counter = (drive(40, device, resets={(20, 1)})[0] for device in ("cpu", "cuda"))
    expected, found = on_cpu.result(), counter.result()
    assert found._report["details"] == expected._report["details"]
    mean = {
        "worst_robot_on_time": pytest.approx(expected.results[0]["worst_robot_on_time"])
    }  # a sum of floats
    assert found.results[0] == expected.results[0] | mean and found.results[0]["late"] > 0
    poses = torch.ones(E, R, 2, device="cuda")
    out = counter._net.step(poses)
    torch.cuda.set_sync_debug_mode("error")
    try:
        counter.add(out, poses)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_it_counts_what_mailboxes_carry():
    boxes = Mailboxes("L0", E, R, "cpu", CONFIG, seed=1, streams={"beat": torch.zeros(2)})
    counter, poses = Accumulator(boxes.net, warm_up_s=WARM_UP_STEPS * STEP_MS / 1000), torch.ones(E, R, 2)
    for _ in range(20):
        counter.add(boxes.step(poses, streams={"beat": poses}))
    assert counter.result().results == drive(20)[0].result().results


def test_its_mistakes_are_named(tmp_path):
    with serving("--socket", "s", cwd=tmp_path), pytest.raises(ValueError, match="on a server"):
        Accumulator(NetModule("L0", E, R, "cpu", messages=True, server=tmp_path / "s"))
    with pytest.raises(ValueError, match="messages=True"):
        Accumulator(NetModule("L0", E, R, "cpu", backend="reference"))
    with pytest.raises(ValueError, match="carries no messages"):
        Accumulator(NetModule("off", E, R, "cpu", backend="reference", messages=True))
    counter, poses = drive(1)[0], torch.ones(E, R, 2)
    out = counter._net.step(poses)
    with pytest.raises(ValueError, match="area_m and each step's poses"):
        counter.add(out)
    with pytest.raises((TypeError, ValueError), match="msg_cap"):
        counter.add({name: x[:1] for name, x in out.items()}, poses)
