from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
import torch
from sites import ALL_LEVELS, for_level

from net_core import (
    LEVELS,
    CarrierConfig,
    DelayConfig,
    MacConfig,
    NetModule,
    NRConfig,
    PhyConfig,
    RadioConfig,
    StackConfig,
    make_engine,
    presets,
)
from net_core._standards.curves import default_curves


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: NRConfig(msg_sizes=4000), r"msg_sizes is 4000, expected 1 to 256 sizes"),
        (lambda: NRConfig(msg_sizes=(0,)), "from 1 to 16,777,216"),
        (lambda: NRConfig(control_step_ms=0.1), "control_step_ms is 0.1, expected a number from 1 to 1,000"),
        (lambda: NRConfig(control_step_ms=float("nan")), "control_step_ms is nan"),
        (lambda: NRConfig(control_step_ms=1, timeout_ms=60_000), "at most 30,000 control steps"),
        (lambda: NRConfig(queue_policy="keep-newest"), "Did you mean 'keep_newest'"),
        (lambda: NRConfig(downlink="no"), "downlink is 'no'"),
        (lambda: NRConfig(radio={"noise_dbm": -90}), "expected a RadioConfig"),
        (lambda: RadioConfig(gnb_position_m=(1, 2)), r"expected \(x, y, z\)"),
        (lambda: DelayConfig(loss=(0, 2)), "loss is 2, expected a number from 0 to 1"),
        (lambda: CarrierConfig(numerology=3), "numerology is 3, expected one of 0, 1, 2"),
        (
            lambda: CarrierConfig(numerology=0, bandwidth_mhz=100),
            "at numerology 0, is 100, expected one of 5, 10",
        ),
        (lambda: CarrierConfig(tdd_pattern="DDXU"), "letters D, S and U"),
        (lambda: CarrierConfig(tdd_pattern="DDDS"), "at least one U"),
        (lambda: CarrierConfig(special_symbols=(10, 2, 3)), "sum to 14"),
        (lambda: CarrierConfig(rbg_prb=52), "rbg_prb, within the carrier, is 52.* from 1 to 51"),
        (lambda: CarrierConfig(usable_share=0), "usable_share is 0, expected a number from 0.01 to 1"),
        (lambda: CarrierConfig(usable_share=(0.9, 0.5)), "low end first"),
        (lambda: CarrierConfig(duplex="half"), "expected one of 'tdd', 'fdd'"),
        (lambda: CarrierConfig(duplex="fdd", tdd_pattern="DU"), "tdd_pattern would be ignored with duplex"),
        (lambda: CarrierConfig(duplex="fdd", special_symbols=(6, 4, 4)), "special_symbols would be ignored"),
        (lambda: CarrierConfig(tdd_pattern="DU", special_symbols=(6, 4, 4)), "ignored without an S"),
        (lambda: CarrierConfig(fading=False, delay_spread_ns=30), "delay_spread_ns would be ignored"),
        (lambda: CarrierConfig(fading=False, min_speed_mps=1), "min_speed_mps would be ignored"),
        (lambda: NRConfig(carrier=CarrierConfig(fading=False, frequency_ghz=2)), "frequency_ghz would be"),
        (
            lambda: NRConfig(carrier=CarrierConfig(fading=False), phy=PhyConfig(report_delay_ms=1)),
            "report_delay_ms would be ignored",
        ),
        (lambda: PhyConfig(rx_antennas=3), "rx_antennas is 3, expected one of 1, 2, 4"),
        (lambda: PhyConfig(layers=2), "layers, with rx_antennas=1, is 2"),
        (lambda: PhyConfig(mcs_table=2, max_mcs=28), "max_mcs, in table 2, is 28.* from 0 to 27"),
        (lambda: PhyConfig(link_failure_ms=50), "ignored without link_failure_db"),
        (lambda: PhyConfig(outage_ms=50), "ignored without outage_rate_hz"),
        (lambda: MacConfig(slot_sharing="equals"), "Did you mean 'equal'"),
        (lambda: MacConfig(max_grants_per_slot=0), "max_grants_per_slot is 0"),
        (lambda: MacConfig(scheduler="max_ci", average_slots=9), "average_slots would be ignored"),
        (lambda: MacConfig(request_period_ms=(0, 5)), "request_period_ms is 0"),
        (lambda: RadioConfig(noise_figure_db=7, noise_dbm=-100), "noise_dbm would be ignored"),
        (lambda: presets.lena(mac=MacConfig(slot_sharing="equal")), "slot_sharing would be ignored"),
        (lambda: presets.lena(mac=MacConfig(max_grants_per_slot=4)), "max_grants_per_slot would be ignored"),
        (
            lambda: make_engine("L2", 1, 1, "cpu", NRConfig(stack=StackConfig(dl_latency_ms=9))),
            "dl_latency_ms without downlink",
        ),
        (
            lambda: make_engine("L2", 1, 1, "cpu", NRConfig(mac=MacConfig(harq_round_trip_ms=81))),
            "harq_round_trip_ms is 81, expected at most 80",
        ),
        (lambda: CarrierConfig(n_prb=24, bandwidth_mhz=40), "bandwidth_mhz would be ignored with n_prb"),
        (lambda: NRConfig(downlink=True, carrier=CarrierConfig(tdd_pattern="U")), "expected a D"),
        (lambda: PhyConfig(report_delay_ms=9), "report_delay_ms.* from 0 to 5"),
        (lambda: PhyConfig(mcs_table=2, curves=default_curves(1)), "has 29 MCSs, expected the 28 of table 2"),
        (lambda: MacConfig(scheduler="pf"), "expected one of 'proportional_fair', 'round_robin', 'max_ci'"),
        (lambda: MacConfig(configured_grant_bytes=99), "ignored without configured_grant_period_ms"),
        (lambda: StackConfig(rlc="unacknowledged", rlc_retry_ms=9), "rlc_retry_ms would be ignored"),
        (lambda: presets.lena(phy=PhyConfig()), "phy.outer_loop, with compatibility='5g-lena', is True"),
        (lambda: presets.lena(n_prb=300), "n_prb is 300"),
        (
            lambda: make_engine("L2", 1, 1, "cpu", NRConfig(mac=MacConfig(buffer_report_delay_ms=50))),
            "at most 40",
        ),
        (lambda: make_engine("l2_legacy", 1, 1, "cpu"), "Did you mean 'L2-legacy'"),
        (lambda: make_engine("L1", 1, 1, "cpu", backend="graph"), "runs on cuda, but device is cpu"),
        (lambda: make_engine("L1", 1, 1, "cuda:99"), "CUDA devices"),
        (
            lambda: make_engine("L1", 1, 1, "cpu", presets.oai()),
            r"would ignore mac, stack\..*for_level\('L1'\)",
        ),
        (lambda: make_engine("L2", 1, 1, "cpu", NRConfig(delay=DelayConfig(loss=0.1))), "would ignore delay"),
        (
            lambda: make_engine("L1", 1, 1, "cpu", NRConfig(radio=RadioConfig(gnb_power_dbm=9))),
            "without downlink",
        ),
        (lambda: NetModule("ORACLE", 1, 1, "cpu").step(torch.ones(1, 1, 2), dl_send=1), "needs a downlink"),
    ],
)
def test_an_impossible_or_ignored_setting_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_settings_as_users_type_them_equal_the_clean_ones():
    typed = NRConfig(
        msg_sizes=[4000.0, 30000.0], control_step_ms=100, radio=RadioConfig(gnb_position_m=np.zeros(3))
    )
    assert typed == NRConfig() and hash(typed) == hash(NRConfig())
    with pytest.raises(FrozenInstanceError):
        typed.queue_depth = 3


def test_a_program_can_loop_over_levels_without_a_config():
    assert set(ALL_LEVELS) - set(LEVELS) == {"TRACE"}
    for level in LEVELS:
        assert make_engine(level, 1, 1, "cpu").level == level


@pytest.mark.parametrize("level", ALL_LEVELS)
def test_one_config_serves_every_level_through_for_level(level):
    config = replace(presets.lena(msg_sizes=(7,), downlink=True), delay=DelayConfig(loss=0.5))
    kept = make_engine(level, 1, 1, "cpu", for_level(level, config)).config
    assert (kept.msg_sizes, kept.downlink) == ((7,), True)
    assert (kept.delay == config.delay) == level.startswith("L0") and (kept.mac == config.mac) == (
        level == "L2"
    )


def test_link_failure_reads_the_base_stations_power_without_a_downlink():
    config = NRConfig(radio=RadioConfig(gnb_power_dbm=24), phy=PhyConfig(link_failure_db=-8))
    assert (
        make_engine("L2", 1, 1, "cpu", config, backend="reference").config == config.for_level("L2") == config
    )
    assert config.for_level("L1") == NRConfig()
