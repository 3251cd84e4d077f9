from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
import torch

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
        (lambda: CarrierConfig(rbg_prb=1), "rbg_prb.* from 3 to 51"),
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


@pytest.mark.parametrize("level", LEVELS)
def test_one_config_serves_every_level_through_for_level(level):
    config = replace(presets.lena(msg_sizes=(7,), downlink=True), delay=DelayConfig(loss=0.5))
    kept = make_engine(level, 1, 1, "cpu", config.for_level(level)).config
    assert (kept.msg_sizes, kept.downlink) == ((7,), True)
    assert (kept.delay == config.delay) == level.startswith("L0") and (kept.mac == config.mac) == (
        level == "L2"
    )
