"""Background users: their traffic, and what it costs the robots."""

import pytest
import torch
from sites import CROWD, PLAIN, build, on_the_axis


def test_background_users_offer_their_rate_in_their_pattern():
    net, offered = build(CROWD, 40, 1), []
    for _ in range(600):
        net.step(on_the_axis(40, 10))
        offered.append(
            torch.stack([net._field(f"{side}.tail_offset").clone() for side in ("uplink", "downlink")])
        )
    up, down = torch.stack(offered, 1).diff(dim=1).float()
    headers = 1 + 38 / 1400
    assert (up.mean((0, 1)) * 8 / 20e3).tolist() == pytest.approx([2 * headers] * 3 + [0, 0], rel=0.03)
    assert (down.mean((0, 1)) * 8 / 20e3).tolist() == pytest.approx([0, 0, 0, 20 * headers, 0], rel=0.01)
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
