import io
import os
import random
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from numpy.typing import NDArray

from net_core import (
    ChannelConfig,
    NetModule,
    NRConfig,
    RadioConfig,
    RadioMap,
    SiteConfig,
    config_from_dict,
    config_to_dict,
    load_config,
    presets,
    save_config,
)
from net_core._config.plain import differences, from_plain, stored_config, to_plain
from net_core._config.toml import read_toml, write_toml
from net_wire import decode, encode, read_checkpoint

DEFAULTS = Path(__file__).parents[2] / "net-wire" / "tests" / "data" / "defaults.toml"
TYPED = """\
# Halle 3, Süd
control_step_ms = "1000/60"
timeout_ms = 500
msg_sizes = [4e3, 30_000]

[radio]
tx_power_dbm = [10, 23]
gnb_position_m = [[0, 50], 25, 6]
"""
MEANT = NRConfig(
    control_step_ms=1000 / 60,
    timeout_ms=500,
    radio=RadioConfig(tx_power_dbm=(10, 23), gnb_position_m=((0, 50), 25, 6)),
)


@pytest.fixture
def load(tmp_path):
    def load(data, base=None):
        (tmp_path / "net.toml").write_bytes(data.encode() if isinstance(data, str) else data)
        return load_config(tmp_path / "net.toml", base)

    return load


@pytest.mark.parametrize("config", [MEANT, *(getattr(presets, name)() for name in presets.__all__)])
def test_a_config_comes_back_equal(config, tmp_path):
    save_config(tmp_path / "net.toml", config)
    assert load_config(tmp_path / "net.toml") == config
    assert config_from_dict(decode(encode(config_to_dict(config)))) == config


def test_a_golden_site_is_the_same_in_toml_and_in_a_checkpoint(tmp_path):
    config = load_config(DEFAULTS.with_name("config-1.1.toml"))
    assert config.site.channel.radio_map.gain_db[1].tolist() == [[-100, -90], [-90, -70]]
    assert config == config_from_dict(read_checkpoint(DEFAULTS.with_name("L2-1.0-1.1.ckpt")).header.config)
    save_config(tmp_path / "site.toml", config)
    assert load_config(tmp_path / "site.toml") == config


def test_the_released_defaults_stand():
    """Files spell out every setting, and a level refuses one that it ignores unless that is the default."""
    assert load_config(DEFAULTS, base=MEANT) == NRConfig()


def test_a_stored_config_outlives_other_defaults_and_later_features():
    stored = config_to_dict(MEANT) | {"satellite": None}
    stored["mac"] |= {"average_slots": 7, "slicing": None}
    assert stored_config(stored, "L0", 0) == MEANT
    with pytest.raises(ValueError, match="no setting 'satellite'"):
        stored_config(stored | {"satellite": {"height_km": 550}}, "L0", 0)


@pytest.mark.parametrize(
    "data", [TYPED, "\ufeff" + TYPED, TYPED.replace("\n", "\r\n"), TYPED.replace(" = ", "\t=\t").strip()]
)
def test_a_file_as_typed_and_saved_loads(load, data):
    assert load(data) == MEANT


