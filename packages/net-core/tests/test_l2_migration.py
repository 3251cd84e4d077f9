"""States of revision 0 of L2, as release 0.2.0 stored them, go on with today's model."""

import numpy as np
import pytest
import torch
from released import ENVS, FOLDER, ROBOTS, as_tensors, assert_carried_over, opening, tensors

from net_core import NetModule, presets
from net_wire import read_checkpoint

PRESETS = {name: getattr(presets, name) for name in ("warehouse", "campus", "factory", "oai", "srsran")}
PRESETS["lena-downlink"] = lambda: presets.lena(downlink=True)
DIRECTIONS = {"uplink": "", "downlink": "dl_"}


def migrate(name):
    """The module, and the fields that the file holds."""
    with opening("L2"):
        net = NetModule.from_checkpoint(FOLDER / f"{name}.ckpt", "cpu")
    return net, as_tensors(read_checkpoint(FOLDER / f"{name}.ckpt").state)


def at(snr_db):
    return {"poses": None, "snr_db": torch.full((ENVS, ROBOTS), float(snr_db))}


@pytest.mark.parametrize("name", PRESETS)
def test_a_checkpoint_loads_into_todays_preset(name):
    path = FOLDER / f"kind-{name}.ckpt"
    net = NetModule("L2", ENVS, ROBOTS, "cpu", PRESETS[name](), messages=True)
    with opening("L2"):
        net.load(path)
    assert net.counters()["queued"].any()
    # That uplink has megabytes of expired messages to send first, as 5G-LENA does.
    delivered = "dl_delivered" if name == "lena-downlink" else "delivered"
    assert_carried_over(net, as_tensors(read_checkpoint(path).state), delivered)


@pytest.mark.parametrize("name", ["gaps", "configured", "unacknowledged", "newest"])
def test_every_queued_message_meets_its_end(name):
    assert_carried_over(*migrate(f"kind-{name}"))


def waiting_starts(old, direction, env, robot):
    """The offsets from which HARQ's blocks, and RLC's gap, were yet to be decoded."""

    def field(name):
        return old[f"{direction}.{name}"][env, ..., robot].tolist()

    starts, sizes = field("harq_start"), field("harq_payload_bytes")
    places = [(field("harq_first") + n) % len(starts) for n in range(field("harq_waiting"))]
    in_gap = f"{direction}.rlc_gap_bytes" in old and field("rlc_gap_bytes") > 0
    return [starts[n] for n in places if sizes[n]] + ([field("rlc_gap_start")] if in_gap else [])


@pytest.mark.parametrize("name", ["L2", "lena", "kind-gaps", "kind-unacknowledged"])
def test_bytes_in_flight_cross_the_air_again(name):
    """So without a signal, only what was already through the radio arrives."""
    net, old = migrate(name)
    directions = {key: prefix for key, prefix in DIRECTIONS.items() if f"{key}.queued" in old}
    state, before = net.state_dict(), net.counters()
    for _ in range(round(net.config.timeout_ms / net.config.control_step_ms) + 1):
        net.step(**at(-40))
    for direction, prefix in directions.items():
        delivered, waited = (net.counters()[f"{prefix}delivered"] - before[f"{prefix}delivered"]), 0
        for env, robot in np.ndindex(ENVS, ROBOTS):
            starts = waiting_starts(old, direction, env, robot)
            first = min(starts, default=old[f"{direction}.sent_offset"][env, robot])
            assert state[f"{direction}.sent_offset"][env, robot] == first
            through, queued = (old[f"{direction}.{x}"][env, robot] for x in ("queue_head", "queued"))
            whole = (old[f"{direction}.queue_mark"][env, through:queued, robot] <= first).sum()
            assert delivered[env, robot] <= through + whole
            waited += len(starts)
        assert waited


def test_with_a_good_signal_every_queued_message_arrives():
    net, _ = migrate("kind-gaps")
    state = net.state_dict()
    for direction in DIRECTIONS:  # as if just captured, so that none is about to expire
        state[f"{direction}.queue_stamp"][:] = state["step"][:, None, None] - 1
    net.load_state_dict(state)
    before = net.counters()
    for _ in range(20):
        net.step(**at(60))
    for prefix in DIRECTIONS.values():
        delivered = net.counters()[f"{prefix}delivered"] - before[f"{prefix}delivered"]
        assert torch.equal(delivered, before[f"{prefix}queued"]) and delivered.sum() > ENVS * ROBOTS


