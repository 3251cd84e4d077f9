"""A client's requests and the server's replies, each within a time limit."""

from __future__ import annotations

import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidURI
from websockets.uri import parse_uri

from net_wire._codec import decode, encode, entry
from net_wire.transport import Connection
from net_wire.version import PROTOCOL, ProtocolError, Version, check_protocol

MAX_REPLY_BYTES = 2**32
_FAREWELL_S = 2.0
_ERRORS = {error.__name__: error for error in (ValueError, TypeError, ProtocolError)}


class Caller:
    """A connection that has agreed on a `protocol` with the server."""

    def __init__(self, address: str, token: str | None, timeout_s: float) -> None:
        if not isinstance(timeout_s, (int, float)) or not 0 < timeout_s <= 10**6:
            raise ValueError(f"timeout_s is {timeout_s!r}, expected over 0 and at most 1,000,000 seconds")
        self._address, self._timeout_s = address, timeout_s
        self._lock, self._process = threading.Lock(), os.getpid()
        self._owed_a_reply, self._most_bytes = False, 2**16
        self._connection: Connection | None = None
        try:
            self._connect(token)
            hello = self.call("hello", protocol=PROTOCOL)
            self.protocol = Version(*entry(hello, "protocol", list))
            check_protocol("net-wire", Version(PROTOCOL.major, 0), "the server's net-core", self.protocol)
            self._most_bytes = entry(hello, "max_message_bytes", int)
        except BaseException:
            self.close()
            raise

    def _connect(self, token: str | None) -> None:
        is_path = "://" not in self._address
        try:
            uri = parse_uri("ws://localhost/" if is_path else self._address)
        except (InvalidURI, ValueError):
            uri = None
        if uri is None or uri.secure:
            raise ValueError(f"address is {self._address!r}, expected a socket's path or ws://HOST:PORT")
        if token and not (token.isascii() and token.isprintable()):
            raise ValueError("the token has other characters than printable ASCII")
        protocol, deadline = ClientProtocol(uri, max_size=MAX_REPLY_BYTES), time.monotonic() + self._timeout_s
        request = protocol.connect()
        if token:
            request.headers["Authorization"] = f"Bearer {token}"
        protocol.send_request(request)
        with self._failing("cannot be reached: is `net-core serve` running there?"):
            if is_path:
                self._connection = Connection(socket.socket(socket.AF_UNIX), protocol)
                self._connection.socket.settimeout(self._timeout_s)
                self._connection.socket.connect(self._address)
            else:
                sock = socket.create_connection((uri.host, uri.port), self._timeout_s)
                self._connection = Connection(sock, protocol)
            self._connection.flush(deadline)
            response = self._connection.next_event(deadline)
        if protocol.handshake_exc is not None:
            reason = bytes(response.body or b"")[:500].decode(errors="replace").strip()
            error = PermissionError if response.status_code in (401, 403) else ConnectionError
            raise error(f"the server at {self._address} refused: {reason or protocol.handshake_exc}")

    def call(self, op: str, **arguments: Any) -> dict[str, Any]:
        """The result of one request, or the error that it met."""
        if os.getpid() != self._process:
            raise RuntimeError("this client belongs to another process: make a new one after a fork")
        request = encode({"op": op, **arguments})
        if len(request) > self._most_bytes:
            raise ValueError(f"the request has {len(request):,} bytes, expected at most {self._most_bytes:,}")
        with self._lock:
            connection, deadline = self._connection, time.monotonic() + self._timeout_s
            if connection is None:
                raise ConnectionError(f"the connection to {self._address} is closed")
            with self._failing("has gone, and its engine with it"):
                if self._owed_a_reply:  # Ctrl-C ended the wait for it
                    connection.receive(deadline)
                try:
                    connection.send(request, deadline)
                    self._owed_a_reply = True
                except BaseException:  # no request can follow half of one
                    self.close()
                    raise
                data = connection.receive(deadline)
                self._owed_a_reply = False
        reply = decode(data)
        if isinstance(reply, dict) and "error" in reply:
            raise _ERRORS.get(entry(reply, "error", str), RuntimeError)(entry(reply, "message", str))
        return entry(reply, "result", dict)

    @contextmanager
    def _failing(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.close()
            if isinstance(error, socket.timeout):
                raise TimeoutError(
                    f"the server at {self._address} did not answer within timeout_s={self._timeout_s:g}"
                ) from None
            raise ConnectionError(f"the server at {self._address} {what} ({error})") from None

    def hang_up(self) -> None:
        """`close`, once the server has freed this client's place or a moment has passed."""
        connection, deadline = self._connection, time.monotonic() + min(self._timeout_s, _FAREWELL_S)
        try:
            if connection is not None and os.getpid() == self._process and not self._lock.locked():
                with suppress(OSError):
                    connection.close(deadline)
        finally:
            self.close()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            if os.getpid() == self._process:  # a forked child's copy would keep the engine alive
                with suppress(OSError):
                    connection.socket.shutdown(socket.SHUT_RDWR)
            connection.socket.close()
