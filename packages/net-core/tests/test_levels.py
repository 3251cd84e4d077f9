"""Worked numbers and statistics of the radio, the queue and the levels below L2."""

import math

import numpy as np
import pytest
import torch
from scipy import stats

from net_core import DelayConfig, NetModule, NRConfig, RadioConfig


def single(level, **settings):
    return NetModule(level, 1, 1, "cpu", NRConfig(**settings), messages=True)


def send(net, size_bytes=0, snr_db=20.0, prefix="", **more):
    inputs = {f"{prefix}send_bytes": torch.tensor([[size_bytes]])} | {
        k: torch.tensor(x) for k, x in more.items()
    }
    return {
        name: x[0, 0] if x.dim() > 1 else x[0]
        for name, x in net.step(None, snr_db=torch.tensor([[snr_db]]), **inputs).items()
    }


def test_off_shows_zeros():
    out = NetModule("off", 2, 3, "cpu").step(torch.ones(2, 3, 2), torch.ones(2, 3, dtype=torch.int64))
    assert len(out) == 9 and not any(x.any() for x in out.values())


def test_the_oracle_delivers_at_once_and_the_age_follows():
    net = single("ORACLE")
    outs = [send(net, size) for size in (0, 0, 50, 0)]
    assert [out["newest_cap"] for out in outs] == [-1, -1, 2, -1]
    assert [out["last_cap"] for out in outs] == [0, 0, 2, 2]
    assert [out["aoi_s"] for out in outs] == pytest.approx([0.1, 0.2, 0.1, 0.2])
    assert outs[2]["msg_delay_s"][0] == 0 and outs[2]["feats"].tolist() == pytest.approx([0.02, 0.5, 0, 1])


def test_a_full_queue_refuses_and_old_messages_expire():
    net = single("NOCOMM")
    lengths = [send(net, 10)["queue_len"] for _ in range(21)]
    assert lengths == [*range(1, 17), 16, 16, 16, 15, 15]
    counts = {name: x.item() for name, x in net.counters().items()}
    assert counts == {"offered": 21, "delivered": 0, "refused": 4, "expired": 2, "lost": 0, "queued": 15}


def test_keep_newest_replaces_only_what_has_not_begun():
    net = single("L1", queue_policy="keep_newest")
    outs = [send(net, 60_000 * (t < 3), snr_db=3.0) for t in range(20)]
    assert outs[2]["msg_cap"][:3].tolist() == [0, 2, -1]
    assert [out["newest_cap"] for out in outs if out["delivered"]] == [0, 2]
    assert net.counters()["expired"] == 1


def test_each_message_keeps_its_own_tag():
    net = NetModule("L1", 1, 2, "cpu", NRConfig(downlink=True))
    snr_db, sizes, tags = torch.full((1, 2), 20.0), torch.tensor([[100, 200_000]]), torch.tensor([[3, 7]])
    first = net.step(None, None, tags, torch.tensor([7]), snr_db=snr_db, send_bytes=sizes)
    assert first["delivered"].tolist() == [[True, False]] and not first["tag_delivered"]
    later = net.step(
        None, None, None, torch.tensor([7]), snr_db=snr_db, dl_send_bytes=sizes.clamp(max=9), dl_tag=tags
    )
    assert later["tag_delivered"] and later["dl_tag_delivered"].tolist() == [[False, True]]
    assert not net.step(None, sizes.clamp(max=1), snr_db=snr_db)["tag_delivered"]


@pytest.mark.parametrize("rate_hz", [10, 50, 60, 100])
def test_a_fixed_delay_is_reported_in_seconds_at_any_rate(rate_hz):
    net = single("L0", control_step_ms=1000 / rate_hz, delay=DelayConfig(median_ms=35, log_sigma=0))
    outs = [send(net, 1 * (t == 0)) for t in range(6)]
    assert [t for t, out in enumerate(outs) if out["delivered"]] == [int(0.035 * rate_hz)]
    assert outs[int(0.035 * rate_hz)]["msg_delay_s"][0] == pytest.approx(0.035, abs=1e-6)


