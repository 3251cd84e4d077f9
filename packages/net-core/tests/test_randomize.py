"""`randomize` with a value for each environment."""

import numpy as np
import pytest
import torch
from sites import ALL_LEVELS, for_level

from net_core import (
    CarrierConfig,
    DelayConfig,
    MacConfig,
    NetModule,
    NRConfig,
    Playback,
    SiteConfig,
    StackConfig,
    make_engine,
)

E, R = 5, 3
NOISE = [-91.0, -92.0, -93.0, -94.0, -95.0]
PAIR = NRConfig(site=SiteConfig(gnb_positions_m=((0, 0, 8), (60, 0, 8))))


def build(envs=E, device="cpu", level="L0", config=None, **options):
    return NetModule(level, envs, R, device, config, "reference", **options)


def noise(net):
    return net.params()["noise_dbm"].tolist()


def step(net):
    shape = net.num_envs, R
    ones = torch.ones(shape, dtype=torch.int32, device=net.device)
    return net.step(torch.full((*shape, 2), 20.0, device=net.device), ones)


def test_each_environment_behaves_by_its_own_value_and_plays_back(tmp_path, assert_same_bits):
    net = build(config=NRConfig(delay=DelayConfig(log_sigma=0)), messages=True)
    median_ms = torch.tensor([2.0, 40.0, 7.0, 90.0, 15.0])
    with net.record(tmp_path / "run.rec"):
        before = step(net)
        net.randomize(median_ms=median_ms, loss=np.array([0, 0, 1, 0, 0]), noise_dbm=torch.tensor(NOISE))
        after = step(net)
    arrived = torch.tensor([True, True, False, True, True])
    assert torch.equal(after["delivered"], arrived[:, None].expand(E, R))
    expected_s = median_ms[arrived, None].expand(-1, R) / 1000
    torch.testing.assert_close(after["msg_delay_s"].nansum(-1)[arrived], expected_s, atol=2e-6, rtol=1e-4)
    gain_db = torch.arange(1.0, E + 1)[:, None].expand(E, R)
    torch.testing.assert_close(after["sinr_db"] - before["sinr_db"], gain_db, atol=1e-3, rtol=0)
    assert_same_bits(
        [outputs for _, outputs in Playback(tmp_path / "run.rec", backend="reference")][1], after
    )
    other = Playback(tmp_path / "run.rec", "L1", backend="reference")
    assert len(list(other)) == 2
    assert other.engine.params(other.state)["noise_dbm"].tolist() == NOISE


@pytest.mark.parametrize(
    ("level", "config"), [*((x, for_level(x, NRConfig(downlink=True))) for x in ALL_LEVELS[1:]), ("L2", PAIR)]
)
def test_arrays_do_what_numbers_do_for_every_parameter_up_to_its_limits(level, config):
    by_array, by_number = (build(2, level=level, config=config) for _ in range(2))
    for name, parameter in by_array._schema.spec.parameters.items():
        values = torch.stack([torch.full(parameter.shape, x, dtype=torch.float64) for x in parameter.limits])
        by_array.randomize(**{name: values})
        for env, beyond in enumerate((-1, 1)):
            by_number.randomize([env], **{name: values[env].tolist()})
            for bad in (values[env] + beyond, (values[env] + beyond).tolist()):
                with pytest.raises(ValueError, match=name):
                    by_array.randomize([env], **{name: bad})
        assert torch.equal(by_array.state["env"], by_number.state["env"]), name


def test_at_l2_each_environment_runs_as_with_a_config_of_its_own_values(assert_same_bits):
    def run(net):
        shape = net.num_envs, R
        snr_db, sizes = torch.full(shape, 20.0), torch.full(shape, 3000)
        return [net.step(None, snr_db=snr_db, send_bytes=sizes)["msg_delay_s"] for _ in range(3)]

    def module(envs, env, latency_ms, usable_share, request_period_ms):
        config = NRConfig(
            stack=StackConfig(latency_ms=latency_ms),
            carrier=CarrierConfig(usable_share=usable_share),
            mac=MacConfig(request_period_ms=request_period_ms),
        )
        return NetModule("L2", envs, R, "cpu", config, env_offset=env, messages=True)

    rows = torch.tensor([[1, 1, 5], [30, 1, 5], [1, 0.25, 5], [1, 1, 40]])
    net = module(len(rows), 0, *rows[0].tolist())
    net.randomize(latency_ms=rows[:, 0], usable_share=rows[:, 1], request_period_ms=rows[:, 2])
    delays_s = torch.stack(run(net), 1)
    for env, row in enumerate(rows.tolist()):
        assert_same_bits({"delay": delays_s[env]}, {"delay": torch.cat(run(module(1, env, *row)))})
    unchanged_s = torch.stack(run(module(len(rows), 0, *rows[0].tolist())), 1)
    later_s = delays_s.flatten(1).nanmean(1) - unchanged_s.flatten(1).nanmean(1)
    assert later_s[:2].tolist() == pytest.approx([0, 0.029], abs=1e-6)
    assert (later_s[2:] > 0).all()


