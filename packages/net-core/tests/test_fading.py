"""L2's fading against theory and Sionna, and the settings that shape it, through `NetModule`."""

import hashlib
from dataclasses import replace

import numpy as np
import probes
import pytest
import torch
import validate_fading as fading
from published import radio_figures
from scipy.special import j0
from validate_system import scenario

from net_core import CarrierConfig, ChannelConfig, MacConfig, NetModule, NRConfig, RadioConfig, SiteConfig
from net_core._standards import multipath
from net_core._standards.scenarios import SCENARIOS

PAST_THE_FIELDS_REACH = "across 100 MHz, 1,000 ns"


@pytest.mark.parametrize("name", fading.CHECKS)
def test_an_error_keeps_to_its_bar_and_its_published_figure(name):
    check, (published, bar) = fading.CHECKS[name], radio_figures(name)[-2:]
    error = check.measure()
    assert bar == check.bar and error <= 1.2 * published
    assert error <= bar or name == PAST_THE_FIELDS_REACH


@pytest.mark.parametrize("antennas", [2, 4])
def test_two_layers_fade_as_with_zero_forcing(antennas):
    published_db = radio_figures(f"Two layers, {antennas} antennas")
    assert abs(fading.layer_errors_db(antennas)).max() <= 1.2 * abs(published_db).max()


def test_four_points_stand_for_every_prb_of_a_grant():
    published_db = radio_figures("20 MHz, 100 ns, 15 dB")
    assert abs(fading.point_errors_db(100, 15)).max() <= 1.2 * abs(published_db).max()


def met(links, duration_ms, step_ms=None, speed_mps=0.0, snr_db=50.0, downlink=True, **carrier):
    """For each direction and time, what the blocks of lone robots meet across the carrier, over its mean."""
    step_ms = step_ms or duration_ms
    config = NRConfig(
        control_step_ms=step_ms,
        downlink=downlink,
        radio=RadioConfig(shadowing_db=0, path_loss_exponent=0, path_loss_1m_db=113 - snr_db),
        carrier=CarrierConfig(**{"rbg_prb": 51, "delay_spread_ns": 0} | carrier),
        mac=MacConfig(max_transmissions=1),
    )
    sizes = dict.fromkeys(["send_bytes", "dl_send_bytes"][: 1 + downlink], torch.full((links, 1), 10**7))
    steps = [
        {"poses": torch.tensor([speed_mps * n * step_ms / 1000, 0.0]).expand(links, 1, 2), **sizes}
        for n in range(round(duration_ms / step_ms))
    ]
    found = probes.blocks(NetModule("L2", links, 1, "cpu", config, "reference"), steps)
    return {
        direction: {
            int(time_us): sinr / sinr.mean()
            for time_us in np.unique(blocks["time_us"])
            if len(sinr := blocks["sinr"][blocks["time_us"] == time_us]) == links
        }
        for direction, blocks in found.items()
    }


def correlation(a, b):
    return np.corrcoef(a, b)[0, 1]


def test_a_parked_robots_fades_last_as_long_as_rice_says():
    gains = met(20_000, 120, snr_db=90, downlink=False)["uplink"]
    later = np.array([gains[time_us] for time_us in range(22_000, 120_000, 2500)])
    _, (length_s,) = fading.fades(later, 0.0025, np.array([-10]))
    assert length_s == pytest.approx(0.114, rel=0.1)


@pytest.mark.parametrize(
    ("speed_mps", "min_speed_mps", "frequency_ghz"), [(0, 10, 3.5), (0, 20, 3.5), (0, 10, 7), (20, 10, 2)]
)
def test_the_doppler_shift_follows_the_speed_and_the_frequency(speed_mps, min_speed_mps, frequency_ghz):
    carrier = {"min_speed_mps": min_speed_mps, "frequency_ghz": frequency_ghz}
    gains = met(10_000, 4, 2, speed_mps, duplex="fdd", **carrier)["downlink"]
    doppler_hz = max(speed_mps, min_speed_mps) * frequency_ghz / 0.299792458
    found = [correlation(gains[2000], gains[2000 + lag_us]) for lag_us in (500, 1000, 1500)]
    np.testing.assert_allclose(
        found, j0(2 * np.pi * doppler_hz * np.array([5e-4, 1e-3, 1.5e-3])) ** 2, atol=0.04
    )


