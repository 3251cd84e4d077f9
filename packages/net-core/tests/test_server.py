"""`net-core serve` in a process of its own, with net-wire's client and with one written from the manual."""

import multiprocessing
import os
import random
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgpack
import numpy as np
import offloading
import psutil
import pytest
import torch
from released import is_current
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from net_core import NetModule, NRConfig
from net_core._tools.cli import main
from net_core._tools.server.listener import unix_listener
from net_wire import Client

GOLDEN = Path(__file__).parents[2] / "net-wire" / "tests" / "data"
MANUAL = Path(__file__).parents[3] / "docs" / "protocol.md"
CONFIG = NRConfig(control_step_ms=1000 / 240, downlink=True, queue_depth=4)
E, R, TOKEN = 4, 3, "a-token-for-these-tests"
POSES = np.full((E, R, 2), 20, np.float32)


@contextmanager
def serving(*options, cwd=None, token=None):
    """The server's process and address."""
    variables = {name: value for name, value in os.environ.items() if name != "FLEETNET_TOKEN"}
    variables |= {"FLEETNET_TOKEN": token} if token else {}
    command = [sys.executable, "-m", "net_core", "serve", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=cwd, env=variables) as process:
        try:
            yield psutil.Process(process.pid), process.stdout.readline().removeprefix("Serving on ").strip()
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def server():
    with serving("--port", "0", "--max-mib", "8", "--max-clients", "4", token=TOKEN) as (process, address):
        assert address.startswith("ws://127.0.0.1:")
        yield process, address
        until(lambda: not process.children())
        with client(address) as last, pytest.raises(ConnectionError, match="has gone"):
            process.terminate()
            until(lambda: not last.counters())


@pytest.fixture
def address(server):
    until(lambda: not server[0].children())
    return server[1]


@pytest.fixture
def bystander(address, assert_same_bits):
    """A client that steps before and after the test, and must notice nothing."""
    local = NetModule("L0", E, R, "cpu", CONFIG)
    with client(address) as net:
        for last in (False, True):
            expected = local.step(torch.from_numpy(POSES), torch.ones(E, R, dtype=torch.int64))
            assert_same_bits(tensors(net.step(POSES, np.ones((E, R), int))), expected)
            if not last:
                yield net


def until(condition):
    while not condition():  # the suite's time limit ends a wait in vain
        time.sleep(0.01)


def client(address, level="L0", envs=E, **options):
    return Client(address, level, envs, R, CONFIG, **{"token": TOKEN} | options)


def tensors(arrays):
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def plain_socket(address):
    return socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), timeout=60)


def websocket(address, **options):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    return connect(address, sock=plain_socket(address), additional_headers=headers, **options)


def call(connection, **request):
    connection.send(msgpack.packb(request))
    return msgpack.unpackb(connection.recv(60))


def test_a_client_gets_the_bits_of_a_module(address, traffic, assert_same_bits):
    options, source = {"seed": 2**64 - 1, "env_offset": 5}, traffic(E, R, True)
    local = NetModule("L2", E, R, "cpu", CONFIG, **options)
    with client(address, "L2", **options) as remote:
        assert (remote.config["queue_depth"], remote.backend, remote.protocol) == (
            4,
            "numba",
            local.engine.protocol,
        )
        saved = remote.state_dict()
        for change in (
            lambda net: net.reset([1, 3]),
            lambda net: net.randomize(
                slice(None, None, 2), noise_dbm=(-99, -80), gnb_position_m=(1, (2, 3), 4)
            ),
            lambda net: net.reset_mask(torch.tensor([True, False, True, False])),
            lambda net: net.reset([]),
            lambda net: net.reset(seed=np.int64(4)),
            lambda net: net.load_state_dict(saved),
        ):
            change(local), change(remote)
            for inputs in (source() for _ in range(8)):
                arrays = {name: x.numpy() for name, x in inputs.items()}
                assert_same_bits(tensors(remote.step(**arrays)), local.step(**inputs))
            for name in ("counters", "cell_counters", "params", "state_dict", "blank_outputs"):
                assert_same_bits(tensors(getattr(remote, name)()), getattr(local, name)(), name)


def test_a_client_gives_each_environment_its_own_value(address, assert_same_bits):
    local, two = NetModule("L0", E, R, "cpu", CONFIG), torch.tensor([3.0, 1.0])
    with client(address) as remote:
        for net in (local, remote):
            net.randomize(noise_dbm=-np.arange(90, 90 + E), median_ms=(1, np.arange(2.0, 2 + E)))
            net.randomize([2, 0], log_sigma=two, shadowing_db=(two, two + 1), gnb_position_m=(two, 0, (1, 2)))
            with pytest.warns(UserWarning, match="NumPy array of two"):
                net.randomize([2, 0], loss=np.array([0.1, 0.2]))
        assert remote.params()["log_sigma"].tolist() == [1, 0.5, 3, 0.5]
        assert_same_bits(tensors(remote.state_dict()), local.state_dict())