def test_the_frame_keeps_its_phase():
    """Steps of 7.3 ms cut DDSUU anywhere. Its uplink slots end at 1.5, 2 and 2.5 ms of each 2.5 ms."""
    net, old = migrate("kind-gaps")
    assert (old["step"] * 7300 % 2500).all() and old["step"][0] != old["step"][1]
    ends_us = []
    for t in range(60):
        out = net.step(send_bytes=torch.full((ENVS, ROBOTS), 200 * (t >= 25)), **at(30))
        arrives = (out["msg_delay_s"] >= 0) & (out["msg_cap"] >= old["step"][:, None, None])
        ends_us += (out["msg_cap"] * 7300 + (out["msg_delay_s"] * 1e6).round() - 500)[arrives].tolist()
    assert len(ends_us) > 100 and {1500, 2000, 0} >= {end_us % 2500 for end_us in ends_us} >= {2000, 0}


def test_requests_keep_their_occasions():
    net, _ = migrate("kind-gaps")
    net.step(**at(30))
    state = net.state_dict()
    assert not ((state["step"] * 7300 + state["uplink.request_due_us"]) % 5000).any()


def test_configured_grants_go_on_in_turn():
    """The period of 7.5 ms has three uplink slots: one for each robot."""
    net, _ = migrate("kind-configured")
    for _ in range(12):
        net.step(**at(30))
    state = net.state_dict()
    due_us = (state["step"].long() * 50_000 // 3)[:, None] + state["uplink.configured_grant_due_us"]
    assert (due_us % 7500).sort().values.tolist() == [[2000, 4500, 7000]] * ENVS


def test_a_site_keeps_its_attachment_and_its_background_users():
    net, old = migrate("site")
    poses = torch.stack([old[f"pose_{axis}_m"][:, -ROBOTS:] for axis in "xyz"], -1)
    assert not old["a3_led_us"].any() and len(old["serving_cell"].unique()) > 1
    for _ in range(12):
        out = net.step(poses)
        assert torch.equal(out["serving_cell"], old["serving_cell"][:, -ROBOTS:].int())
        assert torch.equal(out["handovers"], old["handovers"][:, -ROBOTS:])
    state = net.state_dict()
    for direction, lane, period_us in (("uplink", 0, 20_000), ("downlink", 1, 7000)):
        due_us, blocks = (state[f"{direction}.{x}"][:, lane] for x in ("background_due_us", "count.blocks"))
        passed_us = state["step"] * 50_000 // 3 + due_us - old[f"{direction}.background_due_us"][:, lane]
        bursts = state[f"{direction}.background_bursts"] - old[f"{direction}.background_frame"]
        assert (
            torch.equal(passed_us, bursts[:, lane] * period_us) and (passed_us >= 200_000 - period_us).all()
        )
        assert (blocks > old[f"{direction}.count.blocks"][:, lane]).all()
        others = state[f"{direction}.tail_offset"] == old[f"{direction}.tail_offset"]
        assert others.sum(1).tolist() == [ROBOTS + 1] * ENVS and not others[:, lane].any()


def test_a_handovers_timer_runs_on():
    """Each robot is put in its weakest cell, and the strongest has led for 9 of the 10 ms that it must."""
    net, saved = migrate("site")[0], tensors("site")
    saved["serving_cell"][:], saved["a3_candidate"][:] = (
        saved["cell_snr"].argmin(1),
        saved["cell_snr"].argmax(1),
    )
    saved["a3_led_us"][:] = 9000
    with opening("L2"):
        net.load_state_dict(saved)
    out = net.step(torch.stack([saved[f"pose_{axis}_m"][:, -ROBOTS:] for axis in "xyz"], -1))
    assert torch.equal(out["serving_cell"], saved["a3_candidate"][:, -ROBOTS:].int())
    left_us = 1000 + 1000 * net.config.site.interruption_ms - 50_000 / 3
    assert (net.state_dict()["interruption_us"][:, -ROBOTS:] - left_us).abs().max() < 1
