"""What holds at every level, and in a site. `test_backends.py` carries this over to the other backends."""

import io
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from sites import ALL_LEVELS, BUSY_SITE, TRACE

from net_core import DelayConfig, NetModule, NRConfig, RadioConfig

E, R = 6, 5
CONFIG = NRConfig(
    control_step_ms=1000 / 60, msg_sizes=(900, 20_000), timeout_ms=150, queue_depth=4, downlink=True
)


@pytest.fixture(params=[*ALL_LEVELS[1:], "site"])
def level(request):
    return request.param


def parts(level, config=CONFIG):
    if level == "TRACE":
        return level, replace(config, trace=TRACE)
    return ("L2", replace(config, **BUSY_SITE)) if level == "site" else (level, config)


def build(level, envs=E, config=CONFIG, device="cpu", **options):
    level, config = parts(level, config)
    return NetModule(level, envs, R, device, config, **{"messages": True} | options)


def rows(tensors, index):
    return {name: x[index] for name, x in tensors.items()}


@pytest.mark.parametrize("policy", ["fifo", "keep_newest"])
def test_every_message_is_accounted_for_at_every_step(level, traffic, policy):
    net, source = build(level, config=replace(CONFIG, queue_policy=policy)), traffic(E, R, downlink=True)
    seen = {
        name: torch.zeros(E, R, dtype=torch.int64)
        for name in ("offered", "delivered", "dl_offered", "dl_delivered")
    }
    for _ in range(200):
        inputs = source()
        out, counts = net.step(**inputs), net.counters()
        for prefix in ("", "dl_"):
            offered = (inputs[f"{prefix}send"] > 0) | (inputs[f"{prefix}send_bytes"] > 0)
            for name, now in (
                ("offered", offered),
                ("delivered", out[f"{prefix}msg_delay_s"].isfinite().sum(-1)),
            ):
                seen[prefix + name] = seen[prefix + name] * ~inputs["reset"][:, None] + now
                assert torch.equal(counts[prefix + name].long(), seen[prefix + name])
            fates = sum(
                counts[prefix + name] for name in ("delivered", "refused", "expired", "lost", "queued")
            )
            assert torch.equal(fates, counts[f"{prefix}offered"])
            assert torch.equal(counts[f"{prefix}queued"], out[f"{prefix}queue_len"])
    assert counts["offered"].sum() > 100


def test_an_environment_draws_the_same_in_any_batch_or_shard(level, traffic, assert_same_bits):
    large, small, shard = build(level, 4096), build(level, 16), build(level, 2, env_offset=7)
    source = traffic(4096, R, downlink=True, reset_share=0.2)
    for _ in range(6):
        inputs = source()
        expected = large.step(**inputs)
        assert_same_bits(small.step(**rows(inputs, slice(16))), rows(expected, slice(16)))
        assert_same_bits(shard.step(**rows(inputs, slice(7, 9))), rows(expected, slice(7, 9)))


@pytest.mark.parametrize("backend", ["numba", "reference"])
def test_resets_leave_the_other_environments_alone(level, traffic, assert_same_bits, backend):
    calm, busy = build(level), build(level, backend=backend)
    source, chooser = traffic(E, R, downlink=True, reset_share=0), random.Random(0)
    for t in range(30 if backend == "numba" else 4):
        inputs, ids = source(), chooser.sample(range(3), chooser.randint(1, 3))
        expected, mask = calm.step(**inputs), busy.env_mask(ids)
        if t % 3 == 0:
            inputs["reset"] = mask
        else:
            busy.reset(ids) if t % 3 == 1 else busy.reset_mask(mask)
        got = busy.step(**inputs)
        assert_same_bits(rows(got, slice(3, None)), rows(expected, slice(3, None)))
        assert (got["last_cap"][ids] == 0).all() and torch.allclose(got["aoi_s"][ids], torch.tensor(1 / 60))