def test_a_client_gets_the_errors_of_a_module(address, assert_same_bits):
    local, poses = NetModule("L0", E, R, "cpu", CONFIG), torch.from_numpy(POSES)
    with client(address) as remote:
        for mistake in (
            lambda net: net.step(None),
            lambda net: net.step(poses[:2]),
            lambda net: net.step(poses * torch.nan),
            lambda net: net.step(poses, torch.full((E, R), 9)),
            lambda net: net.step(poses, wind=poses),
            lambda net: net.reset([E]),
            lambda net: net.reset(seed=-1),
            lambda net: net.reset_mask(torch.ones(E + 1, dtype=torch.bool)),
            lambda net: net.randomize(noise_db=3),
            lambda net: net.randomize(noise_dbm=np.arange(E)),
            lambda net: net.load_state_dict({}),
            lambda net: net.load_state_dict(local.state_dict() | {"level": torch.tensor(2**40)}),
        ):
            with pytest.raises((ValueError, TypeError)) as expected:
                mistake(local)
            with pytest.raises(expected.type) as got:
                mistake(remote)
            assert str(got.value) in str(expected.value)
        assert_same_bits(tensors(remote.state_dict()), local.state_dict())
    with pytest.raises(ValueError, match="Did you mean 'timeout_ms'"):
        Client(address, "L0", E, R, {"timeout": 5}, token=TOKEN)


def test_a_client_has_the_streams_of_a_module_and_their_errors(address, assert_same_bits):
    local, poses = NetModule("L0", E, R, "cpu", offloading.LOSSY, messages=True), offloading.POSES
    with Client(address, "L0", E, R, offloading.LOSSY, messages=True, token=TOKEN) as remote:
        assert remote.outputs.keys() == local.engine.outputs.keys()
        local.randomize(**offloading.RANGES), remote.randomize(**offloading.RANGES)
        for streams in map(offloading.told, range(16)):
            assert_same_bits(tensors(remote.step(poses, streams=streams)), local.step(poses, streams=streams))
        for streams in ({"camra": 5}, {"camera": torch.full((E, R), -1)}, {"camera": poses > 0}, [5]):
            with pytest.raises((ValueError, TypeError)) as expected:
                local.step(poses, streams=streams)
            with pytest.raises(expected.type, match=re.escape(str(expected.value))):
                remote.step(poses, streams=streams)
        for name in ("counters", "params", "state_dict", "blank_outputs"):
            assert_same_bits(tensors(getattr(remote, name)()), getattr(local, name)(), name)


def test_a_client_takes_lists_and_numpys_default_types(address, traffic, assert_same_bits):
    local, source = NetModule("L0", E, R, "cpu", CONFIG), traffic(E, R, True, reset_share=0.3)
    with client(address) as remote:
        for form in (np.ndarray.tolist, lambda array: array.astype(float)):
            inputs = source()
            given = {name: form(x.numpy()) for name, x in inputs.items()}
            assert_same_bits(tensors(remote.step(**given)), local.step(**inputs))
        remote.reset_mask([1, 0, 0, 1])
        local.reset([0, 3])
        for mistake, message in (
            ({"send": np.full((E, R), 0.5)}, "send has 0.5, expected whole numbers"),
            ({"reset": [0, 2, 0, 0]}, "reset has 2, expected booleans"),
            ({"poses": POSES.astype(float) * 1e300}, r"poses\[0, 0, 0\] is inf"),
        ):
            with pytest.raises(ValueError, match=message):
                remote.step(**{"poses": POSES} | mistake)
        outputs = remote.step(POSES.astype(int), np.ones((E, R), bool))
    assert_same_bits(tensors(outputs), local.step(torch.from_numpy(POSES), torch.ones(E, R).int()))


def test_a_client_needs_no_torch(address):
    script = f"""
import sys
sys.modules.update(torch=None, net_core=None)
import numpy as np, net_wire
config = {{"control_step_ms": "1000/240", "downlink": True, "queue_depth": 4}}
with net_wire.Client(sys.argv[1], "L0", {E}, {R}, config) as net:
    print(net.step(np.full(({E}, {R}, 2), 20, np.float32))["feats"].tobytes().hex())
"""
    text = subprocess.check_output(
        [sys.executable, "-c", script, address], env=os.environ | {"FLEETNET_TOKEN": TOKEN}
    )
    expected = NetModule("L0", E, R, "cpu", CONFIG).step(torch.from_numpy(POSES))["feats"]
    assert bytes.fromhex(text.decode()) == expected.numpy().tobytes()


