"""A site's propagation: against Sionna's TR 38.901, against geometry, and from maps."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from sionna.phy import config as sionna_config
from sionna.phy.channel import tr38901
from sites import BUSY_SITE, CARRIER, NARROW, build

from net_core import (
    Box,
    CarrierConfig,
    ChannelConfig,
    NetModule,
    NRConfig,
    PhyConfig,
    RadioConfig,
    RadioMap,
    SiteConfig,
)
from net_core._standards.scenarios import SCENARIOS
from net_core._tools.survey import survey

BUDGET_DB = 23 + 90
# The base station's height, and the standard's ranges of distance and of the robot's height.
RANGES_M = {"InF": (8, (1, 600), (0.5, 3)), "InH": (3, (1, 150), (0.5, 2))}
RANGES_M |= {"UMi": (10, (10, 5000), (1.5, 22.5)), "UMa": (25, (10, 5000), (1.5, 13))}


def site(gnbs_m, frequency_ghz=3.5, **channel):
    cells = SiteConfig(gnb_positions_m=gnbs_m, channel=ChannelConfig(**channel))
    return NRConfig(site=cells, carrier=CarrierConfig(frequency_ghz=frequency_ghz))


def loss_db(config, points_m):
    """[N, C], in one environment."""
    return BUDGET_DB - survey(config, np.array([points_m])).snr_db[0]


def sionna(model, frequency_ghz, gnb_height_m, points_m, los=None, **clutter):
    hz, (kind, _, variant) = frequency_ghz * 1e9, model.partition("-")
    panel = tr38901.PanelArray(1, 1, "single", "V", "omni", hz, device="cpu")
    scenario = getattr(tr38901, f"{kind}Scenario")(
        hz, variant.lower() or "low", panel, panel, "uplink", device="cpu", **clutter
    )
    points, gnb = torch.tensor(np.array([points_m])).float(), torch.tensor([[[0.0, 0.0, gnb_height_m]]])
    indoors = torch.full(points.shape[:2], kind.startswith("In"))
    scenario.set_topology(points, gnb, 0 * points, 0 * gnb, 0 * points, indoors, los)
    return scenario


def scattered(count, distances_m, heights_m):
    generator = np.random.default_rng(0)
    distance_m, angle = np.geomspace(*distances_m, count), generator.uniform(0, 2 * np.pi, count)
    return np.stack(
        [distance_m * np.cos(angle), distance_m * np.sin(angle), generator.uniform(*heights_m, count)], 1
    )


@pytest.mark.parametrize("model", SCENARIOS)
def test_path_loss_agrees_with_sionna(model):
    height_m, *ranges_m = RANGES_M[model[:3]]
    points_m = scattered(300, *ranges_m)
    for frequency_ghz in (0.5, 3.5, 7.125):
        for los in (True, False):
            config = site([(0, 0, height_m)], frequency_ghz, model=model, line_of_sight=los, shadowing=False)
            if model == "InF-HH" and not los:  # Sionna rules it out; we give the loss in line of sight
                los = True
            expected_db = sionna(model, frequency_ghz, height_m, points_m, los).basic_pathloss[0, 0]
            np.testing.assert_allclose(loss_db(config, points_m)[:, 0], expected_db, atol=0.01)


def test_a_high_robot_in_uma_draws_its_surroundings_as_in_sionna():
    points_m = np.tile([450.0, 0.0, 22.5], (600, 1))
    config = site([(0, 0, 25)], 0.7, model="UMa", line_of_sight=True, shadowing=False)
    ours = loss_db(config, points_m)[:, 0]
    sionna_config.seed = 0
    theirs = sionna("UMa", 0.7, 25, points_m, True).basic_pathloss[0, 0].numpy()
    values_db = np.unique(theirs.round(3))
    shares = [[np.mean(abs(db - value) < 0.01) for value in values_db] for db in (ours, theirs)]
    assert len(values_db) >= 3 and sum(shares[0]) == pytest.approx(1)
    np.testing.assert_allclose(*shares, atol=0.07)


@pytest.mark.parametrize(
    ("model", "height_m", "clutter"),
    [
        *((model, 1.5, {}) for model in SCENARIOS),
        ("UMa", 22, {}),
        ("InF-DH", 1.5, {"clutter_density": 0.4, "clutter_size": 3.0, "clutter_height": 2.5}),
    ],
)
def test_the_share_in_line_of_sight_is_the_standards(model, height_m, clutter):
    gnb_height_m, (_, far_m), _ = RANGES_M[model[:3]]
    points_m = scattered(14, (1, min(far_m, 400)), (height_m, height_m))
    settings = {name + "_m" * (name != "clutter_density"): value for name, value in clutter.items()}
    config = site([(0, 0, gnb_height_m)], model=model, shadowing=False, **settings)
    share = survey(config, np.tile(points_m, (10_000, 1, 1))).in_sight[..., 0].mean(0)
    expected = sionna(model, 3.5, gnb_height_m, points_m, **clutter).los_probability[0, 0].clamp(max=1)
    np.testing.assert_allclose(share, expected, atol=0.015)


@pytest.mark.parametrize("los", [True, False])
@pytest.mark.parametrize("model", SCENARIOS)
def test_shadowing_has_the_standards_deviation_and_correlation(model, los):
    height_m = RANGES_M[model[:3]][0]
    scenario = sionna(model, 3.5, height_m, [(40, 0, 1.5)], los or model == "InF-HH")
    deviation_db, distance_m = (
        10 * scenario.lsp_log_std[0, 0, 0, 3].item(),
        scenario.get_param("corrDistSF").item(),
    )
    lags = np.array([0, 0.25, 0.5, 1, 2, 4])
    points_m = np.tile(np.stack([40 + 0 * lags, lags * distance_m, 1.5 + 0 * lags], 1), (8000, 1, 1))
    plain, shadowed = (
        survey(
            site([(0, 0, height_m)] * 2, model=model, line_of_sight=los, shadowing=on), points_m[:count]
        ).snr_db
        for on, count in ((False, 1), (True, None))
    )
    first, second = np.moveaxis((plain - shadowed) / deviation_db, -1, 0)
    assert abs(first.mean(0)).max() < 0.04 and abs(first.std(0) - 1).max() < 0.03
    assert np.mean(abs(first) > 1.96) == pytest.approx(0.05, abs=0.006)
    np.testing.assert_allclose(np.corrcoef(first.T)[0], np.exp(-lags), atol=0.04)
    assert abs(np.corrcoef(first[:, 0], second[:, 0])[0, 1]) < 0.04  # each cell has its own


def test_the_line_of_sight_is_spatially_consistent():
    """Where its probability is one half, two states agree in 1 - arccos(exp(-d / 50 m)) / π of the cases."""
    lags_m = np.array([0, 1, 10, 50, 100])
    angles = 2 * np.arcsin(lags_m / 2 / 52)
    points_m = np.stack([52 * np.cos(angles), 52 * np.sin(angles), 1.5 + 0 * angles], 1)
    seen = survey(site([(0, 0, 10)], model="UMi"), np.tile(points_m, (8000, 1, 1))).in_sight[..., 0]
    assert seen.mean() == pytest.approx(0.5, abs=0.02)
    np.testing.assert_allclose(
        (seen == seen[:, :1]).mean(0), 1 - np.arccos(np.exp(-lags_m / 50)) / np.pi, atol=0.025
    )


def test_a_lower_mast_never_loses_less():
    config = site([(0, 0, z_m) for z_m in (3, 1.5, 1, 0.5)], model="UMi", line_of_sight=True, shadowing=False)
    np.testing.assert_allclose(loss_db(config, [(50, 0, 1.5)])[0], [79.5, 91, 91, 91], atol=0.2)


def test_boxes_take_their_loss_from_the_paths_that_meet_them():
    wall = Box(low_m=(10, -5, 0), high_m=(12, 5, 4), loss_db=7, loss_db_per_m=2)
    rack = Box(low_m=(20, -5, 0), high_m=(21, 5, 4), loss_db=30)
    cases_db = {
        (5, 0, 2): 0,  # before the wall
        (-15, 0, 2): 0,  # the other way
        (11, 0, 2): 7 + 2,  # inside it
        (15, 0, 2): 7 + 4,
        (16, 4, 2): 7 + 4 * np.hypot(1, 0.25),  # at a slant
        (15, 12, 2): 0,  # past its end
        (15, 0, 9): 0,  # over its top
        (25, 0, 2): 35,  # both, up to the limit
    }
    clear = site([(0, 0, 2)], model="InF-HH")
    blocked = site([(0, 0, 2)], model="InF-HH", obstacles=(wall, rack), max_obstruction_db=35)
    extra_db = loss_db(blocked, list(cases_db)) - loss_db(clear, list(cases_db))
    np.testing.assert_allclose(extra_db[:, 0], list(cases_db.values()), atol=1e-3)
    assert survey(blocked, np.array([list(cases_db)])).in_sight.ravel().tolist() == [
        not x for x in cases_db.values()
    ]


def test_robots_shadow_each_other_but_a_faulty_one_does_not():
    config = replace(site([(0, 0, 1.5)], model="InF-HH", robot_loss_db=6), control_step_ms=1, carrier=CARRIER)
    poses = torch.tensor([[10, 0, 1], [20, 0.3, 1], [30, 0, 1], [20, 3, 1], [-9, 0, 1], [40, 0, 9]]).repeat(
        2, 1, 1
    )
    net = NetModule("L2", 2, 6, "cpu", config, "reference", check=False)
    alone_db = survey(config, poses.numpy()).snr_db[..., 0]
    extra_db = alone_db - net.step(poses, torch.tensor([[0] * 6, [9, 0, 0, 0, 0, 0]]))["sinr_db"].numpy()
    np.testing.assert_allclose(extra_db[0], [0, 6, 12, 0, 0, 0], atol=1e-4)
    np.testing.assert_allclose(extra_db[1, 1:], [0, 6, 0, 0, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("radius_m", "height_m", "blockers"),
    [(0.4, 2, 1), (1.1, 2, 2), (0.2, 2, 0), (0.4, 2.9, 1), (0.4, 3.1, 2)],
)
def test_a_robot_blocks_a_path_within_its_radius_and_below_its_top(radius_m, height_m, blockers):
    """The first robot's path is 1.5 m high at x = 35 and 36, and 3 m at x = 20."""
    config = site(
        [(0, 0, 5)], model="InF-HH", robot_loss_db=4, robot_radius_m=radius_m, robot_height_m=height_m
    )
    config, poses = (
        replace(config, control_step_ms=1),
        torch.tensor([[[40, 0, 1], [35, 0.3, 1], [36, -1, 1], [20, 0, 1]]]),
    )
    sinr_db = NetModule("L2", 1, 4, "cpu", config, "reference").step(poses)["sinr_db"][0, 0].item()
    assert survey(config, poses.numpy()).snr_db[0, 0, 0] - sinr_db == pytest.approx(4 * blockers, abs=1e-3)


