"""The client against servers that misbehave. The tests of net-core hold it to the real one."""

import socket
import threading
from contextlib import contextmanager

import msgpack
import pytest
from websockets.sync.server import serve

from net_wire import Client, FormatError, ProtocolError


@contextmanager
def scripted(*replies):
    """A server on loopback that gives these replies, and then hangs up."""

    def handler(connection):
        for reply in replies:
            connection.recv()
            connection.send(reply if isinstance(reply, bytes) else msgpack.packb(reply))

    with serve(handler, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}"


def hello(*protocol):
    return {"result": {"protocol": protocol, "max_message_bytes": 2**20}}


def test_a_missing_server_is_named(tmp_path):
    with pytest.raises(ConnectionError, match=r"none\.sock cannot be reached: is `net-core serve` running"):
        Client(tmp_path / "none.sock", "L0", 1, 1)


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"ws://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(TimeoutError, match=r"timeout_s=0\.1"):
            Client(address, "L0", 1, 1, timeout_s=0.1)


@pytest.mark.parametrize(
    ("replies", "error", "message"),
    [
        ([hello(2, 0)], ProtocolError, r"needs protocol 1\.0 .* speaks 2\.0\. Upgrade net-wire"),
        ([b"\xc1"], FormatError, "MessagePack"),
        ([[1, 2]], FormatError, "result"),
        ([hello(1, 0)], ConnectionError, "has gone"),
        ([hello(1, 0), {"error": "SystemExit", "message": "boom"}], RuntimeError, "boom"),
    ],
)
def test_a_strange_server_gives_an_error(replies, error, message):
    with scripted(*replies) as address, pytest.raises(error, match=message):
        Client(address, "L0", 1, 1, timeout_s=30)


@pytest.mark.parametrize("address", ["http://127.0.0.1:1", "ws://", "ws://127.0.0.1:port"])
def test_a_wrong_address_shows_the_right_form(address):
    with pytest.raises(ValueError, match="expected a socket's path or ws://HOST:PORT"):
        Client(address, "L0", 1, 1)


def test_a_client_shows_the_servers_revision_and_warning():
    engine = {"config": {}, "device": "cpu", "backend": "numba"}
    with scripted(hello(1, 1), {"result": engine}) as address, Client(address, "L2", 1, 1) as net:
        assert (net.level, net.revision) == ("L2", 0)
    replies = {"result": engine | {"level": "L2", "revision": 3}}, {"result": {"warning": "it migrated"}}
    with scripted(hello(1, 2), *replies) as address, Client(address, "l2", 1, 1) as net:
        assert (net.level, net.revision) == ("L2", 3)
        with pytest.warns(UserWarning, match="it migrated"):
            net.load_state_dict({})
