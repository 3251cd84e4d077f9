"""A level from outside the package's source runs wherever the shipped ones do."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import toy_level
from toy_level import TURNS, TURNSTILE

from net_core import NetModule, NRConfig, Playback
from net_core._model.registry import register, unregister
from net_core._tools.cli import main
from net_wire import Client, RecordingReader

E, R, STEPS, RESET_STEP = 2, 3, 8, 4
CONFIG = NRConfig(control_step_ms=10, downlink=True, queue_depth=STEPS)
PREFIXES = "", "dl_"


@pytest.fixture(scope="module", autouse=True)
def registered():
    register(TURNSTILE)
    yield
    unregister(TURNSTILE.name)


def inputs():
    rng = np.random.default_rng(1)
    for t in range(STEPS):
        sizes = rng.integers(1, 900, (2, E, R), np.int32) * (rng.random((2, E, R)) < 0.7)
        yield {
            "poses": np.full((E, R, 2), 20, np.float32),
            "reset": np.array([False, t == RESET_STEP]),
            "barred": (rng.random((E, R)) < 0.3).astype(np.int32),
            "send_bytes": sizes[0],
            "dl_send_bytes": sizes[1],
        }


def by_hand(turn_ms):
    """Each step's outputs and the last counters, from Python's lists."""
    counts, steps = {prefix: np.zeros((E, R), int) for prefix in PREFIXES}, []
    for _ in range(STEPS):
        steps.append({"passed_bytes": np.zeros((E, R), int)})
        for prefix in PREFIXES:
            steps[-1][f"{prefix}newest_cap"] = np.full((E, R), -1)
            steps[-1][f"{prefix}msg_delay_s"] = np.full((E, R, STEPS), np.nan)
    for at in np.ndindex(E, R):
        for t, (given, out) in enumerate(zip(inputs(), steps, strict=True)):
            if t == 0 or given["reset"][at[0]]:
                now, queues = 0, {prefix: [] for prefix in PREFIXES}
                counts[""][at] = counts["dl_"][at] = 0
            for place, (prefix, queue) in enumerate(queues.items()):
                queue += [(now, size) for size in [given[f"{prefix}send_bytes"][at]] if size]
                turn = (place - now * TURNS) % 3
                if queue and turn < TURNS and not given["barred"][at]:
                    delays_ms = [(now - step) * 10 + (turn + 1) * turn_ms[at[0]] for step, _ in queue]
                    out[f"{prefix}msg_delay_s"][at][: len(queue)] = np.divide(delays_ms, 1000)
                    out[f"{prefix}newest_cap"][at] = queue[-1][0]
                    out["passed_bytes"][at] += sum(size for _, size in queue)
                    counts[prefix][at] += 1
                    queue.clear()
            now += 1
    return steps, {f"{prefix}turns_used": count for prefix, count in counts.items()}


def build(device="cpu", backend="numba"):
    return NetModule("turnstile", E, R, device, CONFIG, backend, messages=True)


def run(net, randomize=True):
    """Each step's outputs, and then the counters and the state, of a module or a client."""
    local = isinstance(net, NetModule)
    if randomize:
        net.randomize([1], turn_ms=4.5)
    results = [
        net.step(**{name: torch.from_numpy(x).to(net.device) if local else x for name, x in given.items()})
        for given in inputs()
    ]
    results += [net.counters(), net.state_dict()]
    return [{name: x.numpy(force=True) if local else x for name, x in result.items()} for result in results]


def bits(results):
    return [{name: np.asarray(x).tobytes() for name, x in result.items()} for result in results]


@pytest.fixture(scope="module")
def reference(registered):
    return run(build(backend="reference"))


def test_it_gives_what_it_should(reference):
    steps, counts = by_hand(turn_ms=(3, 4.5))
    for got, expected in zip(reference, [*steps, counts], strict=False):
        for name, values in expected.items():
            np.testing.assert_allclose(got[name], values, rtol=1e-6, err_msg=name)
    assert all(count.any() for count in counts.values())
    assert reference[-1]["turn"].tolist() == [[STEPS * TURNS % 3] * R, [(STEPS - RESET_STEP) * TURNS % 3] * R]


@pytest.mark.parametrize(
    ("device", "backend"),
    [("cpu", "numba"), *(pytest.param("cuda", x, marks=pytest.mark.gpu) for x in ("triton", "graph"))],
)
def test_every_backend_gives_the_same_bits(reference, device, backend):
    assert bits(run(build(device, backend))) == bits(reference)


def test_it_runs_through_the_server_and_in_tritons_interpreter(reference):
    pytest.importorskip("triton")
    command = [sys.executable, toy_level.__file__, "serve", "--port", "0", "--backend", "triton"]
    token = "a-token-for-this-test"
    variables = os.environ | {"TRITON_INTERPRET": "1", "FLEETNET_TOKEN": token}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as server:
        try:
            address = server.stdout.readline().removeprefix("Serving on ").strip()
            with Client(address, "Turnstile", E, R, CONFIG, messages=True, token=token) as net:
                assert (net.backend, net.inputs) == ("triton", build().engine.inputs)
                assert net.outputs["passed_bytes"] == toy_level.PORTS.outputs["passed_bytes"]
                with pytest.raises(ValueError, match=r"barred\[0, 0\] is 2, expected a value from 0 to 1"):
                    net.step(np.zeros((E, R, 2)), barred=np.full((E, R), 2))
                assert bits(run(net)) == bits(reference)
        finally:
            server.terminate()


def test_its_recording_declares_its_ports_and_replays(reference, tmp_path, capsys):
    net, path = build(), tmp_path / "run.rec"
    with net.record(path):
        run(net)
    recording = RecordingReader(path)
    assert recording.header.inputs == net.engine.inputs
    assert bits(step.inputs for step in recording) == bits(inputs())
    assert bits(step.outputs for step in recording) == bits(reference[:STEPS])
    assert bits(outputs for _, outputs in Playback(path)) == bits(reference[:STEPS])
    assert main(["replay", str(path), "--robot", "0"]) == 0
    report = " ".join(capsys.readouterr().out.split())
    assert "Every output has the same bits." in report and TURNSTILE.explain in report
    for step, outputs in Playback(path, "ORACLE", backend="reference"):  # which has no use for `barred`
        np.testing.assert_array_equal(outputs["delivered"], step.inputs["send_bytes"] > 0)


def test_its_input_is_its_own():
    poses, barred = torch.zeros(E, R, 2), torch.zeros(E, R, dtype=torch.int32)
    with pytest.raises(TypeError, match=r"keyword argument 'bared'\. Did you mean 'barred'\?"):
        build().step(poses, bared=barred)
    with pytest.raises(TypeError, match="unexpected keyword argument 'barred'"):
        NetModule("ORACLE", E, R, "cpu", backend="reference").step(poses, barred=barred)


def said(command, arguments, capsys):
    try:
        ending = command(arguments)
    except SystemExit as error:
        ending = error
    return f"{capsys.readouterr()} {ending}"


def test_help_texts_and_errors_list_it(capsys):
    assert "Turnstile" in said(main, ["replay", "--help"], capsys)
    with pytest.raises(ValueError, match=r"'L2', .*'Turnstile'\. Did you mean 'Turnstile'\?"):
        NetModule("Turnstyle", E, R)