@pytest.mark.parametrize(("spread_ns", "numerology"), [(0, 1), (30, 1), (100, 1), (100, 0), (300, 1)])
def test_a_delay_spread_evens_out_a_wide_grant(spread_ns, numerology):
    """At a low SNR, a block meets the mean of its gains."""
    carrier = {"delay_spread_ns": spread_ns, "numerology": numerology, "n_prb": 51}
    ours = met(20_000, 1, snr_db=-30, **carrier)["downlink"][0]
    prbs = np.array([1, 3, 5, 7]) / 8 * 51 * 2**numerology / 2
    fading.sionna_config.seed = 0
    theirs = (abs(fading.sionna_response(spread_ns or 1e-6, None, prbs, 10_000)) ** 2).mean(1)
    assert ours.std() == pytest.approx(theirs.std(), rel=0.06)


@pytest.mark.parametrize("speed_mps", [0, 3])
def test_the_fading_does_not_depend_on_the_control_period(speed_mps):
    config = fading.channel(min_speed_mps=0.5)
    coarse, fine = (
        probes.gains(
            replace(config, control_step_ms=step_ms),
            200,
            speed_mps=speed_mps,
            steps=200 // step_ms,
            times_us=range(0, 1000 * step_ms, 1000),
        )
        for step_ms in (100, 2)
    )
    assert np.mean(coarse == fine) > 0.97 and coarse.std(0).mean() > 0.3


def test_blocks_meet_the_same_gains_at_any_control_period():
    coarse, fine = (met(500, 10, step_ms, min_speed_mps=5)["downlink"] for step_ms in (10, 2))
    assert coarse.keys() == fine.keys() and correlation(coarse[0], coarse[8500]) < 0.3
    assert min(correlation(coarse[time_us], fine[time_us]) for time_us in coarse) > 0.999


@pytest.mark.parametrize(("duplex", "expected"), [("tdd", 1), ("fdd", 0)])
def test_the_directions_fade_together_only_on_one_frequency(duplex, expected):
    gains = met(5000, 15, duplex=duplex)
    up, down = (gains[direction][max(gains[direction])] for direction in ("uplink", "downlink"))
    assert correlation(up, down) == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("model", SCENARIOS)
def test_a_scenarios_delay_spread_and_k_factor_are_sionnas(model):
    for frequency_ghz in (0.5, 1.9, 3.5, 7.125):
        for in_sight in (True, False)[: 1 if model == "InF-HH" else 2]:
            places_m = np.array([[[40, 0, 1.5]]]), np.array([[[0, 0, 8]]])
            logs = scenario(model, frequency_ghz * 1e9, *places_m, in_sight).lsp_log_mean[0, 0, 0].tolist()
            ours_ns = SCENARIOS[model].delay_spread_ns(frequency_ghz, in_sight)
            assert ours_ns == pytest.approx(1e9 * 10 ** logs[0], rel=1e-4)
            assert not in_sight or SCENARIOS[model].rician_k_db == pytest.approx(10 * logs[4])


@pytest.mark.parametrize("in_sight", [True, False])
def test_a_site_fades_with_its_scenarios_delay_spread(in_sight):
    site = SiteConfig(
        gnb_positions_m=[(0, 0, 25)], channel=ChannelConfig(model="UMa", line_of_sight=in_sight)
    )
    usual, same, other = (
        probes.gains(
            NRConfig(site=site, carrier=CarrierConfig(delay_spread_ns=spread_ns)),
            50,
            prbs=51,
            in_sight=in_sight,
        )
        for spread_ns in (None, SCENARIOS["UMa"].delay_spread_ns(3.5, in_sight), 100)
    )
    assert np.array_equal(usual, same) and not np.array_equal(usual, other)


def test_the_tables_have_the_same_bits_under_every_numpy():
    """NumPy 1.26.0, 2.4.6 and 2.5.5 gave this digest. Stored states go on in these tables."""
    digest = hashlib.sha256()
    for rician_k in (0.0, 5.011872):
        digest.update(multipath.power_gains(rician_k).tobytes())
        digest.update(multipath.wideband_gains(rician_k, 18.36).tobytes())
    assert digest.hexdigest()[:16] == "0008902a1444b55a"
