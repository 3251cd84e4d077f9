"""The explanation of a stream's message, and of a round trip, agrees with what the engine reports."""

import re
from collections import Counter
from dataclasses import replace

import pytest
from offloading import CONFIG, LOSSY, NAMES, POSES, E, R, told

from net_core import (
    BackgroundConfig,
    DelayConfig,
    EdgeConfig,
    NetModule,
    NRConfig,
    PhyConfig,
    Playback,
    SiteConfig,
    StreamConfig,
)
from net_core._model.registry import level_named
from net_core._tools.explain import account, round_trip
from net_core._tools.explain.journey import Event, Journey, Sender, follow, follow_offer
from net_core._tools.explain.listener import Hearing

QUICK = replace(CONFIG, control_step_ms=5)  # the reference takes its time over each slot


def record(path, level, config, steps):
    """The module, and the delivered messages of each stream as (delay_s, env, robot, step, offset_us)."""
    net, delivered = NetModule(level, E, R, "cpu", config, messages=True), {name: [] for name in NAMES}
    with net.record(path):
        for t in range(steps):
            out = net.step(POSES, streams=told(t) if config.control_step_ms == 20 or t % 8 == 0 else {})
            for name, messages in delivered.items():
                for at in map(tuple, (out[f"{name}/msg_delay_s"] >= 0).nonzero().tolist()):
                    delay_s, cap, offset_s = (
                        out[f"{name}/msg_{x}"][at].item() for x in ("delay_s", "cap", "offset_s")
                    )
                    messages.append((delay_s, *at[:2], cap, 1e6 * offset_s))
    return net, {name: sorted(messages) for name, messages in delivered.items()}


