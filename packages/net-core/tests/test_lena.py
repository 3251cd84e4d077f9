"""`presets.lena()` and its stages. tests/test_validation.py replays the reference runs."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from net_core import CarrierConfig, MacConfig, NetModule, PhyConfig, StackConfig, presets
from net_core._standards.blocks import lena_block_bytes
from net_core._standards.mcs import MCS_TABLES

TRACED_SNR_DB, STRONG_DB = 21.231362, 60.0
PREFIXES = ["", "dl_"]


def changed(config, **sections):
    return replace(config, **{name: replace(getattr(config, name), **x) for name, x in sections.items()})


def both(**settings):
    return presets.lena(downlink=True, **settings)


def cell(config, snr_db=(STRONG_DB,), backend="numba"):
    snr_db = torch.tensor([snr_db], dtype=torch.float32)
    return NetModule("L2", *snr_db.shape, "cpu", config, backend, messages=True), snr_db


def run(net, snr_db, sizes_bytes, prefix=""):
    """Offer each robot these sizes, step by step. Returns the delays in ms."""
    offers = [{f"{prefix}send_bytes": torch.tensor(size) + 0 * snr_db.int()} for size in sizes_bytes]
    delays_s = torch.stack([net.step(None, snr_db=snr_db, **x)[f"{prefix}msg_delay_s"] for x in offers])
    return 1000 * delays_s[delays_s.isfinite()].numpy()


def delay_ms(config, size_bytes, prefix="", snr_db=STRONG_DB):
    """Of a lone robot's second message, since the first block of all goes at MCS 0."""
    return run(*cell(config, [snr_db]), [size_bytes, 0, 0, size_bytes, 0, 0], prefix)[1]


@pytest.mark.parametrize(
    ("snr_db", "size_bytes", "traced_ms", "blocks", "groups"),
    [
        (TRACED_SNR_DB, 30_000, 52.57, 15, 64),
        (TRACED_SNR_DB, 4000, 27.57, 5, 12),
        (37.7, 30_000, 40.07, 10, 38),
        (37.7, 4000, 25.07, 3, 6),
    ],
)
def test_the_single_ue_traces_of_5g_lena(snr_db, size_bytes, traced_ms, blocks, groups):
    net, snr_db = cell(presets.lena(), [snr_db])
    run(net, snr_db, [size_bytes])  # its first block goes at MCS 0
    before = net.counters()
    assert run(net, snr_db, [size_bytes] * 10) == pytest.approx([traced_ms] * 10, abs=0.01)
    assert net.counters()["blocks"] - before["blocks"] == 10 * blocks
    airtime_s = net.counters()["airtime_s"] - before["airtime_s"]
    assert airtime_s == pytest.approx(10 * groups / 5 * 13 / 28_000, rel=1e-4)


def test_a_message_in_one_block_strands_nothing():
    assert delay_ms(presets.lena(), 100) == pytest.approx(5.066)


@pytest.mark.parametrize("n_prb", [20, 100, 273])
def test_goodput_scales_with_the_bandwidth(n_prb):
    def goodput(n_prb):
        net, snr_db = cell(presets.lena(n_prb, timeout_ms=20_000), [14.24 + 10 * np.log10(n_prb / 10)])
        return len(run(net, snr_db, [4000 * n_prb] * 100))

    assert goodput(n_prb) == pytest.approx(goodput(50), rel=0.08)


def test_backlogged_robots_share_every_uplink_slot():
    """In 5G-LENA's saturated runs, nearly every RBG goes to another UE."""
    net, snr_db = cell(presets.lena(), [STRONG_DB] * 4)
    run(net, snr_db, [10**6] * 5)
    before = net.counters()["blocks"]
    run(net, snr_db, [0] * 5)
    assert (net.counters()["blocks"] - before).tolist() == [[200] * 4]


@pytest.mark.parametrize("numerology", [0, 1, 2])
def test_delays_keep_their_length_in_slots(numerology):
    config, slot_ms = both(numerology=numerology), 2.0**-numerology
    assert delay_ms(config, 100) == pytest.approx(10 * slot_ms + 0.066)
    assert delay_ms(config, 100, "dl_") == pytest.approx(4 * slot_ms + 0.1)