@pytest.mark.parametrize(
    ("env_ids", "values", "expected"),
    [
        ([3, 0, 1], [1, 2, 3], [2, 3, 0, 1, 0]),
        ([3, 0], [1, 2], [2, 0, 0, 1, 0]),
        ([3, 0], [1, 2, np.nan, 4, 5], [1, 0, 0, 4, 0]),
        ([4, 3, 2, 1, 0], [1, 2, 3, 4, 5], [5, 4, 3, 2, 1]),
        ([2, 2, 2], [1, 2, 3], [0, 0, 3, 0, 0]),
        (torch.tensor(1), [7], [0, 7, 0, 0, 0]),
        (slice(1, None, 2), [1, 2], [0, 1, 0, 2, 0]),
        (slice(1, None, 2), [1, 2, 3, 4, 5], [0, 2, 0, 4, 0]),
        (np.array([True, False, True, False, True]), [1, 2, 3], [1, 0, 2, 0, 3]),
        (np.array([True, False, True, False, True]), [1, 2, 3, 4, 5], [1, 0, 3, 0, 5]),
        ([], [], [0] * 5),
        ([1, 2], 9, [0, 9, 9, 0, 0]),
    ],
)
def test_an_array_is_for_the_chosen_environments_or_for_all(env_ids, values, expected):
    net = build()
    net.randomize(shadowing_db=0)
    net.randomize(env_ids, shadowing_db=torch.tensor(values))
    assert net.params()["shadowing_db"].tolist() == expected


def test_any_integers_or_floats_will_do():
    values = np.arange(1, E + 1)
    arrays = [values.astype(x) for x in ("uint8", "uint64", "float16", ">f8")] + [values[::-1].copy()[::-1]]
    arrays += [torch.tensor(values).to(x) for x in (torch.int8, torch.bfloat16, torch.float64)]
    for array in [*arrays, torch.tensor(values).float().requires_grad_()]:
        net = build()
        net.randomize(shadowing_db=array)
        assert net.params()["shadowing_db"].tolist() == values.tolist()


def test_ranges_and_positions_for_each_environment():
    net, twin, low = build(), build(), torch.tensor(NOISE)
    corner = np.arange(E * 3.0).reshape(E, 3)
    net.randomize(noise_dbm=(low, low + 1), shadowing_db=(0, -low / 10), gnb_position_m=(corner, corner + 2))
    for env, x in enumerate(NOISE):
        box = [(axis, axis + 2) for axis in corner[env]]
        twin.randomize([env], noise_dbm=(x, x + 1), shadowing_db=(0, -x / 10), gnb_position_m=box)
    assert torch.equal(net.state["env"], twin.state["env"])
    net.randomize(gnb_position_m=(corner[:, 0], (1, 2), 6))
    x, y, z = net.params()["gnb_position_m"].T
    assert (x.tolist(), z.tolist()) == (corner[:, 0].tolist(), [6] * E)
    assert len(y.unique()) == E and (y >= 1).all() and (y <= 2).all()

    site, cells = build(2, level="L2", config=PAIR), torch.arange(12.0).view(2, 2, 3)
    for n, form in enumerate([lambda x: x, lambda x: (x, x), lambda x: x.unbind(1), torch.Tensor.numpy]):
        site.randomize(gnb_positions_m=form(cells + n))
        assert torch.equal(site.params()["gnb_positions_m"], cells + n)