@cache
def block_error_rates(k_db, snrs_db, side=1):
    """Of one fixed format, in fast and flat fading. On the side -1, a curtain hides the base station."""
    curtain = Box(low_m=(-0.6, -1, -1), high_m=(-0.5, 1, 1), loss_db=0.001)
    channel = ChannelConfig(line_of_sight=True, rician_k_db=k_db, obstacles=(curtain,))
    config = NRConfig(
        radio=RadioConfig(shadowing_db=0),
        carrier=replace(NARROW, min_speed_mps=50, delay_spread_ns=0),
        phy=PhyConfig(max_mcs=0, outer_loop=False),
        site=SiteConfig(gnb_positions_m=[(0, 0, 0)], channel=channel),
    )
    net, poses = build(config, len(snrs_db), 1), torch.zeros(len(snrs_db), 1, 2)
    poses[:, 0, 0] = side * 10 ** ((BUDGET_DB - 40 - torch.tensor(snrs_db)) / 35)
    for _ in range(100):
        net.step(poses, send_bytes=torch.full((len(snrs_db), 1), 10_000))
    return (net.counters()["block_errors"] / net.counters()["blocks"])[:, 0].numpy()


@pytest.mark.parametrize(
    ("k_db", "side", "ratio"), [(None, 1, 10**0.7), (3, 1, 10**0.3), (12, 1, 10**1.2), (12, -1, 0)]
)
def test_fading_is_rician_in_line_of_sight_and_rayleigh_behind_a_box(k_db, side, ratio):
    from scipy import stats

    grid_db, snrs_db = tuple(np.arange(-12, 2, 0.25)), (-5.0, -3.0, 0.0, 3.0)
    curve = block_error_rates(40, grid_db)  # next to no fading
    assert curve[0] > 0.99 and curve[-1] < 0.001
    amplitudes = stats.rice.ppf((np.arange(4000) + 0.5) / 4000, np.sqrt(2 * ratio))
    gains_db = 10 * np.log10(amplitudes**2 / (2 * ratio + 2))
    expected = np.interp(np.add.outer(snrs_db, gains_db), grid_db, curve).mean(1)
    np.testing.assert_allclose(block_error_rates(k_db, snrs_db, side), expected, rtol=0.12, atol=0.002)


