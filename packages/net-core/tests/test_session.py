"""The server's answers, without a transport: versions, the order of requests, and bad messages."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import offloading
import pytest

from net_core import Engine, config_to_dict
from net_core._model import ports, spec
from net_core._tools.server.session import Hosting, Session
from net_wire import INPUTS, OUTPUTS, Version, decode, encode

CONVERSATION = Path(__file__).parents[2] / "net-wire" / "tests" / "data" / "conversation-1.0.msgpack"
HELLO, OPEN, *REQUESTS = (request for request, _ in decode(CONVERSATION.read_bytes()))
SNR = {"snr_db": np.zeros((2, 3), np.float32)}


def started(*messages):
    session = Session(Hosting("cpu", "auto", 2**20))
    for message in messages:
        assert "result" in decode(session.answer(message))
    return session


def ask(session, **request):
    return decode(session.answer(encode(request)))


@pytest.mark.parametrize(("theirs", "older"), [([0, 9], "the client"), ([2, 0], "the server's net-core")])
def test_another_major_version_is_refused_with_both_and_the_remedy(theirs, older):
    reply = ask(started(), op="hello", protocol=theirs, novelty=1)
    assert reply["error"] == "ProtocolError" and reply["message"].endswith(f"Upgrade {older}.")
    assert (
        f"protocol {Version(*theirs)}" in reply["message"] and f"speaks {Engine.protocol}" in reply["message"]
    )


@pytest.mark.parametrize(("theirs", "agreed"), [(0, 0), (49, 49), (50, 50), (51, 50)])
def test_a_client_meets_no_field_that_is_later_than_its_version(theirs, agreed, monkeypatch):
    later, session = Version(1, 50), started()
    monkeypatch.setattr(Engine, "protocol", later)
    for name, table, field in (("INPUTS", INPUTS, "cur_tag"), ("OUTPUTS", OUTPUTS, "aoi_s")):
        monkeypatch.setattr(ports, name, table | {field: replace(table[field], since=later)})
    monkeypatch.setattr(spec, "_traced", spec._traced.__wrapped__)
    assert ask(session, op="hello", protocol=[1, theirs])["result"]["protocol"] == [1, agreed]
    session.answer(OPEN)
    for outputs in (ask(session, op="step", inputs=SNR), ask(session, op="blank_outputs")):
        assert ("aoi_s" in outputs["result"]) == (agreed == 50) and "feats" in outputs["result"]
    reply = ask(session, op="step", inputs=SNR | {"cur_tag": np.zeros(2, np.int32)})
    assert reply.get("message") == (None if agreed == 50 else f"cur_tag needs protocol 1.50, not 1.{agreed}")


def test_a_client_of_1_0_gets_a_sites_outputs_without_those_of_1_1():
    hello, open_site = (
        request for request, _ in decode(CONVERSATION.with_stem("conversation-1.1").read_bytes())[:2]
    )
    inputs = {"poses": np.ones((2, 3, 2), np.float32)}
    old, new = (
        ask(started(first, open_site), op="step", inputs=inputs)["result"] for first in (HELLO, hello)
    )
    assert new.keys() - old.keys() == {"serving_cell", "handovers"}
    assert encode(old) == encode({name: new[name] for name in old})


def test_a_client_of_1_1_may_have_streams_as_load_and_meets_none_of_their_fields():
    hello = decode(CONVERSATION.with_stem("conversation-1.1").read_bytes())[0][0]
    sizes = {"num_envs": 2, "num_robots": 3, "messages": True}
    opening = encode({"op": "open", "level": "L0", "config": config_to_dict(offloading.LOSSY), **sizes})
    old, new = started(hello, opening), started(encode({"op": "hello", "protocol": [1, 2]}), opening)
    theirs, ours = (ask(session, op="step", inputs=SNR)["result"] for session in (old, new))
    assert theirs.keys() <= OUTPUTS.keys() and ours.keys() - theirs.keys() == {x for x in ours if "/" in x}
    assert "edge/queue_len" in ours and encode(theirs) == encode({name: ours[name] for name in theirs})
    reply = ask(old, op="step", inputs=SNR | {"alarms/send": np.ones((2, 3), bool)})
    assert reply["message"] == "alarms/send needs protocol 1.2, not 1.1"


def test_background_users_count_towards_an_engines_size():
    site = {"gnb_positions_m": [[0, 0, 8]], "background": [{"position_m": [9, 9, 1], "users": 256}]}
    request = {"op": "open", "level": "L2", "num_robots": 1, "config": {"site": site}}
    assert "this engine needs" in ask(started(HELLO), **request, num_envs=16)["message"]
    assert "257 robots and background users" in ask(started(HELLO), **request, num_envs=2**16)["message"]


@pytest.mark.parametrize(
    ("before", "request_", "message"),
    [
        ((), decode(OPEN), "starts with 'hello'"),
        ((HELLO,), decode(HELLO), "has only one"),
        ((HELLO,), {"op": "counters"}, "send 'open' first"),
        ((HELLO,), {"op": "open", "level": "L0"}, "lacks num_envs, num_robots"),
        ((HELLO,), decode(OPEN) | {"sead": 1}, "Did you mean 'seed'"),
        ((HELLO, OPEN), decode(OPEN), "has its engine"),
        ((HELLO, OPEN), {"op": "stepp"}, "Did you mean 'step'"),
        ((HELLO, OPEN), {"op": "answer"}, "op is 'answer'"),
        ((HELLO, OPEN), {"op": "step", "inputs": {"snr_db": [[1.0]]}}, "a map of dtype, shape and data"),
    ],
)
def test_a_wrong_request_is_told_what_was_expected(before, request_, message):
    assert message in ask(started(*before), **request_)["message"]


def test_a_cut_or_changed_request_gets_a_reply_and_a_refusal_changes_nothing():
    junk = [
        None,
        True,
        -1,
        2**63,
        np.nan,
        "x" * 4000,
        b"x",
        [],
        [[1]],
        {},
        {b"x": 1},
        np.zeros(()),
        np.ones(2),
    ]
    session, generator, refused = started(HELLO, OPEN), random.Random(0), 0
    for _ in range(1500):
        message, kind = generator.choice(REQUESTS), generator.randrange(3)
        place = generator.randrange(len(message))
        if kind == 0:
            message = message[:place]
        elif kind == 1:
            message = message[:place] + generator.randbytes(1) + message[place + 1 :]
        else:
            group = request = decode(message)
            while isinstance(group[key := generator.choice(list(group))], dict) and generator.random() < 0.8:
                group = group[key]
            group[key] = generator.choice(junk)
            message = encode(request)
        before = {name: x.clone() for name, x in session._net.state.items()}
        reply = decode(session.answer(message))
        if "error" in reply:
            refused += 1
            assert reply["error"] in ("ValueError", "TypeError"), reply
            assert all(x.equal(session._net.state[name]) for name, x in before.items())
    assert 1000 < refused < 1500


@pytest.mark.parametrize("key", ["level", "num_envs", "num_robots", "config", "seed", "env_offset", "check"])
def test_an_engine_is_not_opened_with_a_wrong_value(key):
    session = started(HELLO)
    for value in (-1, 2.0**70, np.nan, "x", [[1]], {"x": 1}, np.ones(2)):
        reply = ask(session, **decode(OPEN) | {key: value})
        assert reply["error"] == "ValueError" and ("expected" in reply["message"] or key == "config"), reply
    assert not session.is_open