def test_nothing_of_an_episode_reaches_the_next(level, assert_same_bits):
    used, idle = build(level), build(level)
    poses, large = torch.full((E, R, 2), 90.0), torch.full((E, R), 2)
    for _ in range(7):
        full = used.step(poses, large, dl_send=large)
        idle.step(poses + 9)
    assert level == "ORACLE" or level == "L0" or full["queue_len"].max() == 4
    used.reset(), idle.reset()
    assert used.counters()["queued"].sum() == 0
    for t in range(12):
        send = large // 2 * (t > 8)
        out = used.step(poses, send)
        assert_same_bits(out, idle.step(poses, send))
        assert t > 8 or not (out["delivered"].any() or out["dl_delivered"].any())


def test_episodes_differ_and_a_seed_repeats_them():
    def channels(net):
        resets = torch.ones(E, dtype=torch.bool)
        return torch.stack(
            [net.step(torch.full((E, R, 2), 40.0), reset=resets)["sinr_db"][:, 0] for _ in range(4)]
        )

    net = build("L1", seed=2**63 + 5)
    first = channels(net)
    assert first.unique().numel() == first.numel()
    assert not torch.isin(channels(build("L1", seed=5)), first).any()
    net.reset(seed=2**63 + 5)
    assert torch.equal(channels(net), first)


def test_global_generators_stay_untouched(level, traffic):
    inputs = traffic(E, R)()
    before = torch.get_rng_state(), np.random.get_state()[1].tolist(), random.getstate()
    net = build(level)
    net.step(**inputs), net.reset()
    assert torch.equal(before[0], torch.get_rng_state())
    assert before[1:] == (np.random.get_state()[1].tolist(), random.getstate())


def test_reading_and_overwriting_change_nothing(level, traffic, assert_same_bits):
    plain, read, source, kept = build(level), build(level), traffic(E, R, downlink=True), []
    for _ in range(10):
        inputs = source()
        scratch = {name: x.clone() for name, x in inputs.items()}
        kept.append((plain.step(**inputs), read.step(**scratch)))
        for tensor in (
            *scratch.values(),
            *read.counters().values(),
            *read.params().values(),
            *read.state_dict().values(),
        ):
            tensor.fill_(1)
    for expected, got in kept:
        assert_same_bits(got, expected)


def test_the_engine_is_a_pure_function(level, traffic, assert_same_bits):
    engine, net = build(level).engine, build(level, seed=4)
    state, source = engine.init(seed=4), traffic(E, R, downlink=True)
    for _ in range(5):
        inputs = source()
        (after, first), (again, second) = engine.step(state, inputs), engine.step(state, inputs)
        (
            assert_same_bits(first, second),
            assert_same_bits(after, again),
            assert_same_bits(first, net.step(**inputs)),
        )
        state = after


def test_a_saved_state_resumes_on_another_backend(level, traffic, assert_same_bits):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    net, source, file = build(level, device=device, seed=9), traffic(E, R, downlink=True), io.BytesIO()

    def step(inputs):
        return net.step(**{name: x.to(device) for name, x in inputs.items()})

    net.randomize([1], noise_dbm=(-100, -80))
    for _ in range(20):
        step(source())
    torch.save(net.state_dict(), file)
    resumed = build(level, backend="reference")
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for _ in range(3):
        inputs = source()
        assert_same_bits(resumed.step(**inputs), step(inputs))


@pytest.mark.parametrize("step_ms", [1000 / 60, 1000 / 7, 1, 1000, 33.3])
def test_no_control_period_drifts(step_ms):
    """A fluid link that is never idle finishes the same message at the same time, however the time is cut."""

    def delay_s(step_ms):
        net = NetModule(
            "L1", 1, 1, "cpu", NRConfig(control_step_ms=step_ms, timeout_ms=29_000), messages=True
        )
        for t in range(29_000):
            out = net.step(
                None, snr_db=torch.full((1, 1), 10.0), send_bytes=torch.tensor([[6_000_000 * (t == 0)]])
            )
            if out["delivered"]:
                assert -1e-6 <= (t + 1) * step_ms / 1000 - out["msg_delay_s"][0, 0, 0] < step_ms / 1000
                return out["msg_delay_s"][0, 0, 0].item()

    assert delay_s(step_ms) == pytest.approx(delay_s(100), abs=3e-6)


