"""Admits clients, and gives each a process.

A process each keeps one client's compiling, waiting or crashing from the others, and returns its memory
when it leaves. This process has one thread and never touches a GPU, so it is safe and quick to fork.
"""

import hmac
import multiprocessing
import os
import signal
import socket
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import NoReturn

from websockets.http11 import Request, Response
from websockets.server import ServerProtocol

from net_core._api.engine import make_engine
from net_core._tools.server.session import Hosting, Session
from net_wire.transport import Connection

MAX_ARRIVALS = 64  # connections in their handshake. One more drops the oldest
MAX_HANDSHAKE_BYTES = 2**14
HANDSHAKE_S = 10.0
OPEN_S = 30.0  # from the handshake until the request that opens an engine

_FORK = multiprocessing.get_context("fork")


@dataclass
class _Arrival:
    protocol: ServerProtocol
    deadline: float
    size: int = 0


def prepare(hosting: Hosting) -> None:
    """Raise unless the device and backend work, and load what every client would have to."""
    with _FORK.Pool(1) as pool:
        backend = pool.apply(_backend_name, (hosting,))
    if backend == "numba":
        make_engine("off", 1, 1, "cpu").compile()


def _backend_name(hosting: Hosting) -> str:
    try:
        return make_engine("off", 1, 1, hosting.device, None, hosting.backend).backend
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"device is {hosting.device!r}, expected one such as 'cpu' or 'cuda:0'") from error


class Host:
    def __init__(
        self, listener: socket.socket, hosting: Hosting, max_clients: int, token: str | None
    ) -> None:
        self._listener, self._hosting, self._max_clients, self._token = listener, hosting, max_clients, token
        self._arrivals: dict[socket.socket, _Arrival] = {}  # oldest first
        self._workers: list[BaseProcess] = []

    def serve(self) -> NoReturn:
        """Serve until an exception, such as that of Ctrl-C, and then end every client's process."""
        self._listener.setblocking(False)
        try:
            while True:
                self._turn()
        finally:
            for worker in self._workers:
                worker.kill()

    def _turn(self) -> None:
        sentinels = [worker.sentinel for worker in self._workers]
        ready = wait([self._listener, *self._arrivals, *sentinels], 1.0 if self._arrivals else None)
        for worker in [worker for worker in self._workers if worker.sentinel in ready]:
            self._workers.remove(worker)
            worker.join()
            worker.close()
        for sock, arrival in list(self._arrivals.items()):
            try:
                if time.monotonic() < arrival.deadline and (sock not in ready or self._greet(sock, arrival)):
                    continue
            except ConnectionError:
                pass
            except Exception:  # such as a failed fork: it costs this connection, and no other
                traceback.print_exc()
            self._drop(sock)
        if self._listener in ready:
            with suppress(OSError):
                sock = self._listener.accept()[0]
                sock.setblocking(False)
                # A browser always sends an Origin, so no web page gets in.
                protocol = ServerProtocol(origins=[None], max_size=self._hosting.most_bytes)
                self._arrivals[sock] = _Arrival(protocol, time.monotonic() + HANDSHAKE_S)
            if len(self._arrivals) > MAX_ARRIVALS:
                self._drop(next(iter(self._arrivals)))

    def _drop(self, sock: socket.socket) -> None:
        del self._arrivals[sock]
        sock.close()

    def _greet(self, sock: socket.socket, arrival: _Arrival) -> bool:
        """Read some of the handshake, and return whether more of it is to come."""
        protocol, data = arrival.protocol, sock.recv(MAX_HANDSHAKE_BYTES + 1)
        arrival.size += len(data)
        if not data or arrival.size > MAX_HANDSHAKE_BYTES:
            return False
        protocol.receive_data(data)
        events = protocol.events_received()
        if not events and protocol.handshake_exc is None:
            return True
        if len(events) == 1 and isinstance(events[0], Request) and protocol.parser_exc is None:
            response = self._response(protocol, events[0])
            protocol.send_response(response)
            if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
                worker = _FORK.Process(target=self._work, args=(sock, protocol), daemon=True)
                worker.start()
                self._workers.append(worker)
                return False
        sock.send(b"".join(protocol.data_to_send()))
        return False

    def _response(self, protocol: ServerProtocol, request: Request) -> Response:
        given = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if self._token is not None and not hmac.compare_digest(given, f"Bearer {self._token}".encode()):
            text = "the token is wrong or missing: pass token=, or set FLEETNET_TOKEN\n"
            return protocol.reject(HTTPStatus.UNAUTHORIZED, text)
        if len(self._workers) >= self._max_clients:
            text = (
                f"it has its {self._max_clients} clients: close one, or serve with a larger --max-clients\n"
            )
            return protocol.reject(HTTPStatus.SERVICE_UNAVAILABLE, text)
        return protocol.accept(request)

    def _work(self, sock: socket.socket, protocol: ServerProtocol) -> None:
        """A client's process."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for inherited in {self._listener, *self._arrivals} - {sock}:
            inherited.close()
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        session, opening = Session(self._hosting), time.monotonic() + OPEN_S
        with suppress(OSError):
            connection = Connection(sock, protocol)
            connection.flush(opening)
            while True:
                reply = session.answer(connection.receive(None if session.is_open else opening))
                connection.send(reply, None if session.is_open else time.monotonic() + OPEN_S)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    os._exit(1)