def test_the_engine_sees_the_surveyed_channel(traffic):
    config = NRConfig(control_step_ms=1, downlink=True, **BUSY_SITE)
    channel = replace(config.site.channel, robot_loss_db=0, robot_radius_m=0.4, robot_height_m=2)
    config = replace(config, site=replace(config.site, channel=channel, background=()))
    net, poses = NetModule("L2", 7, 30, "cpu", config, "reference", seed=5), traffic(7, 30).poses
    out, found = net.step(poses), survey(config, poses.numpy(), seed=5)
    assert np.array_equal(out["serving_cell"], found.snr_db.argmax(-1))
    assert np.array_equal(out["sinr_db"], found.snr_db.max(-1))
    assert np.array_equal(out["dl_sinr_db"], found.dl_snr_db.max(-1))
    assert np.array_equal(net.params()["gnb_positions_m"], found.gnb_positions_m)


def test_a_map_is_interpolated_and_holds_past_its_edge():
    from scipy.interpolate import RegularGridInterpolator

    generator = np.random.default_rng(0)
    gain_db, points_m = generator.uniform(-130, -40, (2, 5, 9)), generator.uniform(-30, 50, (500, 3))
    radio_map = RadioMap(gain_db=gain_db, origin_m=(-10, 4), spacing_m=(5, 7.5))
    y_m, x_m = 4 + 7.5 * np.arange(5), -10 + 5 * np.arange(9)
    inside_m = np.clip(points_m[:, 1::-1], (y_m[0], x_m[0]), (y_m[-1], x_m[-1]))
    expected_db = RegularGridInterpolator((y_m, x_m), np.moveaxis(gain_db, 0, -1))(inside_m)
    config = site([(0, 0, 5), (20, 20, 5)], radio_map=radio_map)
    gain_db[:] = -1  # the map keeps its own copy
    np.testing.assert_allclose(-loss_db(config, points_m), expected_db, atol=1e-3)


