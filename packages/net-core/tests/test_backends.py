"""Every backend, on every device, gives the bits of the reference on the CPU."""

import itertools
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from sites import ALL_LEVELS, BUSY_SITE, SITES, for_level

from net_core import (
    CarrierConfig,
    DelayConfig,
    MacConfig,
    NetModule,
    NRConfig,
    PhyConfig,
    RadioConfig,
    StackConfig,
    presets,
)

RADIO = RadioConfig(tx_power_dbm=(15, 23), shadowing_db=(2, 8), gnb_position_m=((0, 50), 10, 6))
SMALL = {"msg_sizes": (300, 5000), "timeout_ms": 120, "radio": RADIO}
NETEM = DelayConfig(median_ms=2, loss=0.3, rate_mbps=(2, 20), correlation_ms=30, burst_ms=10)
CONFIGS = {  # by fleet size, so that each level meets each option
    1: NRConfig(control_step_ms=1000 / 240, downlink=True, queue_depth=3, **SMALL),
    6: NRConfig(control_step_ms=1, downlink=True, queue_policy="keep_newest", queue_depth=4, **SMALL),
    16: NRConfig(control_step_ms=20, msg_sizes=(800, 6000), timeout_ms=400),
    33: NRConfig(control_step_ms=1000 / 120, queue_depth=5, **SMALL),
    100: NRConfig(control_step_ms=5, queue_policy="keep_newest", queue_depth=4, **SMALL),
    1024: NRConfig(control_step_ms=10, queue_depth=4, **SMALL | {"timeout_ms": 60}),
}


@pytest.mark.parametrize("robots", CONFIGS)
@pytest.mark.parametrize("level", [x for x in ALL_LEVELS if x != "WIFI"])  # see test_wifi_backends.py
def test_backends_agree_through_random_resets(compare, level, robots):
    compare(level, for_level(level, CONFIGS[robots]), robots, steps=20 if robots == 1024 else 300)


@pytest.mark.parametrize("level", ["L1", "L2-legacy", "L2"])
def test_backends_agree_at_the_default_config(compare, level):
    compare(level, NRConfig(), 16, steps=4 if level == "L2" else 25)


LENA = SMALL | {"control_step_ms": 10, "queue_depth": 4, "timeout_ms": 40, "downlink": True}
L2_OPTIONS = {
    "lena": presets.lena(**LENA),
    "lena's round robin": presets.lena(scheduler="round_robin", **LENA),
    "round robin": NRConfig(
        control_step_ms=3,
        queue_depth=3,
        carrier=CarrierConfig(
            numerology=0, bandwidth_mhz=5, rbg_prb=7, tdd_pattern="DSU", special_symbols=(6, 2, 6)
        ),
        phy=PhyConfig(
            mcs_table=2,
            target_bler=0.4,
            report_delay_ms=0,
            link_failure_db=20,
            link_failure_ms=20,
            reestablishment_ms=5,
            outage_rate_hz=(0, 20),
            outage_ms=10,
        ),
        mac=MacConfig(
            scheduler="round_robin",
            slot_sharing="equal",
            configured_grant_period_ms=8,
            max_transmissions=2,
            harq_processes=2,
        ),
        stack=StackConfig(rlc_retry_ms=5),
        **SMALL,
    ),
    "max C/I": NRConfig(
        control_step_ms=1,
        queue_depth=3,
        downlink=True,
        carrier=CarrierConfig(numerology=2, bandwidth_mhz=100, rbg_prb=50, duplex="fdd"),
        phy=PhyConfig(outer_loop=False, rx_antennas=4, layers=2),
        mac=MacConfig(scheduler="max_ci", max_transmissions=1, harq_processes=4, buffer_report="nr-5bit"),
        stack=StackConfig(rlc="unacknowledged"),
        **SMALL,
    ),
}


@pytest.mark.parametrize("name", L2_OPTIONS)
def test_backends_agree_on_the_options_of_l2(compare, name):
    compare("L2", L2_OPTIONS[name], 7, steps=60)


