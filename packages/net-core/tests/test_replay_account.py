"""The explanation of a message agrees with what the engine reports of it."""

import math
from collections import Counter

import pytest
import sites
import torch

from net_core import CarrierConfig, MacConfig, NetModule, NRConfig, PhyConfig, Playback, StackConfig, presets
from net_core._model.registry import level_named
from net_core._tools.explain import account
from net_core._tools.explain.journey import Event, Journey, Sender, follow

SMALL = {"control_step_ms": 1000 / 240, "msg_sizes": (60, 900), "queue_depth": 3, "timeout_ms": 45}
LARGE = SMALL | {"msg_sizes": (60, 9000)}  # for messages to queue where slots are many
ERRORS = {
    "phy": PhyConfig(target_bler=0.4),
    "mac": MacConfig(max_transmissions=2),
    "stack": StackConfig(rlc_retry_ms=5),
}
CONFIGURED = MacConfig(max_transmissions=2, configured_grant_period_ms=7.5)
# Links fail and go out every few steps. HARQ's blocks are then lost, and the latency is each environment's.
FRAIL = NRConfig(
    **SMALL,
    phy=PhyConfig(
        target_bler=0.4,
        rx_antennas=2,
        layers=2,
        link_failure_db=10,
        link_failure_ms=3,
        reestablishment_ms=2,
        outage_rate_hz=25,
        outage_ms=6,
    ),
    stack=StackConfig(rlc="unacknowledged", latency_ms=(0.2, 6)),
)
CASES = {
    "L2": ("L2", NRConfig(downlink=True, **SMALL, **ERRORS), "uplink"),
    "L2 downlink": ("L2", NRConfig(downlink=True, **SMALL, **ERRORS), "downlink"),
    "lena": ("L2", presets.lena(**SMALL), "uplink"),
    "lena downlink": ("L2", presets.lena(downlink=True, **LARGE), "downlink"),
    "FDD": ("L2", NRConfig(downlink=True, **LARGE, **ERRORS, carrier=CarrierConfig(duplex="fdd")), "uplink"),
    "configured grants": ("L2", NRConfig(**SMALL, **ERRORS | {"mac": CONFIGURED}), "uplink"),
    "L2-legacy": ("L2-legacy", NRConfig(**SMALL), "uplink"),
}
ENVS, ROBOTS = 2, 3


def record(path, level, config, steps, seed=0):
    """Returns the delay of each delivered message by (direction, env, robot, capture step)."""
    net = NetModule(level, ENVS, ROBOTS, "cpu", config, seed=seed, messages=True)
    generator, delays_s = torch.Generator().manual_seed(seed), {}
    prefixes = {"uplink": "", "downlink": "dl_"} if config.downlink else {"uplink": ""}
    with net.record(path):
        for _ in range(steps):
            draws = torch.rand(2, ENVS, ROBOTS, generator=generator)
            send = (draws[0] < 0.3).int() + (draws[0] < 0.08)
            sends = {f"{prefix}send": send for prefix in prefixes.values()}
            out = net.step(None, snr_db=draws[1] * 20 - 2, **sends)
            for direction, prefix in prefixes.items():
                for at in map(tuple, (out[f"{prefix}msg_delay_s"] >= 0).nonzero().tolist()):
                    key = direction, *at[:2], out[f"{prefix}msg_cap"][at].item()
                    delays_s[key] = out[f"{prefix}msg_delay_s"][at].item()
    return delays_s


