"""Radio link failure and outages, with and without a site."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sites import CARRIER, NARROW, PAIR, SITES, build, on_the_axis, saturate

from net_core import MacConfig, NRConfig, PhyConfig, RadioConfig, StackConfig

MODES = "acknowledged", "unacknowledged"
STUBBORN = replace(PAIR.site, hysteresis_db=30)  # so that a link fails before it is handed over
everywhere = pytest.mark.parametrize("site", [None, STUBBORN], ids=["alone", "site"])
in_both_modes = pytest.mark.parametrize("rlc", MODES)


def fragile(site, rlc, step_ms=20, carrier=NARROW, **phy):
    """Both stages are always there, so that a site and a mode make one kernel."""
    return replace(
        PAIR,
        control_step_ms=step_ms,
        carrier=carrier,
        phy=PhyConfig(**{"link_failure_db": -30, "outage_rate_hz": 0} | phy),
        stack=StackConfig(rlc=rlc),
        site=site,
    )


def assert_on_air(airtimes_ms, step_ms, spans_ms):
    """To a slot in the downlink. The uplink begins each span with a request and a buffer report."""
    ends_ms = np.arange(1, airtimes_ms.shape[1] + 1) * step_ms
    expected_ms = sum(np.clip(ends_ms, *span) - span[0] for span in spans_ms)
    up, down = airtimes_ms.cumsum(1).numpy()
    np.testing.assert_allclose(down, expected_ms, atol=0.6)
    assert (up < expected_ms + 0.6).all() and (up > expected_ms - 8 * len(spans_ms)).all()


@in_both_modes
@pytest.mark.parametrize("step_ms", [10, 100])
@pytest.mark.parametrize(("least_db", "failure_ms", "back_ms"), [(27, 333, 127), (30, 250, 0)])
def test_a_link_fails_and_comes_back_on_time(rlc, step_ms, least_db, failure_ms, back_ms):
    phy = {"link_failure_db": least_db, "link_failure_ms": failure_ms, "reestablishment_ms": back_ms}
    net, now_ms = build(fragile(None, rlc, step_ms, **phy), 4, 1), np.arange(0, 1200, step_ms)
    bad = np.stack([now_ms < 0, (now_ms >= 200) & (now_ms < 700), now_ms % 300 > 99, now_ms >= 0], 1)
    # The reference signals are 17 dB above `snr_db`, as the base station's power is above a robot's.
    snrs_db = torch.tensor(least_db - 17 + np.where(bad, -0.1, 0.1)).float()
    airtimes_ms = saturate(net, [{"snr_db": snr_db[:, None]} for snr_db in snrs_db])
    spans_ms = [(0, 1200)], [(0, 200 + failure_ms), (700 + back_ms, 1200)], [(0, 1200)], [(0, failure_ms)]
    for env, spans in enumerate(spans_ms):
        assert_on_air(airtimes_ms[:, :, env, 0], step_ms, spans)
    assert net.counters()["link_failures"].ravel().tolist() == [0, 1, 0, 1]


def test_the_reference_signals_share_the_base_stations_power_over_the_carrier():
    net = build(fragile(None, MODES[0], carrier=CARRIER, link_failure_db=-8, link_failure_ms=0), 2, 2)
    net.randomize([1], gnb_power_dbm=39.8)
    least_db = -8 - 17 + 10 * np.log10(46 / 10)
    for _ in range(3):
        net.step(None, snr_db=torch.tensor([[least_db - 0.1, least_db + 0.1]] * 2).float())
    assert net.counters()["link_failures"].tolist() == [[1, 0], [1, 1]]


def test_link_failure_reads_the_base_stations_power_without_a_downlink():
    phy = PhyConfig(link_failure_db=-8, link_failure_ms=0)
    net = build(NRConfig(radio=RadioConfig(gnb_power_dbm=23), carrier=NARROW, phy=phy), 1, 2)
    for _ in range(2):
        net.step(None, snr_db=torch.tensor([[-8.1, -7.9]]))
    assert net.counters()["link_failures"].tolist() == [[1, 0]]


@in_both_modes
@pytest.mark.parametrize("step_ms", [10, 100])
def test_a_link_that_an_idle_neighbour_drowns_fails_and_begins_anew_there(rlc, step_ms):
    """The neighbour leads by 8 dB from x = 37.7 m on. The cells move, since a jump would count as a route."""
    phy = {"link_failure_db": -8, "link_failure_ms": 333, "reestablishment_ms": 127}
    net = build(fragile(STUBBORN, rlc, step_ms, **phy), 2, 1)
    poses = torch.tensor([[[37.5, 0]], [[37.9, 0]]])

    def steps():
        for now_ms in range(0, 1000, step_ms):
            net.randomize(gnb_positions_m=((0, 0, 0), (600 if now_ms < 200 else 60, 0, 0)))
            yield {"poses": poses}

    airtimes_ms = saturate(net, steps())
    assert_on_air(airtimes_ms[:, :, 0, 0], step_ms, [(0, 1000)])
    assert_on_air(airtimes_ms[:, :, 1, 0], step_ms, [(0, 533), (660, 1000)])
    out = net.step(poses)
    assert out["serving_cell"].tolist() == net.counters()["link_failures"].tolist() == [[0], [1]]
    assert not out["handovers"].any()


@pytest.mark.parametrize(("trigger_ms", "handovers"), [(100, 1), (300, 0)])
def test_a_handover_in_time_saves_the_link(trigger_ms, handovers):
    site = replace(PAIR.site, time_to_trigger_ms=trigger_ms)
    net = build(fragile(site, MODES[0], link_failure_db=-8, link_failure_ms=200), 1, 1)
    out = [net.step(on_the_axis(1, x_m)) for x_m in [10] + [50] * 50][-1]
    assert out["serving_cell"] == 1 and out["handovers"] == handovers
    assert net.counters()["link_failures"] == 1 - handovers


@everywhere
@in_both_modes
def test_outages_have_each_environments_rate_and_length(site, rlc):
    """Poisson outages of length T leave exp(-λT) of the time, in λ exp(-λT) stretches a second."""
    cases, envs, seconds = [(8, 60), (30, 20), (10, 15), (0, 60)], 12, 4
    net = build(fragile(site, rlc, 5, outage_rate_hz=8, outage_ms=60), 4 * envs, 1)
    for n, (rate_hz, length_ms) in list(enumerate(cases))[1:]:
        net.randomize(slice(n * envs, (n + 1) * envs), outage_rate_hz=rate_hz, outage_ms=length_ms)
    airtimes_ms = saturate(net, [{"poses": on_the_axis(4 * envs, 10)}] * (200 * seconds))[:, 40:, :, 0]
    torch.testing.assert_close(*airtimes_ms.cumsum(1), rtol=0, atol=10)  # both directions at once
    for (rate_hz, length_ms), down_ms in zip(cases, airtimes_ms[1].split(envs, 1), strict=True):
        share = np.exp(-rate_hz * length_ms / 1000)
        assert down_ms.mean() / 5 == pytest.approx(share, abs=0.04 if rate_hz else 1e-4)
        turns = (down_ms < 0.1).int().diff(dim=0)
        assert (turns == 1).float().mean() * 200 == pytest.approx(rate_hz * share, rel=0.12)
        if rate_hz:
            env = (turns == 1).sum(0).argmax()
            begins, ends = ((turns[:, env] == sign).nonzero().ravel() for sign in (1, -1))
            steps = min(end - begins[begins < end].max() for end in ends if end > begins[0])
            assert length_ms - 5 <= 5 * steps <= length_ms


@everywhere
def test_each_robot_has_its_own_outages_whatever_the_control_period(site):
    totals_ms = []
    for step_ms in (10, 100):
        net = build(fragile(site, MODES[0], step_ms, outage_rate_hz=20, outage_ms=30), 10, 1)
        totals_ms.append(saturate(net, [{"poses": on_the_axis(10, 10)}] * (2000 // step_ms))[1].sum(0))
    torch.testing.assert_close(*totals_ms, rtol=0, atol=0.01)
    net = build(fragile(site, MODES[0], outage_rate_hz=2, outage_ms=300), 100, 2)
    silent = saturate(net, [{"poses": on_the_axis(100, 10, 10)}] * 100)[1, 20:] < 0.1
    assert silent.all(-1).float().mean() == pytest.approx(silent.float().mean().item() ** 2, abs=0.04)


def troubled(site, rlc, **phy):
    trouble = {"link_failure_db": 0, "link_failure_ms": 30, "reestablishment_ms": 25, "outage_rate_hz": 2}
    config = fragile(site, rlc, carrier=CARRIER, target_bler=0.3, **trouble | phy)
    return replace(config, mac=MacConfig(max_transmissions=16), msg_sizes=(100, 600), queue_depth=32)


def wandering(source, t):
    """Every 200 ms a robot is elsewhere: in either cell, or for a tenth of the time out of reach."""
    if t % 10 == 0:
        source.poses = source.uniform(*source.shape, 3) * torch.tensor([60, 5, 1])
        source.poses[..., 1] += 5000 * (source.uniform(*source.shape) < 0.1)
    return source()


@everywhere
@in_both_modes
@pytest.mark.parametrize("timeout_ms", [130, 60_000])
def test_every_message_is_accounted_for_through_failures_and_outages(traffic, site, rlc, timeout_ms):
    net = build(replace(troubled(site, rlc), timeout_ms=timeout_ms), 20, 4)
    source, seen = traffic(20, 4, downlink=True, reset_share=0), {"": 0, "dl_": 0}
    for t in range(400):
        out = net.step(**wandering(source, t) if t < 250 else {"poses": on_the_axis(20, 9, 10, 11, 12)})
        counts = net.counters()
        for prefix in seen:
            seen[prefix] += out[f"{prefix}msg_delay_s"].isfinite().sum(-1)
            fates = sum(counts[prefix + name] for name in ("refused", "expired", "lost", "queued"))
            assert (counts[f"{prefix}offered"] == seen[prefix] + fates).all()
    assert counts["link_failures"].sum() > 100
    for prefix in seen:
        assert (counts[f"{prefix}delivered"] == seen[prefix]).all() and not counts[f"{prefix}queued"].any()
        assert counts[f"{prefix}expired"].any() == (timeout_ms == 130)
        assert counts[f"{prefix}lost"].any() == (rlc == "unacknowledged")


@everywhere
@pytest.mark.parametrize(("least_db", "loses"), [(-30, False), (30, True)])
def test_a_failure_loses_the_waiting_blocks_of_unacknowledged_mode_but_an_outage_keeps_them(
    site, least_db, loses
):
    config = troubled(site, MODES[1], link_failure_db=least_db, link_failure_ms=23)  # within a message
    config = replace(config, carrier=replace(CARRIER, min_speed_mps=10))  # no fade outlasts HARQ
    net, sizes = build(config, 50, 1), torch.full((50, 1), 9000)
    for t in range(200):
        net.step(on_the_axis(50, 25 if t % 10 < 5 else 38), send_bytes=sizes, dl_send_bytes=sizes)
    assert [net.counters()[name].any() for name in ("link_failures", "lost", "dl_lost")] == [loses] * 3


@pytest.mark.parametrize(
    "config",
    [*(troubled(site, rlc) for site in (None, PAIR.site) for rlc in MODES), SITES["busy"]],
    ids=["alone AM", "alone UM", "site AM", "site UM", "busy"],
)
def test_a_reset_leaves_nothing_of_the_last_episode(traffic, assert_same_bits, config):
    """Resets do not clear the state's arrays. Some robots sit out the first steps, and so measure nothing."""
    nets = [build(config, 12, 5, check=False) for _ in range(2)]
    for seed, net in enumerate(nets):
        source = traffic(12, 5, downlink=True, reset_share=0, seed=seed + 1)
        for t in range(3 + 40 * seed):
            net.step(**wandering(source, t))
        net.reset()
    source = traffic(12, 5, downlink=True, reset_share=0)
    for t in range(60):
        inputs = wandering(source, t)
        inputs["poses"] = inputs["poses"].where(torch.arange(5)[:, None] <= t, torch.nan)
        assert_same_bits(*(net.step(**inputs) for net in nets), f"in step {t}")
    assert_same_bits(*(net.counters() for net in nets))
    assert_same_bits(*(net.cell_counters() for net in nets))