@pytest.mark.parametrize("config", [L2_OPTIONS["round robin"], SITES["seven cells on a map"]])
def test_links_fail_in_the_compared_runs(traffic, config):
    net, source = NetModule("L2", 5, 7, "cpu", config, seed=3, messages=True), traffic(5, 7)
    for _ in range(60):
        net.step(**source())
    assert net.counters()["link_failures"].any()


@pytest.mark.parametrize("part", ["state", "outputs"])
def test_the_comparison_finds_one_wrong_bit_in_a_late_step(compare, monkeypatch, part):
    from net_core._lanes.backends.numba_kernel import NumbaKernel

    launch, steps = NumbaKernel.__call__, itertools.count()

    def faulty(kernel, state, inputs, outputs):
        launch(kernel, state, inputs, outputs)
        if next(steps) == 271:
            (state["robot"] if part == "state" else outputs["queue_len"]).view(-1)[-1] ^= 1

    monkeypatch.setattr(NumbaKernel, "__call__", faulty)
    with pytest.raises(AssertionError, match="differs on numba in step 271"):
        compare("L1", CONFIGS[16], 16, steps=300)


@pytest.mark.parametrize(
    ("name", "robots"),
    [("busy", 1), ("busy", 14), ("seven cells on a map", 100), ("streets", 16)],
)
def test_backends_agree_in_a_site(compare, name, robots):
    outputs = compare("L2", SITES[name], robots, steps=300 if name == "streets" else 100)
    assert robots == 1 or any(out["handovers"].any() for out in outputs)


def test_threads_change_nothing(compare, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)  # which is how many the kernel takes
    compare("L2-legacy", CONFIGS[16], 16, steps=5, envs=101)


@pytest.mark.skipif("TRITON_INTERPRET" not in os.environ, reason="run by the next test")
@pytest.mark.parametrize("level", ALL_LEVELS)
def test_interpreted_triton(compare, level):
    config = NRConfig(control_step_ms=1000 / 240, downlink=True, queue_depth=2, **SMALL | {"timeout_ms": 15})
    compare(
        level,
        for_level(level, config),
        6,
        steps={"L2": 4, "WIFI": 2}.get(level, 7),
        envs=3,
        others=[("cpu", "triton")],
    )
    if level == "L0":
        compare(level, replace(config, delay=NETEM), 6, steps=7, envs=3, others=[("cpu", "triton")])
    if level == "L2-legacy":
        compare(level, CONFIGS[33], 33, steps=4, envs=2, others=[("cpu", "triton")])


@pytest.mark.skipif("TRITON_INTERPRET" not in os.environ, reason="run by the next test")
@pytest.mark.parametrize(("settings", "envs"), [({}, 2), (BUSY_SITE, 1)], ids=["alone", "site"])
def test_interpreted_triton_with_two_robots_on_a_thread(compare, traffic, settings, envs):
    """Each slot costs the interpreter, so there are few, and the timers are short."""
    config = replace(
        NRConfig(control_step_ms=2, downlink=True, queue_depth=2, msg_sizes=(50, 300), **settings),
        carrier=CarrierConfig(numerology=0, duplex="fdd"),
        phy=PhyConfig(target_bler=0.4, report_period_ms=2, report_delay_ms=1, outage_rate_hz=50, outage_ms=1),
        mac=MacConfig(
            max_grants_per_slot=3, request_delay_ms=1, buffer_report_delay_ms=1, harq_round_trip_ms=1
        ),
    )
    source = traffic(envs, 60, downlink=True, reset_share=0)
    source.busy.fill_(0.5)
    outputs = compare("L2", config, 60, steps=3, envs=envs, others=[("cpu", "triton")], source=source)
    for name in ("delivered", "dl_delivered"):
        delivered = sum(out[name] for out in outputs)
        assert delivered[:, :29].any() and delivered[:, 32:].any()