def with_value(value):
    gain_db = np.full((2, 10, 12), -80.0)
    gain_db[1, 3, 4] = value
    return gain_db


@pytest.mark.parametrize(
    ("gain_db", "message"),
    [
        (np.full(12, -80), r"has shape \[12\], expected \[cells, y, x\]"),
        (np.full((10, 12, 2), -80), "If the cells come last"),
        (np.full((2, 1, 12), -80), "at least 2 × 2 samples"),
        (np.full((3, 10, 12), -80), r"has shape \[3, 10, 12\], expected \[2, y, x\]"),
        ([[-80, -80], [-80]], "no array of one shape"),
        (np.broadcast_to(-80.0, (2, 10**5, 10**5)), "expected at most 4,194,304"),
        ("map.npy", "only a TOML file can name"),
        (np.full((2, 10, 12), 1e-4 + 0j), "For amplitudes"),
        *(
            (with_value(hole), r"holes in 1 of 240 samples, the first at \[1, 3, 4\]")
            for hole in (np.nan, -np.inf, 0, -9999, 99, 9999)
        ),
        (np.ma.masked_equal(with_value(-50), -50), "holes in 1 of 240"),
        (10 ** (with_value(-np.inf) / 10), "look like linear gains"),
        (-with_value(np.nan), "wrong sign"),
        (with_value(5) + np.arange(12) * 8, "received powers in dBm"),
    ],
)
def test_a_bad_map_is_refused_with_the_cause(gain_db, message):
    with pytest.raises(ValueError, match=message):
        site([(0, 0, 5), (20, 20, 5)], radio_map=RadioMap(gain_db=gain_db, spacing_m=1))


def test_maps_compare_by_content():
    one, same, other = (
        RadioMap(gain_db=x, spacing_m=1)
        for x in (with_value(-70), torch.tensor(with_value(-70)), with_value(-71))
    )
    assert one == same != other and hash(one) == hash(same)
    losses_db = [loss_db(site([(0, 0, 5)] * 2, radio_map=x), [(4, 3, 0)])[0, 1] for x in (one, other)]
    assert losses_db == [70, 71]
