from contextlib import contextmanager

import pytest
import torch

from net_core import DelayConfig, Mailboxes, NetModule, NRConfig

E, R = 4, 3
ROUTES = ("uplink", "downlink", "peer")
EXAMPLE = {"x": torch.zeros(2), "more": {"n": torch.tensor(-1)}}
LOSSY = NRConfig(queue_depth=4, timeout_ms=700, delay=DelayConfig(median_ms=200, log_sigma=1, loss=0.2))


def fixed_delay(delay_ms, step_ms=100):
    return NRConfig(control_step_ms=step_ms, delay=DelayConfig(median_ms=delay_ms, log_sigma=0))


def all_routes(level="L0", config=LOSSY, device="cpu", **options):
    return Mailboxes(level, E, R, device, config, **dict.fromkeys(ROUTES, EXAMPLE), **options)


def traffic(t, most_bytes=9000):
    generator = torch.Generator().manual_seed(t)
    inputs = {"poses": 60 * torch.rand(E, R, 2, generator=generator)}
    for route in ROUTES:
        inputs[route] = {"x": torch.rand(E, R, 2, generator=generator), "more": {"n": torch.full((E, R), t)}}
        sizes = torch.randint(-most_bytes // 2, most_bytes, (E, R), generator=generator)
        inputs[f"{route}_bytes"] = sizes.clamp(min=0)
    return inputs


def everything(boxes):
    mail = {route: boxes.read(route) for route in ROUTES}
    return [x for m in mail.values() for x in (m.payload["x"], m.payload["more"]["n"], *m[1:])]


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True, check_device=False)


class Ledger:
    """The slow oracle: it keeps every payload for ever, and looks each delivery up."""

    def __init__(self, level, config):
        self.net = NetModule(level, E, R, "cpu", config, messages=True)
        self.sent, self.held, self.to_relay = {}, {}, {}

    def step(self, t, inputs):
        sizes = {prefix: torch.zeros(E, R, dtype=torch.int32) for prefix in ("", "dl_")}

        def post(prefix, e, r, box, size, x, born):
            if size:
                sizes[prefix][e, r] += size
                self.sent.setdefault((prefix, e, r, t), []).append((box, size, x, born))

        for e, r in torch.cartesian_prod(torch.arange(E), torch.arange(R)).tolist():
            for route, prefix, box in zip(
                ROUTES, ("", "dl_", ""), ("uplink", "downlink", "relay"), strict=True
            ):
                post(prefix, e, r, (box, e, r), inputs[f"{route}_bytes"][e, r], inputs[route]["x"][e, r], t)
        for (_, e, sender), item in self.to_relay.items():
            for r in set(range(R)) - {sender}:
                post("dl_", e, r, ("peer", e, r, sender), *item)
        self.to_relay = {}
        out = self.net.step(inputs["poses"], send_bytes=sizes[""], dl_send_bytes=sizes["dl_"])
        for prefix in sizes:
            for e, r, place in out[f"{prefix}msg_delay_s"].isfinite().nonzero().tolist():
                cap, delay_s = (out[prefix + name][e, r, place].item() for name in ("msg_cap", "msg_delay_s"))
                for box, size, x, born in self.sent[prefix, e, r, cap]:
                    if born > self.held.get(box, (-1,))[0]:
                        self.held[box] = born, x, delay_s + 0.1 * (cap - born), t
                        if box[0] == "relay":
                            self.to_relay[box] = size, x, born


@pytest.mark.parametrize(
    ("level", "config", "most_bytes"),
    [
        ("L0", LOSSY, 9000),
        ("L2-legacy", NRConfig(queue_depth=4, timeout_ms=700), 90_000),
        ("L2", NRConfig(queue_depth=4, queue_policy="keep_newest"), 90_000),
    ],
    ids=["reordered and lost", "refused and expired", "replaced"],
)
def test_receivers_hold_what_a_ledger_of_all_messages_says(level, config, most_bytes):
    boxes = all_routes(level, config)
    ledger = Ledger(level, boxes.net.config)
    for t in range(40):
        boxes.step(**traffic(t, most_bytes))
        ledger.step(t, traffic(t, most_bytes))
        for route in ROUTES:
            mail = boxes.read(route)
            for index in map(tuple, torch.ones_like(mail.empty).nonzero().tolist()):
                born, x, delay_s, when = ledger.held.get((route, *index), (-1, EXAMPLE["x"], 0, None))
                assert mail.payload["more"]["n"][index] == born
                assert torch.equal(mail.payload["x"][index], x)
                assert (mail.empty[index], mail.fresh[index]) == (born < 0, when == t)
                assert mail.age_s[index].item() == pytest.approx(0.1 * (t + 1 - max(born, 0)))
                assert mail.delay_s[index].item() == pytest.approx(delay_s)
    counts = {name: count.sum() for name, count in boxes.net.counters().items()}
    assert 0 < counts["delivered"] < counts["offered"] - counts["queued"]
    assert {box[0] for box in ledger.held} == {*ROUTES, "relay"}