@pytest.mark.parametrize("case", CASES)
def test_the_causes_add_up_to_the_engines_delay(case, tmp_path):
    level, config, direction = CASES[case]
    delays_s = record(tmp_path / "run", level, config, steps=60)
    ranked = sorted((delay_s, key[1:]) for key, delay_s in delays_s.items() if key[0] == direction)
    playback, causes = Playback(tmp_path / "run"), set()
    follower = max(
        ranked, key=lambda x: delays_s.get((direction, *x[1][:2], x[1][2] - 1), 0)
    )  # of a slow one
    for delay_s, (env, robot, capture) in (*ranked[: -2 : len(ranked) // 3], *ranked[-2:], follower):
        journey = follow(playback, Sender(env, robot, direction), capture)
        spent_us = account.account_for(
            journey, level_named(level).explain(config, direction == "uplink")
        ).spent_us
        assert (journey.fate, journey.delay_s) == ("delivered", delay_s)
        assert min(spent_us.values()) >= 0 and sum(spent_us.values()) == pytest.approx(delay_s * 1e6, abs=1)
        causes |= {cause for cause, us in spent_us.items() if us}
    assert {account.AIR, account.BEHIND} <= causes
    assert account.GRANTS in causes or level == "L2-legacy"  # whose turns have no gaps
    assert (account.REQUEST in causes) == (direction == "uplink")
    assert account.REPEATS in causes or case.startswith("lena")


def test_failures_and_outages_are_told_and_counted(tmp_path):
    delays_s = record(tmp_path / "run", "L2", FRAIL, steps=60)
    playback, timing, told, latencies_us = (
        Playback(tmp_path / "run"),
        level_named("L2").explain(FRAIL, True),
        "",
        set(),
    )
    for (_, env, robot, capture), delay_s in sorted(delays_s.items(), key=lambda item: item[1])[-8:]:
        journey = follow(playback, Sender(env, robot, "uplink"), capture)
        spent_us = account.account_for(journey, timing).spent_us
        assert min(spent_us.values()) >= 0 and sum(spent_us.values()) == pytest.approx(delay_s * 1e6, abs=1)
        told += "\n".join(account.story(journey, "L2", FRAIL, True))
        latencies_us.add(spent_us[account.LATENCY])
    assert all(
        x in told for x in ("has lost its link", "its link is out", account.HANDOVER, f"ms  {account.OUTAGE}")
    )
    assert len(latencies_us) == ENVS and "hands over" not in told


def test_a_lone_message_follows_the_frame(tmp_path):
    config = CASES["L2"][1]
    net = NetModule("L2", ENVS, ROBOTS, "cpu", config, messages=True)
    send = torch.tensor([[0, 0, 0], [0, 1, 0]])
    with net.record(tmp_path / "run"):
        for t in range(3):
            net.step(None, send * (t == 0), snr_db=torch.full((ENVS, ROBOTS), 60.0))
    journey = follow(Playback(tmp_path / "run"), Sender(1, 1, "uplink"), 0)
    result = account.account_for(journey, level_named("L2").explain(config, True))
    # DDDSU has its uplink slot at 2 ms. The grant comes 2.5 ms after the request, and holds all 98 bytes.
    assert [(at_us, text[:21]) for at_us, text in result.lines] == [
        (2000, "asks for a grant"),
        (4500, "sends bytes 0 to 98 i"),
    ]
    spent_us = {cause: us for cause, us in result.spent_us.items() if us}
    assert spent_us == {account.REQUEST: 4500, account.AIR: 500, account.LATENCY: 500}


def test_a_handover_is_told_and_counted(tmp_path):
    """The robot jumps across in step 2, and the new cell leads from about its middle."""
    net, sizes = sites.build(sites.PAIR, 1, 2), {7: 8000, 8: 100}
    with net.record(tmp_path / "run"):
        for t in range(14):
            poses = sites.on_the_axis(1, 5.0, 10.0 if t < 2 else 50.0)
            net.step(poses, send_bytes=torch.tensor([[0, sizes.get(t, 0)]]))
    journeys = [follow(Playback(tmp_path / "run"), Sender(0, 1, "uplink"), t) for t in sizes]
    during, after = (account.account_for(x, level_named("L2").explain(sites.PAIR, True)) for x in journeys)
    (at_us,) = (at_us for at_us, text in during.lines if text == "hands over from cell 0 to cell 1")
    assert 5000 < at_us < 15_000 and after.lines[0][1].startswith("is still off the air")
    interruption_us = 1000 * sites.PAIR.site.interruption_ms
    assert during.spent_us[account.HANDOVER] >= interruption_us
    assert after.spent_us[account.HANDOVER] >= at_us + interruption_us - 20_000
    assert [during.now_us, after.now_us] == [round(journey.delay_s * 1e6) for journey in journeys]


@pytest.mark.parametrize("by", ["expiry", "link failure"])
def test_a_message_waits_for_an_earlier_one_until_that_is_given_up(by, tmp_path):
    """The first message goes out in a fade, and the second gets through before its retransmission."""
    failure = {"link_failure_db": -10, "link_failure_ms": 3.7} if by == "link failure" else {}
    config = NRConfig(
        control_step_ms=2.5,
        timeout_ms=9.2 if by == "expiry" else 50,
        downlink=True,
        carrier=CarrierConfig(fading=False),
        phy=PhyConfig(**failure),
        mac=MacConfig(harq_round_trip_ms=15),
        stack=StackConfig(rlc="unacknowledged"),
    )
    net = NetModule("L2", 1, 1, "cpu", config, "reference", messages=True)
    with net.record(tmp_path / "run"):
        for snr_db, size in [(-50, 1), (40, 1), (-50, 0), (-50, 0), (40, 0)]:
            net.step(None, snr_db=torch.full((1, 1), snr_db * 1.0), dl_send_bytes=torch.tensor([[size]]))
    playback, timing = (
        Playback(tmp_path / "run", backend="reference"),
        level_named("L2").explain(config, False),
    )
    first, second = (follow(playback, Sender(0, 0, "downlink"), t) for t in (0, 1))
    result = account.account_for(second, timing)
    # The slots after 9.2 ms, and after the failure at 8.7 ms, begin at 10 and 9 ms.
    released_us = 7500 if by == "expiry" else 6500
    assert result.lines[-1] == (released_us, "the receiver stops waiting for an earlier message")
    assert result.now_us == released_us + 500 == round(second.delay_s * 1e6)
    assert result.spent_us[account.BEHIND] == released_us - 500
    ending = "It expired after 9.200 ms." if by == "expiry" else "It was lost"
    assert list(account.story(first, "L2", config, False))[-1].startswith(ending)


def block(at_us, start, end, decoded=True, tries=1):
    values = {"start": start, "end": end, "payload_bytes": end - start, "decoded": decoded, "tries": tries}
    return Event(at_us, "block", values | {"latency_us": 500})


def test_each_wait_goes_to_its_cause():
    events = [
        block(2000, -50, 0, decoded=False),
        block(4500, 0, 40, decoded=False),
        block(9500, 0, 40, tries=2),
        Event(10_000, "handover", {"source": 0, "target": 1, "failed": False, "slot_start_us": 12_000}),
        Event(29_500, "request", {}),
        block(32_000, 40, 100),
        block(34_500, 100, 300),  # the next message's
        Event(40_000, "discard", {"slot_start_us": 40_000}),
    ]
    journey = Journey("delivered", size_bytes=100, ahead_bytes=50, events=events)
    result = account.account_for(journey, level_named("L2").explain(NRConfig(), True))
    assert result.spent_us == {
        account.BEHIND: 2500 + 7500,  # and then until the failed block of that message expires
        account.OTHERS: 0,
        account.REQUEST: 0,
        account.GRANTS: 2000,
        account.AIR: 1000,
        account.REPEATS: 5000,
        account.HANDOVER: 22_000,
        account.OUTAGE: 0,
        account.LATENCY: 500,
    }
    assert (10_000, "hands over from cell 0 to cell 1") in result.lines


@pytest.mark.parametrize(
    ("level", "changes", "rare"),
    [
        ("L1", {"queue_policy": "keep_newest", "timeout_ms": 12}, {"replaced", "expired"}),
        ("L0", {"queue_depth": 1, "timeout_ms": 12}, {"refused", "lost"}),
    ],
)
def test_the_fates_are_those_of_the_counters(level, changes, rare, tmp_path):
    config = NRConfig(**SMALL | changes)
    net = NetModule(level, 1, 1, "cpu", config, messages=True)
    if level == "L0":
        net.randomize(loss=0.5)
    sends = [2, 2, 1, 0, 1, 2, 1, 1, 0, 1, 1, 2]
    with net.record(tmp_path / "run"):
        for send in sends:
            net.step(None, torch.tensor([[send]]), snr_db=torch.full((1, 1), 3.0))
    playback = Playback(tmp_path / "run")
    journeys = [follow(playback, Sender(0, 0, "uplink"), t) for t in range(len(sends))]
    assert [journey is not None for journey in journeys] == [send > 0 for send in sends]
    fates = Counter(journey.fate for journey in journeys if journey)
    assert rare <= fates.keys()
    fates["expired"] += fates.pop("replaced", 0)
    fates["queued"] = fates.pop("cut off", 0)
    assert fates == Counter({name: x.item() for name, x in net.counters().items() if name != "offered"})
    for journey in filter(None, journeys):
        text = "\n".join(account.story(journey, level, config, True))
        assert ("has no MAC to explain" in text) == (journey.fate != "refused")
        assert math.isnan(journey.delay_s) == (journey.fate != "delivered")