def test_a_file_changes_only_what_it_names_in_the_base(load):
    base = presets.factory()
    text = 'queue_depth = 8\n[mac]\nconfigured_grant_period_ms = "none"\nconfigured_grant_bytes = 128'
    assert load(text, base) == replace(base, queue_depth=8, mac=NRConfig().mac)
    assert load("[carrier]\nnumerology = 2", base).carrier == replace(base.carrier, numerology=2)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("timeout_s = 2", "no setting 'timeout_s'. Did you mean 'timeout_ms'"),
        ("[radio]\ntx_power = 2", "no setting 'radio.tx_power'. Did you mean 'radio.tx_power_dbm'"),
        ("[Radio]", "Did you mean 'radio'"),
        ("noise_dbm = -80", "Did you mean 'radio.noise_dbm'"),
        ("[stack]\ntimeout_ms = 5", "Did you mean 'timeout_ms', outside any group"),
        ("zzz = 1", "expected one of msg_sizes"),
        ("control_step_ms = 1000/60\n", "line 1.*in 'control_step_ms = 1000/60'.*\"1000/60\""),
        ("downlink = True", "line 1.*true"),
        ("timeout_ms = 2,5", "line 1"),
        ("queue_depth =", "queue_depth ="),
        ('timeout_ms = "500"', "timeout_ms is '500', expected a number"),
        ('timeout_ms = "1/0"', "timeout_ms is '1/0', expected a number"),
        (f"timeout_ms = 1{'0' * 400}", "expected a number"),
        ("queue_depth = inf", "expected a whole number"),
        ("radio = 3", "expected a RadioConfig"),
        ("[phy.curves]\ncode_block_bits = [100]", "phy.curves.midpoint_db is missing"),
        (TYPED.encode("utf-16"), "not UTF-8"),
        (TYPED.encode("cp1252"), "not UTF-8"),
        pytest.param("x = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * (2**20 + 1), "over 1,048,576 bytes", id="large"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(load, data, message):
    with pytest.raises(ValueError, match=rf"net\.toml: .*{message}"):
        load(data)


def test_any_value_for_any_setting_loads_or_is_a_value_error():
    junk = [
        None,
        True,
        -1,
        2**63,
        1.5,
        np.nan,
        "",
        "none",
        b"x",
        [],
        [[1]],
        [1, None],
        {},
        {1: 1},
        np.ones(2),
    ]
    generator, good = random.Random(0), encode(config_to_dict(presets.lena()))
    for _ in range(600):
        group = settings = decode(good)
        while isinstance(group[key := generator.choice(list(group))], dict) and generator.random() < 0.9:
            group = group[key]
        group[key] = generator.choice(junk)
        try:
            assert isinstance(config_from_dict(settings), NRConfig)
        except ValueError as error:
            assert "expected" in str(error) or key in str(error) or "setting" in str(error)


def test_a_changed_file_loads_or_is_a_value_error(load):
    generator, good = random.Random(0), DEFAULTS.read_bytes()
    for _ in range(300):
        place = generator.randrange(len(good))
        data = good[:place] + generator.randbytes(1) + good[place + 1 :] * generator.randrange(2)
        try:
            assert isinstance(load(data), NRConfig)
        except ValueError as error:
            assert "net.toml: " in str(error)


@dataclass(frozen=True)
class Map:
    gain_db: NDArray[np.float32]


@dataclass(frozen=True)
class Hall:
    maps: tuple[Map, ...] = ()
    main: Map | None = None


def test_arrays_go_beside_the_file_and_into_messages(tmp_path):
    hall = to_plain(Hall((Map(np.ones((2, 3), np.float32)),), Map(np.eye(2, dtype=np.float32))))
    write_toml(tmp_path / "hall.toml", hall)
    assert 'gain_db = "hall.main.gain_db.' in (tmp_path / "hall.toml").read_text()
    for again in read_toml(Hall, tmp_path / "hall.toml"), from_plain(Hall, decode(encode(hall))):
        assert isinstance(again.maps[0], Map) and not any(differences(to_plain(again), hall))
    again.maps[0].gain_db[1, 2] = 5
    assert next(differences(to_plain(again), hall)).name == "maps[0].gain_db"


def test_only_a_toml_file_can_name_another_file(tmp_path):
    np.save(path := str(tmp_path / "map.npy"), np.ones(2))
    assert from_plain(Hall, {"main": {"gain_db": path}}).main.gain_db == path


def test_a_bad_array_file_is_refused_unread(tmp_path):
    (tmp_path / "hall.toml").write_text('main.gain_db = "map.npy"')
    pickled, huge = io.BytesIO(), io.BytesIO()
    np.save(pickled, np.array([{}]), allow_pickle=True)
    np.lib.format.write_array_header_1_0(huge, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)})
    for data in (pickled.getvalue(), huge.getvalue(), b"", b"1,2,3\n"):
        (tmp_path / "map.npy").write_bytes(data)
        with pytest.raises(
            ValueError, match=r"main\.gain_db is 'map\.npy', expected a \.npy file of numbers"
        ):
            read_toml(Hall, tmp_path / "hall.toml")
    np.lib.format.open_memmap(tmp_path / "map.npy", "w+", np.int8, (2**23 + 1,))
    with pytest.raises(ValueError, match="at most 8,388,608 numbers"):
        read_toml(Hall, tmp_path / "hall.toml")


def mapped(gain_db):
    channel = ChannelConfig(radio_map=RadioMap(gain_db=np.full((2, 2), gain_db), spacing_m=1))
    return NRConfig(site=SiteConfig(gnb_positions_m=[(0, 0, 5)], channel=channel))


def test_each_file_loads_the_map_that_was_saved_to_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, gain_db in (("hall_3.5", -35), ("hall_3.7", -37), ("net.toml", -40)):
        save_config(name, mapped(gain_db))
    os.rename("net.toml", "kept.toml")
    save_config("net.toml", mapped(-50))
    os.mkdir("store")
    os.symlink("store/real.toml", "link.toml")
    save_config("store/real.toml", mapped(-60))
    assert load_config("link.toml") == mapped(-60)
    save_config("link.toml", mapped(-70))
    expected = {"hall_3.5": -35, "hall_3.7": -37, "kept.toml": -40, "net.toml": -50, "store/real.toml": -70}
    for name, gain_db in (expected | {"link.toml": -70}).items():
        assert load_config(name) == mapped(gain_db), name


def test_a_save_that_fills_the_disk_names_the_file_and_leaves_the_old_map(tmp_path):
    resource, path = pytest.importorskip("resource"), tmp_path / "net.toml"
    save_config(path, mapped(-40))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))  # room for the map, but not for the text
    try:
        with pytest.raises(OSError) as caught:
            save_config(path, mapped(-50))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load_config(path) == mapped(-40) and caught.value.filename == str(path)


def test_letter_case_does_not_matter_and_the_own_spelling_is_kept(load, tmp_path):
    text = """
    queue_policy = "Keep_Newest"
    carrier.tdd_pattern = "ddDsu"
    mac = { scheduler = "MAX_CI", buffer_report = "LTE" }
    site = { gnb_positions_m = [[0, 0, 8]], channel.model = "inf-dh" }
    """
    config = load(text)
    assert (config.queue_policy, config.carrier.tdd_pattern) == ("keep_newest", "DDDSU")
    assert (config.mac.scheduler, config.mac.buffer_report) == ("max_ci", "lte")
    assert config.site.channel.model == "InF-DH" and config.for_level("l2") == config
    net = NetModule("l2-LEGACY", 1, 1, "cpu", None, "Eager")
    net.save(tmp_path / "net")
    assert (net.level, net.engine.level, net.backend) == ("L2-legacy", "L2-legacy", "reference")
    assert read_checkpoint(tmp_path / "net").header.level == "L2-legacy"