@pytest.mark.parametrize(("hz", "steps"), [(10, 1), (50, 2), (100, 4)])
def test_a_35_ms_link_reports_35_ms_and_shows_the_payload_at_the_first_step_after(hz, steps):
    boxes = Mailboxes("L0", E, R, "cpu", fixed_delay(35, 1000 / hz), uplink=torch.tensor(-1))
    for t in range(8):
        boxes.step(torch.zeros(E, R, 2), uplink=torch.full((E, R), t))
        mail = boxes.read("uplink")
        assert (mail.payload == max(t + 1 - steps, -1)).all()
        assert (mail.empty == (t + 1 < steps)).all()
    torch.testing.assert_close(mail.delay_s, torch.full((E, R), 0.035))
    torch.testing.assert_close(mail.age_s, torch.full((E, R), steps / hz))


def test_fields_of_every_rank_share_one_capture_time():
    shapes = [(), (2,), (3, 2), (4, 3, 2), (2, 4, 3, 2)]
    dtypes = [torch.float32, torch.int64, torch.uint8, torch.float16, torch.float64]
    example = {
        str(shape): torch.zeros(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)
    }
    boxes = Mailboxes("L0", E, R, "cpu", LOSSY, downlink=example)
    for t in range(20):
        command = {name: torch.full((E, R, *x.shape), t, dtype=x.dtype) for name, x in example.items()}
        out = boxes.step(torch.zeros(E, R, 2), downlink=command)
        for name, field in boxes.read("downlink").payload.items():
            assert (field.dtype, field.shape) == (command[name].dtype, command[name].shape)
            assert (field.reshape(E, R, -1) == out["dl_last_cap"][..., None]).all()
    assert len(out["dl_last_cap"].unique()) > 1


def test_the_size_on_air_is_the_payloads_unless_set():
    poses, payload = torch.full((E, R, 2), 9.0), {"a": torch.ones(E, R, 900), "b": torch.ones(E, R).bool()}
    for size, given in ((3601, None), (20_000, 20_000)):
        boxes = Mailboxes("L1", E, R, "cpu", uplink={name: x[0, 0] for name, x in payload.items()})
        plain = NetModule("L1", E, R, "cpu", messages=True)
        got = boxes.step(poses, uplink=payload, uplink_bytes=given)["msg_delay_s"][..., 0]
        assert_same(got, plain.step(poses, send_bytes=torch.full((E, R), size))["msg_delay_s"][..., 0])


def test_a_peer_sees_a_payload_only_after_both_hops():
    boxes = Mailboxes("L0", E, R, "cpu", fixed_delay(135), peer=torch.tensor(0.0), hears=[[1], [2], [0]])
    secret = torch.arange(1.0, 1 + E * R).view(E, R)
    for t in range(4):
        assert boxes.read("peer").empty.all()
        boxes.step(torch.zeros(E, R, 2), peer=None if t else secret)
    mail = boxes.read("peer")
    assert_same(mail.payload, secret.roll(-1, 1)[..., None])
    torch.testing.assert_close(mail.delay_s, torch.full((E, R, 1), 0.335))


@pytest.mark.parametrize(("snr_db", "leaks"), [(30.0, True), (-80.0, False)])
def test_with_a_link_down_a_private_state_changes_nothing_for_peers(snr_db, leaks):
    seen = []
    for secret in (1.0, 2.0):
        boxes = Mailboxes(
            "L2-legacy", E, R, "cpu", NRConfig(queue_depth=4, timeout_ms=700), peer=torch.zeros(2)
        )
        snr, payload = torch.full((E, R), 30.0), torch.ones(E, R, 2)
        snr[:, 0], payload[:, 0] = snr_db, secret
        for _ in range(10):
            boxes.step(None, snr_db=snr, peer=payload)
        seen.append(boxes.read("peer"))
    assert torch.equal(seen[0].payload, seen[1].payload) != leaks
    assert not seen[0].empty[:, 1, 2].any()