def test_clocks_and_offsets_survive_their_wrap(level):
    config = replace(CONFIG, timeout_ms=500, queue_depth=16)
    config = replace(config, delay=DelayConfig(median_ms=20, loss=0)).for_level(parts(level)[0])
    net, send = build(level, config=config), torch.ones(E, R, dtype=torch.int32)
    link = {"poses": None, "snr_db": torch.full((E, R), 35.0)}
    if level == "site":
        link, send = {"poses": torch.full((E, R, 2), 12.0)}, send * (torch.arange(R) < 2)
    net.step(**link)
    saved = net.state_dict()
    for name in saved:
        if name == "step":
            saved[name].fill_(2**31 - 10)
        elif name.endswith(("_offset", "granted_bytes")):
            saved[name] += 2**31 - 5000
        elif name.endswith(("slot_number", "_slot")):
            saved[name] += 2**31 - 200
    net.load_state_dict(saved)
    outs = [net.step(send=send, **link) for _ in range(30)]
    assert outs[9]["msg_cap"].max() in (2**31 - 1, 0)
    if level != "NOCOMM":
        assert net.counters()["expired"].sum() == 0 and outs[-1]["last_cap"][send > 0].min() > 5
        assert max(out["aoi_s"][send > 0].max() for out in outs) < 0.3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"poses": torch.zeros(E, R, 4)},
            r"poses has shape \[6, 5, 4\], expected \[6, 5, 2\] or \[6, 5, 3\]",
        ),
        ({"poses": torch.zeros(E, R, 2).double()}, "poses has dtype torch.float64, expected torch.float32"),
        ({"poses": np.zeros((E, R, 2))}, "poses is a ndarray, expected a torch.Tensor"),
        ({"poses": torch.zeros(E, R, 2, device="meta")}, "poses is on device meta, expected cpu"),
        ({"poses": torch.full((E, R, 2), torch.inf)}, r"poses\[0, 0, 0\] is inf"),
        ({"poses": None}, "either poses or snr_db, got neither"),
        ({"snr_db": torch.zeros(E, R)}, "either poses or snr_db, got both"),
        ({"send": torch.full((E, R), 3)}, r"send\[0, 0\] is 3, expected a value from 0 to 2"),
        ({"send": torch.ones(E, R)}, "send has dtype torch.float32, expected torch.int32 or torch.int64"),
        ({"dl_send_bytes": torch.full((E, R), 2**24 + 1)}, "expected a value from 0 to 16,777,216"),
        ({"cur_tag": torch.zeros(E, R).int()}, r"cur_tag has shape \[6, 5\], expected \[6\]"),
    ],
)
def test_a_rejected_step_changes_nothing(traffic, assert_same_bits, change, message):
    net, twin, source = build("L2-legacy"), build("L2-legacy"), traffic(E, R, downlink=True)
    for t in range(13):
        inputs = source()
        if t == 3:
            with pytest.raises((TypeError, ValueError), match=message):
                net.step(**inputs | change | {"reset": torch.ones(E, dtype=torch.bool)})
        assert_same_bits(net.step(**inputs), twin.step(**inputs))
    assert_same_bits(net.state, twin.state)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.reset([0, 6]), "env_ids has 6, expected indices from 0 to 5"),
        (lambda net: net.reset(torch.tensor([0.5])), "expected integers"),
        (lambda net: net.reset(seed=-1), "seed is -1"),
        (lambda net: net.reset_mask(torch.ones(E)), "mask has dtype"),
        (lambda net: net.randomize(noise_dbm=-80, loss=0.5), "level 'L1' is 'loss'"),
        (lambda net: net.randomize(noise_dbm=-80, shadowing_db=(3, 1)), "low end first"),
        (lambda net: net.randomize(noise_db=-80), "Did you mean 'noise_dbm'"),
        (lambda net: net.load_state_dict(build("NOCOMM").state_dict()), "saved level is NOCOMM, expected L1"),
        (lambda net: net.load_state_dict(build("L1", 2).state_dict()), r"has shape \[2\], expected \[6\]"),
        (lambda net: net.load_state_dict(build("L1", config=NRConfig()).state_dict()), "control_step_ms"),
        (
            lambda net: net.load_state_dict(net.state_dict() | {"format": torch.tensor(2)}),
            "format is 2, expected 1",
        ),
    ],
)
def test_any_other_rejected_call_changes_nothing(traffic, assert_same_bits, call, message):
    net = build("L1")
    net.step(**traffic(E, R)())
    before = net.state_dict()
    with pytest.raises((TypeError, ValueError), match=message):
        call(net)
    assert_same_bits(net.state_dict(), before)


