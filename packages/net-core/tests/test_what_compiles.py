"""Numbers are data: only what sizes the state or picks a stage changes a kernel's source."""

import re
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import get_args, get_type_hints

import numpy as np
import pytest
from sites import ALL_LEVELS, for_level

from net_core import (
    BackgroundConfig,
    Box,
    CarrierConfig,
    ChannelConfig,
    DelayConfig,
    EdgeConfig,
    MacConfig,
    NRConfig,
    PhyConfig,
    RadioMap,
    SiteConfig,
    StreamConfig,
    WifiConfig,
    presets,
)
from net_core._config.setting import Settings
from net_core._lanes.backends.llvm_source import function_source
from net_core._lanes.backends.triton_source import Tiling, kernel_source
from net_core._model.levels.nr.frame import pattern_of
from net_core._model.spec import make_spec

ANY_CHANGE = {"queue_depth", "harq_processes", "rx_antennas", "layers", "users", "spatial_streams"}
ON_OR_OFF = {"configured_grant_period_ms", "outage_rate_hz", "link_failure_db", "p0_dbm", "robot_loss_db"}
DELAY_STAGES = {"rate_mbps", "correlation_ms", "burst_ms"}
ON_OR_OFF |= DELAY_STAGES | {"rts_threshold_bytes"}
ANY_CHANGE |= {"priority", "workers"}
STREAM_STAGES = {
    "rate_hz",
    "size_bytes",
    "jitter_ms",
    "size_spread",
    "key_frame_every",
    "deadline_ms",
    "batch_size",
}
ON_OR_OFF |= STREAM_STAGES

SMALL = NRConfig(control_step_ms=20, downlink=True, carrier=CarrierConfig(bandwidth_mhz=10))
GNBS_M = (10, 10, 8), (60, 20, 8)
USERS = tuple(
    BackgroundConfig(users=2, position_m=((5, 50), 20, 2), traffic=traffic, direction=direction)
    for traffic, direction in (("video", "uplink"), ("bursty", "downlink"), ("periodic", "uplink"))
)
VARIED = {"jitter_ms": 2, "size_spread": 0.2, "key_frame_every": 6, "deadline_ms": 9}
STREAMS = (
    StreamConfig("a", size_bytes=90, rate_hz=30, priority=0, **VARIED),
    StreamConfig("b", direction="downlink", size_bytes=5),
)
RACK = Box(low_m=(30, 30, 1), high_m=(90, 90, 6), loss_db_per_m=1)
MAP = RadioMap(gain_db=np.full((2, 3, 4), -90.0), spacing_m=(2, 3), origin_m=(5, 1))
EVERY_STAGE = replace(
    SMALL,
    phy=PhyConfig(rx_antennas=2, link_failure_db=-8, outage_rate_hz=1),
    mac=MacConfig(slot_sharing="equal", configured_grant_period_ms=5, buffer_report_delay_ms=5),
)


def in_site(config, site=None, **channel):
    return replace(
        config, site=SiteConfig(gnb_positions_m=GNBS_M, channel=ChannelConfig(**channel), **site or {})
    )


BASES = {
    **{level: (level, for_level(level, SMALL)) for level in ALL_LEVELS},
    "netem": ("L0", NRConfig(delay=DelayConfig(**dict.fromkeys(DELAY_STAGES, 8)))),
    "streams": ("L2", replace(SMALL, streams=STREAMS, edge=EdgeConfig(request="a", reply="b", batch_size=4))),
    "every stage": ("L2", EVERY_STAGE),
    "5G-LENA": ("L2", presets.lena(20, downlink=True, control_step_ms=20)),
    "hall": (
        "L2",
        in_site(
            EVERY_STAGE,
            {"background": USERS, "p0_dbm": -80},
            model="InF-DH",
            obstacles=(RACK,),
            robot_loss_db=5,
        ),
    ),
    "access points": (
        "WIFI",
        replace(
            in_site(NRConfig(), radio_map=MAP),
            wifi=WifiConfig(channels=(1, 1), rts_threshold_bytes=100, max_transmissions=3),
        ),
    ),
    "streets": ("L2", in_site(SMALL, model="UMa")),
    "map": ("L2", in_site(SMALL, radio_map=MAP, line_of_sight=True)),
}

