"""Payloads on streams, against a ledger that keeps every post for ever."""

from dataclasses import replace

import pytest
import torch
from offloading import CONFIG, LOSSY, NAMES, POSES, STEP_S, STREAMS, E, R

from net_core import DelayConfig, EdgeConfig, Mailboxes, NetModule, NRConfig, StreamConfig

EXAMPLE = {"n": torch.tensor(-1), "x": torch.zeros(2)}


def build(level="L0", config=LOSSY, device="cpu", **options):
    return Mailboxes(level, E, R, device, config, streams=dict.fromkeys(NAMES, EXAMPLE), **options)


def traffic(t):
    """Each stream has a post in about half of the steps."""
    generator = torch.Generator().manual_seed(t)
    streams = {
        name: {"n": torch.full((E, R), t), "x": torch.rand(E, R, 2, generator=generator)}
        for name in NAMES
        if torch.rand((), generator=generator) < 0.5
    }
    sizes = {"alarms": torch.rand(E, R, generator=generator) < 0.7} if t % 3 else {}
    return {"poses": POSES, "streams": streams, "stream_bytes": sizes}


def everything(boxes):
    return [(*boxes.read(name), boxes.age_steps(name)) for name in NAMES]


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True, check_device=False)


@pytest.mark.parametrize(("level", "config"), [("L0", LOSSY), ("L1", CONFIG)], ids=["lost", "queued"])
def test_receivers_hold_the_last_post_before_the_newest_capture_that_arrived(level, config):
    boxes, posts, held, starts, overtaken = build(level, config), {name: {} for name in NAMES}, {}, [0] * E, 0
    for t in range(80):
        inputs, reset = traffic(t), torch.arange(E) * 15 + 20 == t
        for e in reset.nonzero()[:, 0].tolist():
            starts[e], held = t, {key: x for key, x in held.items() if key[1] != e}
        out = boxes.step(**inputs, reset=reset)
        for name in NAMES:
            if name in inputs["streams"]:
                posts[name][t] = inputs["streams"][name]["x"]
            for e, r, place in (out[f"{name}/msg_delay_s"] >= 0).nonzero().tolist():
                cap, offset_s, delay_s = (
                    out[f"{name}/msg_{x}"][e, r, place].item() for x in ("cap", "offset_s", "delay_s")
                )
                posted = max((n for n in posts[name] if starts[e] <= n <= starts[e] + cap), default=None)
                newer = (cap, offset_s) > held.get((name, e, r), (-1, 0))[:2]
                overtaken += not newer
                if posted is not None and newer:
                    held[name, e, r] = cap, offset_s, delay_s, posted, t
            mail, age_steps = boxes.read(name), boxes.age_steps(name)
            for e, r in torch.ones(E, R).nonzero().tolist():
                cap, offset_s, delay_s, posted, when = held.get((name, e, r), (0, 0, 0, -1, None))
                x = posts[name][posted][e, r] if posted >= 0 else EXAMPLE["x"]
                assert mail.payload["n"][e, r] == posted and torch.equal(mail.payload["x"][e, r], x)
                assert (mail.empty[e, r], mail.fresh[e, r]) == (posted < 0, when == t)
                assert (age_steps[e, r], mail.delay_s[e, r]) == (t + 1 - starts[e] - cap, delay_s)
                assert mail.age_s[e, r].item() == pytest.approx(
                    STEP_S * int(age_steps[e, r]) - offset_s, abs=1e-6
                )
            known = ~mail.empty
            torch.testing.assert_close(mail.age_s[known], out[f"{name}/aoi_s"][known], atol=2e-6, rtol=0)
    counts = {name: x.sum().item() for name, x in boxes.net.counters().items()}
    dropped = {name: sum(counts[f"{name}/{x}"] for x in ("refused", "expired", "lost")) for name in NAMES}
    assert {key[0] for key in held} == set(NAMES) and counts["edge/refused"] and dropped["camera"]
    assert level != "L0" or (overtaken and all(dropped.values()))


def test_a_reply_brings_what_was_posted_with_its_request_however_long_the_server_takes():
    """Each step's request is held for 200 ms, while ten more are posted."""
    streams = (
        StreamConfig("frames", queue_depth=2),
        StreamConfig("plans", direction="downlink", queue_depth=2),
    )
    edge = EdgeConfig(request="frames", reply="plans", latency_ms=200, workers=32, queue_depth=12)
    config = NRConfig(
        control_step_ms=20, streams=streams, edge=edge, delay=DelayConfig(median_ms=6, log_sigma=0)
    )
    boxes = Mailboxes("L0", E, R, "cpu", config, streams=dict.fromkeys(("frames", "plans"), torch.tensor(-1)))
    for t in range(40):
        boxes.step(POSES, streams={"frames": torch.full((E, R), t), "plans": torch.full((E, R), 100 + t)})
        assert (boxes.read("frames").payload == t).all()
        assert (boxes.read("plans").payload == (100 + t - 10 if t >= 10 else -1)).all()
    torch.testing.assert_close(boxes.read("plans").delay_s, torch.full((E, R), 0.212))
    assert (boxes.age_steps("plans") == 11).all()