def test_reading_and_overwriting_what_was_read_or_posted_change_nothing():
    boxes, twin = all_routes(), all_routes()
    for t in range(15):
        boxes.step(**(inputs := traffic(t)))
        twin.step(**traffic(t))
        for tensor in [x for _ in range(t % 6) for x in everything(boxes)] + [inputs[r]["x"] for r in ROUTES]:
            tensor.fill_(1)
    assert_same(everything(boxes), everything(twin))


@pytest.mark.parametrize("how", ["argument", "mask", "ids"])
def test_a_reset_empties_its_environments_and_leaves_the_others(how):
    boxes, twin, mask = all_routes(), all_routes(), torch.tensor([True, False, True, False])
    for t in range(25):
        if t == 10 and how != "argument":
            boxes.reset_mask(mask) if how == "mask" else boxes.reset([0, 2])
            assert all(boxes.read(route).empty[mask].all() for route in ROUTES)
        boxes.step(**traffic(t), reset=mask & (t == 10) & (how == "argument"))
        twin.step(**traffic(t))
        assert_same([x[~mask] for x in everything(boxes)], [x[~mask] for x in everything(twin)])
        for mail in map(boxes.read, ROUTES) if t >= 10 else ():
            assert ((mail.payload["more"]["n"] >= 10) | mail.empty)[mask].all()
    assert not boxes.read("uplink").empty.any()


def test_a_saved_state_continues_with_its_payloads_in_flight():
    boxes, twin = all_routes(), all_routes(seed=9)
    for t in range(12):
        boxes.step(**traffic(t))
        if t == 9:
            twin.load_state_dict(boxes.state_dict())
        elif t > 9:
            twin.step(**traffic(t))
    assert_same(everything(boxes), everything(twin))
    with pytest.raises(ValueError, match="other mailboxes"):
        Mailboxes("L0", E, R, "cpu", LOSSY, downlink=EXAMPLE).load_state_dict(boxes.state_dict())


def test_payloads_with_gradients_and_inference_mode_work():
    with torch.inference_mode():
        boxes = Mailboxes("ORACLE", E, R, "cpu", uplink=torch.zeros(2))
        boxes.step(torch.zeros(E, R, 2), uplink=torch.zeros(E, R, 2))
    boxes.step(torch.zeros(E, R, 2), uplink=torch.ones(E, R, 2, requires_grad=True))
    payload = boxes.read("uplink").payload
    assert payload.all() and not payload.requires_grad


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"uplink": {"x": torch.zeros(E, R, 2)}}, r"expected uplink\['x'\], uplink\['more'\]\['n'\]"),
        ({"peer": traffic(0)["peer"] | {"x": torch.zeros(E, 2)}}, r"peer\['x'\] has shape \[4, 2\]"),
        ({"peer": traffic(0)["peer"] | {"x": torch.zeros(E, R, 2).double()}}, "has dtype torch.float64"),
        ({"downlink": None}, "downlink_bytes is set"),
        ({"peer_bytes": torch.full((E, R), -5)}, "peer_bytes has -5"),
        ({"uplink_bytes": 2**25}, "uplink_bytes is 33554432"),
        ({"poses": torch.full((E, R, 2), torch.nan)}, "poses"),
        ({"reset": torch.ones(E + 1, dtype=torch.bool)}, "reset has shape"),
    ],
)
def test_a_rejected_step_changes_nothing(change, message):
    boxes = all_routes()
    for t in range(5):
        boxes.step(**traffic(t))
    before = boxes.state_dict()
    with pytest.raises((TypeError, ValueError), match=message):
        boxes.step(**traffic(5) | {"reset": torch.ones(E, dtype=torch.bool)} | change)
    assert_same(boxes.state_dict(), before)


def test_without_checks_a_bad_size_sits_one_robot_out():
    boxes, sizes = all_routes("ORACLE", None, check=False), torch.ones(E, R, dtype=torch.int64)
    sizes[1, 2] = -1
    out = boxes.step(**traffic(0) | {"peer_bytes": sizes, "uplink_bytes": 50})
    assert torch.equal(out["fault"], sizes < 0) and torch.equal(boxes.read("uplink").empty, sizes < 0)