def test_a_client_may_send_fragments_and_pings(address):
    with websocket(address) as connection:
        assert call(connection, op="hello", protocol=[1, 0])["result"]["protocol"] == [1, 0]
        config = {"control_step_ms": 1000 / 240, "downlink": True, "queue_depth": 4}
        assert "result" in call(
            connection, op="open", level="ORACLE", num_envs=1, num_robots=2, config=config
        )
        inputs = {
            "snr_db": {"dtype": "float32", "shape": [1, 2], "data": struct.pack("<2f", 20, 7.5)},
            "send": {"dtype": "int32", "shape": [1, 2], "data": struct.pack("<2i", 0, 1)},
        }
        request = msgpack.packb({"op": "step", "inputs": inputs})
        connection.send([request[:9], request[9:]])  # in fragments
        assert connection.ping().wait(60)
        outputs = msgpack.unpackb(connection.recv(60))["result"]
    assert outputs["delivered"] == {"dtype": "bool", "shape": [1, 2], "data": b"\0\1"}
    assert struct.unpack("<2f", outputs["sinr_db"]["data"]) == (20, 7.5)


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("conversation-*")), ids=lambda path: path.stem)
def test_a_golden_conversation_goes_as_it_did(path, address):
    current = True
    with websocket(address) as connection:
        for message, reply in msgpack.unpackb(path.read_bytes()):
            connection.send(message)
            op, expected, got = (
                msgpack.unpackb(message)["op"],
                *map(msgpack.unpackb, (reply, connection.recv(60))),
            )
            if op == "open":
                current = is_current("L2", expected["result"].get("revision", 0))
            if "error" in expected:
                assert got["error"] == expected["error"]
            elif not current:  # the same fields, with another model's values
                assert op == "state_dict" or expected["result"].keys() <= got["result"].keys()
                assert op != "step" or expected["result"].keys() == got["result"].keys()
            elif op in ("step", "blank_outputs"):  # no field of a later version either
                assert got == expected
            else:
                kept = expected["result"].keys() - {"max_message_bytes", "config", "version", "revisions"}
                assert {key: got["result"][key] for key in kept} == {
                    key: expected["result"][key] for key in kept
                }


def test_only_the_token_admits_and_no_web_page(address, bystander, monkeypatch):
    monkeypatch.delenv("FLEETNET_TOKEN", raising=False)
    for token in (None, TOKEN[:-1], TOKEN + "x"):
        with pytest.raises(PermissionError, match="token is wrong or missing"):
            client(address, token=token)
    with pytest.raises(InvalidStatus, match="403"), websocket(address, origin="http://localhost"):
        pass


def test_clients_engines_and_requests_have_limits(server, address, bystander):
    with pytest.raises(ValueError, match=r"needs [\d,]+ MiB, expected at most 8: .* --max-mib"):
        client(address, envs=2**22)
    with pytest.raises(ValueError, match="expected at most 8,388,608"):
        bystander.step(np.zeros(2**21, np.float32))
    with websocket(address) as connection, pytest.raises(ConnectionClosed, match="1009"):
        connection.socket.sendall(b"\x82\xff" + struct.pack(">Q", 2**40) + bytes(4))  # a frame of 1 TiB
        connection.recv(60)
    until(lambda: len(server[0].children()) == 1)
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(websocket(address))
        with pytest.raises(ConnectionError, match=r"it has its 4 clients: .* --max-clients"):
            client(address)


def test_idle_and_garbled_connections_keep_no_one_out(server, address, bystander):
    generator, start = random.Random(0), b"GET / HTTP/1.1\r\nHost: x\r\n"
    for data in [
        start + b"\r\n",
        start + b"X: y\r\n" * 9999,
        *(generator.randbytes(99) + b"\n" for _ in range(30)),
    ]:
        with plain_socket(address) as sock, suppress(ConnectionError):
            sock.sendall(data)
            assert not sock.recv(99).startswith(b"HTTP/1.1 101")
    with ExitStack() as stack:
        idle = [stack.enter_context(plain_socket(address)) for _ in range(100)]
        idle[-1].sendall(start)
        with client(address) as net:
            assert net.step(POSES)["feats"].shape == (E, R, 4)
        assert idle[0].recv(1) == b"" and server[0].num_fds() < 90