def test_triton_agrees_in_its_interpreter():
    pytest.importorskip("triton")  # which reads the variable once, on import
    command = [sys.executable, "-m", "pytest", "-q", "-W", "ignore", __file__, "-k", "test_interpreted"]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert f"{len(ALL_LEVELS) + 2} passed" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("level", "robots"),
    [
        *((level, 100 if level == "L2" else 16) for level in ALL_LEVELS),
        ("L2-legacy", 1),
        ("L1", 1024),
        ("site", 16),
        ("netem", 100),
    ],
)
def test_the_kernel_compiles_for_sm_90(level, robots):
    pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    from net_core._lanes.backends.triton_kernel import choose_tiling, compile_step
    from net_core._model.spec import make_spec

    level, settings = {"site": ("L2", BUSY_SITE), "netem": ("L0", {"delay": NETEM})}.get(level, (level, {}))
    program = make_spec(level, for_level(level, NRConfig(downlink=robots != 100, **settings)), True).program
    kernel = compile_step(program, robots, choose_tiling(program, robots), GPUTarget("cuda", 90, 32))
    assert ".target sm_90" in kernel.asm["ptx"] and kernel.asm["cubin"]
    # A fused or approximate float operation would round unlike the CPU's.
    assert not [word for word in ("fma.rn.f32", ".approx", ".ftz", "div.full") if word in kernel.asm["ptx"]]
    # A lane that moved between threads would need a barrier before it could read its own stores.
    assert "convert_layout" not in kernel.asm["ttgir"]


@pytest.mark.parametrize(
    ("level", "config", "captured"),
    [
        ("L0", NRConfig(), True),
        ("L2", presets.campus(), True),
        ("L0", NRConfig(delay=NETEM), False),  # no loop of these two is long, but they nest
        ("TRACE", for_level("TRACE", NRConfig()), False),
        ("WIFI", NRConfig(), False),
    ],
)
def test_graph_captures_only_steps_that_would_end(level, config, captured):
    assert NetModule(level, 1, 100, "cpu", config, "reference")._schema.spec.program.open_ended != captured


def test_a_debugger_can_print_a_traced_step():
    assert len(repr(NetModule("L2", 1, 4, "cpu", backend="reference")._schema.spec.program)) < 10**6


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["triton", "graph"])
def test_steps_and_resets_need_no_host_sync(traffic, backend):
    net = NetModule("L2-legacy", 8, 16, "cuda", CONFIGS[16], backend)
    inputs = {name: x.cuda() for name, x in traffic(8, 16)().items()}
    ids = torch.tensor([1, 5], device="cuda")
    net.step(**inputs)
    generator_state = torch.cuda.get_rng_state()
    torch.cuda.set_sync_debug_mode("error")
    try:
        net.step(**inputs)
        net.randomize(ids, noise_dbm=(-95, -85))
        net.reset(ids), net.reset(slice(2, 3)), net.reset_mask(inputs["reset"])
        counts, _ = net.counters(), net.params()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert counts["offered"][[1, 2, 5]].sum() == 0 < counts["offered"].sum()
    assert torch.equal(generator_state, torch.cuda.get_rng_state())


@pytest.mark.gpu
def test_a_step_is_one_kernel_launch(traffic):
    net = NetModule("L2-legacy", 8, 16, "cuda")
    inputs = {name: x.cuda() for name, x in traffic(8, 16)().items()}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        net.step(**inputs)
        torch.cuda.synchronize()
    assert [event.name for event in profile.events() if event.device_type.name == "CUDA"] == ["step"]


@pytest.mark.gpu
@pytest.mark.parametrize("level", ALL_LEVELS[6:])
def test_the_largest_batch_ends_like_a_small_shard(assert_same_bits, level):
    envs, config = 2**20, for_level(level, NRConfig(control_step_ms=20, msg_sizes=(50,), queue_depth=64))
    nets = (
        NetModule(level, envs, 16, "cuda", config),
        NetModule(level, 2, 16, "cpu", config, env_offset=envs - 2),
    )
    for _ in range(3):
        shapes = [((net.num_envs, 16), net.device) for net in nets]
        whole, shard = (
            net.step(torch.full((*shape, 2), 30.0, device=device), torch.ones(shape, device=device).int())
            for net, (shape, device) in zip(nets, shapes, strict=True)
        )
        assert_same_bits({name: x[-2:] for name, x in whole.items()}, shard)
    assert shard["delivered"].any()