@pytest.mark.parametrize(
    ("level", "options", "message"),
    [
        ("ORACLE", {}, "give an example"),
        ("ORACLE", {"uplink": {"x": "text"}}, r"uplink\['x'\] is a str"),
        ("ORACLE", {"peer": EXAMPLE, "hears": [[0], [1], [3]]}, "robots from 0 to 2"),
        ("ORACLE", {"uplink": EXAMPLE, "hears": [[0]] * 3}, "no example payload for peer"),
    ],
)
def test_bad_settings_are_refused(level, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Mailboxes(level, E, R, "cpu", **options)


@contextmanager
def no_sync():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def on_gpu(tree):
    return {name: on_gpu(x) for name, x in tree.items()} if isinstance(tree, dict) else tree.cuda()


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_mail_with_no_host_sync():
    boxes, twin = all_routes(device="cuda"), all_routes()
    for t in range(20):
        mask = torch.arange(E) == t - 10
        inputs, gpu_mask = on_gpu(traffic(t)) | {"uplink_bytes": None}, mask.cuda()
        with no_sync():
            boxes.reset_mask(gpu_mask)
            boxes.step(**inputs, reset=gpu_mask)
            got = everything(boxes)
        twin.step(**traffic(t) | {"uplink_bytes": None}, reset=mask)
        assert_same(got, everything(twin))


def test_a_checkpoint_goes_on_with_every_payload(tmp_path):
    boxes, again = all_routes(), all_routes(seed=9)
    for t in range(6):
        boxes.step(**traffic(t))
    boxes.save(tmp_path / "mail")
    again.load(tmp_path / "mail")
    for t in range(6, 12):
        assert_same(everything(again), everything(boxes))
        assert_same(again.step(**traffic(t)), boxes.step(**traffic(t)))
    assert all(not again.read(route).empty.all() for route in ROUTES)


def test_a_checkpoint_holds_payloads_of_any_type_and_shape(tmp_path):
    def build(dtype=torch.bfloat16):
        return Mailboxes("ORACLE", E, R, "cpu", uplink={name: x[0, 0] for name, x in payload(dtype).items()})

    def payload(dtype):
        values = torch.arange(E * R * 2.0).view(E, R, 2)
        odd = {"half": values.to(dtype), "complex": values * 1j, "none": values[..., :0]}
        return odd | {"deep": values.view(E, R, 1, 1, 1, 1, 1, 2), "flag": values[..., 0] > 5}

    boxes, again = build(), build()
    boxes.step(torch.ones(E, R, 2), uplink=payload(torch.bfloat16))
    boxes.save(tmp_path / "mail")
    again.load(tmp_path / "mail")
    assert_same(again.read("uplink").payload, payload(torch.bfloat16))
    with pytest.raises(ValueError, match=r"mail: .* other mailboxes: .* as bfloat16"):
        build(torch.float16).load(tmp_path / "mail")


def test_nothing_parts_the_messages_from_their_payloads(tmp_path):
    boxes, mask = all_routes(), torch.ones(E, dtype=torch.bool)
    boxes.net.save(tmp_path / "bare")
    boxes.save(tmp_path / "mail")
    boxes.step(**traffic(0))
    before = boxes.state_dict()
    misuses = {"load": tmp_path / "bare", "load_state_dict": boxes.net.state_dict(), "reset_mask": mask}
    for method, argument in (misuses | {"reset": None, "step": torch.ones(E, R, 2)}).items():
        with pytest.raises(RuntimeError, match=f"call mailboxes.{method}$"):
            getattr(boxes.net, method)(argument)
    with pytest.raises(ValueError, match=r"bare: .* without its payloads"):
        boxes.load(tmp_path / "bare")
    with pytest.raises(ValueError, match=r"mail: .* Mailboxes\.load"):
        NetModule.from_checkpoint(tmp_path / "mail", "cpu")
    assert_same(boxes.state_dict(), before)


def test_off_carries_mail_as_the_oracle_does():
    off, oracle = all_routes("off", None), all_routes("ORACLE", None)
    for t in range(3):
        assert_same(off.step(**traffic(t)), oracle.step(**traffic(t)))
    assert_same(everything(off), everything(oracle))
    assert off.read("uplink").fresh.any()