def test_changed_handshakes_disturb_no_one(server, address, bystander):
    good = (
        "GET / HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        "Sec-WebSocket-Version: 13\r\n"
        f"Sec-WebSocket-Key: {'A' * 22}==\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    ).encode()
    generator, statuses = random.Random(0), set()
    for place in generator.sample(range(len(good)), 80):
        with plain_socket(address) as sock, suppress(ConnectionError):
            sock.sendall(good[:place] + generator.randbytes(1) + good[place + 1 :])
            sock.shutdown(socket.SHUT_WR)
            statuses.add(sock.recv(12)[9:])
    assert {b"400", b"401", b"426"} <= statuses and server[0].status() != psutil.STATUS_ZOMBIE


def test_a_client_that_stalls_or_vanishes_disturbs_no_one(server, address, bystander):
    with client(address, envs=4096) as deaf, client(address) as cut, client(address) as garbled:
        for _ in range(50):  # replies of several MiB each, which it never reads
            deaf._caller._connection.send(msgpack.packb({"op": "state_dict"}))
        cut._caller._connection.socket.sendall(b"\x82\xfe\xff\xff" + bytes(100))
        garbled._caller._connection.socket.sendall(b"\xff" * 100)
        with pytest.raises(ConnectionError):
            garbled.counters()
        assert bystander.counters()["offered"].sum() == E * R
        assert all(
            child.memory_info().rss < server[0].memory_info().rss + 2**28 for child in server[0].children()
        )
    until(lambda: len(server[0].children()) == 1)


@pytest.mark.parametrize("envs", [E, 8192], ids=["waiting", "sending"])
def test_a_frozen_engine_is_an_error_for_its_client_alone(envs, server, address, bystander):
    others = server[0].children()
    with client(address, envs=envs) as net:
        (worker,) = set(server[0].children()) - set(others)
        worker.suspend()
        net._caller._timeout_s = 0.2
        with pytest.raises(TimeoutError, match="did not answer"):
            net.step(np.zeros((envs, 80, 3), np.float32))
        with pytest.raises(ConnectionError, match="is closed"):
            net.counters()
        worker.kill()


def test_a_call_after_ctrl_c_gets_its_own_reply(server, address):
    with client(address) as net:
        (worker,) = server[0].children()
        worker.suspend()
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
            net.step(POSES, np.ones((E, R), int))
        worker.resume()
        assert (net.counters()["offered"] == 1).all()


def test_a_forked_child_cannot_garble_its_parents_connection(bystander):
    def child():
        with pytest.raises(RuntimeError, match="another process"), bystander:
            bystander.counters()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start(), process.join()
    assert process.exitcode == 0


def test_a_default_server_is_private_serves_the_manuals_client_and_can_be_killed(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    with serving() as (process, address), client(address) as net:
        assert address == "net-core.sock" and os.stat(address).st_mode & 0o777 == 0o600
        (example,) = re.findall(r"^```py\n(.*?)^```", MANUAL.read_text(encoding="utf-8"), re.M | re.S)
        exec(example, {})  # the manual's own client, which knows only the transport and MessagePack
        assert capsys.readouterr().out == "(False, True)\n"
        assert "another server listens there" in refusal(capsys, monkeypatch)
        process.kill()
        with pytest.raises(ConnectionError, match="has gone"):
            until(lambda: not net.counters())
    assert os.path.exists(address)
    with unix_listener(Path(address)):  # over the socket that it left
        pass
    assert not os.path.exists(address)


def refusal(capsys, monkeypatch, *options):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it went on to listen"))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr("net_core._tools.server.host.prepare", lambda _: None)
    with pytest.raises(SystemExit, match="2"):
        main(["serve", *options])
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize(
    ("options", "token", "message"),
    [
        ("--port 0 --host 0.0.0.0", TOKEN, "needs --allow-remote and a token"),
        ("--port 0 --host=", TOKEN, "needs --allow-remote and a token"),
        ("--port 0 --host :: --allow-remote", None, "needs --allow-remote and a token"),
        ("--port 0 --host 0.0.0.0 --allow-remote", "short", "not 16 to 1,024"),
        ("--port 0 --token-file empty", None, "not 16 to 1,024"),
        ("--host 127.0.0.1", None, "need --port"),
        ("--port 70000", None, "from 0 to 65,535"),
        ("--socket empty", None, "is not a socket"),
        ("--prot 0", None, "Did you mean '--port'"),
        ("--token=hunter2", None, "unknown argument '--token'. Did you mean '--token-file'"),
    ],
)
def test_an_unsafe_or_wrong_option_is_refused(options, token, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("empty").touch()
    monkeypatch.setenv("FLEETNET_TOKEN", token) if token else monkeypatch.delenv(
        "FLEETNET_TOKEN", raising=False
    )
    assert message in refusal(capsys, monkeypatch, *options.split())
    assert Path("empty").is_file()


def test_a_misspelt_command_gets_a_suggestion(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["server"])
    assert capsys.readouterr().err.endswith("Did you mean 'serve'?\n")