@pytest.mark.parametrize(("pattern", "slots"), [("DDDSU", 4), ("DSUUU", 6), ("DSUU", 5), ("DU", 5)])
def test_the_downlink_starts_in_its_first_slot_from_the_third_on(pattern, slots):
    assert delay_ms(both(tdd_pattern=pattern), 100, "dl_") == pytest.approx(slots * 0.5 + 0.1)


@pytest.mark.parametrize("max_mcs", [0, 10, 28])
def test_a_downlink_block_holds_its_size_less_the_headers(max_mcs):
    """The message's first slot is the S slot, and a byte more has to wait for the next D."""
    config = changed(both(max_mcs=max_mcs), stack={"packet_bytes": 10_000})
    room_bytes = lena_block_bytes(MCS_TABLES[1][max_mcs], 50, 12) - 5 - 32
    assert [delay_ms(config, room_bytes + n, "dl_") for n in (0, 1)] == pytest.approx([2.1, 3.1])


def test_a_message_does_not_ride_early_in_the_room_of_another():
    assert run(*cell(both(control_step_ms=1)), [10, 10, 0, 0, 0], "dl_") == pytest.approx([2.1, 2.1])


def test_max_mcs_caps_the_uplink():
    assert delay_ms(presets.lena(max_mcs=19), 30_000) == pytest.approx(52.57, abs=0.01)


@pytest.mark.parametrize(("rbg_prb", "prbs"), [(None, 10), (1, 2), (4, 4), (50, 50)])
def test_grants_come_in_groups(rbg_prb, prbs):
    net, snr_db = cell(both(rbg_prb=rbg_prb))
    run(net, snr_db, [100], "dl_")
    assert net.counters()["dl_airtime_s"] == pytest.approx(prbs / 50 * 12 / 28_000, rel=1e-4)


