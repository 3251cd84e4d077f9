"""Event A3 and the handover that follows it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sites import NARROW, PAIR, build, on_the_axis, saturate

from net_core import MacConfig, PhyConfig, RadioConfig, SiteConfig, StackConfig

THREE_M = (0, 0, 0), (60, 10, 0), (60, -10, 0)


def three_cells(step_ms, **site):
    return replace(PAIR, control_step_ms=step_ms, site=SiteConfig(gnb_positions_m=THREE_M, **site))


def drive(config, envs=64):
    """From one cell to the other at 5 m/s, sending both ways in every step. Then the queues drain."""
    net, x_m, outs = build(config, envs, 1), [*np.arange(10, 50, 0.1), *[50] * 50], []
    for t, x in enumerate(x_m):
        send = torch.full((envs, 1), 1500 * (t < 400))
        outs.append(net.step(on_the_axis(envs, float(x)), send_bytes=send, dl_send_bytes=send))
    names = "serving_cell", "handovers", "delivered", "dl_delivered"
    return net, x_m, {name: torch.stack([out[name] for out in outs])[:, :, 0] for name in names}


def crossing_m(hysteresis_db):
    ratio = 10 ** (hysteresis_db / 35)  # of the distances to the two cells
    return 60 * ratio / (1 + ratio)


def test_a_robot_hands_over_once_where_the_geometry_says_and_loses_nothing():
    net, x_m, outs = drive(PAIR)
    step = int(np.argmax(np.array(x_m) > crossing_m(3))) + 100 // 20
    expected = (torch.arange(len(x_m)) >= step).int()[:, None].expand(-1, 64)
    assert torch.equal(outs["serving_cell"], expected) and torch.equal(outs["handovers"], expected)
    counts = net.counters()
    for prefix in ("", "dl_"):
        assert (counts[f"{prefix}delivered"] == 400).all()
        delivered = outs[f"{prefix}delivered"]  # 40 ms off the air cover the whole of the next step
        assert not delivered[step + 1].any() and delivered[step + 3].float().mean() > 0.5
    cells = net.cell_counters()
    assert (cells["robots"] == torch.tensor([0, 1])).all() and (cells["airtime_s"] > 0).all()
    torch.testing.assert_close(cells["airtime_s"].sum(1), counts["airtime_s"][:, 0])


@pytest.mark.parametrize("step_ms", [10, 100])
@pytest.mark.parametrize(
    ("hysteresis_db", "trigger_ms", "pause_ms"), [(3, 160, 40), (1, 0, 0), (6, 333, 255)]
)
def test_a_handover_keeps_its_times_to_the_slot(step_ms, hysteresis_db, trigger_ms, pause_ms):
    site = replace(
        PAIR.site, hysteresis_db=hysteresis_db, time_to_trigger_ms=trigger_ms, interruption_ms=pause_ms
    )
    net = build(replace(PAIR, control_step_ms=step_ms, carrier=NARROW, site=site), 1, 1)
    ends_ms = range(step_ms, 3001, step_ms)  # a pose is where its step ends
    saturate(net, [{"poses": on_the_axis(1, 25 + 0.005 * end_ms)} for end_ms in ends_ms])
    handover_ms = (crossing_m(hysteresis_db) - 25) / 0.005 + trigger_ms
    # The uplink begins in each cell with a request and a buffer report.
    for name, tolerance_ms in (("dl_airtime_s", 0.6), ("airtime_s", 10)):
        served_ms = net.cell_counters()[name][0] * (1000 * 14 / 13)
        assert served_ms.tolist() == pytest.approx(
            [handover_ms, 3000 - handover_ms - pause_ms], abs=tolerance_ms
        )


def test_handovers_do_not_follow_the_control_period():
    counts = []
    for step_ms in (10, 100):
        net = build(replace(three_cells(step_ms), radio=RadioConfig(shadowing_db=6)), 20, 8)
        for end_ms in range(step_ms, 10_001, step_ms):
            angles = torch.arange(8) * np.pi / 4 + max(end_ms, 100) / 5000  # 5 m/s, from one first pose
            out = net.step(torch.stack([35 + 25 * angles.cos(), 25 * angles.sin()], 1).repeat(20, 1, 1))
        counts.append(out["handovers"])
    assert counts[0].sum() > 100 and (counts[0] == counts[1]).float().mean() > 0.97


def test_a_handover_loses_the_waiting_blocks_in_unacknowledged_mode():
    config = replace(
        PAIR,
        stack=StackConfig(rlc="unacknowledged"),
        mac=MacConfig(max_transmissions=16),
        phy=PhyConfig(target_bler=0.4),
    )
    net, _, outs = drive(config)
    lost = net.counters()["lost"] + net.counters()["dl_lost"]
    assert outs["handovers"].max() == 1 and lost.sum() > 0 and lost.max() <= 4
    net.reset()
    net.randomize(gnb_positions_m=((0, 0, 0), (600, 0, 0)))
    for _ in range(400):
        net.step(on_the_axis(64, 35), send_bytes=torch.full((64, 1), 1500))
    assert net.counters()["lost"].sum() == 0  # without a handover


def test_a_short_lead_triggers_nothing():
    """A jump between 20 and 40 m leads for 0.36 of its step, so five steps at 40 m lead for 94 ms."""
    net, x_m = build(PAIR, 1, 1), ([20] + [40] * 5) * 3 + [40]
    assert [net.step(on_the_axis(1, x))["serving_cell"].item() for x in x_m] == [0] * 18 + [1]


def test_each_neighbour_has_its_own_timer():
    """Two lie 20 dB ahead, and swap a lead of 0.2 dB every 200 ms."""
    net = build(three_cells(10, time_to_trigger_ms=320), 1, 1)
    net.step(on_the_axis(1, 5))
    poses = [torch.tensor([[[50, 0.066 * (-1) ** (t // 20)]]]) for t in range(200)]
    assert [net.step(pose)["handovers"].item() for pose in poses] == [0] * 32 + [1] * 168


@pytest.mark.parametrize("step_ms", [10, 100])
def test_the_timers_start_again_with_a_handover(step_ms):
    """The third cell already leads when the robot reaches the second, which so serves it for 130 ms."""
    site = SiteConfig(
        gnb_positions_m=[(x_m, 0, 30) for x_m in (0, 60, 120)], time_to_trigger_ms=130, interruption_ms=0
    )
    net = build(replace(PAIR, control_step_ms=step_ms, carrier=NARROW, site=site), 1, 1)
    x_m = np.interp(range(step_ms, 1001, step_ms), [100, 200, 300], [0, 60, 120])
    saturate(net, [{"poses": on_the_axis(1, float(x))} for x in x_m])
    assert net.cell_counters()["dl_airtime_s"][0, 1] * (1000 * 14 / 13) == pytest.approx(130, abs=0.6)