def test_numpy_arrays_that_a_config_takes_stay_ranges():
    net, twin = build(3), build(3)
    box = ((0, 5), (10, 20), (6, 6))
    twin.randomize(noise_dbm=(-99, -80), gnb_position_m=box)
    for position in (np.array(box), list(np.array(box))):
        for ends in ([-99, -80], np.array([-99, -80])):
            net.randomize(noise_dbm=ends, gnb_position_m=position)
            assert torch.equal(net.state["env"], twin.state["env"])
    with pytest.warns(UserWarning, match=r"array of two, which is a \(low, high\) range"):
        net.randomize([0, 2], noise_dbm=ends)
    assert torch.equal(net.state["env"], twin.state["env"])
    net.randomize([0, 2], noise_dbm=(ends, ends), gnb_position_m=np.array([1, 2, 3]))
    assert noise(net)[::2] == [-99, -80]
    assert net.params()["gnb_position_m"][::2].tolist() == [[1, 2, 3]] * 2


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (torch.tensor([-90, torch.nan, -90]), ValueError, "has nan for environment 0, .* from -180 to 0"),
        (np.array([-90, -90, 1e300]), ValueError, "has inf for environment 1"),
        ((torch.tensor([-99, -99, -70]), -80), ValueError, r"\(-70, -80\) for environment 1.*low end first"),
        ((torch.tensor(NOISE), 5), ValueError, "is 5, expected a number from"),
        (torch.tensor([-99, -80]), ValueError, r"shape \[2\], expected \[5\] .* \[3\] .* A range is a tuple"),
        (torch.zeros(E, 1), ValueError, r"shape \[5, 1\]"),
        (torch.zeros(E, dtype=torch.bool), TypeError, "dtype torch.bool"),
        (np.zeros(E, complex), TypeError, "dtype complex128"),
        (NOISE, ValueError, r"a number or a \(low, high\) range"),
    ],
)
def test_a_bad_value_raises_and_changes_nothing(value, error, message):
    net = build()
    with pytest.raises(error, match=message):
        net.randomize([4, 0, 1], shadowing_db=torch.ones(E), noise_dbm=value)
    assert torch.equal(net.state["env"], build().state["env"])


def test_unchecked_an_environment_with_a_bad_value_keeps_all_its_parameters():
    net, values = build(check=False), torch.tensor([-91, torch.nan, 1, -torch.inf, -95])
    net.randomize(shadowing_db=1, noise_dbm=values)
    assert noise(net) == [-91, -90, -90, -90, -95]
    assert net.params()["shadowing_db"].tolist() == [1, 6, 6, 6, 1]


def test_the_pure_form_leaves_its_state_alone():
    engine = make_engine("L0", E, R, "cpu")
    state = engine.init()
    after = engine.randomize(state, torch.arange(E) > 2, {"noise_dbm": torch.tensor(NOISE)})
    assert engine.params(after)["noise_dbm"].tolist() == [-90, -90, -90, -94, -95]
    assert torch.equal(state["env"], engine.init()["env"])


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_on_a_gpu_nothing_syncs_and_a_graph_takes_new_values():
    def inputs(device):
        values = torch.tensor([-91, -92, torch.nan, -94, -95], dtype=torch.float64, device=device)
        return values, torch.tensor([4, 0, 2], device=device), torch.arange(E, device=device) % 2 == 1

    def change(net, values, ids, mask):
        net.randomize(noise_dbm=values, loss=(0, 0.1))
        net.randomize(ids, median_ms=-values[:3], tx_power_dbm=(ids, 20))
        net.randomize(mask, shadowing_db=ids[:2], gnb_position_m=values[:, None].expand(E, 3))
        net.randomize(slice(1, 4), log_sigma=ids)
        return net.params()

    net, twin, given = build(device="cuda"), build(check=False), inputs("cuda")
    change(build(device="cuda"), *given)  # loads the kernels
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        change(net, *given)
        net.randomize(given[2], shadowing_db=given[1])  # three values for two environments change nothing
        with pytest.raises(RuntimeError, match="synchronizing"):
            given[0].sum().item()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    change(twin, *inputs("cpu"))
    assert torch.equal(net.state["env"].cpu(), twin.state["env"])

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        drawn = change(net, *given)
    given[0].sub_(10)
    graph.replay()
    assert drawn["noise_dbm"].tolist() == [-101, -102, -90, -104, -105]
    with pytest.raises(ValueError, match="has 1 for environment 0"):
        net.randomize(noise_dbm=np.ones(E))
