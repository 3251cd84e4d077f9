"""Background users: their traffic, and what it costs the robots."""

from dataclasses import replace

import pytest
import torch
from sites import CARRIER, CROWD, PLAIN, build, on_the_axis

from net_core import BackgroundConfig, CarrierConfig

HEADERS = 1 + 38 / 1400


def test_background_users_offer_their_rate_in_their_pattern():
    net, offered = build(CROWD, 40, 1), []
    for _ in range(600):
        net.step(on_the_axis(40, 10))
        offered.append(
            torch.stack([net._field(f"{side}.tail_offset").clone() for side in ("uplink", "downlink")])
        )
    up, down = torch.stack(offered, 1).diff(dim=1).float()
    assert (up.mean((0, 1)) * 8 / 20e3).tolist() == pytest.approx([2 * HEADERS] * 3 + [0, 0], rel=0.03)
    assert (down.mean((0, 1)) * 8 / 20e3).tolist() == pytest.approx([0, 0, 0, 20 * HEADERS, 0], rel=0.01)
    periodic, bursty, video = (
        up[:500, :, user].view(-1, 5, 40).sum(1) / (12_500 + 9 * 38) for user in range(3)
    )
    assert (periodic == 2).all()  # bursts in 100 ms
    assert bursty.var() == pytest.approx(2, rel=0.1)  # Poisson
    assert 4 < video.max() < 7 and video.min() > 1.2
    assert not net.counters()["offered"].any() and (net.cell_counters()["resource_use"] > 0.3).all()


def test_background_users_compete_with_the_robots():
    delays_s = []
    for config in (PLAIN, CROWD):
        net, sizes = build(config, 20, 2), [torch.full((20, 2), 150_000 * (t % 50 == 0)) for t in range(200)]
        outs = [net.step(on_the_axis(20, 10, 12), send_bytes=size, dl_send_bytes=5 * size) for size in sizes]
        delays_s.append(
            torch.stack(
                [
                    torch.stack([out[name] for out in outs]).nanmean()
                    for name in ("msg_delay_s", "dl_msg_delay_s")
                ]
            )
        )
    assert (delays_s[1] > 1.2 * delays_s[0]).all()


def crowd(carrier=CARRIER, load=1.0, **group):
    """Three users in the uplink, and one in the downlink."""
    up = BackgroundConfig(**{"users": 3, "position_m": (8, 0, 0), "rate_mbps": 0.56, "period_ms": 20} | group)
    site = replace(
        CROWD.site, background=(up, replace(up, users=1, direction="downlink")), background_load=load
    )
    return replace(CROWD, carrier=carrier, site=site)


def carried_mbps(net, seconds=2):
    """[up or down, E]: what the users have sent, without headers."""
    for _ in range(50 * seconds):
        net.step(on_the_axis(net.num_envs, 10))
    sent_bytes = torch.stack([net._field(f"{side}.sent_offset").sum(1) for side in ("uplink", "downlink")])
    return sent_bytes * 8e-6 / seconds / HEADERS


def test_the_load_scales_every_users_rate_in_each_environment():
    net = build(crowd(load=0.5), 4, 1)
    net.randomize([1], background_load=0)
    net.randomize([2], background_load=2)
    net.randomize([3], background_load=(3, 4))
    loads = net.params()["background_load"]
    assert loads[:3].tolist() == [0.5, 0, 2] and 3 < loads[3] < 4
    torch.testing.assert_close(carried_mbps(net), torch.tensor([[3], [1]]) * 0.56 * loads, rtol=0.03, atol=0)
    use = net.cell_counters()["resource_use"][:, 0]
    assert 0 == use[1] < use[0] < use[2] < use[3]


def test_bursts_between_rare_uplink_slots_all_arrive():
    carrier = CarrierConfig(numerology=0, tdd_pattern="DDDDDDDDSU")
    config = crowd(carrier, rate_mbps=0.08, period_ms=1)  # 10 B, and a header
    assert carried_mbps(build(config, 1, 1))[0].item() * HEADERS == pytest.approx(3 * 0.008 * 48, rel=0.03)


def test_each_user_draws_its_own_place_in_every_episode():
    net = build(crowd(position_m=((10, 50), 12, 9)), 300, 1)

    def x_m():
        net.reset()
        net.step(on_the_axis(300, 10))
        distances_m = 10 ** ((23 + 90 - 40 - net._field("cell_snr_db")[:, 0, :4]) / 35)
        return (distances_m**2 - 12**2 - 9**2).sqrt()

    first, second = x_m(), x_m()
    quantiles = torch.tensor([0, 0.25, 0.5, 0.75, 1])
    torch.testing.assert_close(first.quantile(quantiles), 10 + 40 * quantiles, rtol=0, atol=1.5)
    assert torch.corrcoef(torch.cat([first, second], 1).T).triu(1).abs().max() < 0.2
