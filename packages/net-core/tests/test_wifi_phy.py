"""802.11's rates and times against the standard's figures, the error curves, and rate adaptation."""

import math
from dataclasses import replace

import numpy as np
import pytest
from access_point import run, wifi

from net_core import NRConfig, RadioConfig, WifiConfig, make_engine, presets
from net_core._model.levels.wifi.phy import rate_mbps
from net_core._standards.wifi import MCS, legacy_us

# Of the code (133, 171) and its punctured forms: the free distance, and the error paths from there on.
SPECTRA = {
    "1/2": (10, (11, 0, 38, 0, 193, 0, 1331, 0, 7275)),
    "2/3": (6, (1, 16, 48, 158, 642, 2435, 9174)),
    "3/4": (5, (8, 31, 160, 892, 4512, 23307)),
    "5/6": (4, (14, 69, 654, 4996, 39699)),
}


def union_bound(mcs, snr_db):
    """The error events in 1,500 B."""
    bits = max(mcs.bits // 2, 1)  # on one axis
    levels, sigma = np.arange(2**bits) * 2.0 - (2**bits - 1), math.sqrt(0.5 / 10 ** (snr_db / 10))
    levels /= np.sqrt(np.mean(levels**2) * min(mcs.bits, 2))
    received, step = np.linspace(levels[0] - 8 * sigma, levels[-1] + 8 * sigma, 2000, retstep=True)
    density = np.exp(-0.5 * ((received[:, None] - levels) / sigma) ** 2) / (sigma * math.sqrt(2 * math.pi))
    ones = [(np.arange(2**bits) ^ np.arange(2**bits) >> 1) >> bit & 1 == 1 for bit in range(bits)]
    overlap = np.mean([np.sqrt(density[:, x].mean(1) * density[:, ~x].mean(1)).sum() * step for x in ones])
    free, paths = SPECTRA[str(mcs.code_rate)]
    events = sum(n * math.erfc(math.sqrt(-d * math.log(overlap))) / 2 for d, n in enumerate(paths, free))
    return events / mcs.code_rate.numerator * 12_000


def test_the_error_curves_follow_from_the_union_bound():
    for mcs in MCS:
        assert [union_bound(mcs, db) for db in mcs[2:]] == pytest.approx([0.1, 0.01], rel=0.03)


def test_rates_and_control_frames_are_the_standards():
    assert rate_mbps(WifiConfig(), 11) == pytest.approx(143.4, abs=0.05)
    assert rate_mbps(WifiConfig(bandwidth_mhz=160, spatial_streams=2), 11) == pytest.approx(2401.9, abs=0.05)
    assert rate_mbps(WifiConfig(standard="ac", bandwidth_mhz=80, guard_interval_us=0.4), 9) == pytest.approx(
        433.3, abs=0.05
    )
    assert [legacy_us(14, rate) for rate in (6, 12, 24)] == [44, 32, 28]


@pytest.mark.parametrize(
    ("settings", "size_bytes", "expected_us"),
    [
        ({}, 200, 43.2 + 2 * 13.6),
        ({}, 1400, 43.2 + 11 * 13.6),
        ({}, 14_000, 43.2 + 101 * 13.6),
        ({"mcs": 0}, 200, 43.2 + 19 * 13.6),
        ({"bandwidth_mhz": 80}, 14_000, 43.2 + 25 * 13.6),
        ({"spatial_streams": 2}, 14_000, 50.4 + 51 * 13.6),
        ({"guard_interval_us": 3.2}, 1400, 52 + 11 * 16),
        ({"standard": "ac"}, 1400, 40 + 46 * 4),
        ({"packet_bytes": 200}, 1400, 43.2 + 14 * 13.6),
        ({"latency_ms": 3}, 200, 3043.2 + 2 * 13.6),
    ],
)
def test_on_an_idle_medium_a_message_takes_its_frame_and_waits_for_one_slot_boundary(
    settings, size_bytes, expected_us
):
    for delays_us in (
        run(wifi(**settings), up=size_bytes).delays_us[""],
        run(wifi(**settings), down=size_bytes).delays_us["dl_"],
    ):
        later_us = delays_us[8:] - round(expected_us)  # an episode begins with AIFS
        assert len(later_us) == 72 and later_us.min() >= 1 and later_us.max() <= 9


@pytest.mark.parametrize(("snr_db", "share"), [(MCS[7].snr_10_db, 0.1), (MCS[7].snr_1_db, 0.01)])
@pytest.mark.parametrize("max_ampdu_bytes", [0, 65535])
def test_packets_fail_as_the_curve_says_and_are_sent_again(snr_db, share, max_ampdu_bytes):
    result = run(wifi(max_ampdu_bytes=max_ampdu_bytes), up=140_000, snr_db=snr_db, envs=32)
    assert result.total("packet_errors") / result.total("packets") == pytest.approx(share, rel=0.2)
    assert (result.counts["packets"] - result.counts["packet_errors"] == 1000).all()
    assert (result.counts["delivered"] == 10).all()


def test_max_transmissions_loses_the_messages_that_fail_so_often():
    def lost(most):
        result = run(wifi(max_transmissions=most), up=1400, snr_db=18.8, envs=256)
        return result.total("lost") / 10, result.total("packet_errors") / result.total("packets")

    (once, fails), (twice, _) = lost(1), lost(2)
    assert 0.3 < fails < 0.7 and once == pytest.approx(fails) and twice == pytest.approx(fails**2, rel=0.12)


@pytest.mark.parametrize(("snr_db", "mcs"), [(13, 3), (14, 4), (22, 7), (40, 11)])
def test_adaptation_takes_the_fastest_mcs_that_hardly_fails(snr_db, mcs):
    adapted, fixed = (run(wifi(mcs=x), up=2_000_000, snr_db=snr_db, steps=3).mbps() for x in (None, mcs))
    assert adapted == pytest.approx(fixed, rel=0.02)


def test_under_fading_adaptation_keeps_a_margin_and_faster_fades_follow_from_speed_and_frequency():
    def result(mcs=None, **settings):
        config = wifi(mcs=mcs, fading=True, max_transmissions=255, **{"min_speed_mps": 1} | settings)
        return run(config, up=20_000, snr_db=24, steps=40, envs=32)

    def errors(result):
        return result.total("packet_errors") / result.total("packets")

    assert 0.05 < errors(result()) < 0.25 and errors(result(7)) > 0.3
    assert errors(result(4, delay_spread_ns=0)) > 1.5 * errors(result(4, delay_spread_ns=300))
    slow, higher, fast = (
        result(7, **x).delays_us[""].mean()
        for x in ({"min_speed_mps": 0.3}, {"min_speed_mps": 0.3, "frequency_ghz": 7.1}, {})
    )
    assert slow > 1.1 * higher > 1.5 * fast


def test_the_link_budget_follows_its_settings():
    def snrs_db(at_m=10.0, radio=None, **settings):
        out = run(
            replace(wifi(**settings), radio=radio or RadioConfig()), [[at_m, 0.0]], steps=1, envs=64
        ).last
        return out["sinr_db"].mean().item(), out["dl_sinr_db"].mean().item(), out["sinr_db"].std().item()

    usual_db = 16 - 46.7 - 30 + 174 - 73.01 - 7
    assert snrs_db() == pytest.approx((usual_db, usual_db, 0), abs=0.01)
    changed = {"tx_power_dbm": 20, "ap_power_dbm": 25, "noise_figure_db": 5, "bandwidth_mhz": 40}
    assert snrs_db(**changed)[:2] == pytest.approx((usual_db + 2.99, usual_db + 7.99), abs=0.01)
    assert snrs_db(path_loss_1m_db=40, path_loss_exponent=2)[0] == pytest.approx(usual_db + 16.7, abs=0.01)
    assert snrs_db(110.0, RadioConfig(gnb_position_m=(100, 0, 0)))[0] == pytest.approx(usual_db, abs=0.01)
    assert snrs_db(shadowing_db=6)[2] == pytest.approx(6, rel=0.25)


def test_a_robot_is_on_the_air_only_where_both_ends_hear_each_other():
    def frames(**settings):
        return run(wifi(mcs=0, **settings), [[45.0, 0.0], [60.0, 0.0]], up=100, down=100, steps=2).counts

    assert (frames()["delivered"] == frames()["dl_delivered"]).all()
    assert frames()["delivered"][0].tolist() == [2, 0] and not frames()["frames"][:, 1].any()
    assert frames(sensitivity_dbm=-88)["delivered"][0].tolist() == [2, 2]
    assert not frames(ap_power_dbm=10)["frames"].any()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: WifiConfig(standard="ac", mcs=9),
            "in 802.11ac at 20 MHz, is 9, expected a whole number from 0 to 8",
        ),
        (lambda: WifiConfig(guard_interval_us=0.4), "expected one of 0.8, 1.6, 3.2"),
        (lambda: WifiConfig(bandwidth_mhz=60), "expected one of 20, 40, 80, 160"),
        (lambda: WifiConfig(cw_min=(3, 7)), "one number, or four"),
        (lambda: WifiConfig(cw_min=31), "expected at least cw_min"),
        (lambda: wifi(roam_gap_ms=5), "roam_gap_ms would be ignored with one access point"),
        (lambda: wifi(min_speed_mps=1), "min_speed_mps would be ignored without fading"),
        (lambda: presets.wifi_warehouse(wifi=WifiConfig(channels=(1, 6))), "one for each of 6 access points"),
        (lambda: presets.wifi_lab(wifi=WifiConfig(shadowing_db=3)), "ignored with this site's channel"),
        (lambda: make_engine("L2", 1, 1, "cpu", presets.wifi_lab()), "would ignore wifi. Take level 'WIFI',"),
        (lambda: make_engine("WIFI", 1, 1, "cpu", presets.warehouse()), "radio.noise_dbm, .* site.p0_dbm"),
    ],
)
def test_what_cannot_be_or_would_be_ignored_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_for_level_keeps_a_sites_places_and_drops_its_5g_settings():
    hall, kept = presets.warehouse(), presets.warehouse().for_level("WIFI")
    assert kept == NRConfig(downlink=True, site=replace(hall.site, p0_dbm=None))