def test_parameters_are_redrawn_in_their_ranges_at_each_reset():
    radio = RadioConfig(tx_power_dbm=(10, 20), shadowing_db=0, gnb_position_m=((0, 30), 0, 0))
    net = NetModule("L0DR", 2000, 1, "cpu", NRConfig(radio=radio))
    first, poses = net.params(), torch.full((2000, 1, 2), 0.0) + torch.tensor([100.0, 0.0])
    for values, low, high in (
        (first["median_ms"].log(), math.log(5), math.log(1000)),
        (first["log_sigma"], 0.2, 1.2),
        (first["loss"], 0, 0.2),
        (first["tx_power_dbm"], 10, 20),
    ):
        assert stats.kstest(values.numpy(), stats.uniform(low, high - low).cdf).pvalue > 0.001
    expected_db = first["tx_power_dbm"] + 50 - 35 * torch.log10(100 - first["gnb_position_m"][:, 0])
    assert torch.allclose(net.step(poses)["sinr_db"][:, 0], expected_db, atol=1e-3)
    net.reset(slice(1000))
    assert ((net.params()["loss"] != first["loss"]) == (torch.arange(2000) < 1000)).all()

    kernel = net.engine._kernel
    net.randomize([5], noise_dbm=-60)
    assert (net.step(poses)["sinr_db"][:, 0] < -15).nonzero().tolist() == [[5]]
    assert kernel._run is NetModule("L0", 1, 1, "cpu").engine._kernel._run


def test_the_snr_is_the_mean_in_db_along_the_path():
    net = single("L1", radio=RadioConfig(shadowing_db=0, gnb_position_m=(0, 0, 6)))
    net.step(torch.tensor([[[10.0, 0.0, 0.5]]]))
    distances_m = np.hypot(10 + 80 * np.array([1, 3, 5, 7]) / 8, 5.5)
    assert net.step(torch.tensor([[[90.0, 0.0, 0.5]]]))["sinr_db"] == pytest.approx(
        73 - 35 * np.log10(distances_m).mean(), abs=1e-3
    )


def test_shadowing_has_its_deviation_and_correlation():
    offsets_m = torch.tensor([0.0, 2, 5, 10, 20, 300])
    poses = torch.stack([offsets_m + 40, torch.full((6,), 25.0)], 1).expand(20_000, 6, 2)
    net = NetModule("NOCOMM", 20_000, 6, "cpu", NRConfig(radio=RadioConfig(path_loss_exponent=0)))
    field_db = (net.step(poses)["sinr_db"] - 73).numpy()
    wavelengths_m = np.linspace(20, 60, 400)
    expected = [
        torch.special.bessel_j0(torch.tensor(2 * np.pi * d / wavelengths_m)).mean().item()
        for d in offsets_m.tolist()
    ]
    assert field_db.mean(0) == pytest.approx(0, abs=0.15) and field_db.std(0) == pytest.approx(6, abs=0.1)
    assert np.corrcoef(field_db.T)[0] == pytest.approx(expected, abs=0.025)


def test_legacy_fading_is_rayleigh_with_its_correlation():
    net, taps = NetModule("L2-legacy", 4000, 2, "cpu", NRConfig(control_step_ms=25)), []
    for _ in range(6):
        net.step(torch.ones(4000, 2, 2))
        taps.append(
            torch.stack([x / 4096 for name, x in net.state_dict().items() if "fading" in name]).numpy()
        )
    gains = (taps[-1][0::2] ** 2 + taps[-1][1::2] ** 2).ravel()
    assert stats.kstest(gains, "expon").statistic < 0.01
    assert np.corrcoef(taps[-1].ravel(), taps[-2].ravel())[0, 1] == pytest.approx(0.93**10, abs=0.01)
    across = np.corrcoef(taps[-1].transpose(0, 2, 1).reshape(20, -1))
    assert abs(across - np.eye(20)).max() < 0.06


@pytest.mark.parametrize(("prefix", "turns"), [("", 12), ("dl_", 2)])
def test_l1_serves_its_formula(prefix, turns):
    """Up: 5 × 180 × 0.9 × 0.75 log2(1 + 100 / 5) = 2,668 B a turn. Down: 5 × 720 × 0.9 × 5.5 = 17,820 B."""
    out = send(single("L1", downlink=True), 30_000, prefix=prefix)
    assert out[f"{prefix}msg_delay_s"][0] == pytest.approx(turns * 0.0025)


def test_legacy_needs_a_request_upward_but_not_downward():
    net = NetModule("L2-legacy", 200, 1, "cpu", NRConfig(downlink=True), messages=True)
    sizes = torch.full((200, 1), 20)
    out = net.step(None, snr_db=torch.full((200, 1), 40.0), send_bytes=sizes, dl_send_bytes=sizes)
    assert out["msg_delay_s"][..., 0].min() == pytest.approx(0.0075)
    assert out["dl_msg_delay_s"][..., 0].min() == pytest.approx(0.0025)


def test_the_reference_takes_one_expanded_int64():
    net, one = NetModule("ORACLE", 1, 1, "cpu", backend="reference"), torch.ones(()).expand(1, 1)
    assert net.step(None, snr_db=one, send_bytes=torch.tensor(10).expand(1, 1))["delivered"].item()
