"""A site's settings: in files, refused, and drawn by `net-core coverage`."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from sites import CROWD, MAP, PAIR, SITES, build, on_the_axis

from net_core import (
    BackgroundConfig,
    Box,
    CarrierConfig,
    ChannelConfig,
    NetModule,
    NRConfig,
    PhyConfig,
    RadioConfig,
    SiteConfig,
    load_config,
    presets,
    save_config,
)
from net_core._tools.cli import main


@pytest.mark.parametrize("config", [*SITES.values(), presets.warehouse(), presets.campus(downlink=False)])
def test_a_site_survives_toml(config, tmp_path):
    save_config(tmp_path / "site.toml", config)
    assert load_config(tmp_path / "site.toml") == config


def test_a_site_in_a_file_replaces_the_base_station_and_its_mistakes_are_placed(tmp_path):
    path, cell = tmp_path / "site.toml", "[site]\ngnb_positions_m = [[1, 2, 3]]\n"
    path.write_text(cell)
    base = NRConfig(radio=RadioConfig(gnb_position_m=(9, 9, 9), noise_dbm=-100))
    assert load_config(path, base) == NRConfig(
        radio=RadioConfig(noise_dbm=-100), site=SiteConfig(gnb_positions_m=[(1, 2, 3)])
    )
    box = "[[site.channel.obstacles]]\nlow_m = [0, 0, 0]\nhigh_m = [1, 1, {}]\n"
    for text, message in (
        ("[site.background]\nposition_m = [0, 0, 0]", r"write \[\[site.background\]\]"),
        (box.format(1) + box.format(0), r"in site.channel.obstacles\[1\]: Box.high_m"),
    ):
        path.write_text(cell + text)
        with pytest.raises(ValueError, match=message):
            load_config(path)


def test_a_site_resumes_from_a_checkpoint(traffic, assert_same_bits, tmp_path):
    for name in ("busy", "seven cells on a map"):
        net, source = build(SITES[name], 3, 5), traffic(3, 5, SITES[name].downlink)
        for _ in range(20):
            net.step(**source())
        net.save(tmp_path / "net.ckpt")
        inputs = source()
        assert_same_bits(
            NetModule.from_checkpoint(tmp_path / "net.ckpt", "cpu").step(**inputs), net.step(**inputs)
        )


def one_cell(**settings):
    return SiteConfig(gnb_positions_m=[(0, 0, 5)], **settings)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SiteConfig(gnb_positions_m=[(0, 0, 5)] * 8), "expected 1 to 7 positions"),
        (lambda: SiteConfig(gnb_positions_m=(0, 0, 5)), r"gnb_positions_m\[0\] is 0, expected \(x, y, z\)"),
        (lambda: one_cell(hysteresis_db=2), "hysteresis_db would be ignored with one cell"),
        (lambda: one_cell(path_loss_compensation=1), "would be ignored without p0_dbm"),
        (lambda: ChannelConfig(model="InF_SH"), "Did you mean 'InF-SH'"),
        (lambda: ChannelConfig(model="UMi", clutter_density=0.5), "clutter_density would be ignored"),
        (lambda: ChannelConfig(model="UMi", radio_map=MAP), "model would be ignored with a radio_map"),
        (
            lambda: SiteConfig(gnb_positions_m=[((0, 1), 0, 5)] * 7, channel=ChannelConfig(radio_map=MAP)),
            "cannot move",
        ),
        (
            lambda: build(SITES["seven cells on a map"], 1, 1).randomize(gnb_positions_m=[(0, 0, 0)] * 7),
            "cannot move",
        ),
        (lambda: ChannelConfig(rician_k_db=3), "rician_k_db would be ignored"),
        (lambda: ChannelConfig(obstacles=[((0, 0, 0), (1, 1, 1))]), r"obstacles\[0\] is .* expected a Box"),
        (lambda: Box(low_m=(0, 0, 0), high_m=(1, 0, 1)), "more than low_m"),
        (lambda: BackgroundConfig(position_m=(0, 0, 0), rate_mbps=1000, period_ms=1000), "a burst of"),
        (
            lambda: one_cell(background=[BackgroundConfig(users=200, position_m=(0, 0, 0))] * 2),
            "users is 400",
        ),
        (lambda: NRConfig(site=CROWD.site), r"needs NRConfig\(downlink=True\)"),
        (
            lambda: NRConfig(site=one_cell(), radio=RadioConfig(gnb_position_m=(1, 1, 1))),
            "has gnb_positions_m",
        ),
        (lambda: presets.campus(radio=RadioConfig(shadowing_db=3)), "shadowing_db would be ignored"),
        (lambda: presets.lena(site=one_cell()), "compatibility would be ignored with a site"),
        (
            lambda: NRConfig(carrier=CarrierConfig(fading=False, frequency_ghz=2)),
            "frequency_ghz would be ignored",
        ),
        (lambda: NetModule("L1", 1, 1, "cpu", NRConfig(site=one_cell())), "would ignore site"),
        (lambda: build(CROWD, 1, 1021), "beside 4 background users, is 1021"),
        (lambda: build(PAIR, 1, 1).step(None, snr_db=torch.zeros(1, 1)), "site needs poses"),
        (lambda: build(PAIR, 1, 1).randomize(gnb_positions_m=[(0, 0, 0)]), "each of the 2 cells"),
        (lambda: build(PAIR, 1, 1).randomize(gnb_position_m=(0, 0, 0)), "Did you mean 'gnb_positions_m'"),
    ],
)
def test_a_bad_site_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_coverage_draws_a_config_and_sums_it_up(tmp_path, capsys):
    from matplotlib.image import imread

    save_config(tmp_path / "pair.toml", PAIR)
    out = tmp_path / "map.png"
    main(["coverage", str(tmp_path / "pair.toml"), "--out", str(out), "--area-m", "0", "120", "-5", "5"])
    assert "0: 25%, 1: 75%" in capsys.readouterr().out and imread(out).std() > 0.1
    main(["coverage", "warehouse", "--out", str(out), "--samples", "40"])
    assert ", 2: " in capsys.readouterr().out
    for arguments, message in (
        ("warehuose", "Did you mean 'warehouse'"),
        ("campus --area-m 5 1 0 1", "X0 < X1"),
    ):
        with pytest.raises(SystemExit):
            main(["coverage", *arguments.split(), "--out", str(tmp_path / "other.png")])
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(("numerology", "antennas"), [(0, 1), (1, 2)])
def test_coverage_gives_the_engines_levels_with_a_noise_figure(numerology, antennas, tmp_path, capsys):
    config = replace(
        PAIR,
        radio=RadioConfig(shadowing_db=0, noise_figure_db=9),
        carrier=CarrierConfig(numerology=numerology, n_prb=46),
        phy=PhyConfig(rx_antennas=antennas),
    )
    save_config(tmp_path / "pair.toml", config)
    spot = "--area-m 19.99 20.01 -0.01 0.01 --height-m 0 --samples 2"
    main(["coverage", str(tmp_path / "pair.toml"), "--out", str(tmp_path / "map.png"), *spot.split()])
    said = capsys.readouterr().out
    downlink_db, uplink_db = map(float, re.findall(r"median (\S+) dB", said))
    noise_dbm = -174 + 10 * np.log10(1.8e6 * 2**numerology) + 9
    assert uplink_db == pytest.approx(23 - 40 - 35 * np.log10(20) - noise_dbm, abs=0.06)
    assert ("2 antennas add 3.0 dB" in said) == (antennas == 2)

    net = build(config, 1, 2)
    for _ in range(50):
        out = net.step(on_the_axis(1, 20, 45), dl_send_bytes=torch.tensor([[0, 10**6]]))
    assert out["sinr_db"][0, 0] == pytest.approx(uplink_db, abs=0.06)
    assert out["dl_sinr_db"][0, 0] - 10 * np.log10(46 / 10) == pytest.approx(downlink_db, abs=0.1)