def test_a_stream_without_a_size_takes_its_payloads_and_posting_sends_only_where_told():
    unsized = tuple(replace(x, size_bytes=None) if x.name in ("joints", "commands") else x for x in STREAMS)
    boxes = build(config=replace(LOSSY, streams=unsized))
    assert [stream.size_bytes for stream in boxes.net.config.streams] == [9000, 16, 4000, 16]
    plain = NetModule("L0", E, R, "cpu", boxes.net.config, messages=True)
    payload = {"n": torch.zeros(E, R, dtype=torch.int64), "x": torch.zeros(E, R, 2)}
    some = torch.arange(E * R).view(E, R) % 2
    for posted, sizes, told in (
        (NAMES, {}, {"alarms": True}),
        ([], {}, {}),
        (["alarms"], {"alarms": 70 * some, "camera": False}, {"alarms": 70 * some, "camera": False}),
        ([], {"alarms": 5, "joints": some > 0}, {"alarms": 5, "joints": some > 0}),
    ):
        got = boxes.step(POSES, streams=dict.fromkeys(posted, payload), stream_bytes=sizes)
        assert_same(got, plain.step(POSES, streams=told))


def test_the_memory_for_frames_follows_their_own_streams_depth():
    frame = torch.zeros(100, 100, dtype=torch.uint8)
    boxes = Mailboxes("L0", E, R, "cpu", LOSSY, streams={"camera": frame, "joints": torch.zeros(6)})
    frames = sum(x.nbytes for name, x in boxes.state_dict().items() if name.startswith("mail."))
    assert frames // (E * R * frame.nbytes) == STREAMS[0].queue_depth + 2 < LOSSY.queue_depth


@pytest.mark.parametrize("form", ["file", "state_dict"])
def test_a_saved_state_goes_on_with_the_payloads_under_way_and_at_the_server(form, tmp_path):
    boxes, again = build(), build(seed=9)
    for t in range(15):
        out = boxes.step(**traffic(t))
    assert out["edge/queue_len"].any()
    if form == "file":
        boxes.save(tmp_path / "mail")
        again.load(tmp_path / "mail")
    else:
        again.load_state_dict(boxes.state_dict())
    for t in range(15, 30):
        assert_same(again.step(**traffic(t)), boxes.step(**traffic(t)))
        assert_same(everything(again), everything(boxes))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"streams": {"camra": EXAMPLE}}, "Did you mean 'camera'"),
        ({"streams": {"uplink": EXAMPLE}}, "'uplink', expected one of 'camera'"),
        ({"streams": {"camera": EXAMPLE}}, r"camera\['n'\] has shape \[\], expected \[4, 3\]"),
        ({"streams": STREAMS}, "expected a dict"),
        ({"stream_bytes": {"joint": 5}}, "Did you mean 'joints'"),
        ({"stream_bytes": {"joints": 2.5}}, r"stream_bytes\['joints'\] is 2.5"),
        ({"stream_bytes": {"joints": torch.ones(E).bool()}}, r"stream_bytes\['joints'\] has shape \[4\]"),
        ({"stream_bytes": {"joints": torch.full((E, R), -1)}}, r"joints/send_bytes\[0, 0\] is -1"),
    ],
)
def test_a_rejected_step_changes_nothing(change, message):
    boxes = build()
    for t in range(5):
        boxes.step(**traffic(t))
    before = boxes.state_dict()
    with pytest.raises((TypeError, ValueError), match=message):
        boxes.step(**traffic(5) | {"reset": torch.ones(E, dtype=torch.bool)} | change)
    assert_same(boxes.state_dict(), before)


def test_a_mailbox_needs_its_stream_and_its_example():
    with pytest.raises(ValueError, match=r"'camera', .* but the config has none"):
        Mailboxes("L0", E, R, "cpu", streams={"camera": EXAMPLE})
    boxes = Mailboxes("L0", E, R, "cpu", LOSSY, streams={"camera": EXAMPLE})
    with pytest.raises(ValueError, match=r"no joints mailbox: pass streams=\{'joints': example\}"):
        boxes.read("joints")


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_mail_with_no_host_sync():
    def on_gpu(tree):
        return {name: on_gpu(x) for name, x in tree.items()} if isinstance(tree, dict) else tree.cuda()

    boxes, twin = build(device="cuda"), build()
    for t in range(20):
        inputs = on_gpu(traffic(t))
        torch.cuda.set_sync_debug_mode("error")
        try:
            boxes.step(**inputs)
            got = everything(boxes)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        twin.step(**traffic(t))
        assert_same(got, everything(twin))