def test_round_robin_shares_a_slot_where_proportional_fair_favours_a_newcomer():
    def newcomer_ms(scheduler):
        net, snr_db = cell(
            both(scheduler=scheduler, control_step_ms=20, rbg_prb=5), [STRONG_DB] * 2, "reference"
        )
        [delay] = run(net, snr_db, [[10**6, 0], [0, 8000]], "dl_")
        return delay

    # Its 8 kB fill two slots, or four halves. The second and later ones come after the U slot.
    assert [newcomer_ms("proportional_fair"), newcomer_ms("round_robin")] == pytest.approx([3.1, 4.1])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"numerology": 3}, "numerology is 3"),
        ({"rbg_prb": 0}, "rbg_prb is 0"),
        ({"rbg_prb": 51}, "rbg_prb, within the carrier, is 51"),
        ({"tdd_pattern": "DDXU"}, "tdd_pattern is 'DDXU'"),
        ({"tdd_pattern": "DDDS"}, "at least one U"),
        ({"tdd_pattern": "UU", "downlink": True}, "a D for the downlink"),
        ({"scheduler": "max_ci"}, "scheduler is 'max_ci'"),
        ({"max_mcs": 29}, "max_mcs is 29"),
        ({"max_mcs": 1.5}, "max_mcs is 1.5"),
        (
            {"numerology": 0, "carrier": CarrierConfig(fading=False)},
            "numerology would be ignored with carrier=",
        ),
        ({"scheduler": "round_robin", "mac": MacConfig()}, "scheduler would be ignored with mac="),
        ({"max_mcs": 9, "phy": PhyConfig(outer_loop=False)}, "max_mcs would be ignored with phy="),
        ({"mac": MacConfig(scheduler="max_ci")}, "mac.scheduler, with compatibility"),
        ({"mac": MacConfig(slot_sharing="equal")}, "slot_sharing would be ignored"),
        ({"mac": MacConfig(max_grants_per_slot=2)}, "max_grants_per_slot would be ignored"),
        ({"phy": PhyConfig(outer_loop=False, rx_antennas=2, layers=2)}, "layers would be ignored"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        presets.lena(**settings)


@pytest.mark.parametrize("prefix", PREFIXES)
def test_the_usable_share_narrows_the_carrier(prefix):
    narrowed = changed(both(), carrier={"usable_share": 0.4})
    assert delay_ms(narrowed, 20_000, prefix) == delay_ms(both(n_prb=20), 20_000, prefix)


def test_antennas_add_their_gain():
    config = changed(presets.lena(), phy={"rx_antennas": 4})
    assert delay_ms(config, 30_000, "", TRACED_SNR_DB - 6.0206) == pytest.approx(52.57, abs=0.01)


def test_fdd_has_every_slot():
    config = changed(presets.lena(), carrier={"duplex": "fdd"})
    assert delay_ms(config, 100) == pytest.approx(3.066)  # the request's five slots, and the block's own


@pytest.mark.parametrize(
    "phy", [{"outage_rate_hz": 100, "outage_ms": 1000}, {"link_failure_db": 30, "link_failure_ms": 0}]
)
def test_a_failed_link_carries_nothing(phy):
    net, snr_db = cell(changed(presets.lena(), phy=phy), [10.0], "reference")
    assert len(run(net, snr_db, [0, 10])) == 0
    assert len(run(*cell(presets.lena(), [10.0]), [0, 10])) == 1


def test_a_configured_grant_saves_the_request():
    config = changed(presets.lena(control_step_ms=10), mac={"configured_grant_period_ms": 2.5})
    assert run(*cell(config, backend="reference"), [0, 50, 50]) == pytest.approx([2.566] * 2)


@pytest.mark.parametrize("prefix", PREFIXES)
def test_keep_newest_replaces_the_message_that_waits(prefix):
    net, snr_db = cell(both(queue_policy="keep_newest", control_step_ms=1), backend="reference")
    assert len(run(net, snr_db, [100, 50] + [0] * 28, prefix)) == 1
    assert net.counters()[prefix + "expired"] == 1 and net.counters()[prefix + "queued"] == 0


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize(
    "slower",
    [
        {"stack": {"packet_header_bytes": 128}},
        {"mac": {"block_header_bytes": 32}},
        {"carrier": {"control_symbols": 2}},
    ],
)
def test_overheads_count_in_both_directions(slower, prefix):
    config = both(n_prb=10, max_mcs=10)
    assert delay_ms(changed(config, **slower), 5000, prefix) > delay_ms(config, 5000, prefix)


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize(
    "section",
    [
        {
            "carrier": CarrierConfig(
                fading=False, tdd_pattern="DDSUU", special_symbols=(6, 2, 6), dmrs_re_per_prb=6
            )
        },
        {
            "carrier": CarrierConfig(fading=False),
            "mac": MacConfig(block_header_bytes=32, request_grant_bytes=1),
        },
        {"mac": MacConfig(harq_processes=1, max_transmissions=16, buffer_report="nr-5bit", average_slots=1)},
        {"stack": StackConfig(rlc="unacknowledged", packet_header_bytes=0)},
        {"phy": PhyConfig(outer_loop=False, mcs_table=2, target_bler=0.01)},
    ],
)
def test_whole_sections_can_be_replaced(section, prefix):
    assert len(run(*cell(both(**section)), [1, 3000, 9000, 0, 0], prefix)) == 3


def test_the_presets_carrier_takes_another_pattern():
    assert delay_ms(changed(presets.lena(), carrier={"tdd_pattern": "DU"}), 100) == pytest.approx(4.066)


@pytest.mark.parametrize("step_ms", [1.3, 7, 1000 / 60])
def test_steps_need_not_divide_the_frame(step_ms):
    """A small message takes the first slot with a D or an S, from the third after its own."""
    starts_us = np.floor(np.arange(40) * step_ms * 1000)
    slots = starts_us // 500 + 3
    expected_ms = ((slots + (slots % 5 == 4) + 1) * 500 - starts_us) / 1000 + 0.1
    config = both(control_step_ms=step_ms)
    for first in range(4):
        sizes = [100 * (n % 4 == first) for n in range(40)] + [0] * 4
        assert run(*cell(config), sizes, "dl_") == pytest.approx(expected_ms[first::4], abs=0.002)
    assert len(run(*cell(config), [4000] + [0] * 50)) == 1


def test_the_downlinks_carrier_takes_a_pattern_without_a_special_slot():
    config = presets.lena(downlink=True)
    config = replace(config, carrier=replace(config.carrier, tdd_pattern="DU"))
    net, size = NetModule("L2", 1, 1, "cpu", config), torch.full((1, 1), 100)
    assert net.step(None, snr_db=torch.full((1, 1), 40.0), dl_send_bytes=size)["dl_delivered"].item()