def test_without_checks_a_bad_value_benches_one_robot_for_one_step(level):
    net = build(level, check=False)
    poses, send = torch.full((E, R, 2), 10.0), torch.ones(E, R, dtype=torch.int64)
    bad_poses, bad_send, expected = poses.clone(), send.clone(), torch.zeros(E, R, dtype=torch.bool)
    bad_poses[1, 2, 1], bad_poses[2, 0, 0], bad_send[3, 4], bad_send[4, 1] = torch.nan, 1e30, 3, 2**32 + 1
    expected[[1, 2, 3, 4], [2, 0, 4, 1]] = True
    out = net.step(bad_poses, bad_send)
    assert torch.equal(out["fault"], expected) and out["feats"].isfinite().all()
    assert torch.equal(net.counters()["offered"] == 0, expected)
    out = net.step(poses, send)
    assert not out["fault"].any()
    if level == "site":  # where each robot has met its own interference
        assert (out["serving_cell"] == out["serving_cell"][:, :1]).all() and out["serving_cell"].min() >= 0
    else:
        assert (out["sinr_db"] == out["sinr_db"][:, :1]).all()


def test_a_corrupt_state_stays_inside_its_buffers(level, traffic):
    engine, source = build(level, 1).engine, traffic(1, R, downlink=True)
    generator = torch.Generator().manual_seed(0)
    for _ in range(10):
        noise = {
            name: x.random_(-(2**15), 2**15, generator=generator) for name, x in build(level, 3).state.items()
        }
        noise["env"][:, 4] = 0  # no reset is pending
        before = {name: x.clone() for name, x in noise.items()}
        outputs = build(level, 1).blank_outputs()
        engine.launch(rows(noise, slice(1, 2)), source(), outputs)
        assert all(torch.equal(noise[name][::2], before[name][::2]) for name in noise)


@pytest.mark.parametrize(
    ("envs", "robots"), [(1, 0), (1, 1025), (0, 1), (2**14 + 1, 1024), (10**12, 1), (1.5, 1)]
)
def test_sizes_past_the_limits_are_refused(envs, robots):
    with pytest.raises(ValueError, match="expected a whole number from 1 to"):
        NetModule("L2", envs, robots, "cpu")


def test_ten_thousand_resets_keep_memory_flat():
    config = NRConfig(control_step_ms=5, radio=RadioConfig(noise_dbm=(-95, -85)))
    net, poses, process = NetModule("L2-legacy", 2, 2, "cpu", config), torch.ones(2, 2, 2), psutil.Process()
    children = process.children()
    for t in range(10_000):
        net.reset(), net.step(poses)
        if t == 1000:
            resident = process.memory_info().rss
    assert process.memory_info().rss - resident < 2**21
    assert process.children() == children
    assert (net.state_dict()["episode"] == 10_000).all()


def test_importing_the_core_imports_no_simulator():
    script = (
        "import sys, net_core; sys.exit(bool({'jax', 'brax', 'isaaclab', 'mujoco'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
