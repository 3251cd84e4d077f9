"""One end of a WebSocket, on a blocking socket and without threads, for the client and the server."""

from __future__ import annotations

import socket
import time
from collections import deque
from typing import Any

from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Protocol, State

__all__ = ["Connection"]


class Connection:
    """Moves bytes between a socket and the `websockets` library's state machine.

    A deadline is a `time.monotonic()`, or None for none. Past it, a call raises `socket.timeout`. Once the
    other end has gone or broken the framing, a call raises `ConnectionError`.
    """

    def __init__(self, sock: socket.socket, protocol: Protocol) -> None:
        self.socket, self.protocol = sock, protocol
        self._events: deque[Any] = deque()
        self._fragments = bytearray()
        if sock.family in (socket.AF_INET, socket.AF_INET6):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, message: bytes, deadline: float | None = None) -> None:
        self._check_open()
        self.protocol.send_binary(message)
        self.flush(deadline)

    def receive(self, deadline: float | None = None) -> bytes:
        """The next whole message."""
        while True:
            frame: Frame = self.next_event(deadline)
            if frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                if frame.fin and not self._fragments:
                    return frame.data  # type: ignore[return-value]
                self._fragments += frame.data
                if frame.fin:
                    message, self._fragments = self._fragments, bytearray()
                    return message  # type: ignore[return-value]

    def next_event(self, deadline: float | None = None) -> Any:
        """The handshake's request or response, and after it each frame. Pings are answered on the way."""
        while not self._events:
            self._check_open()
            data = self._read(deadline)
            if not data:
                raise ConnectionError("the other end closed the connection")
            self.protocol.receive_data(data)
            self._events.extend(self.protocol.events_received())
            self.flush(deadline)
        return self._events.popleft()

    def flush(self, deadline: float | None = None) -> None:
        """Send what the state machine has queued."""
        for data in filter(None, self.protocol.data_to_send()):
            self._limit(deadline)
            self.socket.sendall(data)

    def close(self, deadline: float) -> None:
        """Start the closing handshake, and wait until the other end has closed its socket."""
        self._check_open()
        self.protocol.send_close(CloseCode.NORMAL_CLOSURE)
        self.flush(deadline)
        while self._read(deadline):
            pass

    def _read(self, deadline: float | None) -> bytes:
        self._limit(deadline)
        return self.socket.recv(2**17)

    def _limit(self, deadline: float | None) -> None:
        left_s = None if deadline is None else deadline - time.monotonic()
        if left_s is not None and left_s <= 0:
            raise socket.timeout("timed out")  # noqa: UP041  (it is no TimeoutError before Python 3.10)
        now_s = self.socket.gettimeout()
        if now_s != left_s and not (now_s and left_s and abs(now_s - left_s) < 0.01):  # spares a system call
            self.socket.settimeout(left_s)

    def _check_open(self) -> None:
        protocol = self.protocol
        error = protocol.handshake_exc or protocol.parser_exc
        if error or protocol.state in (State.CLOSING, State.CLOSED):
            raise ConnectionError(f"the connection has ended: {error or protocol.close_rcvd}")