@pytest.mark.parametrize("level", ["L2", "L2-legacy"])
def test_the_causes_add_up_on_each_stream_and_over_a_round_trip(level, tmp_path):
    _, delivered = record(tmp_path / "run", level, QUICK, 60)
    playback, causes = Playback(tmp_path / "run"), Counter()

    def check(journey, uplink, delay_us):
        spent_us = account.account_for(journey, level_named(level).explain(QUICK, uplink)).spent_us
        assert min(spent_us.values()) >= 0 and sum(spent_us.values()) == pytest.approx(delay_us, abs=1)
        causes.update(spent_us)

    for name in ("joints", "alarms"):
        for delay_s, env, robot, *capture in (delivered[name][0], delivered[name][len(delivered[name]) // 2]):
            journey = follow(playback, Sender(env, robot, "uplink", name), *capture)
            assert journey.delay_s == delay_s and journey.captured_us == pytest.approx(capture[1], abs=1)
            check(journey, True, delay_s * 1e6)
    delay_s, env, robot, *capture = delivered["commands"][len(delivered["commands"]) // 2]
    trip = round_trip.follow_round_trip(playback, Sender(env, robot, "downlink", "commands"), *capture)
    up_us, _, work_us, down_us = trip.spent_us().values()
    assert sum(trip.spent_us().values()) == round(delay_s * 1e6) and work_us == 25_000
    check(trip.request, True, up_us)
    check(trip.reply, False, down_us)
    assert causes[account.AIR] and (causes[account.OTHERS] or level == "L2-legacy")  # whose blocks are large


@pytest.mark.parametrize(("level", "config"), [("L0", LOSSY), ("L1", CONFIG)], ids=["lost", "replaced"])
def test_every_offers_fate_is_that_of_the_counters(level, config, tmp_path):
    net, _ = record(tmp_path / "run", level, config, 25)
    hearing, seen = Hearing(Playback(tmp_path / "run"), 1, 2, 0), set()
    for stream in config.streams:
        sender = Sender(1, 2, stream.direction, stream.name)
        fates = Counter(
            follow_offer(hearing, config, sender, age, offer).fate
            for age, heard in enumerate(hearing)
            for offer in heard.listener.said(sender.namespace, "admit")
        )
        seen |= fates.keys()
        fates["expired"] += fates.pop("replaced", 0)
        fates["queued"] = fates.pop("cut off", 0)
        names = "delivered", "refused", "expired", "lost", "queued"
        assert fates == Counter(
            {name: net.counters()[f"{stream.name}/{name}"][1, 2].item() for name in names}
        )
    assert seen >= ({"lost", "expired", "refused"} if level == "L0" else {"replaced", "refused"})


@pytest.mark.parametrize(
    ("policy", "depth", "endings"),
    [
        ("fifo", 3, ["took 50.000 ms", "took 80.000 ms", "took 110.000 ms", "It was refused: the server"]),
        (
            "keep_newest",
            3,
            ["took 50.000 ms", "15.000 ms  a newer request", "15.000 ms  a newer", "took 60.000"],
        ),
    ],
)
def test_a_wait_at_the_server_is_told_as_worked_out_by_hand(policy, depth, endings, replay):
    """Requests at 0, 10, 20 and 30 ms take 5 ms each way, and 40 ms of the one worker."""
    streams = StreamConfig("ask", size_bytes=9), StreamConfig("answer", direction="downlink", size_bytes=9)
    edge = EdgeConfig(request="ask", reply="answer", latency_ms=40, queue_policy=policy, queue_depth=depth)
    config = NRConfig(
        control_step_ms=10, streams=streams, edge=edge, delay=DelayConfig(median_ms=5, log_sigma=0)
    )
    net = NetModule("L0", 1, 1, "cpu", config, messages=True)
    with net.record("run"):
        for t in range(14):
            net.step(POSES[:1, :1], streams={"ask": t < 4})
    for step, ending in enumerate(endings):
        trip = round_trip.follow_round_trip(Playback("run"), Sender(0, 0, "downlink", "answer"), step)
        assert ending in list(round_trip.round_trip_story(trip, "L0", config))[-1]
    if policy == "fifo":
        slowest = replay("--robot 0 --stream answer")[1]
        assert "edge: 3 answered, 1 dropped, mean wait 30.0 ms, workers 85.7% busy" in slowest
        assert "round trip of robot 0 in environment 0 from step 2," in slowest
        assert "60.000 ms  waiting at the server\n    40.000 ms  the server's work" in slowest


def test_the_edge_is_reported_beside_background_users(replay):
    users = BackgroundConfig(users=2, position_m=(9, 9, 1))
    site = SiteConfig(gnb_positions_m=((20, 20, 6),), background=(users,))
    net, _ = record("run", "L2", replace(CONFIG, site=site), 20)
    status, text = replay()
    assert status == 0 and f"edge: {net.counters()['edge/delivered'].sum()} answered" in text


def test_the_report_and_the_picture_have_each_stream_and_the_slowest_of_a_step_is_found(replay):
    _, delivered = record("run", "L0", LOSSY, 30)
    delay_s, _, _, step, offset_us = max(x for x in delivered["joints"] if x[1:3] == (1, 2))
    status, text = replay("--env 1 --robot 2 --stream joints --plot run.svg")
    assert status == 0 and "same bits" in text and "L0, uplink" not in text
    for name, messages in delivered.items():
        count, median_ms = re.search(rf"L0, {name}: ([\d,]+) delivered, delay (\S+) ms", text).groups()
        assert int(count.replace(",", "")) == len(messages)
        assert float(median_ms) == pytest.approx(1000 * messages[(len(messages) - 1) // 2][0], rel=0.01)
        with open("run.svg") as picture:
            assert f"Delay (ms), {name}" in picture.read()
    assert f"from step {step}, {offset_us / 1000:.3f} ms into it" in text
    ending = f"delivered after {delay_s * 1000:.3f} ms"
    chosen = replay(f"--env 1 --robot 2 --stream joints --step {step} --offset-ms {offset_us / 1000}")[1]
    assert ending in text and ending in chosen
    assert "For one of camera, joints, alarms, commands, pass --stream" in replay("--robot 0")[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--stream camera", "need --robot"),
        ("--robot 0 --stream camra", "Did you mean 'camera'"),
        ("--robot 0 --stream camera --downlink", "leave out --downlink"),
        ("--robot 0 --stream camera --offset-ms 3", "needs both"),
        ("--robot 0 --stream camera --step 0 --offset-ms 21", "--offset-ms is 21"),
        ("--robot 0 --stream alarms --step 3", "step 3 has no alarms message"),
    ],
)
def test_bad_options_get_a_message(options, message, replay):
    record("run", "L0", LOSSY, 4)
    status, text = replay(options)
    assert status == 2 and message in text


@pytest.mark.parametrize(("rival", "last_wait"), [(-1, account.GRANTS), (1, account.REQUEST)])
def test_only_a_stream_that_goes_first_and_has_more_is_blamed_for_a_wait(rival, last_wait):
    own = {"start": 0, "end": 100, "payload_bytes": 100, "decoded": True, "latency_us": 0}
    events = [Event(2000, "other block", {"rival": 0}), Event(4500, "other block", {"rival": 1})]
    events += [Event(6000, "request", {"rival": rival}), Event(8000, "block", own)]
    journey = Journey("delivered", size_bytes=100, events=events)
    spent_us = account.account_for(journey, level_named("L2").explain(NRConfig(), True)).spent_us
    expected = Counter({account.OTHERS: 2500 + 500, account.GRANTS: 2000, account.AIR: 500})
    assert Counter(spent_us) == expected + Counter({last_wait: 3000})


def test_a_message_is_told_of_an_outage_that_began_earlier_in_its_step(tmp_path):
    streams = (StreamConfig("beat", size_bytes=20, rate_hz=200),)
    config = NRConfig(control_step_ms=20, streams=streams, phy=PhyConfig(outage_rate_hz=40, outage_ms=8))
    net = NetModule("L2", 1, 1, "cpu", config, "reference", messages=True)
    with net.record(tmp_path / "run"):
        for _ in range(2):
            net.step(POSES[:1, :1])
    hearing, sender = (
        Hearing(Playback(tmp_path / "run", backend="reference"), 0, 0, 0),
        Sender(0, 0, "uplink", "beat"),
    )
    outages_us = [
        x.begin_us + note.values["now_us"] for x in hearing for note in x.listener.said("uplink.", "outage")
    ]
    in_its_step = []
    for age, heard in enumerate(hearing):
        for offer in heard.listener.said(sender.namespace, "admit"):
            journey = follow_offer(hearing, config, sender, age, offer)
            began_us = [us for us in outages_us if us < journey.offered_us < us + 8000]
            assert (Event(0, "outage", {}) in journey.events) == bool(began_us)
            in_its_step.append(any(us > heard.begin_us for us in began_us))
    assert any(in_its_step) and not all(in_its_step)