# Each gives the values to try in place of a number, of which the first that is valid is taken.
CHANGES = {
    "up": lambda x: [x * 2, x + 1, x * 1.125],
    "down": lambda x: [x // 2 or x / 2, x - 1, x * 0.875],
    "zero": lambda x: [0],
    "one": lambda x: [1],
}
FIRST_VALUES = 12, 5, 0.5, -80  # in place of None


def is_numeric(hint):
    return hint in (int, float) or any(is_numeric(part) for part in get_args(hint))


def sections(hint):
    if isinstance(hint, type) and issubclass(hint, Settings):
        yield hint
        hint = tuple[*get_type_hints(hint).values()]
    for part in get_args(hint):
        yield from sections(part)


def places(node, path=()):
    """The path to each number of a config, and to each None that could be one."""
    if isinstance(node, Settings):
        hints = get_type_hints(type(node))
        for name, value in ((spec.name, getattr(node, spec.name)) for spec in fields(node)):
            if value is None and is_numeric(hints[name]):
                yield *path, name
            yield from places(value, (*path, name))
    elif isinstance(node, tuple):
        for index, item in enumerate(node):
            yield from places(item, (*path, index))
    elif isinstance(node, int | float) and not isinstance(node, bool):
        yield path


def value_at(node, path):
    for key in path:
        node = getattr(node, key) if is_dataclass(node) else node[key]
    return node


def with_value(node, path, value):
    if not path:
        return value
    key, inner = path[0], with_value(value_at(node, path[:1]), path[1:], value)
    return replace(node, **{key: inner}) if is_dataclass(node) else (*node[:key], inner, *node[key + 1 :])


def name_of(path):
    return [key for key in path if isinstance(key, str)][-1]


def changed(level, config, path, change):
    """`config` with another valid value there, or None."""
    old = value_at(config, path)
    values = FIRST_VALUES if old is None else CHANGES[change](old)
    if path[-2:-1] == ("special_symbols",):  # which must keep their sum
        path, values = path[:-1], [(6, 4, 4)]
    if path == ("control_step_ms",):  # see the test of that
        values = [value for value in values if value % 2.5 == 0]
    for value in values:
        try:
            other = with_value(config, path, value)
        except ValueError:
            continue
        if other != config and other.for_level(level) == other:
            return other
    return None


@cache
def source(level, config):
    program = make_spec(level, config, messages=True).program
    return hash((function_source(program), kernel_source(program, 16, Tiling(2, 16, 1, 128))))


def holds_reports(config):
    """Whether a buffer report can be under way past the next uplink slot, which takes state."""
    return pattern_of(config.carrier, config.mac, True).longest_report_lag > 1


def walk(level, config, change):
    """Change one number after another, and yield each setting's name with the config so far."""
    for path in places(config):
        name, other = name_of(path), changed(level, config, path, change)
        if other is None or name in ANY_CHANGE or holds_reports(other) != holds_reports(config):
            continue
        if (name in ON_OR_OFF or path == ("wifi", "max_transmissions")) and not (
            value_at(config, path) and value_at(other, path)
        ):
            continue
        if name == "batch_size" and other.edge.batch_size == 1:
            continue
        config = other
        yield name, config


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("base", BASES)
def test_no_other_number_compiles(base, change):
    level, config = BASES[base]
    steps = [(None, config), *walk(level, config, change)]
    if source(level, steps[-1][1]) != source(level, config):
        sources = [source(level, config) for _, config in steps]
        culprits = [name for (name, _), a, b in zip(steps[1:], sources, sources[1:], strict=False) if a != b]
        pytest.fail(f"another {', '.join(culprits)} needs another kernel")


def test_the_walk_reaches_every_numeric_setting():
    numeric = {
        name
        for section in sections(NRConfig)
        for name, hint in get_type_hints(section).items()
        if is_numeric(hint)
    }
    reached = {name for base in BASES.values() for change in CHANGES for name, _ in walk(*base, change)}
    assert numeric - ANY_CHANGE == reached and len(reached) > 70


@pytest.mark.parametrize("name", sorted({*ANY_CHANGE, *ON_OR_OFF, "buffer_report_delay_ms"}))
def test_the_listed_settings_do_compile_and_the_manual_names_them(name):
    level, config = BASES["hall"] if name == "users" else BASES["streets"]
    config = replace(config, phy=PhyConfig(rx_antennas=2))
    if name in DELAY_STAGES:
        level, config = BASES["L0"]
    if name in ("spatial_streams", "rts_threshold_bytes"):
        level, config = "WIFI", NRConfig(wifi=WifiConfig(fading=True))
    if name in {*STREAM_STAGES, "priority", "workers"}:
        plain = StreamConfig(
            "c", size_bytes=None if name == "size_bytes" else 5, rate_hz=9 if name == "jitter_ms" else None
        )
        level, config = "L1", NRConfig(streams=(plain, *STREAMS), edge=EdgeConfig(request="a", reply="b"))
    path = next(path for path in places(config) if name_of(path) == name)
    other = changed(level, config, path, "up") or changed(level, config, path, "down")
    assert source(level, other) != source(level, config)
    manual = (Path(__file__).parents[3] / "docs/l2.md").read_text(encoding="utf-8")
    assert f"`{name}`" in re.search("## What compiles\n(.*?)\n## ", manual, re.DOTALL)[1]


@pytest.mark.parametrize(
    "settings",
    [
        {"carrier": CarrierConfig(bandwidth_mhz=10, tdd_pattern="DDDDDDSU")},
        {"mac": MacConfig(buffer_report="lte")},
        {"msg_sizes": (1, 2, 3)},
        {"control_step_ms": 33.3},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_patterns_tables_and_periods_in_whole_microseconds_share_a_kernel(settings):
    assert source("L2", replace(SMALL, **settings)) == source("L2", SMALL)


def test_maps_of_any_size_share_a_kernel():
    larger = replace(MAP, gain_db=np.full((2, 9, 5), -70.0))
    assert source("L2", in_site(SMALL, radio_map=larger, line_of_sight=True)) == source(*BASES["map"])


def test_control_periods_that_leave_a_remainder_share_another(level):
    thirtieth, seventh = (replace(BASES[level][1], control_step_ms=1000 / hz) for hz in (30, 7))
    assert source(level, thirtieth) == source(level, seventh) != source(*BASES[level])
